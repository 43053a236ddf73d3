"""Which sequences wait and which run: a sequence gets slots in the KV cache when it starts, and frees them at its end.

LongRoPE gives a long sequence other keys than a short one, at every position. Under it, long and short sequences share
no prefix, and a sequence that grows long is computed again.
"""

from collections import deque

from ...engine import RequestError, UsageError
from ..local.choice_tree import Node
from .kv_cache import Allocation, PrefixCache
from .memory import GIB, MAX_SEQUENCES, MemoryLimits
from .model_runner import ModelRunner
from .running import RunningSequence, ScoringSequence
from .sequence import Sequence

_FIRST_RESERVED_TOKENS = 256
"""The output slots that a sequence with no limit reserves at first. When they fill, it reserves as many again."""


class Admission:
    """The waiting and the running sequences of one replica, and the bookkeeping of its KV cache."""

    _generating_class = RunningSequence
    _scoring_class = ScoringSequence

    def __init__(self, runner: ModelRunner, limits: MemoryLimits) -> None:
        """Start with an empty cache, or raise UsageError if it has no slots."""
        if not runner.slots:
            raise UsageError("The memory budget leaves no room for keys and values; raise --memory.")

        self.running: list[RunningSequence] = []
        """The sequences that have slots, in order of admission."""
        self._runner = runner
        self._cache = self._empty_cache()
        self._max_logit_rows = limits.logit_rows
        self._max_running = min(MAX_SEQUENCES, limits.logit_rows)
        self._short_context = runner.model.short_context

        self._waiting: deque[Sequence] = deque()
        self._continuing: deque[Sequence] = deque()
        """Waiting sequences whose history is still cached. They go first, before a new sequence can evict it."""
        self._cache_is_full = False
        """Whether the next sequence did not fit. Admission then waits until one retires or a next turn arrives."""
        self._places = self._max_running
        """How many sequences can be expected to run at once, going by the last one that tried to start."""

    @property
    def busy(self) -> bool:
        """Whether any sequence is waiting or running."""
        return bool(self._continuing or self._waiting or self.running)

    @property
    def startable(self) -> int:
        """About how many of the waiting sequences would find room now."""
        if self._cache_is_full:
            return 0
        return min(len(self._continuing) + len(self._waiting), self._places - len(self.running))

    def add(self, sequence: Sequence) -> None:
        """Queue a sequence. The next turn of a cached conversation goes ahead of new prompts."""
        call = sequence.call
        is_later_turn = len(call.request.messages) > 2
        if is_later_turn and self._cache.has_history(_cache_key(call.tokens, self._is_long(sequence))):
            self._continuing.append(sequence)
            self._cache_is_full = False
        else:
            self._waiting.append(sequence)

    def admit(self, step_tokens: int, max_started: int = MAX_SEQUENCES) -> int:
        """Start sequences in order, until a step has enough tokens or the KV cache is full. Return how many started."""
        if not max_started or not self.startable:
            return 0

        running_before = len(self.running)
        max_running = min(self._max_running, running_before + max_started)
        backlog_tokens = sum(len(running.pending_tokens(self._max_logit_rows)) for running in self.running)
        while not self._cache_is_full and backlog_tokens < step_tokens and len(self.running) < max_running:
            queue = self._continuing or self._waiting
            if not queue:
                break

            running = self._start(queue[0])
            if running is not None:
                self.running.append(running)
                self._places = self._max_running
                backlog_tokens += len(running.pending_tokens(self._max_logit_rows))
            if not self._cache_is_full:  # Otherwise it keeps its place in the queue.
                queue.popleft()
        return len(self.running) - running_before

    def retire(self) -> None:
        """Release the sequences that have ended. One that has filled its slots queues again, as a next turn does."""
        for running in list(self.running):
            sequence = running.sequence
            needs_new_slots = running.unread_row is None and running.is_used_up
            if not needs_new_slots and not sequence.ended.is_done:
                continue
            if running.is_prefilling:  # Even a cancelled sequence finishes that, because others may share its prompt.
                continue

            self._release(running)
            self.running.remove(running)
            self._cache_is_full = False
            if not sequence.ended.done():
                self._continuing.append(sequence)

    def _empty_cache(self) -> PrefixCache:
        return PrefixCache(self._runner.slots)

    def _release(self, running: RunningSequence) -> None:
        self._cache.release(running.allocation, _cache_key(running.reusable_tokens(), running.is_long))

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
            self._places = len(self.running) + 1
            return None

        is_first_allocation = sequence.length == len(sequence.call.tokens)
        if is_first_allocation:
            sequence.cached_tokens = allocation.cached_tokens
        if nodes:
            return self._scoring_class(sequence, allocation, prompt, is_long, reserved_tokens, nodes)
        return self._generating_class(sequence, allocation, prompt, is_long, len(sequence.output) + reserved_tokens)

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
        if allocation is None and not self.running:  # Its own cached prefix is in the way, so empty the cache.
            self._cache = self._empty_cache()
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
    """Return the nodes of a scored sequence's trie that its reservation reaches. Other sequences have none."""
    if sequence.tree is None:
        return []
    return [node for node in sequence.tree.nodes if node.depth < reserved_tokens]


def _cache_key(tokens: list[int], is_long: bool) -> list[int]:
    """Return the tokens as the prefix cache knows them. A long sequence gets a first token that no short one has."""
    if is_long:
        return [~tokens[0], *tokens[1:]]
    return tokens
