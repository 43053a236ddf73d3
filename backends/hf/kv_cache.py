"""The KV cache's bookkeeping: slot allocation, prefix matching and eviction. The tensor is the model runner's.

A slot holds one token's keys and values. A sequence owns one segment of consecutive slots, for the prompt tokens that
were not cached and for its output. It shares the rest of its prompt from other sequences' segments, so a prefix is
stored once. A finished sequence's segment stays until its slots are needed. A conversation's next turn takes that
segment over and extends it, so a history stays contiguous however many turns it has.
"""

import hashlib
from array import array
from bisect import insort
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ...engine.items.prefixes import common_length

BLOCK_TOKENS = 8
"""Prefixes are matched in whole blocks of this many tokens."""
_LEAST_SHARED_TOKENS = 32
_REWRITTEN_TOKENS = 16
"""How much of a prompt's end a chat template may write differently once that turn is history."""


class Extent(NamedTuple):
    """A range of slots that holds consecutive positions of a sequence."""

    slot: int
    position: int
    length: int


@dataclass(eq=False)
class Segment:
    """The slots that one sequence owns. Others may share a prefix of them."""

    slot: int
    position: int
    length: int = 0
    prompt_end: int = 0
    """The position at which its last owner's output began."""
    tokens: list[int] = field(default_factory=list)
    """The tokens in its slots, once its owner has finished."""
    ref_count: int = 0
    blocks: list[bytes] = field(default_factory=list)
    """The hashes of the blocks that are found in it."""

    def extent(self, start: int, stop: int) -> Extent:
        return Extent(self.slot + start - self.position, start, stop - start)


@dataclass(frozen=True)
class Allocation:
    """A running sequence's slots: the prefix that it shares, and its own segment."""

    shared: list[tuple[Segment, Extent]]
    own: Segment
    history: Extent
    """Where the tokens that it took over from an earlier turn lie now. They must be moved to the start of `own`."""

    @property
    def cached_tokens(self) -> int:
        return self.own.position + self.history.length

    @property
    def segments(self) -> list[Segment]:
        """Its own first. They become idle in this order, so a prefix is evicted after what continues it."""
        return [self.own, *(segment for segment, _ in reversed(self.shared))]


class PrefixCache:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._free, self._hashes = FreeSlots(slots), _BlockHashes()
        self._segment_of_block: dict[bytes, Segment] = {}  # By the hash of all tokens up to a block's end
        self._pinned: set[Segment] = set()
        self._idle: dict[Segment, None] = {}  # Least recently used first

    def has_history(self, prompt: list[int]) -> bool:
        """Whether this prompt is the next turn of a conversation whose last turn is still cached."""
        return self._continued(prompt, self._match(_reusable(self._hashes(prompt), prompt))) is not None

    def allocate(self, prompt: list[int], max_tokens: int) -> Allocation | None:
        """Slots for the prompt and its whole output, or None if it has to wait.

        The new segment can be shared at once, so prompts must be computed in the order in which they were allocated.
        """
        blocks = self._hashes(prompt)
        shared = self._match(_reusable(blocks, prompt))
        if own := self._continued(prompt, shared):
            shared = self._match(blocks[: own.position // BLOCK_TOKENS])
        elif shared and shared[-1][1].length < min(max_tokens, _LEAST_SHARED_TOKENS):
            shared.pop()  # A short match is cheaper to compute again than to attend to at each decode step.
        own = own or Segment(0, sum(extent.length for _, extent in shared))
        allocation = Allocation(shared, own, own.extent(own.position, _matched_end(own, prompt)))

        for segment in allocation.segments:
            self._pin(segment)
        # The last output token is never fed back.
        if not self._resize(own, len(prompt) - own.position + max_tokens - 1):
            for segment in allocation.segments:
                self._unpin(segment)
            return None
        own.prompt_end, own.tokens = len(prompt), []
        self._withdraw(own)
        self._publish(own, blocks)
        return allocation

    def release(self, allocation: Allocation, computed: list[int]) -> None:
        """End an allocation. The tokens that it computed, output included, stay cached until they are evicted."""
        own = allocation.own
        self._publish(own, self._hashes(computed))
        own.tokens = computed[own.position :]
        self._free.give_back(own.slot + len(own.tokens), own.length - len(own.tokens))
        own.length = len(own.tokens)
        for segment in allocation.segments:
            self._unpin(segment)

    def _match(self, blocks: list[bytes]) -> list[tuple[Segment, Extent]]:
        """The longest cached prefix of these blocks, segment by segment."""
        matched, start = [], 0
        for segment, run in groupby(map(self._segment_of_block.get, blocks)):
            if segment is None:
                break
            stop = start + len(list(run)) * BLOCK_TOKENS
            matched.append((segment, segment.extent(start, stop)))
            start = stop
        return matched

    def _continued(self, prompt: list[int], matched: list[tuple[Segment, Extent]]) -> Segment | None:
        """The segment that this prompt can take over: nobody uses it, and the prompt continues all of its prompt."""
        if not matched or (last := matched[-1][0]).ref_count or len(prompt) <= last.prompt_end:
            return None
        return last if _matched_end(last, prompt) >= last.prompt_end - _REWRITTEN_TOKENS else None

    def _publish(self, segment: Segment, blocks: list[bytes]) -> None:
        for block in blocks[segment.position // BLOCK_TOKENS :]:
            if block not in self._segment_of_block:
                self._segment_of_block[block] = segment
                segment.blocks.append(block)

    def _withdraw(self, segment: Segment) -> None:
        while segment.blocks:
            del self._segment_of_block[segment.blocks.pop()]

    def _pin(self, segment: Segment) -> None:
        segment.ref_count += 1
        self._pinned.add(segment)
        self._idle.pop(segment, None)

    def _unpin(self, segment: Segment) -> None:
        segment.ref_count -= 1
        if segment.ref_count == 0:
            self._pinned.remove(segment)
            self._idle[segment] = None
            if not segment.blocks:
                self._evict(segment)

    def _resize(self, segment: Segment, length: int) -> bool:
        """Resize a segment in place if possible, else move it. Nothing is evicted unless that makes enough room."""
        if self._free.find(length) is None and self._widest_gap(beside=segment) < length:
            return False
        self._free.give_back(segment.slot, segment.length)
        while (slot := self._free.find(length, segment.slot)) is None:
            self._evict(next(iter(self._idle)))
        self._free.take(slot, length)
        segment.slot, segment.length = slot, length
        return True

    def _widest_gap(self, beside: Segment) -> int:
        """The longest slot range that evicting every idle segment would free, counting `beside` as free."""
        used = sorted((segment.slot, segment.slot + segment.length) for segment in self._pinned - {beside})
        return max(
            start - stop for (_, stop), (start, _) in zip([(0, 0), *used], [*used, (self.slots, 0)], strict=True)
        )

    def _evict(self, segment: Segment) -> None:
        del self._idle[segment]
        self._withdraw(segment)
        self._free.give_back(segment.slot, segment.length)


def _reusable(blocks: list[bytes], prompt: list[int]) -> list[bytes]:
    """The blocks that may come from the cache. The last token is always computed, because it gives the logits."""
    return blocks[: (len(prompt) - 1) // BLOCK_TOKENS]


def _matched_end(segment: Segment, prompt: list[int]) -> int:
    """The position up to which a segment's tokens equal the prompt's, given that all before the segment do."""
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


class FreeSlots:
    """The slot ranges that no segment occupies."""

    def __init__(self, slots: int) -> None:
        self._ranges = [(0, slots)]  # (slot, length), in order, and none touching the next

    def find(self, length: int, preferred: int | None = None) -> int | None:
        """The start of `length` free slots in a row: `preferred`, or else the first such place."""
        if preferred is not None and any(slot <= preferred <= slot + room - length for slot, room in self._ranges):
            return preferred
        return next((slot for slot, room in self._ranges if room >= length), None)

    def take(self, start: int, length: int) -> None:
        index, (slot, room) = next(entry for entry in enumerate(self._ranges) if start < sum(entry[1]))
        left = [(slot, start - slot), (start + length, slot + room - start - length)]
        self._ranges[index : index + 1] = [free for free in left if free[1]]

    def give_back(self, start: int, length: int) -> None:
        if length == 0:
            return
        insort(self._ranges, (start, length))
        merged = self._ranges[:1]
        for slot, room in self._ranges[1:]:
            if sum(merged[-1]) == slot:
                merged[-1] = (merged[-1][0], merged[-1][1] + room)
            else:
                merged.append((slot, room))
        self._ranges = merged
