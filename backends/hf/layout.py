"""A step's attention metadata: which queries attend to which KV cache slots, as blocks for a fused kernel.

Queries that read the same slots form one block, so a prefix is read once a step however many sequences share it. Blocks
are grouped into levels, within which no query appears twice. A query's attention is the merge of its levels.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .kv_cache import Extent

Integers = NDArray[np.int64]


class AttentionOptions(NamedTuple):
    """How one layer attends."""

    scale: float
    window: int | None = None
    """A token sees only this many tokens, itself included."""
    softcap: float | None = None
    """Scores are squashed to within this of 0, by tanh."""
    sinks: Tensor | None = None
    """(key heads, group). Each head's score for a key that has no value."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens of one sequence that a step computes. A step's chunks lie end to end in one row."""

    shared: Sequence[Extent]
    own: Extent
    """Its own slots that are already computed. The new tokens go right behind them."""
    length: int
    outputs: int = 1
    """How many of its last tokens give logits."""
    reads_alone: bool = False
    """It reads a shared prefix for itself, as paged attention would. Benchmarks measure what that costs."""

    @property
    def new(self) -> Extent:
        return Extent(self.own.slot + self.own.length, self.own.position + self.own.length, self.length)

    def outputs_only(self) -> "Chunk":
        """What is left of it once its other tokens are computed."""
        own = self.own._replace(length=self.own.length + self.length - self.outputs)
        return Chunk(self.shared, own, self.outputs, self.outputs, self.reads_alone)


@dataclass(frozen=True)
class Block:
    """Queries that all attend to the same range of slots."""

    queries: slice
    """Indexes the level's rows."""
    keys: slice
    """Indexes the KV cache's slots."""
    position: int
    """Of its first key."""


def tile_queries(group: int) -> int:
    """The query vectors that a GPU works on together. `group` is a token's for one key head."""
    return max(64, 1 << (group - 1).bit_length())


def tiles_of(blocks: Iterable[Block], group: int) -> NDArray[np.int32]:
    """Blocks cut to that size. For each: its first query, how many, its first key, how many, that key's position."""
    most = tile_queries(group) // group
    return np.array(
        [
            (first, min(most, b.queries.stop - first), b.keys.start, b.keys.stop - b.keys.start, b.position)
            for b in blocks
            for first in range(b.queries.start, b.queries.stop, most)
        ],
        np.int32,
    )


class Bounds(NamedTuple):
    """Blocks as variable-length kernels take them. The last two need only be upper bounds."""

    query_offsets: Tensor
    key_offsets: Tensor
    key_counts: Tensor
    most_queries: int
    most_keys: int


@dataclass(frozen=True)
class Level:
    """Blocks that share no query, and so can go to a kernel in one call."""

    row_numbers: Integers
    """The step's rows that take part, block after block."""
    positions: Tensor
    """Of all the step's rows."""
    blocks: list[Block]
    causal: bool
    """Each block's queries and keys are the same tokens."""
    hidden_keys: Integers | None
    """For each row, how many of its block's first keys a sliding window hides. Every query sees some key."""
    _tiles: dict[int, Tensor] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.positions.device

    def tiles(self, group: int) -> Tensor:
        if group not in self._tiles:
            self._tiles[group] = to_device(tiles_of(self.blocks, group), self.device)
        return self._tiles[group]

    @cached_property
    def row_numbers_on_device(self) -> Tensor:
        return to_device(self.row_numbers, self.device)

    @cached_property
    def hidden_keys_on_device(self) -> Tensor | None:
        return None if self.hidden_keys is None else to_device(self.hidden_keys, self.device)

    @cached_property
    def rows(self) -> Tensor | slice:
        """An index for its rows: a slice if they are consecutive, which avoids a copy."""
        rows = self.row_numbers
        return slice(int(rows[0]), int(rows[-1]) + 1) if (np.diff(rows) == 1).all() else self.row_numbers_on_device

    @cached_property
    def table(self) -> Integers:
        """For each block: its first query, how many, its first key, how many."""
        spans = ((block.queries, block.keys) for block in self.blocks)
        return np.array([(q.start, q.stop - q.start, k.start, k.stop - k.start) for q, k in spans], np.int64)

    @cached_property
    def bounds(self) -> Bounds:
        starts, queries, firsts, keys = self.table.T
        lists = np.append(starts, starts[-1] + queries[-1]), np.append(firsts, firsts[-1] + keys[-1]), keys
        query_offsets, key_offsets, key_counts = (to_device(values.astype(np.int32), self.device) for values in lists)
        return Bounds(query_offsets, key_offsets, key_counts, int(queries.max()), int(keys.max()))


def to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    """Copy to a GPU through pinned memory. A copy from ordinary memory would wait for all the work before it."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_host(tensor: Tensor) -> Callable[[], list[Any]]:
    """Start a copy. The function waits for that alone, where `tolist` would wait for all work queued since."""
    if not tensor.is_cuda:
        return tensor.tolist
    copy, copied = tensor.to("cpu", non_blocking=True), torch.cuda.current_stream(tensor.device).record_event()

    def values() -> list[Any]:
        copied.synchronize()
        return copy.tolist()

    return values


class Layout:
    def __init__(self, chunks: Sequence[Chunk], device: torch.device) -> None:
        self._chunks, self._device = chunks, device
        self._positions = np.concatenate([np.arange(c.new.position, c.new.position + c.length) for c in chunks])
        offsets = [0, *accumulate(chunk.length for chunk in chunks)]
        self._rows = [np.arange(start, stop) for start, stop in pairwise(offsets)]
        self._levels: dict[int | None, list[Level]] = {}
        outputs = [rows[chunk.length - chunk.outputs :] for rows, chunk in zip(self._rows, chunks, strict=True)]
        self.output_rows = to_device(np.concatenate(outputs), device)
        self.positions = to_device(self._positions, device)
        self.slots = to_device(np.concatenate([np.arange(c.new.slot, c.new.slot + c.length) for c in chunks]), device)

    def outputs_only(self) -> "Layout":
        return Layout([chunk.outputs_only() for chunk in self._chunks if chunk.outputs], self._device)

    def levels(self, window: int | None) -> list[Level]:
        """The step's levels for layers in which a token sees only the last `window` tokens, itself included."""
        if window not in self._levels:
            own = [(rows, chunk.new) for rows, chunk in zip(self._rows, self._chunks, strict=True) if len(rows) > 1]
            levels = self._to_levels(own, window, causal=True)
            for reads in self._earlier_reads:
                levels += self._to_levels(reads, window, causal=False)
            self._levels[window] = levels
        return self._levels[window]

    @cached_property
    def _earlier_reads(self) -> list[list[tuple[Integers, Extent]]]:
        levels: defaultdict[int, list[tuple[Integers, Extent]]] = defaultdict(list)
        depth = [0] * len(self._chunks)
        for extent, readers in sorted(readers_of(self._chunks), key=lambda entry: entry[0].position):
            level = max(depth[reader] for reader in readers)
            levels[level].append((np.concatenate([self._rows[reader] for reader in readers]), extent))
            for reader in readers:
                depth[reader] = level + 1
        return list(levels.values())

    def _to_levels(self, reads: list[tuple[Integers, Extent]], window: int | None, *, causal: bool) -> list[Level]:
        """Blocks that a window cuts through get a level of their own, since not every fused kernel takes them."""
        seen = [
            (rows, extent, None) if window is None else self._apply_window(window, rows, extent)
            for rows, extent in reads
        ]
        whole = [read for read in seen if read[2] is None and len(read[0])]
        masked = [read for read in seen if read[2] is not None]
        return [self._level(group, causal) for group in (whole, masked) if group]

    def _level(self, reads: Sequence[tuple[Integers, Extent, Integers | None]], causal: bool) -> Level:
        offsets = pairwise([0, *accumulate(len(rows) for rows, _, _ in reads)])
        blocks = [
            Block(slice(*queries), slice(extent.slot, extent.slot + extent.length), extent.position)
            for queries, (_, extent, _) in zip(offsets, reads, strict=True)
        ]
        hidden = [keys for _, _, keys in reads if keys is not None]
        row_numbers = np.concatenate([rows for rows, _, _ in reads])
        return Level(row_numbers, self.positions, blocks, causal, np.concatenate(hidden) if hidden else None)

    def _apply_window(self, window: int, rows: Integers, extent: Extent) -> tuple[Integers, Extent, Integers | None]:
        """Drop the queries that see none of these keys and the keys that no query sees, and count what is hidden."""
        stop = extent.position + extent.length
        rows = rows[self._positions[rows] - window + 1 < stop]
        if not len(rows):
            return rows, extent, None
        oldest_seen = np.maximum(self._positions[rows] - window + 1, extent.position)
        start = int(oldest_seen.min())
        extent = Extent(extent.slot + start - extent.position, start, stop - start)
        return rows, extent, oldest_seen - start if oldest_seen.max() > start else None


def readers_of(chunks: Sequence[Chunk]) -> list[tuple[Extent, list[int]]]:
    """The chunks that read each extent. Extents are cut wherever the set of readers changes."""
    reads = [(reader, extent) for reader, chunk in enumerate(chunks) for extent in _visible_to_all(chunk)]
    cuts = sorted({cut for _, extent in reads for cut in (extent.slot, extent.slot + extent.length)})
    readers = defaultdict(list)
    for reader, (slot, position, length) in reads:
        alone = reader if chunks[reader].reads_alone else None
        for start, stop in pairwise(cuts[bisect_left(cuts, slot) : bisect_left(cuts, slot + length) + 1]):
            readers[Extent(start, position + start - slot, stop - start), alone].append(reader)
    return [(extent, numbers) for (extent, _), numbers in readers.items()]


def _visible_to_all(chunk: Chunk) -> list[Extent]:
    """The extents that all of a chunk's queries see. A single token sees itself too, and so needs no causal block."""
    own = chunk.own._replace(length=chunk.own.length + 1) if chunk.length == 1 else chunk.own
    return [*chunk.shared, own] if own.length else list(chunk.shared)
