"""Compare attention in two passes with attention in one, on made-up steps, eagerly and through a replayed graph."""

from collections.abc import Callable, Sequence
from itertools import accumulate, cycle, islice
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from .split import PagedBatch

Prepare = Callable[[PagedBatch, int], Callable[[Tensor], Tensor]]
"""Takes a step and its number of queries, builds its metadata, and returns the function from queries to attention."""

CHECKED_ROWS = 32
_PREFIX_TOKENS = 300
_MAX_OWN_TOKENS = 60
MAX_CHECKED_TOKENS = CHECKED_ROWS * _MAX_OWN_TOKENS
"""No checked step has more queries than this."""
_LONG_ROW_TOKENS = 1500
"""A row this long makes a GPU's kernel divide its keys between several thread blocks."""
_PADDING_ROWS = 3
_SCORE_DEVIATION = 3
"""Scores that spread this far let a few keys decide each output, so that a wrong key or weight shows."""


class MismatchError(Exception):
    """Attention in two passes differs from attention in one by more than rounding explains."""


class _Row(NamedTuple):
    blocks: list[int]
    keys: int
    queries: int = 1


class SampleSteps:
    """Shuffled rows on three prefixes, one of them nested in another, with some rows that share nothing."""

    def __init__(self, block_tokens: int, device: torch.device) -> None:
        self.block_tokens = block_tokens
        self.device = device
        self.blocks = 1
        """How many blocks the KV cache needs. As in vLLM, block 0 belongs to no row."""
        self._slots: list[int] = []
        self._random = Random(0)

        prefix_tokens = block_tokens * -(-_PREFIX_TOKENS // block_tokens)
        outer = self._allocate(prefix_tokens)
        inner = outer + self._allocate(prefix_tokens)
        other = self._allocate(prefix_tokens)
        self._rows = [self._row_after([], _LONG_ROW_TOKENS), self._row_after(inner, 1)]
        while len(self._rows) < CHECKED_ROWS:
            prefix = self._random.choice([outer, inner, inner, other, other, []])
            self._rows.append(self._row_after(prefix, self._random.randint(1, _MAX_OWN_TOKENS)))
        self.max_keys = max(row.keys for row in self._rows)

    @property
    def slots(self) -> Tensor:
        """The places in the KV cache that hold a key, each counted in tokens from the start of block 0."""
        return torch.tensor(self._slots, device=self.device)

    def decoding(self, rows: int = CHECKED_ROWS, padding_rows: int = 0) -> PagedBatch:
        """Return a step with one query for each row, in a new order each time. A large one repeats some rows."""
        real_rows = list(islice(cycle(self._rows), rows - padding_rows))
        self._random.shuffle(real_rows)
        return self._batch_of(real_rows + [_Row([], keys=0, queries=0)] * padding_rows)

    def mixed(self) -> PagedBatch:
        """Return a step in which every third row computes a chunk of its prompt."""
        rows = self._random.sample(self._rows, CHECKED_ROWS)
        for number in range(0, CHECKED_ROWS, 3):
            row = rows[number]
            queries = self._random.randint(1, min(row.keys, _MAX_OWN_TOKENS))
            rows[number] = row._replace(queries=queries)
        return self._batch_of(rows)

    def _allocate(self, tokens: int) -> list[int]:
        first_slot = self.blocks * self.block_tokens
        self._slots += range(first_slot, first_slot + tokens)
        first_block = self.blocks
        self.blocks += -(-tokens // self.block_tokens)
        return list(range(first_block, self.blocks))

    def _row_after(self, prefix: list[int], own_tokens: int) -> _Row:
        return _Row(prefix + self._allocate(own_tokens), keys=len(prefix) * self.block_tokens + own_tokens)

    def _batch_of(self, rows: Sequence[_Row]) -> PagedBatch:
        def integers(values: Sequence[object]) -> Tensor:
            return torch.tensor(values, dtype=torch.int32, device=self.device)

        columns = max(len(row.blocks) for row in self._rows)
        query_counts = [row.queries for row in rows]
        return PagedBatch(
            query_offsets=integers(list(accumulate(query_counts, initial=0))),
            key_counts=integers([row.keys for row in rows]),
            block_tables=integers([row.blocks + [0] * (columns - len(row.blocks)) for row in rows]),
            max_queries=max(query_counts),
            max_keys=self.max_keys,
        )


class Comparison:
    """Asks two kinds of attention the same queries, and raises MismatchError if they differ."""

    def __init__(
        self,
        steps: SampleSteps,
        stock: Prepare,
        shared: Prepare,
        *,
        heads: tuple[int, int],
        scale: float,
        dtype: torch.dtype,
    ) -> None:
        """Prepare to compare `shared` with `stock`. `heads` is the number of query heads and the head size."""
        self.largest_error = 0.0
        self._steps = steps
        self._stock = stock
        self._shared = shared
        self._heads = heads
        self._scale = scale
        self._dtype = dtype
        self._generator = torch.Generator().manual_seed(0)

    def compare_eagerly(self) -> None:
        """Compare a step that only decodes, and one that also prefills."""
        for name, step in (("decode", self._steps.decoding()), ("mixed", self._steps.mixed())):
            queries = self._random_queries(int(step.query_offsets[-1]))
            actual = self._shared(step, len(queries))(queries)
            self._require_match(f"on a {name} step", actual, step, queries)

    def compare_replayed(self, rows: int) -> None:
        """Capture a step with no groups, as vLLM does, and replay it on steps with groups, and with padding."""
        captured = self._steps.decoding(rows)
        captured.key_counts.fill_(1)
        queries = self._random_queries(rows)
        replay = _capture(self._shared(captured, rows), queries)

        for padding_rows in (0, _PADDING_ROWS):
            step = self._steps.decoding(rows, padding_rows)
            captured.query_offsets.copy_(step.query_offsets)
            captured.key_counts.copy_(step.key_counts)
            captured.block_tables.copy_(step.block_tables)
            queries.copy_(self._random_queries(rows))
            self._shared(captured, rows)  # This builds the metadata, which the graph must then find.
            self._require_match("through a replayed graph", replay(), step, queries)

    def _random_queries(self, tokens: int) -> Tensor:
        _, head_size = self._heads
        queries = torch.randn(tokens, *self._heads, generator=self._generator)
        queries *= _SCORE_DEVIATION / (self._scale * head_size**0.5)
        return queries.to(self._steps.device, self._dtype)

    def _require_match(self, where: str, actual: Tensor, step: PagedBatch, queries: Tensor) -> None:
        real_tokens = int(step.query_offsets[-1])
        expected = self._stock(step, len(queries))(queries)
        difference = actual[:real_tokens].float() - expected[:real_tokens].float()
        error = float(difference.abs().max())
        if not error <= max(1e-3, 8 * torch.finfo(self._dtype).eps):  # NaN fails too.
            raise MismatchError(f"it is off by {error:.2g} {where}")
        self.largest_error = max(self.largest_error, error)


def _capture(attend: Callable[[Tensor], Tensor], queries: Tensor) -> Callable[[], Tensor]:
    """Return a function that repeats this call on the same memory. On a GPU, it replays a CUDA graph."""
    if not queries.is_cuda:
        return lambda: attend(queries)

    attend(queries)  # A kernel that is compiled at its first use must not be compiled during the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = attend(queries)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
