"""The main loop of `hf:`: continuous batching with chunked prefill, over a KV cache that holds each prefix once.

This file decides which sequences run, and which of their tokens each step computes. `executor.py` carries that out.

LongRoPE gives a long sequence other keys than a short one, at every position. Under it, long and short sequences share
neither a step nor a prefix, and a sequence that grows long is computed again.
"""

from collections import deque
from collections.abc import Callable

from ...engine import RequestError, UsageError
from ..local.choice_tree import Node
from .executor import Executor, ScheduledTokens
from .kv_cache import Allocation, PrefixCache
from .memory import GIB, MAX_SEQUENCES, MemoryLimits, StepSize, is_out_of_memory
from .model_runner import ModelRunner
from .running import RunningSequence, ScoringSequence
from .sampler import Sampler
from .sequence import Sequence

_FIRST_RESERVED_TOKENS = 256
"""The output slots that a sequence with no limit reserves at first. When they fill, it reserves as many again."""


class Scheduler:
    """Runs many sequences on one replica of a model. Call `add` for each, and `step` for as long as it is `busy`."""

    def __init__(self, runner: ModelRunner, sampler: Sampler, limits: MemoryLimits) -> None:
        """Start with an empty cache.

        Args:
            runner: Runs the model, and holds the KV cache's tensor.
            sampler: Picks each sequence's next token, and ends the sequences that are finished.
            limits: How many tokens and how many rows of logits a step may have.

        Raises:
            UsageError: The KV cache has no slots.
        """
        if not runner.slots:
            raise UsageError("The memory budget leaves no room for keys and values; raise --memory.")

        self._runner = runner
        self._executor = Executor(runner, sampler)
        self._cache = PrefixCache(runner.slots)
        self._step_size = StepSize(limits.step_tokens)
        self._max_logit_rows = limits.logit_rows
        self._short_context = runner.model.short_context

        self._waiting: deque[Sequence] = deque()
        self._continuing: deque[Sequence] = deque()
        """Waiting sequences whose history is still cached. They go first, before a new sequence can evict it."""
        self._running: list[RunningSequence] = []
        """The sequences that have slots, in order of admission."""
        self._cache_is_full = False
        """Whether the next sequence did not fit. Admission then waits until one retires or a next turn arrives."""

    @property
    def busy(self) -> bool:
        """Whether any sequence is waiting or running."""
        return bool(self._continuing or self._waiting or self._running)

    @property
    def cache_tokens(self) -> int:
        """How many tokens the KV cache holds."""
        return self._cache.slots

    def add(self, sequence: Sequence) -> None:
        """Queue a sequence. The next turn of a cached conversation goes ahead of new prompts."""
        call = sequence.call
        is_later_turn = len(call.request.messages) > 2
        if is_later_turn and self._cache.has_history(_cache_key(call.tokens, self._is_long(sequence))):
            self._continuing.append(sequence)
            self._cache_is_full = False
        else:
            self._waiting.append(sequence)

    def step(self, check_stop: Callable[[], None]) -> None:
        """Admit waiting sequences, run one batch of tokens through the model, and retire those that have ended.

        With overlap, a step's results are read only once the next step is queued. A sequence that turns out to have
        ended has then cost one token more.

        Args:
            check_stop: Raises to abandon the step. It is called before each layer, since a step can take minutes.
        """
        self._admit()
        batch = self._schedule()

        try:
            self._executor.submit(batch, check_stop)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            # Later steps repeat these tokens, fewer at a time.
            self._step_size.ran_out(sum(len(scheduled.tokens) for scheduled in batch))
        else:
            self._mark_computed(batch)

        if not self._runner.tuning.overlap:
            self._executor.read_results()
        self._retire()

    def _admit(self) -> None:
        """Start waiting sequences in order, until this step has enough tokens or the KV cache is full."""
        max_running = min(MAX_SEQUENCES, self._max_logit_rows)
        backlog_tokens = sum(len(running.pending_tokens(self._max_logit_rows)) for running in self._running)

        while not self._cache_is_full and backlog_tokens < self._step_size.tokens and len(self._running) < max_running:
            queue = self._continuing or self._waiting
            if not queue:
                return

            running = self._start(queue[0])
            if running is not None:
                self._running.append(running)
                backlog_tokens += len(running.pending_tokens(self._max_logit_rows))
            if not self._cache_is_full:  # Otherwise it keeps its place in the queue.
                queue.popleft()

    def _schedule(self) -> list[ScheduledTokens]:
        """Return this step's tokens, with those of generating sequences before those of scored ones.

        They are picked in order of admission, so that a prefix is computed no later than the sequences that share it.
        """
        batch = []
        tokens_left = self._step_size.tokens
        logit_rows_left = self._max_logit_rows
        for running in self._running:
            if not tokens_left or not logit_rows_left:
                break
            if running.is_long != self._running[0].is_long or running.is_used_up:
                continue

            tokens = running.pending_tokens(logit_rows_left)[:tokens_left]
            scheduled = ScheduledTokens(running, tokens, running.chunks(len(tokens)))
            batch.append(scheduled)
            tokens_left -= len(tokens)
            logit_rows_left -= scheduled.logit_rows
        return sorted(batch, key=lambda scheduled: isinstance(scheduled.running, ScoringSequence))

    def _mark_computed(self, batch: list[ScheduledTokens]) -> None:
        if batch:
            self._step_size.succeeded()
        for scheduled in batch:
            scheduled.running.computed_tokens += len(scheduled.tokens)

    def _retire(self) -> None:
        """Release the sequences that have ended. One that has filled its slots queues again, as a next turn does."""
        for running in list(self._running):
            if running.is_prefilling:  # Even a cancelled sequence finishes that, because others may share its prompt.
                continue
            sequence = running.sequence
            needs_new_slots = running.is_used_up and running.unread_row is None
            if not needs_new_slots and not sequence.ended.done():
                continue

            self._cache.release(running.allocation, _cache_key(running.reusable_tokens(), running.is_long))
            self._running.remove(running)
            self._cache_is_full = False
            if not sequence.ended.done():
                self._continuing.append(sequence)

    def _start(self, sequence: Sequence) -> RunningSequence | None:
        """Give a sequence slots for its prompt and its output.

        Returns:
            None if it was cancelled, if it can never fit (which ends it), or if it must wait (which sets
            `_cache_is_full`).
        """
        if sequence.ended.done():
            return None

        is_long = self._is_long(sequence)
        prompt = sequence.call.tokens
        if sequence.output:  # It has filled an earlier allocation.
            prompt = prompt + sequence.output
        reserved_tokens = self._output_tokens_to_reserve(sequence, len(prompt), is_long)
        nodes = _nodes_to_score(sequence, reserved_tokens)
        output_tokens = len(nodes) or reserved_tokens

        needed_slots = len(prompt) + output_tokens - 1  # The last output token is never fed back.
        if needed_slots > self._cache.slots:
            sequence.end(self._too_large_error(needed_slots))
            return None

        allocation = self._allocate(_cache_key(prompt, is_long), output_tokens)
        if allocation is None:
            self._cache_is_full = True
            return None

        is_first_allocation = sequence.length == len(sequence.call.tokens)
        if is_first_allocation:
            sequence.cached_tokens = allocation.cached_tokens
        if nodes:
            return ScoringSequence(sequence, allocation, prompt, is_long, reserved_tokens, nodes)
        return RunningSequence(sequence, allocation, prompt, is_long, len(sequence.output) + reserved_tokens)

    def _output_tokens_to_reserve(self, sequence: Sequence, prompt_tokens: int, is_long: bool) -> int:
        """Return how many more tokens the sequence may write before it needs another allocation."""
        written_tokens = len(sequence.output)
        reserved_tokens = sequence.call.max_tokens - written_tokens

        if sequence.call.open_ended:
            wanted_tokens = max(_FIRST_RESERVED_TOKENS, written_tokens)
            fitting_tokens = self._cache.slots - prompt_tokens + 1
            reserved_tokens = max(1, min(reserved_tokens, wanted_tokens, fitting_tokens))
        if self._short_context and not is_long:  # Past the short context it is computed again, as a long sequence.
            reserved_tokens = min(reserved_tokens, self._short_context - prompt_tokens + 1)
        return reserved_tokens

    def _allocate(self, cache_key: list[int], output_tokens: int) -> Allocation | None:
        """Reserve slots, and move the keys and values of an earlier turn into them. Return None if there is no room."""
        allocation = self._cache.allocate(cache_key, output_tokens)
        if allocation is None and not self._running:  # Its own cached prefix is in the way, so empty the cache.
            self._cache = PrefixCache(self._cache.slots)
            allocation = self._cache.allocate(cache_key, output_tokens)

        if allocation is not None:
            self._runner.move_slots(allocation.history.slot, allocation.own.slot, allocation.history.length)
        return allocation

    def _too_large_error(self, needed_slots: int) -> RequestError:
        needed_gib = needed_slots * self._runner.model.shape.slot_bytes / GIB
        return RequestError(
            f"Its keys and values take {needed_gib:.2g} GiB, more than the budget has for them; raise --memory."
        )

    def _is_long(self, sequence: Sequence) -> bool:
        """Return whether LongRoPE gives the sequence the keys of a long one."""
        return self._short_context is not None and sequence.length > self._short_context


def _nodes_to_score(sequence: Sequence, reserved_tokens: int) -> list[Node]:
    """Return the inner nodes of a scored sequence's trie that its reservation reaches. Other sequences have none."""
    if sequence.tree is None:
        return []
    return [node for node in sequence.tree.branches if len(node) < reserved_tokens]


def _cache_key(tokens: list[int], is_long: bool) -> list[int]:
    """Return the tokens as the prefix cache knows them. A long sequence gets a first token that no short one has."""
    if is_long:
        return [~tokens[0], *tokens[1:]]
    return tokens
