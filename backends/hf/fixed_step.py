"""A decode step on a GPU in a fixed shape, so that it can be replayed as a CUDA graph.

Such a step attends in two launches a layer, whatever the sequences share. Each sequence's context is cut into *parts*,
and a part is one block for all the sequences that read it. An *entry* is one sequence's query for one part. The first
launch attends for each entry, and the second merges each sequence's entries. A long prefix is several parts, since its
few queries would otherwise leave most of a GPU idle.

All that varies between two steps of one shape is in one *table* of integers. Its sections are:

    tokens     (rows,)
    positions  (rows,)
    slots      (rows,)                where each row's key and value go
    entry rows (rows * parts,)        the row of each entry
    entries    (rows, parts)          the entries of each row, padded with -1
    tiles      (tiles, TILE_FIELDS)
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .layout import TILE_FIELDS, AttentionOptions, Block, Chunk, readers_of, tiles_of

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

PART_KEYS = 2048
"""The number of keys in a part."""
_MAX_PARTS = 32
"""The most parts in one extent. A longer extent gets longer parts."""
_ROW_MULTIPLE = 16
_MIN_PADDED_SIZE = 4
"""With this, every section of the table begins on 16 bytes. Triton would compile again for any that does not."""


class StepShape(NamedTuple):
    """A step's padded sizes. They are rounded up, so that a run has few shapes."""

    rows: int
    parts: int
    """The most parts that one row reads."""
    tiles: int

    @property
    def section_lengths(self) -> list[int]:
        """The lengths of the table's sections."""
        entries = self.rows * self.parts
        return [self.rows, self.rows, self.rows, entries, entries, self.tiles * TILE_FIELDS]


def plan_step(
    chunks: Sequence[Chunk], tokens: Sequence[int], spare_slot: int, group: int
) -> tuple[StepShape, NDArray[np.int32]]:
    """Return the shape and the table of a step that only decodes.

    Args:
        chunks: One chunk of one token for each sequence.
        tokens: Those tokens.
        spare_slot: Where padding rows store their keys and values. They attend to nothing.
        group: The number of query heads for each key head.
    """
    blocks, entry_rows = _cut_into_parts(chunks)
    tiles = tiles_of(blocks, group)
    parts_per_row = np.bincount(entry_rows)  # (chunks,)

    rows_in_multiples = math.ceil(len(chunks) / _ROW_MULTIPLE) * _ROW_MULTIPLE
    rows = min(_padded_size(len(chunks)), rows_in_multiples)
    shape = StepShape(rows, _padded_size(parts_per_row.max()), _padded_size(len(tiles)))

    row_entries = np.full((len(chunks), shape.parts), -1)
    is_used = np.arange(shape.parts) < parts_per_row[:, None]
    row_entries[is_used] = np.argsort(entry_rows, kind="stable")

    # Each section's values, and what it is padded with
    sections: list[tuple[Sequence[int] | NDArray[np.integer], int]] = [
        (tokens, 0),
        ([chunk.new.position for chunk in chunks], 0),
        ([chunk.new.slot for chunk in chunks], spare_slot),
        (entry_rows, 0),
        (row_entries.ravel(), -1),
        (tiles.ravel(), 0),
    ]
    paddings = np.array([padding for _, padding in sections], np.int32)
    table = np.repeat(paddings, shape.section_lengths)
    start = 0
    for (values, _), length in zip(sections, shape.section_lengths, strict=True):
        table[start : start + len(values)] = values
        start += length
    return shape, table


def _cut_into_parts(chunks: Sequence[Chunk]) -> tuple[list[Block], list[int]]:
    """Return a block for each part, and the row of each entry. A block's queries are a range of the entries."""
    blocks = []
    entry_rows: list[int] = []
    for (slot, position, length), readers in readers_of(chunks):
        part_keys = max(PART_KEYS, math.ceil(length / _MAX_PARTS))
        for start in range(0, length, part_keys):
            entries = slice(len(entry_rows), len(entry_rows) + len(readers))
            keys = slice(slot + start, slot + min(start + part_keys, length))
            blocks.append(Block(entries, keys, position + start))
            entry_rows += readers
    return blocks, entry_rows


def _padded_size(count: int) -> int:
    next_power_of_two = 1 << (int(count) - 1).bit_length()
    return max(_MIN_PADDED_SIZE, next_power_of_two)


class FixedShapeStep:
    """A decode step that reads its table only on the device, so a captured graph follows the table's new content."""

    def __init__(self, shape: StepShape, table: Tensor, kernels: "GpuKernels") -> None:
        tokens, positions, slots, entry_rows, row_entries, tiles = table.split(shape.section_lengths)
        self.tokens = tokens
        self.positions = positions
        self.slots = slots.long()
        self.output_rows = torch.arange(shape.rows, device=table.device)
        self._entry_rows = entry_rows
        self._tiles = tiles.view(-1, TILE_FIELDS)
        self._row_entries = row_entries.view(shape.rows, -1)
        self._kernels = kernels

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        assert options.sinks is None
        outputs, lse = self._kernels.attend_tiles(
            queries, keys, values, self._tiles, self._entry_rows, self.positions, options
        )
        return self._kernels.merge_parts(outputs, lse, self._row_entries)

    def outputs_only(self) -> Self:
        return self
