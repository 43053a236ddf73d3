"""The main loop of `hf:`: continuous batching with chunked prefill, over a KV cache that holds each prefix once."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ...engine import RequestError, UsageError
from .kv_cache import Allocation, PrefixCache
from .layout import Chunk
from .memory import GIB, MemoryLimits, StepSize, is_out_of_memory
from .model_runner import ModelRunner
from .models.llama import LlamaDecoder
from .sampler import Sampler
from .sequence import Sequence

_FIRST_RESERVED_TOKENS = 256
"""The output slots that a sequence with no limit reserves at first. When they fill, it reserves as many again."""


@dataclass(eq=False)
class _Running:
    """A sequence that has slots in the KV cache."""

    sequence: Sequence
    allocation: Allocation
    prompt: list[int]
    """The tokens to prefill: the prompt, and any output from before this allocation."""
    computed_tokens: int
    """How many of its tokens are in the KV cache."""
    most_output_tokens: int
    """How long its output can grow within this allocation."""

    @property
    def is_prefilling(self) -> bool:
        return self.computed_tokens < len(self.prompt)

    def pending(self) -> list[int]:
        """The tokens to compute next: the rest of the prompt in prefill, and the last output token in decode."""
        return self.prompt[self.computed_tokens :] if self.is_prefilling else self.sequence.output[-1:]

    def chunk(self, length: int) -> Chunk:
        own, shared = self.allocation.own, [extent for _, extent in self.allocation.shared]
        return Chunk(shared, own.extent(own.position, self.computed_tokens), length)

    def advance(self, count: int) -> None:
        """Count computed tokens. When scoring backtracks in its trie, the next node reuses the last one's slots."""
        most = len(self.sequence.call.tokens) + max(len(self.sequence.output) - 1, 0)
        self.computed_tokens = min(self.computed_tokens + count, most)


class Scheduler:
    def __init__(self, model: LlamaDecoder, sampler: Sampler, budget_bytes: int, *, cuda_graphs: bool = False) -> None:
        self._sampler, self._slot_bytes = sampler, model.shape.slot_bytes
        self._limits = MemoryLimits.within(budget_bytes, model.shape, model.device)
        self._step_size = StepSize(self._limits.step_tokens)
        self._runner = ModelRunner(model, self._limits.slots, cuda_graphs=cuda_graphs)
        self._cache = PrefixCache(self._runner.slots)
        if not self._cache.slots:
            raise UsageError("The memory budget leaves no room for keys and values; raise --memory.")
        self._waiting: deque[Sequence] = deque()
        self._continuing: deque[Sequence] = deque()
        """Those whose history is still cached. They are admitted first, before a new sequence can evict it."""
        self._running: list[_Running] = []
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
        if len(call.request.messages) > 2 and self._cache.has_history(call.tokens):
            self._continuing.append(sequence)
            self._cache_is_full = False
        else:
            self._waiting.append(sequence)

    def step(self, check_stop: Callable[[], None]) -> None:
        """Admit, schedule, run the model, sample, retire. That can take minutes, so `check_stop` runs each layer."""
        self._admit()
        if batch := self._schedule():
            chunks = [running.chunk(len(tokens)) for running, tokens in batch]
            token_ids = [token for _, tokens in batch for token in tokens]
            # Only the last chunk can stop short of its prompt's end, and so have no token to sample.
            sampled = [running.sequence for running, tokens in batch if len(tokens) == len(running.pending())]
            try:
                logits = self._runner.run(chunks, token_ids, len(sampled), check_stop)
                if sampled:
                    self._sampler.sample(sampled, logits)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._step_size.ran_out(len(token_ids))  # The next step repeats these tokens, fewer at a time.
            else:
                self._step_size.succeeded()
                for running, tokens in batch:
                    running.advance(len(tokens))
        self._retire()

    def _admit(self) -> None:
        """Start waiting sequences in order, until this step has enough tokens or the KV cache is full."""
        backlog = sum(len(running.pending()) for running in self._running)
        while (
            (queue := self._continuing or self._waiting)
            and not self._cache_is_full
            and backlog < self._step_size.tokens
            and len(self._running) < self._limits.sequences
        ):
            if not queue[0].ended.done() and (running := self._allocate(queue[0])):
                self._running.append(running)
                backlog += len(running.prompt) - running.computed_tokens
            if not self._cache_is_full:
                queue.popleft()

    def _schedule(self) -> list[tuple[_Running, list[int]]]:
        """This step's tokens, in order of admission, so that a prefix is computed no later than those who share it."""
        batch, room = [], self._step_size.tokens
        for running in self._running:
            if tokens := running.pending()[:room]:
                batch.append((running, tokens))
                room -= len(tokens)
        return batch

    def _retire(self) -> None:
        """Release the sequences that have ended. One that has filled its slots queues again, as a next turn does."""
        for running in list(self._running):
            sequence = running.sequence
            is_full = sequence.call.open_ended and len(sequence.output) >= running.most_output_tokens
            # A cancelled sequence finishes its prefill, because others may share its prompt.
            if (sequence.ended.done() or is_full) and not running.is_prefilling:
                computed = (sequence.call.tokens + sequence.output)[: running.computed_tokens]
                self._cache.release(running.allocation, computed)
                self._running.remove(running)
                self._cache_is_full = False
                if not sequence.ended.done():
                    self._continuing.append(sequence)

    def _allocate(self, sequence: Sequence) -> _Running | None:
        """Reserve slots for the prompt and the output. None if it must wait, or was ended because it can never fit."""
        call, written = sequence.call, len(sequence.output)
        prompt = call.tokens + sequence.output if written else call.tokens
        reserved = call.max_tokens - written
        if call.open_ended:
            reserved = max(1, min(reserved, max(_FIRST_RESERVED_TOKENS, written), self._cache.slots - len(prompt) + 1))
        if (needed := len(prompt) + reserved - 1) > self._cache.slots:
            gib = needed * self._slot_bytes / GIB
            message = f"Its keys and values take {gib:.2g} GiB, more than the budget has for them; raise --memory."
            sequence.end(RequestError(message))
            return None
        allocation = self._cache.allocate(prompt, reserved)
        if allocation is None and not self._running:  # Its own cached prefix is in the way, so empty the cache.
            self._cache = PrefixCache(self._cache.slots)
            allocation = self._cache.allocate(prompt, reserved)
        if allocation is None:
            self._cache_is_full = True
            return None
        self._runner.move_slots(allocation.history.slot, allocation.own.slot, allocation.history.length)
        if not written:
            sequence.cached_tokens = allocation.cached_tokens
        return _Running(sequence, allocation, prompt, allocation.cached_tokens, written + reserved)
