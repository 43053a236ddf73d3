"""A step's attention metadata: which queries attend to which KV cache slots, as blocks for a fused kernel.

Queries that read the same slots form one *block*, so a prefix is read once a step however many sequences share it.
Blocks are grouped into *levels*, within which no query appears twice. A query's attention is the merge of its levels.

For example, 50 sequences that decode after one prefix give two levels. The first is one block, of 50 queries and the
prefix's slots. The second has 50 blocks, each of one query and that sequence's own slots.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .contexts import Contexts, Integers, cut_into_pieces, enumerate_members
from .kv_cache import Extent
from .transfers import to_device

TILE_FIELDS = 5
"""A tile is five numbers: its first query, its queries, its first key's slot, its keys and its first key's position."""


class AttentionOptions(NamedTuple):
    """How one layer attends."""

    scale: float
    window: int | None = None
    """A token sees only this many tokens, itself included."""
    softcap: float | None = None
    """Scores are squashed by tanh to within this distance of 0."""
    sinks: Tensor | None = None
    """Each head's score for an extra key that has no value, as (H, G)."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens of one sequence that a step computes. A step's chunks lie end to end in one row."""

    shared: Sequence[Extent]
    """The slots before `own` that its tokens attend to."""
    own: Extent
    """Its own slots that are already computed. The new tokens go right after them."""
    length: int
    outputs: int = 1
    """How many of its last tokens give logits."""

    @property
    def new(self) -> Extent:
        """The slots of the tokens that the step computes."""
        return Extent(self.own.slot + self.own.length, self.own.position + self.own.length, self.length)

    def outputs_only(self) -> "Chunk":
        """Return the chunk of the tokens that give logits, as if its other tokens were already computed."""
        own = self.own._replace(length=self.own.length + self.length - self.outputs)
        return Chunk(self.shared, own, self.outputs, self.outputs)

    @property
    def context(self) -> list[Extent]:
        """The extents that all its queries see."""
        own = self.own
        if self.length == 1:  # A single token sees itself too, and so needs no causal block.
            own = Extent(own.slot, own.position, own.length + 1)
        if own.length:
            return [*self.shared, own]
        return list(self.shared)


@dataclass(frozen=True)
class Block:
    """Queries that all attend to the same range of slots."""

    queries: slice
    """A range of the level's rows."""
    keys: slice
    """A range of the KV cache's slots."""
    position: int
    """The position of its first key."""


def tile_queries(group: int) -> int:
    """Return how many query vectors a GPU works on together. One token has `group` of them for each key head."""
    next_power_of_two = 1 << (group - 1).bit_length()
    return max(64, next_power_of_two)


def tiles_of(blocks: Iterable[Block], group: int) -> NDArray[np.int32]:
    """Cut blocks into tiles of at most `tile_queries` query vectors, and return them as (tiles, TILE_FIELDS)."""
    whole_blocks = []
    for block in blocks:
        query_count = block.queries.stop - block.queries.start
        key_count = block.keys.stop - block.keys.start
        whole_blocks.append((block.queries.start, query_count, block.keys.start, key_count, block.position))
    return cut_into_tiles(np.array(whole_blocks), group)


def cut_into_tiles(blocks: Integers, group: int) -> NDArray[np.int32]:
    """Do as `tiles_of` does, for blocks that are written as tiles of any size."""
    tile_rows = tile_queries(group) // group
    query_counts = blocks[:, 1]
    block_of_tile, tile_numbers = enumerate_members((query_counts + tile_rows - 1) // tile_rows)
    queries_before = tile_numbers * tile_rows

    tiles = blocks[block_of_tile]
    tiles[:, 0] += queries_before
    tiles[:, 1] = np.minimum(tile_rows, tiles[:, 1] - queries_before)
    return tiles.astype(np.int32)


class BlockBounds(NamedTuple):
    """A level's blocks, in the form that variable-length kernels take. The last two need only be upper bounds."""

    query_offsets: Tensor  # (blocks + 1,)
    key_offsets: Tensor  # (blocks + 1,)
    key_counts: Tensor  # (blocks,)
    max_queries: int
    max_keys: int


@dataclass(frozen=True, eq=False)
class Level:
    """Blocks that share no query, and so can go to a kernel in one call. Each form of them is made once a step."""

    row_numbers: Integers
    """The step's rows that take part, block after block."""
    positions: Tensor
    """The positions of all the step's rows."""
    blocks: list[Block]
    causal: bool
    """Whether each block's queries and keys are the same tokens."""
    hidden_keys: Integers | None
    """For each row, how many of its block's first keys a sliding window hides. Every query sees some key."""
    _tiles_by_group: dict[int, Tensor] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.positions.device

    def tiles(self, group: int) -> Tensor:
        """Return the blocks' tiles on the device, as (tiles, TILE_FIELDS)."""
        if group not in self._tiles_by_group:
            self._tiles_by_group[group] = to_device(tiles_of(self.blocks, group), self.device)
        return self._tiles_by_group[group]

    @cached_property
    def row_numbers_on_device(self) -> Tensor:
        return to_device(self.row_numbers, self.device)

    @cached_property
    def hidden_keys_on_device(self) -> Tensor | None:
        if self.hidden_keys is None:
            return None
        return to_device(self.hidden_keys, self.device)

    @cached_property
    def rows(self) -> Tensor | slice:
        """An index for its rows. It is a slice if they are consecutive, which avoids a copy."""
        numbers = self.row_numbers
        if (np.diff(numbers) == 1).all():
            return slice(int(numbers[0]), int(numbers[-1]) + 1)
        return self.row_numbers_on_device

    @cached_property
    def table(self) -> Integers:
        """The blocks as (blocks, 4): each one's first query, number of queries, first slot and number of keys."""
        table = []
        for block in self.blocks:
            queries = block.queries
            keys = block.keys
            table.append((queries.start, queries.stop - queries.start, keys.start, keys.stop - keys.start))
        return np.array(table, np.int64)

    @cached_property
    def bounds(self) -> BlockBounds:
        first_queries, query_counts, first_slots, key_counts = self.table.T
        query_offsets = np.append(first_queries, first_queries[-1] + query_counts[-1])
        key_offsets = np.append(first_slots, first_slots[-1] + key_counts[-1])
        return BlockBounds(
            query_offsets=to_device(query_offsets.astype(np.int32), self.device),
            key_offsets=to_device(key_offsets.astype(np.int32), self.device),
            key_counts=to_device(key_counts.astype(np.int32), self.device),
            max_queries=int(query_counts.max()),
            max_keys=int(key_counts.max()),
        )


class _Read(NamedTuple):
    """Rows of a step that attend to one extent. It becomes a block."""

    rows: Integers
    extent: Extent
    hidden_keys: Integers | None = None
    """For each row, how many of the extent's first keys a sliding window hides. It is None if no key is hidden."""


class Layout:
    """The rows of one step, and the levels in which they attend."""

    def __init__(self, chunks: Sequence[Chunk], device: torch.device, shared_reads: bool = True) -> None:
        """Lay the chunks end to end. Without `shared_reads`, each reads a shared prefix for itself."""
        self._chunks = chunks
        self._shared_reads = shared_reads
        self._device = device
        self._levels_by_window: dict[int | None, list[Level]] = {}

        offsets = accumulate((chunk.length for chunk in chunks), initial=0)
        self._rows_of_chunk = [np.arange(start, stop) for start, stop in pairwise(offsets)]
        output_rows = []
        positions = []
        slots = []
        for chunk, rows in zip(chunks, self._rows_of_chunk, strict=True):
            slot, position, length = chunk.new
            output_rows.append(rows[length - chunk.outputs :])
            positions.append(np.arange(position, position + length))
            slots.append(np.arange(slot, slot + length))

        self._host_positions = np.concatenate(positions)
        self.output_rows = to_device(np.concatenate(output_rows), device)  # (outputs,)
        self.positions = to_device(self._host_positions, device)  # (rows,)
        self.slots = to_device(np.concatenate(slots), device)  # (rows,)

    def outputs_only(self) -> "Layout":
        """Return the layout of just the rows that give logits."""
        chunks = [chunk.outputs_only() for chunk in self._chunks if chunk.outputs]
        return Layout(chunks, self._device, self._shared_reads)

    def levels(self, window: int | None) -> list[Level]:
        """Return the step's levels for layers in which a token sees only the last `window` tokens, itself included."""
        if window not in self._levels_by_window:
            levels = self._make_levels(self._causal_reads(), window, causal=True)
            for reads in self._context_reads:
                levels += self._make_levels(reads, window, causal=False)
            self._levels_by_window[window] = levels
        return self._levels_by_window[window]

    def _causal_reads(self) -> list[_Read]:
        """Return the reads in which a chunk of several tokens attends to itself."""
        chunk_rows = zip(self._chunks, self._rows_of_chunk, strict=True)
        return [_Read(rows, chunk.new) for chunk, rows in chunk_rows if chunk.length > 1]

    @cached_property
    def _context_reads(self) -> list[list[_Read]]:
        """The reads that need no causal mask, in groups within which no chunk reads twice."""
        reads_by_level: defaultdict[int, list[_Read]] = defaultdict(list)
        next_level_of_chunk = [0] * len(self._chunks)
        for extent, readers in self._pieces():
            level = max(next_level_of_chunk[reader] for reader in readers)
            rows = np.concatenate([self._rows_of_chunk[reader] for reader in readers])
            reads_by_level[level].append(_Read(rows, extent))
            for reader in readers:
                next_level_of_chunk[reader] = level + 1
        return list(reads_by_level.values())

    def _pieces(self) -> list[tuple[Extent, list[int]]]:
        """Return each piece of the chunks' contexts with the indices of the chunks that read it, by position."""
        pieces = cut_into_pieces(Contexts.of([chunk.context for chunk in self._chunks]), self._shared_reads)
        readers = pieces.readers.tolist()
        table = np.column_stack(pieces[:-1])
        order = np.lexsort((pieces.readers[pieces.first_readers], pieces.positions))

        extents_and_readers = []
        for slot, position, length, first_reader, reader_count in table[order].tolist():
            extent = Extent(slot, position, length)
            extents_and_readers.append((extent, readers[first_reader : first_reader + reader_count]))
        return extents_and_readers

    def _make_levels(self, reads: list[_Read], window: int | None, *, causal: bool) -> list[Level]:
        """Return up to two levels. The reads that a window cuts get their own, since not every kernel takes them."""
        if window is not None:
            reads = [self._apply_window(read, window) for read in reads]
        whole = [read for read in reads if read.hidden_keys is None and len(read.rows)]
        masked = [read for read in reads if read.hidden_keys is not None]
        return [self._make_level(group, causal) for group in (whole, masked) if group]

    def _make_level(self, reads: list[_Read], causal: bool) -> Level:
        blocks = []
        first_query = 0
        for rows, extent, _ in reads:
            queries = slice(first_query, first_query + len(rows))
            keys = slice(extent.slot, extent.slot + extent.length)
            blocks.append(Block(queries, keys, extent.position))
            first_query = queries.stop

        hidden_keys = None
        hidden_by_read = [read.hidden_keys for read in reads if read.hidden_keys is not None]
        if hidden_by_read:
            hidden_keys = np.concatenate(hidden_by_read)
        row_numbers = np.concatenate([read.rows for read in reads])
        return Level(row_numbers, self.positions, blocks, causal, hidden_keys)

    def _apply_window(self, read: _Read, window: int) -> _Read:
        """Drop the queries that see none of the keys and the keys that no query sees, and count what else is hidden."""
        slot, position, length = read.extent
        stop = position + length
        window_starts = self._host_positions[read.rows] - window + 1
        sees_a_key = window_starts < stop
        rows = read.rows[sees_a_key]
        if not len(rows):
            return _Read(rows, read.extent)

        oldest_seen = np.maximum(window_starts[sees_a_key], position)
        start = int(oldest_seen.min())
        seen_extent = Extent(slot + start - position, start, stop - start)
        if oldest_seen.max() == start:
            return _Read(rows, seen_extent)
        return _Read(rows, seen_extent, hidden_keys=oldest_seen - start)
