"""Makes equal prompts separate draws when they are sampled, so that each gets a reply of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..backend import Backend
from ..keys import KeyIndex, digest
from ..request import Request
from ..study import Item
from .table import ItemTable

MAX_SAMPLES = 100_000
"""The most samples of one row. Equal rows number theirs from different multiples of this, so the numbers never meet."""


def separate_default_draws(backend: Backend, items: ItemTable) -> ItemTable:
    """Return the items for this backend, with separate draws if it samples requests that have no temperature."""
    if not backend.samples_by_default:
        return items

    def separated_items() -> Iterator[Item]:
        return separate_draws(items.read(range(len(items))), by_default=True)

    return ItemTable.build(separated_items, search=True).carrying(items.carried)


def separate_draws(items: Iterable[Item], *, by_default: bool = False) -> Iterator[Item]:
    """Yield the items, giving a new sample number to each sampled request that equals an earlier one.

    The first of several equal requests stays as it is, and so keeps its key.

    Args:
        items: The items, in the order of the input.
        by_default: Whether the model samples a request that has no temperature.
    """
    copies_seen = KeyIndex()
    for item in items:
        request = item.request
        if not _is_sampled(request, by_default):
            yield item
            continue

        request_digest = digest({"draw": None}, request)
        earlier_copies = copies_seen.get(request_digest) or 0
        copies_seen.update([(request_digest, earlier_copies + 1)])
        if earlier_copies:
            sample = earlier_copies * MAX_SAMPLES + (request.sample or 0)
            item = replace(item, request=request.with_sample(sample))
        yield item


def _is_sampled(request: Request, by_default: bool) -> bool:
    if request.temperature is None:
        return by_default and not request.choices
    return request.temperature > 0
