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

from .contexts import Contexts, Integers, Pieces, cut_into_pieces, enumerate_members
from .layout import TILE_FIELDS, AttentionOptions, Chunk, cut_into_tiles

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

    def holds(self, other: "StepShape") -> bool:
        """Return whether a step of the other shape can be padded to this one."""
        return self.rows >= other.rows and self.parts >= other.parts and self.tiles >= other.tiles


class DecodePlan:
    """Which entries of a step that only decodes read which keys. It is cheap enough to be made at every step."""

    def __init__(self, contexts: Contexts, group: int, shared_reads: bool = True) -> None:
        """Plan a step.

        Args:
            contexts: What each sequence attends to. Its last extent ends with the token that this step computes.
            group: The number of query heads for each key head.
            shared_reads: Whether the sequences that share a prefix read it together.
        """
        parts, entry_rows = _cut_into_parts(cut_into_pieces(contexts, shared_reads))
        self._entry_rows = entry_rows
        self._tiles = cut_into_tiles(parts, group)
        self._parts_per_row = np.bincount(entry_rows)  # (sequences,)
        self._own_extents = contexts.extents[contexts.last_extents]

        sequences = len(self._own_extents)
        rows = min(_padded_size(sequences), math.ceil(sequences / _ROW_MULTIPLE) * _ROW_MULTIPLE)
        self.shape = StepShape(rows, _padded_size(self._parts_per_row.max()), _padded_size(len(self._tiles)))
        """The smallest shape that holds the step."""

    def table(self, shape: StepShape, tokens: Sequence[int], spare_slot: int) -> NDArray[np.int32]:
        """Return the step's table in any shape that holds it.

        Padding rows attend to nothing, and store their keys and values in `spare_slot`.
        """
        row_entries = np.full((len(tokens), shape.parts), -1)
        is_used = np.arange(shape.parts) < self._parts_per_row[:, None]
        row_entries[is_used] = self._entry_rows.astype(np.int16).argsort(kind="stable")  # 16 bits are sorted by radix.
        own_slots, own_positions, own_lengths = self._own_extents.T

        # Each section's values, and what it is padded with
        sections: list[tuple[Sequence[int] | NDArray[np.integer], int]] = [
            (tokens, 0),
            (own_positions + own_lengths - 1, 0),
            (own_slots + own_lengths - 1, spare_slot),
            (self._entry_rows, 0),
            (row_entries.ravel(), -1),
            (self._tiles.ravel(), 0),
        ]
        paddings = np.array([padding for _, padding in sections], np.int32)
        table = np.repeat(paddings, shape.section_lengths)
        start = 0
        for (values, _), length in zip(sections, shape.section_lengths, strict=True):
            table[start : start + len(values)] = values
            start += length
        return table


def plan_step(
    chunks: Sequence[Chunk], tokens: Sequence[int], spare_slot: int, group: int
) -> tuple[StepShape, NDArray[np.int32]]:
    """Return the smallest shape for chunks of one token each, and their table in it."""
    plan = DecodePlan(Contexts.of([chunk.context for chunk in chunks]), group)
    return plan.shape, plan.table(plan.shape, tokens, spare_slot)


def _cut_into_parts(pieces: Pieces) -> tuple[Integers, Integers]:
    """Return the parts as tiles of any size, whose queries are ranges of the entries, and the row of each entry."""
    part_keys = np.maximum(PART_KEYS, (pieces.lengths + _MAX_PARTS - 1) // _MAX_PARTS)  # (pieces,)
    piece_of_part, part_numbers = enumerate_members((pieces.lengths + part_keys - 1) // part_keys)
    full_key_counts = part_keys[piece_of_part]  # (parts,)
    keys_before = part_numbers * full_key_counts

    entry_counts = pieces.reader_counts[piece_of_part]
    first_entries = entry_counts.cumsum() - entry_counts
    first_slots = pieces.slots[piece_of_part] + keys_before
    key_counts = np.minimum(full_key_counts, pieces.lengths[piece_of_part] - keys_before)
    first_positions = pieces.positions[piece_of_part] + keys_before
    parts = np.column_stack([first_entries, entry_counts, first_slots, key_counts, first_positions])

    part_of_entry, entry_numbers = enumerate_members(entry_counts)
    first_readers = pieces.first_readers[piece_of_part]
    return parts, pieces.readers[first_readers[part_of_entry] + entry_numbers]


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
