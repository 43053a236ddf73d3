"""Equal prompts at a temperature above 0 are separate draws."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..backend import Backend, samples_by_default
from ..keys import KeyIndex, digest
from ..study import Item
from .table import ItemTable

MAX_SAMPLES = 100_000
"""The most samples of one row. Equal rows number theirs from different multiples of this, so none is renumbered."""


def drawn_by(backend: Backend, items: ItemTable) -> ItemTable:
    """The items, as separate draws if this backend samples where a request has no temperature."""
    if not samples_by_default(backend):
        return items
    everything = range(len(items))
    drawn = ItemTable.build(lambda: separate_draws(items.read(everything), by_default=True), search=True)
    return drawn.carrying(items.carried)


def separate_draws(items: Iterable[Item], *, by_default: bool = False) -> Iterator[Item]:
    """The first of several equal requests stays as it is, and so keeps its key."""
    seen = KeyIndex()
    for item in items:
        request = item.request
        if request.temperature or (by_default and request.temperature is None and not request.choices):
            earlier = seen.get(name := digest({"draw": None}, request)) or 0
            seen.update([(name, earlier + 1)])
            if earlier:
                item = replace(item, request=request.with_sample(earlier * MAX_SAMPLES + (request.sample or 0)))
        yield item
