"""A GPU's decoding step in fixed shapes: one call of flash attention a layer, whatever the sequences share.

Each sequence's context is cut into parts, and a part is one block for all who read it. An *entry* is one sequence's
query for one part. A long prefix is several parts, since its few queries would otherwise leave most of a GPU idle.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .kernels import variable_length
from .layout import Bounds, Chunk, readers_of

PART_KEYS = 1024
_MOST_PARTS = 32
"""Of one stretch of slots. Beyond that the parts grow."""


class Sizes(NamedTuple):
    """Each is rounded up to a power of two, so that a run has few of them."""

    rows: int
    parts: int
    entries: int
    blocks: int
    keys: int
    """The most in a block."""

    @property
    def lengths(self) -> list[int]:
        """Of the table's sections."""
        return [*[self.rows] * 3, self.entries, self.rows * self.parts, self.blocks + 1, self.blocks + 1, self.blocks]


def plan(chunks: Sequence[Chunk], tokens: Sequence[int], spare_slot: int) -> tuple[Sizes, NDArray[np.int32]]:
    """All that differs from step to step, as one table. Padding rows store their keys in `spare_slot`."""
    blocks = [
        (start, min(step, extent.slot + extent.length - start), readers)
        for extent, readers in readers_of(chunks).items()
        for step in [max(PART_KEYS, -(-extent.length // _MOST_PARTS))]
        for start in range(extent.slot, extent.slot + extent.length, step)
    ]
    firsts, counts, groups = zip(*blocks, strict=True)
    entries = np.concatenate(groups)
    part_counts = np.bincount(entries)
    sizes = Sizes(*map(_rounded, (len(chunks), part_counts.max(), len(entries), len(blocks), max(*counts, PART_KEYS))))
    parts = np.full((sizes.rows, sizes.parts), -1)
    parts[: len(chunks)][np.arange(sizes.parts) < part_counts[:, None]] = np.argsort(entries, kind="stable")
    parts[len(chunks) :, 0] = 0
    sections: list[tuple[Sequence[int] | NDArray[np.int64], int]] = [
        (tokens, 0),
        ([chunk.new.position for chunk in chunks], 0),
        ([chunk.new.slot for chunk in chunks], spare_slot),
        (entries, 0),
        (parts.ravel(), 0),
        ([0, *accumulate(map(len, groups))], len(entries)),  # So a padding block has no queries.
        (firsts, 0),
        (counts, 1),
    ]
    table = np.repeat(np.array([filling for _, filling in sections], np.int32), sizes.lengths)
    for start, (values, _) in zip(accumulate(sizes.lengths, initial=0), sections, strict=False):
        table[start : start + len(values)] = values
    return sizes, table


class FixedStep:
    """It reads the table on the device and nowhere else, so a captured step follows the table's new content."""

    def __init__(self, sizes: Sizes, table: Tensor) -> None:
        *indices, query_offsets, key_offsets, key_counts = table.split(sizes.lengths)
        self.tokens, self.positions, self.slots, self._entries, parts = (section.long() for section in indices)
        self._absent = parts.view(sizes.rows, sizes.parts, 1) < 0
        self._parts = parts.view(sizes.rows, sizes.parts).clamp(min=0)
        self._bounds = Bounds(query_offsets, key_offsets, key_counts, sizes.rows, sizes.keys)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        assert window is None
        outputs, lse = variable_length(queries[self._entries].transpose(0, 1), keys, values, self._bounds, scale)
        weights = lse[:, self._parts].masked_fill_(self._absent, -torch.inf).softmax(dim=2)  # (H, rows, parts, G)
        parts = outputs[:, self._parts].masked_fill_(self._absent[..., None], 0)  # Another's overflow must not leak.
        return (parts * weights[..., None]).sum(dim=2).transpose(0, 1).to(queries.dtype)

    def narrowed(self) -> None:
        return None


def _rounded(count: int) -> int:
    return 1 << (int(count) - 1).bit_length()
