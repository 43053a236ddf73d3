"""Replaying decoding steps as CUDA graphs. No graph is trusted until it has matched two different real steps."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...engine.errors import describe
from .fixed import Sizes

log = logging.getLogger(__name__)

_CHECKED_STEPS, _MOST_GRAPHS = 2, 32
Replay = Callable[[], Tensor]


@dataclass
class _Graph:
    table: Tensor
    replay: Replay
    checks: int = 0


class Graphs:
    def __init__(self, forward: Callable[[Sizes, Tensor], Tensor]) -> None:
        """Running `forward` twice on one table must change nothing."""
        self._forward, self._graphs, self._failed = forward, dict[Sizes, _Graph](), False
        self._pool: object = None

    def __call__(self, sizes: Sizes, table: Tensor) -> Tensor:
        with torch.cuda.device_of(table):  # A capture watches the current device.
            return self._step(sizes, table)

    def _step(self, sizes: Sizes, table: Tensor) -> Tensor:
        graph = self._graphs.get(sizes)
        if graph and graph.checks >= _CHECKED_STEPS:
            graph.table.copy_(table)
            return graph.replay()
        expected = self._forward(sizes, table)  # It is also the warm-up that a capture needs.
        if self._failed or not (graph or len(self._graphs) < _MOST_GRAPHS):
            return expected
        try:
            self._check(graph or self._add(sizes, table.clone()), table, expected)
            return expected
        except RuntimeError as error:
            log.warning("A CUDA graph failed its check (%s), so steps run without graphs.", describe(error))
            self._graphs, self._failed = {}, True
            return self._forward(sizes, table)  # The graph may have stored wrong keys.

    def _add(self, sizes: Sizes, table: Tensor) -> _Graph:
        self._graphs[sizes] = _Graph(table, self._capture(lambda: self._forward(sizes, table)))
        return self._graphs[sizes]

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
