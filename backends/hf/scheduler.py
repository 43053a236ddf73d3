"""The main loop of `hf:`: continuous batching with chunked prefill, over a KV cache that holds each prefix once."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ...engine import RequestError, UsageError
from .kv_cache import PrefixCache
from .layout import Chunk, to_host
from .memory import GIB, MAX_SEQUENCES, MemoryLimits, StepSize, is_out_of_memory
from .model_runner import ModelRunner, Unread
from .running import Running, Scoring
from .sampler import Sampler
from .sequence import Sequence

_FIRST_RESERVED_TOKENS = 256
"""The output slots that a sequence with no limit reserves at first. When they fill, it reserves as many again."""


class _Scheduled(NamedTuple):
    """One sequence's part of a step."""

    running: Running
    tokens: list[int]
    chunks: list[Chunk]

    @property
    def logit_rows(self) -> int:
        return sum(chunk.outputs for chunk in self.chunks)


class _Results(NamedTuple):
    """What a step gave, on its way from the device."""

    running: list[Running]
    tokens: Tensor | None
    readers: list[Callable[[], None]]


class Scheduler:
    def __init__(self, runner: ModelRunner, sampler: Sampler, limits: MemoryLimits) -> None:
        self._runner, self._sampler, self._limits = runner, sampler, limits
        self._slot_bytes, self._short_context = runner.model.shape.slot_bytes, runner.model.short_context
        self._cache, self._step_size = PrefixCache(runner.slots), StepSize(limits.step_tokens)
        if not self._cache.slots:
            raise UsageError("The memory budget leaves no room for keys and values; raise --memory.")
        self._unread: _Results | None = None
        self._waiting: deque[Sequence] = deque()
        self._continuing: deque[Sequence] = deque()
        """Those whose history is still cached. They are admitted first, before a new sequence can evict it."""
        self._running: list[Running] = []
        self._cache_is_full = False
        """The next sequence did not fit, so admission waits until one retires or a next turn arrives."""

    @property
    def busy(self) -> bool:
        return bool(self._continuing or self._waiting or self._running)

    @property
    def cache_tokens(self) -> int:
        return self._cache.slots

    def add(self, sequence: Sequence) -> None:
        call = sequence.call
        if len(call.request.messages) > 2 and self._cache.has_history(_as_cached(call.tokens, self._is_long(sequence))):
            self._continuing.append(sequence)
            self._cache_is_full = False
        else:
            self._waiting.append(sequence)

    def step(self, check_stop: Callable[[], None]) -> None:
        """Admit, schedule, run the model, sample, retire. That can take minutes, so `check_stop` runs each layer.

        With overlap, a step's results are read only once the next one is queued. A sequence that turns out to have
        ended has then cost one token more.
        """
        self._admit()
        batch = self._schedule()
        try:
            logits = self._run(batch, check_stop) if batch else None
            self._read_results()
            if logits is not None:
                self._unread = self._sample(batch, logits)
                self._step_size.succeeded()
                for part in batch:
                    part.running.computed_tokens += len(part.tokens)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._step_size.ran_out(sum(len(part.tokens) for part in batch))  # They are repeated, fewer at a time.
        if not self._runner.tuning.overlap:
            self._read_results()
        self._retire()

    def _admit(self) -> None:
        """Start waiting sequences in order, until this step has enough tokens or the KV cache is full."""
        rows = self._limits.logit_rows
        backlog = sum(len(running.pending(rows)) for running in self._running)
        while (
            (queue := self._continuing or self._waiting)
            and not self._cache_is_full
            and backlog < self._step_size.tokens
            and len(self._running) < min(MAX_SEQUENCES, rows)
        ):
            if not queue[0].ended.done() and (running := self._allocate(queue[0])):
                self._running.append(running)
                backlog += len(running.pending(rows))
            if not self._cache_is_full:
                queue.popleft()

    def _schedule(self) -> list[_Scheduled]:
        """This step's tokens, in order of admission, so that a prefix is computed no later than those who share it.

        Under LongRoPE a step holds only long sequences or only short ones, and those share nothing.
        """
        batch, room, rows = [], self._step_size.tokens, self._limits.logit_rows
        for running in self._running:
            if room and rows and running.is_long == self._running[0].is_long and not running.is_used_up:
                tokens = running.pending(rows)[:room]
                batch.append(part := _Scheduled(running, tokens, running.chunks(len(tokens))))
                room, rows = room - len(tokens), rows - part.logit_rows
        return sorted(batch, key=lambda part: isinstance(part.running, Scoring))

    def _run(self, batch: list[_Scheduled], check_stop: Callable[[], None]) -> Tensor:
        token_ids, places = list[int](), list[tuple[int, int]]()
        for running, tokens, _ in batch:
            if running.unread_row is not None and not isinstance(running, Scoring):
                places.append((len(token_ids), running.unread_row))
            token_ids += tokens
        chosen = self._unread.tokens if self._unread else None
        unread = Unread(chosen, places) if chosen is not None and places else None
        chunks = [chunk for part in batch for chunk in part.chunks]
        return self._runner.run(chunks, token_ids, unread, batch[0].running.is_long, check_stop)

    def _sample(self, batch: list[_Scheduled], logits: Tensor) -> _Results:
        """The rows of those that generate come first. Nothing changes until the end, so this can be repeated."""
        running = [part.running for part in batch if part.logit_rows]
        sequences = [each.sequence for each in running if not isinstance(each, Scoring)]
        nodes = [
            (part.running.sequence, node)
            for part in batch
            if isinstance(part.running, Scoring)
            for node in part.running.next_nodes(part.logit_rows)
        ]
        sampler, tokens, readers = self._sampler, None, list[Callable[[], None]]()
        if nodes:
            logprobs = to_host(sampler.branch_logprobs(nodes, logits[len(sequences) :]))
            readers.append(lambda: sampler.record(nodes, logprobs()))
        if sequences:
            chosen = to_host(tokens := sampler.choose(sequences, logits[: len(sequences)]))
            readers.append(lambda: sampler.advance(sequences, chosen()))
        for row, each in enumerate(running):
            each.unread_row = row
        return _Results(running, tokens, readers)

    def _read_results(self) -> None:
        if results := self._unread:
            self._unread = None
            for running in results.running:
                running.unread_row = None
            for read in results.readers:
                read()

    def _retire(self) -> None:
        """Release the sequences that have ended. One that has filled its slots queues again, as a next turn does."""
        for running in list(self._running):
            sequence = running.sequence
            # A cancelled sequence finishes its prefill, because others may share its prompt.
            is_over = sequence.ended.done() or (running.is_used_up and running.unread_row is None)
            if is_over and not running.is_prefilling:
                self._cache.release(running.allocation, _as_cached(running.reusable(), running.is_long))
                self._running.remove(running)
                self._cache_is_full = False
                if not sequence.ended.done():
                    self._continuing.append(sequence)

    def _allocate(self, sequence: Sequence) -> Running | None:
        """Reserve slots for the prompt and the output. None if it must wait, or was ended because it can never fit."""
        call, written, is_long = sequence.call, len(sequence.output), self._is_long(sequence)
        prompt = call.tokens + sequence.output if written else call.tokens
        reserved = call.max_tokens - written
        if call.open_ended:
            reserved = max(1, min(reserved, max(_FIRST_RESERVED_TOKENS, written), self._cache.slots - len(prompt) + 1))
        if self._short_context and not is_long:  # From there on it is computed anew, as a long one.
            reserved = min(reserved, self._short_context - len(prompt) + 1)
        nodes = [node for node in sequence.tree.branches if len(node) < reserved] if sequence.tree else []
        if (needed := len(prompt) + (len(nodes) or reserved) - 1) > self._cache.slots:
            gib = needed * self._slot_bytes / GIB
            message = f"Its keys and values take {gib:.2g} GiB, more than the budget has for them; raise --memory."
            sequence.end(RequestError(message))
            return None
        allocation = self._cache.allocate(_as_cached(prompt, is_long), len(nodes) or reserved)
        if allocation is None and not self._running:  # Its own cached prefix is in the way, so empty the cache.
            self._cache = PrefixCache(self._cache.slots)
            allocation = self._cache.allocate(_as_cached(prompt, is_long), len(nodes) or reserved)
        if allocation is None:
            self._cache_is_full = True
            return None
        self._runner.move_slots(allocation.history.slot, allocation.own.slot, allocation.history.length)
        if sequence.length == len(call.tokens):
            sequence.cached_tokens = allocation.cached_tokens
        if nodes:
            return Scoring(sequence, allocation, prompt, is_long, reserved, nodes)
        return Running(sequence, allocation, prompt, is_long, written + reserved)

    def _is_long(self, sequence: Sequence) -> bool:
        return self._short_context is not None and sequence.length > self._short_context


def _as_cached(tokens: list[int], is_long: bool) -> list[int]:
    """A long sequence is known to the prefix cache by a first token that no short one has."""
    return [~tokens[0], *tokens[1:]] if is_long else tokens
