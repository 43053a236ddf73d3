"""Carry out a step that the scheduler has chosen: run the model, sample, and read the results from the device.

Queueing a step and reading its results are separate, so that a GPU can have the next step before the host looks at the
last. The tokens that the last step sampled then reach the next one without leaving the device.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..local.choice_tree import Node
from .layout import Chunk
from .model_runner import ModelRunner, UnreadTokens
from .running import RunningSequence, ScoringSequence, decode_contexts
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

    running: list[RunningSequence]
    """The sequence of each row of logits. Those that generate come first."""
    generating: list[Sequence]
    nodes: list[tuple[Sequence, Node]]
    """The trie nodes that were scored."""
    tokens: Tensor | None = None
    """The token that each generating sequence sampled, on the device."""
    tokens_on_host: HostCopy | None = None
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
            batch: The step's tokens, with those of generating sequences first.
            check_stop: Is called before each layer, and raises to abandon the step.
        """
        logits = self._run_model(batch, check_stop)  # (logit rows, vocabulary)
        self.read_results()  # Sampling depends on each sequence's output so far.

        generating = []
        nodes = []
        for scheduled in batch:
            running = scheduled.running
            if isinstance(running, ScoringSequence):
                nodes += [(running, node) for node in running.next_nodes(scheduled.logit_rows)]
            elif scheduled.logit_rows:  # Otherwise its prefill goes on in the next step.
                generating.append(running)
        self._unread = self._sample(generating, nodes, logits)

    def submit_decode(self, batch: list[RunningSequence]) -> None:
        """Do as `submit` does for one token of each sequence, in a step of a fixed shape."""
        token_ids = [running.last_output_token() for running in batch]
        logits = self._runner.decode(decode_contexts(batch), token_ids, self._unread_tokens(enumerate(batch)))
        self.read_results()
        self._unread = self._sample(batch, [], logits)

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
        first_rows = []
        for running, tokens, own_chunks in batch:
            if not isinstance(running, ScoringSequence):
                first_rows.append((len(token_ids), running))
            token_ids += tokens
            chunks += own_chunks
        unread_tokens = self._unread_tokens(first_rows)
        return self._runner.run(chunks, token_ids, unread_tokens, batch[0].running.is_long, check_stop)

    def _unread_tokens(self, first_rows: Iterable[tuple[int, RunningSequence]]) -> UnreadTokens | None:
        """Return the tokens that a step needs from the last one, given each generating sequence's first row in it."""
        if self._unread is None or self._unread.tokens is None:
            return None

        rows = []
        indices = []
        for row, running in first_rows:
            if running.unread_row is not None:
                rows.append(row)
                indices.append(running.unread_row)
        if not rows:
            return None
        return UnreadTokens(self._unread.tokens, rows, indices)

    def _sample(
        self, generating: list[RunningSequence], nodes: list[tuple[ScoringSequence, Node]], logits: Tensor
    ) -> _StepResults:
        """Queue the sampling and the scoring. No sequence changes until the end, so a failed call can be repeated."""
        results = _StepResults(
            running=[*generating, *(running for running, _ in nodes)],
            generating=[running.sequence for running in generating],
            nodes=[(running.sequence, node) for running, node in nodes],
        )
        if nodes:
            logprobs = self._sampler.branch_logprobs(results.nodes, logits[len(generating) :])
            results.logprobs_on_host = to_host(logprobs)
        if generating:
            results.tokens = self._sampler.choose(results.generating, logits[: len(generating)])
            results.tokens_on_host = to_host(results.tokens)

        for row, running in enumerate(results.running):
            running.unread_row = row
        return results
