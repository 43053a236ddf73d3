"""Capture the forward pass of a fixed-shape step as a CUDA graph, and replay it in place of its many launches."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...engine.errors import describe
from .fixed_step import StepShape

log = logging.getLogger(__name__)

FixedForward = Callable[[StepShape, Tensor], Tensor]
"""Takes a step's shape and its table, and returns the final hidden states as (padded rows, width)."""

_CHECKS_BEFORE_TRUST = 2
_MAX_GRAPHS = 64
_STEPS_BEFORE_OWN_GRAPH = 32
"""How often a shape is padded to a larger one's graph. A batch that drains passes through many shapes only briefly."""
_CAPTURE_LOCK = threading.Lock()
"""PyTorch captures one graph at a time in a process, and each GPU has a thread."""


@dataclass
class _Graph:
    table: Tensor
    """The graph's input. A step's table is copied here before each replay."""
    replay: Callable[[], Tensor]
    passed_checks: int = 0

    def run(self, table: Tensor) -> Tensor:
        self.table.copy_(table)
        return self.replay()


class CudaGraphs:
    """A forward pass that replays one graph for each shape.

    No graph is trusted until it has matched the plain forward pass on two different real steps. Running `forward` twice
    on one table must therefore change nothing.
    """

    def __init__(self, forward: FixedForward) -> None:
        self._forward = forward
        self._graphs: dict[StepShape, _Graph] = {}
        self._steps_of_shape: Counter[StepShape] = Counter()
        self._has_failed = False
        self._memory_pool: Any = None
        self._stream: Any = None

    def choose_shape(self, needed: StepShape) -> StepShape:
        """Return the shape to pad a step to. A rare shape takes the smallest graph that holds it, to save a capture."""
        if needed in self._graphs:
            return needed

        self._steps_of_shape[needed] += 1
        if self._steps_of_shape[needed] > _STEPS_BEFORE_OWN_GRAPH and len(self._graphs) < _MAX_GRAPHS:
            return needed
        return min((shape for shape in self._graphs if shape.holds(needed)), default=needed)

    def __call__(self, shape: StepShape, table: Tensor) -> Tensor:
        with torch.cuda.device_of(table):  # A capture watches the current device.
            graph = self._graphs.get(shape)
            if graph and graph.passed_checks >= _CHECKS_BEFORE_TRUST:
                return graph.run(table)
            return self._run_and_check(shape, table)

    def _run_and_check(self, shape: StepShape, table: Tensor) -> Tensor:
        """Run a step without a graph, and use its result to check the graph for its shape."""
        expected = self._forward(shape, table)  # It is also the warm-up that a capture needs.
        is_new_shape = shape not in self._graphs
        if self._has_failed or (is_new_shape and len(self._graphs) >= _MAX_GRAPHS):
            return expected

        try:
            if is_new_shape:
                graph_table = table.clone()
                self._graphs[shape] = _Graph(graph_table, self._capture(lambda: self._forward(shape, graph_table)))
            _check(self._graphs[shape], table, expected)
        except RuntimeError as error:
            log.warning("A CUDA graph failed its check (%s), so steps run without graphs.", describe(error))
            self._graphs = {}
            self._has_failed = True
            return self._forward(shape, table)  # The graph may have stored wrong keys.
        return expected

    def _capture(self, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Capture `work`, and return a function that replays it and gives its output.

        All graphs share their memory, since one's output is used before the next runs.
        """
        graph = torch.cuda.CUDAGraph()
        if self._stream is None:
            self._stream = torch.cuda.Stream()  # The default one belongs to whichever GPU captured first.
        with _CAPTURE_LOCK, torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
            output = work()
        self._memory_pool = graph.pool()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


def _check(graph: _Graph, table: Tensor, expected: Tensor) -> None:
    """Replay a graph, and raise RuntimeError unless its output is within rounding of `expected`."""
    error = (graph.run(table) - expected).abs().max()
    tolerance = 4 * torch.finfo(expected.dtype).eps * expected.abs().max()
    if not error <= tolerance:  # An error of NaN fails too.
        raise RuntimeError("it gave other values")
    graph.passed_checks += 1
