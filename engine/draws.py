"""Equal prompts at a temperature above 0 are separate draws."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from .index import KeyIndex
from .keys import digest
from .study import Item

MAX_SAMPLES = 100_000
"""Of one row. Each equal row numbers its draws from another multiple of this, so drawing more renumbers none."""


def separate_draws(items: Iterable[Item]) -> Iterator[Item]:
    """The first of several equal requests stays as it is, and so keeps its key."""
    seen = KeyIndex()
    for item in items:
        request = item.request
        if request.temperature:
            earlier = seen.get(name := digest({"draw": None}, request)) or 0
            seen.update([(name, earlier + 1)])
            if earlier:
                item = replace(item, request=request.drawn(earlier * MAX_SAMPLES + (request.sample or 0)))
        yield item
