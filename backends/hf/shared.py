"""The fast path: continuous batching over one store of keys and values, in which each prefix lies once."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ...engine import RequestError, UsageError
from .cache import Lease, PrefixCache
from .decoder import Decoder
from .generation import Generation, Sampler
from .layout import Chunk
from .memory import GIB, Limits, StepSize, is_out_of_memory
from .steps import Steps

_FIRST_ROOM_TOKENS = 256
"""What a reply with no limit reserves at first. Whenever it has filled its room, it asks for as much again."""


@dataclass(eq=False)
class _Running:
    generation: Generation
    lease: Lease
    computed: int
    """How many of its tokens have keys and values."""
    prompt: list[int]
    """With whatever it wrote before this lease."""
    most_output: int
    """How long its output can grow under this lease."""

    @property
    def prefilling(self) -> bool:
        return self.computed < len(self.prompt)

    def pending(self) -> list[int]:
        return self.prompt[self.computed :] if self.prefilling else self.generation.output[-1:]

    def advance(self, count: int) -> None:
        """Scoring goes back up the tree of choices, and the next stem then overwrites the slots of the last."""
        generation = self.generation
        self.computed = min(self.computed + count, len(generation.call.tokens) + max(len(generation.output) - 1, 0))

    def chunk(self, length: int) -> Chunk:
        own = self.lease.own
        return Chunk([extent for _, extent in self.lease.borrowed], own.extent(own.position, self.computed), length)


class SharedPrefixRunner:
    def __init__(self, decoder: Decoder, sampler: Sampler, budget_bytes: int, *, cuda_graphs: bool = False) -> None:
        self._sampler, self._shape = sampler, decoder.shape
        self._limits = Limits.within(budget_bytes, decoder.shape, decoder.device)
        self._step_size = StepSize(self._limits.step_tokens)
        self._steps = Steps(decoder, self._limits.slots, cuda_graphs=cuda_graphs)
        self._cache = PrefixCache(self._steps.slots)
        if not self._cache.slots:
            raise UsageError("The memory budget leaves no room for keys and values; raise --memory.")
        self._next_turns: deque[Generation] = deque()
        """Of cached conversations. They go first, before a newcomer can evict their history."""
        self._waiting: deque[Generation] = deque()
        self._running: list[_Running] = []
        self._blocked = False

    @property
    def busy(self) -> bool:
        return bool(self._next_turns or self._waiting or self._running)

    @property
    def cache_tokens(self) -> int:
        return self._cache.slots

    def add(self, generation: Generation) -> None:
        call = generation.call
        if len(call.request.messages) > 2 and self._cache.holds_history(call.tokens):
            self._next_turns.append(generation)
            self._blocked = False
        else:
            self._waiting.append(generation)

    def step(self, check_stop: Callable[[], None]) -> None:
        self._admit()
        batch = self._fill_batch()
        try:
            if batch:
                self._compute(batch, check_stop)
                self._step_size.succeeded()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._step_size.ran_out(sum(len(tokens) for _, tokens in batch))
        self._retire()

    def _admit(self) -> None:
        """Take waiting requests in order, as far as this step can reach. One with a limit reserves all of it."""
        backlog = sum(len(sequence.pending()) for sequence in self._running)
        while (
            (queue := self._next_turns or self._waiting)
            and not self._blocked
            and backlog < self._step_size.tokens
            and len(self._running) < self._limits.sequences
        ):
            generation = queue[0]
            call, written = generation.call, len(generation.output)
            prompt, room = call.tokens + generation.output if written else call.tokens, call.max_tokens - written
            if call.open_ended:
                room = max(1, min(room, max(_FIRST_ROOM_TOKENS, written), self._cache.slots - len(prompt) + 1))
            if not generation.ended.done() and (lease := self._lease(generation, prompt, room)):
                self._steps.move(lease.history.slot, lease.own.slot, lease.history.length)
                if not written:
                    generation.cached_tokens = lease.cached_tokens
                self._running.append(_Running(generation, lease, lease.cached_tokens, prompt, written + room))
                backlog += len(prompt) - lease.cached_tokens
            if not self._blocked:
                queue.popleft()

    def _lease(self, generation: Generation, prompt: list[int], max_tokens: int) -> Lease | None:
        if (needed := len(prompt) + max_tokens - 1) > self._cache.slots:
            gib = needed * self._shape.slot_bytes / GIB
            generation.end(
                RequestError(
                    f"Its keys and values take {gib:.2g} GiB, more than the budget has for them; raise --memory."
                )
            )
            return None
        lease = self._cache.acquire(prompt, max_tokens)
        if lease is None and not self._running:  # The cached prefix itself is in the way.
            self._cache = PrefixCache(self._cache.slots)
            lease = self._cache.acquire(prompt, max_tokens)
        self._blocked = lease is None
        return lease

    def _fill_batch(self) -> list[tuple[_Running, list[int]]]:
        """In order of admission, so that a prefix is computed no later than the suffixes that borrow it."""
        batch, room = [], self._step_size.tokens
        for sequence in self._running:
            if tokens := sequence.pending()[:room]:
                batch.append((sequence, tokens))
                room -= len(tokens)
        return batch

    def _compute(self, batch: list[tuple[_Running, list[int]]], check_stop: Callable[[], None]) -> None:
        # Only the last chunk can stop short of its prompt's end, and so have no token to sample.
        sampling = [sequence.generation for sequence, tokens in batch if len(tokens) == len(sequence.pending())]
        chunks = [sequence.chunk(len(tokens)) for sequence, tokens in batch]
        logits = self._steps.logits(chunks, [tokens for _, tokens in batch], len(sampling), check_stop)
        if sampling:
            self._sampler.advance(sampling, logits)
        for sequence, tokens in batch:
            sequence.advance(len(tokens))

    def _retire(self) -> None:
        for sequence in list(self._running):
            generation = sequence.generation
            is_full = generation.call.open_ended and len(generation.output) >= sequence.most_output
            # Others may count on a cancelled one's prompt.
            if (generation.ended.done() or is_full) and not sequence.prefilling:
                self._cache.release(sequence.lease, (generation.call.tokens + generation.output)[: sequence.computed])
                self._running.remove(sequence)
                self._blocked = False
                if not generation.ended.done():  # It takes up its own keys and values again, as a next turn does.
                    self._next_turns.append(generation)
