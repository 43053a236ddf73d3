"""Decode steps on a GPU in fixed shapes, and their replay as CUDA graphs.

Such a step attends in two launches a layer, whatever the sequences share. Each sequence's context is cut into parts,
and a part is one block for all who read it. An *entry* is one sequence's query for one part. A long prefix is several
parts, since its few queries would otherwise leave most of a GPU idle.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...engine.errors import describe
from .layout import AttentionOptions, Block, Chunk, readers_of, tiles_of

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

log = logging.getLogger(__name__)

PART_KEYS = 2048
_MOST_PARTS = 32
"""The most parts in one extent. A longer extent gets longer parts."""
_ROW_MULTIPLE = 16
_LEAST_PADDED = 4
"""Then every section of the table begins on 16 bytes. Triton would compile again for any that does not."""


class StepShape(NamedTuple):
    """A step's padded sizes. They are rounded up, so that a run has few shapes."""

    rows: int
    parts: int
    tiles: int

    @property
    def lengths(self) -> list[int]:
        """The lengths of the table's sections."""
        return [*[self.rows] * 3, *[self.rows * self.parts] * 2, self.tiles * 5]


def plan_step(
    chunks: Sequence[Chunk], tokens: Sequence[int], spare_slot: int, group: int
) -> tuple[StepShape, NDArray[np.int32]]:
    """The step's shape, and all else that varies as one table, which begins with the tokens.

    Padding rows attend to nothing, and store their keys in `spare_slot`. `group` is the query heads to a key head.
    """
    blocks, entries = list[Block](), list[int]()
    for (slot, position, length), readers in readers_of(chunks):
        part_keys = max(PART_KEYS, -(-length // _MOST_PARTS))
        for start in range(0, length, part_keys):
            keys = slice(slot + start, slot + min(start + part_keys, length))
            blocks.append(Block(slice(len(entries), len(entries) + len(readers)), keys, position + start))
            entries += readers
    tiles, part_counts = tiles_of(blocks, group), np.bincount(entries)
    rows = min(_padded(len(chunks)), -(-len(chunks) // _ROW_MULTIPLE) * _ROW_MULTIPLE)
    shape = StepShape(rows, _padded(part_counts.max()), _padded(len(tiles)))
    parts = np.full((len(chunks), shape.parts), -1)
    parts[np.arange(shape.parts) < part_counts[:, None]] = np.argsort(entries, kind="stable")
    sections: list[tuple[Sequence[int] | NDArray[np.integer], int]] = [
        (tokens, 0),
        ([chunk.new.position for chunk in chunks], 0),
        ([chunk.new.slot for chunk in chunks], spare_slot),
        (entries, 0),
        (parts.ravel(), -1),
        (tiles.ravel(), 0),
    ]
    table = np.repeat(np.array([filling for _, filling in sections], np.int32), shape.lengths)
    for start, (values, _) in zip(accumulate(shape.lengths, initial=0), sections, strict=False):
        table[start : start + len(values)] = values
    return shape, table


class FixedShapeStep:
    """A decode step that reads its table only on the device, so a captured graph follows the table's new content."""

    def __init__(self, shape: StepShape, table: Tensor, kernels: "GpuKernels") -> None:
        self.tokens, self.positions, slots, entries, parts, tiles = table.split(shape.lengths)
        self.slots, self.output_rows = slots.long(), torch.arange(shape.rows, device=table.device)
        self._tables, self._parts = (tiles.view(-1, 5), entries, self.positions), parts.view(shape.rows, -1)
        self._kernels = kernels

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        assert options.sinks is None
        outputs, log_sums = self._kernels.attend_tiles(queries, (keys, values), self._tables, options)
        return self._kernels.merge_parts(outputs, log_sums, self._parts)

    def outputs_only(self) -> Self:
        return self


def _padded(count: int) -> int:
    return max(_LEAST_PADDED, 1 << (int(count) - 1).bit_length())


_CHECKED_STEPS, _MOST_GRAPHS = 2, 64
_CAPTURING = threading.Lock()
"""PyTorch captures one graph at a time in a process, and each GPU has a thread."""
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
        self._pool: Any = None
        self._stream: Any = None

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
        self._stream = self._stream or torch.cuda.Stream()  # The default one is of whichever GPU captured first.
        with _CAPTURING, torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            output = work()
        self._pool = graph.pool()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay
