"""Carry out a step that the scheduler has chosen: run the model, sample, and read the results from the device.

Queueing a step and reading its results are separate, so that a GPU can have the next step before the host looks at the
last. The tokens that the last step sampled then reach the next one without leaving the device.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ..local.choice_tree import Node
from .layout import Chunk
from .model_runner import ModelRunner, UnreadTokens
from .running import RunningSequence, ScoringSequence
from .sampler import Sampler
from .sequence import Sequence
from .transfers import HostCopy, to_host


class ScheduledTokens(NamedTuple):
    """One sequence's part of a step."""

    running: RunningSequence
    tokens: list[int]
    chunks: list[Chunk]
    """Where those tokens go in the KV cache, and what they attend to."""

    @property
    def logit_rows(self) -> int:
        """How many of the tokens give logits."""
        return sum(chunk.outputs for chunk in self.chunks)


@dataclass
class _StepResults:
    """What a step gave, on its way from the device."""

    running: list[RunningSequence] = field(default_factory=list)
    """The sequences that got logits. Those that generate come first."""
    generating: list[Sequence] = field(default_factory=list)
    tokens: Tensor | None = None
    """The token that each generating sequence sampled, on the device."""
    tokens_on_host: HostCopy | None = None
    nodes: list[tuple[Sequence, Node]] = field(default_factory=list)
    """The trie nodes that were scored."""
    logprobs_on_host: HostCopy | None = None


class Executor:
    """Runs steps on one model, and holds the last step's results until they are read."""

    def __init__(self, runner: ModelRunner, sampler: Sampler) -> None:
        self._runner = runner
        self._sampler = sampler
        self._unread: _StepResults | None = None

    def submit(self, batch: list[ScheduledTokens], check_stop: Callable[[], None]) -> None:
        """Queue a step on the device, and read the results of the step before it.

        If memory runs out, the batch's tokens can be submitted again.

        Args:
            batch: The step's tokens, with those of generating sequences first. It may be empty.
            check_stop: Is called before each layer, and raises to abandon the step.
        """
        if not batch:
            self.read_results()
            return

        logits = self._run_model(batch, check_stop)  # (logit rows, vocabulary)
        self.read_results()  # Sampling depends on each sequence's output so far.
        self._unread = self._sample(batch, logits)

    def read_results(self) -> None:
        """Wait for the last step's results if they are unread, and add them to their sequences."""
        results = self._unread
        if results is None:
            return

        self._unread = None
        for running in results.running:
            running.unread_row = None
        if results.logprobs_on_host:
            self._sampler.record(results.nodes, results.logprobs_on_host())
        if results.tokens_on_host:
            self._sampler.advance(results.generating, results.tokens_on_host())

    def _run_model(self, batch: list[ScheduledTokens], check_stop: Callable[[], None]) -> Tensor:
        token_ids: list[int] = []
        chunks: list[Chunk] = []
        unread_places: list[tuple[int, int]] = []
        for running, tokens, own_chunks in batch:
            if running.unread_row is not None and not isinstance(running, ScoringSequence):
                unread_places.append((len(token_ids), running.unread_row))
            token_ids += tokens
            chunks += own_chunks

        unread_tokens = None
        if unread_places and self._unread and self._unread.tokens is not None:
            unread_tokens = UnreadTokens(self._unread.tokens, unread_places)
        return self._runner.run(chunks, token_ids, unread_tokens, batch[0].running.is_long, check_stop)

    def _sample(self, batch: list[ScheduledTokens], logits: Tensor) -> _StepResults:
        """Queue the sampling and the scoring. No sequence changes until the end, so a failed call can be repeated."""
        results = _StepResults()
        for scheduled in batch:
            running = scheduled.running
            logit_rows = scheduled.logit_rows
            if not logit_rows:  # Its prefill goes on in the next step.
                continue
            results.running.append(running)
            if isinstance(running, ScoringSequence):
                results.nodes += [(running.sequence, node) for node in running.next_nodes(logit_rows)]
            else:
                results.generating.append(running.sequence)

        generating_rows = len(results.generating)
        if results.nodes:
            logprobs = self._sampler.branch_logprobs(results.nodes, logits[generating_rows:])
            results.logprobs_on_host = to_host(logprobs)
        if results.generating:
            results.tokens = self._sampler.choose(results.generating, logits[:generating_rows])
            results.tokens_on_host = to_host(results.tokens)

        for row, running in enumerate(results.running):
            running.unread_row = row
        return results
