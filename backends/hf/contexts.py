"""Which slots of the KV cache the readers of a step have in common.

A *reader* is a chunk of a step, and its *context* is the extents that all its queries attend to. Contexts are cut into
*pieces* wherever the set of their readers changes, so that each piece can be read once for all its readers. This runs
at every step, so it works on whole arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .kv_cache import Extent

Integers = NDArray[np.int64]


class Contexts(NamedTuple):
    """The contexts of all the readers of a step."""

    extents: Integers
    """The extents of one reader after another, as (extents, 3). The columns are the fields of `Extent`."""
    extent_counts: Integers
    """How many extents each reader has."""

    @classmethod
    def of(cls, extents_by_reader: Sequence[Sequence[Extent]]) -> Self:
        extents: list[Extent] = []
        for own_extents in extents_by_reader:
            extents += own_extents
        extent_counts = np.array([len(own_extents) for own_extents in extents_by_reader])
        return cls(np.array(extents, np.int64).reshape(-1, 3), extent_counts)

    @property
    def last_extents(self) -> Integers:
        """The index in `extents` of each reader's last one."""
        ends: Integers = self.extent_counts.cumsum()
        return ends - 1


class Pieces(NamedTuple):
    """Extents that have the same readers all along. Every field but the last is (pieces,)."""

    slots: Integers
    positions: Integers
    lengths: Integers
    first_readers: Integers
    """Where each piece's readers begin in `readers`."""
    reader_counts: Integers
    readers: Integers
    """The readers of one piece after another, each piece's in ascending order."""


def cut_into_pieces(contexts: Contexts, shared_reads: bool = True) -> Pieces:
    """Cut the contexts wherever their readers change. Without `shared_reads`, each reader gets pieces of its own."""
    slots, positions, lengths = contexts.extents.T
    reader_count = len(contexts.extent_counts)
    reader_of_extent = np.arange(reader_count).repeat(contexts.extent_counts)

    boundaries = np.sort(np.concatenate([slots, slots + lengths]))
    cuts = boundaries[_run_starts(boundaries)]

    # A read is one reader's use of the slots from one cut to the next.
    first_cuts = cuts.searchsorted(slots)
    extent_of_read, cuts_passed = enumerate_members(cuts.searchsorted(slots + lengths) - first_cuts)
    cut_of_read = first_cuts[extent_of_read] + cuts_passed
    reader_of_read = reader_of_extent[extent_of_read]
    order = (cut_of_read * reader_count + reader_of_read).argsort()

    first_readers = np.arange(len(order))
    if shared_reads:
        first_readers = _run_starts(cut_of_read[order])

    first_reads = order[first_readers]
    piece_cuts = cut_of_read[first_reads]
    piece_slots = cuts[piece_cuts]
    return Pieces(
        slots=piece_slots,
        positions=piece_slots + (positions - slots)[extent_of_read[first_reads]],
        lengths=cuts[piece_cuts + 1] - piece_slots,
        first_readers=first_readers,
        reader_counts=np.append(first_readers[1:], len(order)) - first_readers,
        readers=reader_of_read[order],
    )


def enumerate_members(sizes: Integers) -> tuple[Integers, Integers]:
    """Return, for each member of groups of these sizes, its group and its number within that group.

    For example, the sizes [2, 0, 1] give the groups [0, 0, 2] and the numbers [0, 1, 0].
    """
    groups = np.arange(len(sizes)).repeat(sizes)
    first_members = sizes.cumsum() - sizes
    return groups, np.arange(len(groups)) - first_members[groups]


def _run_starts(values: Integers) -> Integers:
    """Return the indices at which a run of equal values begins."""
    is_start = np.ones(len(values), np.bool_)
    is_start[1:] = values[1:] != values[:-1]
    return is_start.nonzero()[0]
