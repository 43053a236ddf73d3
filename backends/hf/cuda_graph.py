"""Decode steps on a GPU in fixed shapes, and their replay as CUDA graphs.

Such a step makes one call of flash attention a layer, whatever the sequences share. Each sequence's context is cut into
parts, and a part is one block for all who read it. An *entry* is one sequence's query for one part. A long prefix is
several parts, since its few queries would otherwise leave most of a GPU idle.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...engine.errors import describe
from .attention import variable_length
from .layout import AttentionOptions, Bounds, Chunk, readers_of

log = logging.getLogger(__name__)

PART_KEYS = 1024
_MOST_PARTS = 32
"""The most parts in one extent. A longer extent gets longer parts."""


class StepShape(NamedTuple):
    """A step's padded sizes. Each is rounded up to a power of two, so that a run has few shapes."""

    rows: int
    parts: int
    entries: int
    blocks: int
    keys: int
    """The most keys in a block."""

    @property
    def lengths(self) -> list[int]:
        """The lengths of the table's sections."""
        return [*[self.rows] * 3, self.entries, self.rows * self.parts, self.blocks + 1, self.blocks + 1, self.blocks]


def plan_step(chunks: Sequence[Chunk], tokens: Sequence[int], spare_slot: int) -> tuple[StepShape, NDArray[np.int32]]:
    """The step's shape, and all else that varies as one table. Padding rows store their keys in `spare_slot`."""
    blocks = [
        (start, min(step, extent.slot + extent.length - start), readers)
        for extent, readers in readers_of(chunks).items()
        for step in [max(PART_KEYS, -(-extent.length // _MOST_PARTS))]
        for start in range(extent.slot, extent.slot + extent.length, step)
    ]
    firsts, counts, groups = zip(*blocks, strict=True)
    entries = np.concatenate(groups)
    part_counts = np.bincount(entries)
    shape = StepShape(
        *map(_next_power_of_two, (len(chunks), part_counts.max(), len(entries), len(blocks), max(*counts, PART_KEYS)))
    )
    parts = np.full((shape.rows, shape.parts), -1)
    parts[: len(chunks)][np.arange(shape.parts) < part_counts[:, None]] = np.argsort(entries, kind="stable")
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
    table = np.repeat(np.array([filling for _, filling in sections], np.int32), shape.lengths)
    for start, (values, _) in zip(accumulate(shape.lengths, initial=0), sections, strict=False):
        table[start : start + len(values)] = values
    return shape, table


class FixedShapeStep:
    """A decode step that reads its table only on the device, so a captured graph follows the table's new content."""

    def __init__(self, shape: StepShape, table: Tensor) -> None:
        *indices, query_offsets, key_offsets, key_counts = table.split(shape.lengths)
        self.tokens, self.positions, self.slots, self._entries, parts = (section.long() for section in indices)
        self.output_rows = torch.arange(shape.rows, device=table.device)
        self._absent = parts.view(shape.rows, shape.parts, 1) < 0
        self._parts = parts.view(shape.rows, shape.parts).clamp(min=0)
        self._bounds = Bounds(query_offsets, key_offsets, key_counts, shape.rows, shape.keys)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        assert options == AttentionOptions(options.scale)
        entries = queries[self._entries].transpose(0, 1)
        outputs, lse = variable_length(entries, keys, values, self._bounds, options.scale)
        weights = lse[:, self._parts].masked_fill_(self._absent, -torch.inf).softmax(dim=2)  # (H, rows, parts, G)
        parts = outputs[:, self._parts].masked_fill_(self._absent[..., None], 0)  # Another's overflow must not leak.
        return (parts * weights[..., None]).sum(dim=2).transpose(0, 1).to(queries.dtype)

    def outputs_only(self) -> Self:
        return self


def _next_power_of_two(count: int) -> int:
    return 1 << (int(count) - 1).bit_length()


_CHECKED_STEPS, _MOST_GRAPHS = 2, 32
Replay = Callable[[], Tensor]


@dataclass
class _Graph:
    table: Tensor
    replay: Replay
    checks: int = 0


class CudaGraphs:
    """Replays one graph for each shape. No graph is trusted until it has matched two different real steps."""

    def __init__(self, forward: Callable[[StepShape, Tensor], Tensor]) -> None:
        """Running `forward` twice on one table must change nothing."""
        self._forward, self._graphs, self._failed = forward, dict[StepShape, _Graph](), False
        self._pool: object = None

    def __call__(self, shape: StepShape, table: Tensor) -> Tensor:
        with torch.cuda.device_of(table):  # A capture watches the current device.
            return self._step(shape, table)

    def _step(self, shape: StepShape, table: Tensor) -> Tensor:
        graph = self._graphs.get(shape)
        if graph and graph.checks >= _CHECKED_STEPS:
            graph.table.copy_(table)
            return graph.replay()
        expected = self._forward(shape, table)  # It is also the warm-up that a capture needs.
        if self._failed or not (graph or len(self._graphs) < _MOST_GRAPHS):
            return expected
        try:
            self._check(graph or self._add(shape, table.clone()), table, expected)
            return expected
        except RuntimeError as error:
            log.warning("A CUDA graph failed its check (%s), so steps run without graphs.", describe(error))
            self._graphs, self._failed = {}, True
            return self._forward(shape, table)  # The graph may have stored wrong keys.

    def _add(self, shape: StepShape, table: Tensor) -> _Graph:
        self._graphs[shape] = _Graph(table, self._capture(lambda: self._forward(shape, table)))
        return self._graphs[shape]

    def _check(self, graph: _Graph, table: Tensor, expected: Tensor) -> None:
        graph.table.copy_(table)
        if not (graph.replay() - expected).abs().max() <= 4 * torch.finfo(expected.dtype).eps * expected.abs().max():
            raise RuntimeError("it gave other values")
        graph.checks += 1

    def _capture(self, work: Replay) -> Replay:
        """All graphs share their memory, since one's output is used before the next runs."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            output = work()
        self._pool = graph.pool()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay
