"""Who owns which slots of the key-value store. Bookkeeping only: it holds no tensor.

A sequence owns one segment of consecutive slots, for the tokens that nobody had yet and for its output. It reads the
rest of its prompt from other sequences' segments, so a prefix is there once. A finished sequence's segment stays until
its slots are needed. A conversation's next turn takes that segment over and extends it, so that a history stays in one
piece however many turns it has.
"""

import hashlib
from array import array
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ...engine.items.prefixes import common_length
from .slots import FreeSlots

BLOCK_TOKENS = 8
"""Prefixes are matched in whole blocks of this many tokens."""
_WORTH_READING_TOKENS = 32
_REWRITTEN_TOKENS = 16
"""How much of a prompt's end a chat template may write differently once that turn is history."""


class Extent(NamedTuple):
    """Consecutive slots that hold consecutive positions."""

    slot: int
    position: int
    length: int


@dataclass(eq=False)
class Segment:
    slot: int
    position: int
    length: int = 0
    prompt_end: int = 0
    """The position at which its last owner's output began."""
    tokens: list[int] = field(default_factory=list)
    """Those in its slots, once its owner has finished."""
    readers: int = 0
    blocks: list[bytes] = field(default_factory=list)

    def extent(self, start: int, stop: int) -> Extent:
        return Extent(self.slot + start - self.position, start, stop - start)


@dataclass(frozen=True)
class Lease:
    """A running sequence's hold on the store."""

    borrowed: list[tuple[Segment, Extent]]
    own: Segment
    history: Extent
    """What it took over from an earlier turn, where that lies now. It belongs at the start of `own`."""

    @property
    def cached_tokens(self) -> int:
        return self.own.position + self.history.length

    @property
    def segments(self) -> list[Segment]:
        """Its own first: in that order they become idle, so a prefix is evicted after what continues it."""
        return [self.own, *(segment for segment, _ in reversed(self.borrowed))]


class PrefixCache:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._free, self._hashes = FreeSlots(slots), _BlockHashes()
        self._holders: dict[bytes, Segment] = {}  # By the hash of all tokens up to a block's end
        self._held: set[Segment] = set()
        self._idle: dict[Segment, None] = {}  # Least recently used first

    def holds_history(self, prompt: list[int]) -> bool:
        """Whether this is the next turn of a conversation whose last is still here."""
        return self._continued(prompt, self._match(_usable(self._hashes(prompt), prompt))) is not None

    def acquire(self, prompt: list[int], max_tokens: int) -> Lease | None:
        """Room for a whole generation, or None if it has to wait.

        The new segment can be borrowed at once, so prompts must be computed in the order in which they were acquired.
        """
        blocks = self._hashes(prompt)
        borrowed = self._match(_usable(blocks, prompt))
        if own := self._continued(prompt, borrowed):
            borrowed = self._match(blocks[: own.position // BLOCK_TOKENS])
        elif borrowed and borrowed[-1][1].length < min(max_tokens, _WORTH_READING_TOKENS):
            borrowed.pop()  # A chance match: cheaper to compute again than to visit at every decoding step.
        own = own or Segment(0, sum(extent.length for _, extent in borrowed))
        lease = Lease(borrowed, own, own.extent(own.position, _agreed_end(own, prompt)))

        for segment in lease.segments:
            self._hold(segment)
        # The last output token is never fed back.
        if not self._resize(own, len(prompt) - own.position + max_tokens - 1):
            for segment in lease.segments:
                self._let_go(segment)
            return None
        own.prompt_end, own.tokens = len(prompt), []
        self._withdraw(own)
        self._publish(own, blocks)
        return lease

    def release(self, lease: Lease, computed: list[int]) -> None:
        """End a lease, keeping the tokens that it computed, output included, for whoever continues them."""
        own = lease.own
        self._publish(own, self._hashes(computed))
        own.tokens = computed[own.position :]
        self._free.give_back(own.slot + len(own.tokens), own.length - len(own.tokens))
        own.length = len(own.tokens)
        for segment in lease.segments:
            self._let_go(segment)

    def _match(self, blocks: list[bytes]) -> list[tuple[Segment, Extent]]:
        matched, start = [], 0
        for segment, run in groupby(map(self._holders.get, blocks)):
            if segment is None:
                break
            stop = start + len(list(run)) * BLOCK_TOKENS
            matched.append((segment, segment.extent(start, stop)))
            start = stop
        return matched

    def _continued(self, prompt: list[int], matched: list[tuple[Segment, Extent]]) -> Segment | None:
        """The segment that nobody is reading, and whose whole prompt this one goes on from."""
        if not matched or (last := matched[-1][0]).readers or len(prompt) <= last.prompt_end:
            return None
        return last if _agreed_end(last, prompt) >= last.prompt_end - _REWRITTEN_TOKENS else None

    def _publish(self, segment: Segment, blocks: list[bytes]) -> None:
        for block in blocks[segment.position // BLOCK_TOKENS :]:
            if block not in self._holders:
                self._holders[block] = segment
                segment.blocks.append(block)

    def _withdraw(self, segment: Segment) -> None:
        while segment.blocks:
            del self._holders[segment.blocks.pop()]

    def _hold(self, segment: Segment) -> None:
        segment.readers += 1
        self._held.add(segment)
        self._idle.pop(segment, None)

    def _let_go(self, segment: Segment) -> None:
        segment.readers -= 1
        if segment.readers == 0:
            self._held.remove(segment)
            self._idle[segment] = None
            if not segment.blocks:
                self._evict(segment)

    def _resize(self, segment: Segment, length: int) -> bool:
        """In place if that is free, else anywhere. Nothing is evicted unless it makes room."""
        if self._free.find(length) is None and self._widest_gap(beside=segment) < length:
            return False
        self._free.give_back(segment.slot, segment.length)
        while (slot := self._free.find(length, segment.slot)) is None:
            self._evict(next(iter(self._idle)))
        self._free.take(slot, length)
        segment.slot, segment.length = slot, length
        return True

    def _widest_gap(self, beside: Segment) -> int:
        """Between the other segments that are in use."""
        used = sorted((segment.slot, segment.slot + segment.length) for segment in self._held - {beside})
        return max(
            start - stop for (_, stop), (start, _) in zip([(0, 0), *used], [*used, (self.slots, 0)], strict=True)
        )

    def _evict(self, segment: Segment) -> None:
        del self._idle[segment]
        self._withdraw(segment)
        self._free.give_back(segment.slot, segment.length)


def _usable(blocks: list[bytes], prompt: list[int]) -> list[bytes]:
    """The last token is always computed, because it gives the logits."""
    return blocks[: (len(prompt) - 1) // BLOCK_TOKENS]


def _agreed_end(segment: Segment, prompt: list[int]) -> int:
    """The position up to which a segment serves a prompt that is known to reach it."""
    return segment.position + common_length(segment.tokens, prompt[segment.position : -1])


class _BlockHashes:
    """A hash of all tokens up to each block's end. What a prompt shares with the one before is not hashed again."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._hashes: list[bytes] = []

    def __call__(self, tokens: list[int]) -> list[bytes]:
        hashes = self._hashes[: common_length(self._tokens, tokens) // BLOCK_TOKENS]
        ids, state = array("i", tokens[len(hashes) * BLOCK_TOKENS :]), hashes[-1] if hashes else b""
        for stop in range(BLOCK_TOKENS, len(ids) + 1, BLOCK_TOKENS):
            hashes.append(
                state := hashlib.blake2b(state + ids[stop - BLOCK_TOKENS : stop].tobytes(), digest_size=16).digest()
            )
        self._tokens, self._hashes = tokens, hashes
        return hashes
