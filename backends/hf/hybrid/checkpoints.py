"""The checkpoints of one replica, and a prefix cache whose hits end at one."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

from ..kv_cache import BLOCK_TOKENS, Allocation, PrefixCache, Segment
from .states import State


class Place(NamedTuple):
    """A place in a text, which stands for all the tokens before it. There is at least one whole block of them."""

    position: int
    block_hash: bytes
    """The hash of the whole blocks before it."""
    tail: tuple[int, ...]
    """The tokens between those blocks and it."""

    @classmethod
    def at(cls, position: int, tokens: list[int], block_hashes: list[bytes]) -> Self:
        blocks = position // BLOCK_TOKENS
        return cls(position, block_hashes[blocks - 1], tuple(tokens[blocks * BLOCK_TOKENS : position]))


@dataclass(eq=False)
class Checkpoint:
    """The recurrent state at a place. It can be used as soon as a running sequence has promised to write it."""

    place: Place
    state: State
    conversation: Segment | None = None
    """The segment of the sequence whose next turn it is kept for. It is None where prompts part."""
    pins: int = 0
    """How many running sequences have yet to write it or to begin from it."""


class Checkpoints:
    """Hands out a pool's states. Those that no sequence is using hold checkpoints, until they are needed."""

    def __init__(self, states: list[State]) -> None:
        self._free = states[::-1]
        self._kept: dict[Place, Checkpoint] = {}
        """The least recently used comes first."""
        self._waiting_prompts: Counter[bytes] = Counter()
        """For each block, how many waiting prompts have it."""

    @property
    def available_states(self) -> int:
        """How many states `take_state` can give."""
        return len(self._free) + len(self._evictable())

    def expect(self, block_hashes: list[bytes]) -> None:
        """Note a waiting prompt."""
        self._waiting_prompts.update(block_hashes)

    def stop_expecting(self, block_hashes: list[bytes]) -> None:
        for block_hash in block_hashes:
            self._waiting_prompts[block_hash] -= 1
            if not self._waiting_prompts[block_hash]:
                del self._waiting_prompts[block_hash]

    def forks(self, block_hashes: list[bytes]) -> list[int]:
        """Return the positions at which waiting prompts part from the one with these blocks."""
        counts = [self._waiting_prompts.get(block_hash, 0) for block_hash in block_hashes]
        positions = []
        for blocks, (count, next_count) in enumerate(pairwise([*counts, 0]), start=1):
            if next_count < count:
                positions.append(blocks * BLOCK_TOKENS)
        return positions

    def along(self, prompt: list[int], block_hashes: list[bytes], max_position: int) -> list[Checkpoint]:
        """Return the checkpoints within a prompt's first `max_position` tokens, the furthest first."""
        found = []
        for place, checkpoint in self._kept.items():
            if place.position <= max_position and place == Place.at(place.position, prompt, block_hashes):
                found.append(checkpoint)
        return sorted(found, key=lambda checkpoint: checkpoint.place.position, reverse=True)

    def refresh_forks(self, tokens: list[int], block_hashes: list[bytes]) -> None:
        """Count the forks along these tokens as just used, the first last, so a prefix outlasts what continues it."""
        for checkpoint in self.along(tokens, block_hashes, len(tokens)):
            if checkpoint.conversation is None:
                self._kept[checkpoint.place] = self._kept.pop(checkpoint.place)

    def take_state(self) -> State:
        """Return a state for a sequence.

        If none is free, it evicts the least recently used checkpoint that no waiting prompt passes through. If there
        is no such one either, it evicts the furthest, so that a prefix outlasts what continues it.
        """
        if self._free:
            return self._free.pop()

        candidates = self._unwanted()
        if not candidates:
            candidates = sorted(self._evictable(), key=lambda checkpoint: checkpoint.place.position, reverse=True)
        return self._kept.pop(candidates[0].place).state

    def give_back(self, states: list[State]) -> None:
        self._free += states

    def promise(self, place: Place, conversation: Segment | None) -> Checkpoint | None:
        """Return a pinned checkpoint for the caller to write, or None if it exists or has no room."""
        if place in self._kept or not (self._free or self._unwanted()):
            return None
        self._kept[place] = Checkpoint(place, self.take_state(), conversation, pins=1)
        return self._kept[place]

    def keep(self, place: Place, state: State, conversation: Segment) -> None:
        """Turn the state of a sequence that has ended into a checkpoint."""
        if place in self._kept:
            self.give_back([state])
        else:
            self._kept[place] = Checkpoint(place, state, conversation)

    def supersede(self, conversation: Segment) -> None:
        """Put the checkpoints of a conversation's last turn first in line for eviction, now that the next has begun."""
        superseded = {place: kept for place, kept in self._kept.items() if kept.conversation is conversation}
        self._kept = superseded | self._kept

    def _evictable(self) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self._kept.values() if not checkpoint.pins]

    def _unwanted(self) -> list[Checkpoint]:
        return [kept for kept in self._evictable() if kept.place.block_hash not in self._waiting_prompts]


@dataclass(frozen=True)
class CheckpointedAllocation(Allocation):
    """An allocation whose cached tokens end at a checkpoint."""

    source: Checkpoint | None
    """That checkpoint. It is None if no tokens are cached."""
    seen_tokens: int
    """How many of the prompt's first tokens have their keys in the KV cache, with or without a checkpoint."""
    is_next_turn: bool
    """Whether the prompt continues the whole of an earlier one."""


class CheckpointedCache(PrefixCache):
    """A prefix cache that cuts each hit back to the last checkpoint within it."""

    def __init__(self, slots: int, checkpoints: Checkpoints) -> None:
        super().__init__(slots)
        self._checkpoints = checkpoints

    def _find_reusable(self, prompt: list[int], block_hashes: list[bytes], max_tokens: int) -> Allocation:
        hit = super()._find_reusable(prompt, block_hashes, max_tokens)
        source = None
        position = 0
        for checkpoint in self._checkpoints.along(prompt, block_hashes, hit.cached_tokens):
            # A segment begins with a whole block, so only one that is taken over can go on from the middle of one.
            if checkpoint.place.position >= hit.own.position or not checkpoint.place.tail:
                source = checkpoint
                position = checkpoint.place.position
                break

        shared = hit.shared
        own = hit.own
        if position < own.position:
            shared = self._match(block_hashes[: position // BLOCK_TOKENS])
            own = Segment(slot=0, position=position)
        history = own.extent(own.position, position)
        is_next_turn = bool(hit.own.tokens)
        return CheckpointedAllocation(shared, own, history, block_hashes, source, hit.cached_tokens, is_next_turn)
