"""The KV cache's bookkeeping: slot allocation, prefix matching and eviction. The tensor is the model runner's.

A slot holds one token's keys and values. A sequence owns one segment of consecutive slots, for the prompt tokens that
were not cached and for its output. It shares the rest of its prompt from other sequences' segments, so a prefix is
stored once. A finished sequence's segment stays until its slots are needed. A conversation's next turn takes that
segment over and extends it, so a history stays contiguous however many turns it has.
"""

import hashlib
from array import array
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ...engine.items.prefixes import common_length

BLOCK_TOKENS = 8
"""Prefixes are matched in whole blocks of this many tokens."""
_MIN_SHARED_TOKENS = 32
"""A shorter match can be cheaper to compute again than to attend to separately at each decode step."""
REWRITTEN_TOKENS = 16
"""How much of a prompt's end a chat template may write differently once that turn is history."""


class Extent(NamedTuple):
    """A range of slots that holds consecutive positions of a sequence."""

    slot: int
    position: int
    """The position in the sequence of the token in the first slot."""
    length: int


@dataclass(eq=False)
class Segment:
    """The slots that one sequence owns. Other sequences may share a prefix of them."""

    slot: int
    position: int
    """The position in the sequence of the token in the first slot."""
    length: int = 0
    prompt_end: int = 0
    """The position at which its last owner's output began."""
    tokens: list[int] = field(default_factory=list)
    """The tokens in its slots, once its owner has finished."""
    ref_count: int = 0
    """How many running sequences own or share it."""
    block_hashes: list[bytes] = field(default_factory=list)
    """The blocks that the cache looks up in this segment."""

    def extent(self, start: int, stop: int) -> Extent:
        """Return the slots that hold the positions from `start` up to `stop`."""
        return Extent(self.slot + start - self.position, start, stop - start)


SharedPrefix = list[tuple[Segment, Extent]]
"""The segments in which a prefix lies, in order, each with the part of it that belongs to the prefix."""


@dataclass(frozen=True)
class Allocation:
    """A running sequence's slots: the prefix that it shares, and its own segment."""

    shared: SharedPrefix
    own: Segment
    history: Extent
    """Where the tokens that it took over from an earlier turn lie now. They must be moved to the start of `own`."""
    block_hashes: list[bytes]
    """The hashes of its prompt's whole blocks."""

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's first tokens need not be computed."""
        return self.own.position + self.history.length

    @property
    def segments(self) -> list[Segment]:
        """All its segments, last first. They become idle in this order, so a prefix outlasts what continues it."""
        shared_segments = [segment for segment, _ in reversed(self.shared)]
        return [self.own, *shared_segments]


class PrefixCache:
    """Hands out the slots of a KV cache, and finds the part of a prompt that is already in it."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._free = _FreeSlots(slots)
        self._hasher = BlockHasher()
        self._segment_of_block: dict[bytes, Segment] = {}
        self._pinned: set[Segment] = set()
        """The segments that running sequences use."""
        self._idle: dict[Segment, None] = {}
        """The segments that may be evicted, least recently used first."""

    def has_history(self, prompt: list[int]) -> bool:
        """Return whether this prompt is the next turn of a conversation whose last turn is still cached."""
        block_hashes = self._hasher.hash_blocks(prompt)
        shared = self._match(reusable_blocks(block_hashes, prompt))
        return _earlier_turn(prompt, shared) is not None

    def allocate(self, prompt: list[int], max_tokens: int) -> Allocation | None:
        """Reserve slots for a prompt and `max_tokens` of output. Return None if the sequence has to wait for room.

        The new segment can be shared at once, so prompts must be computed in the order in which they were allocated.
        """
        block_hashes = self._hasher.hash_blocks(prompt)
        allocation = self._find_reusable(prompt, block_hashes, max_tokens)
        own = allocation.own

        self._pin(allocation)
        own_slots = len(prompt) - own.position + max_tokens - 1  # The last output token is never fed back.
        if not self._resize(own, own_slots):
            self._unpin(allocation)
            return None

        own.prompt_end = len(prompt)
        own.tokens = []
        self._unregister_blocks(own)
        self._register_blocks(own, block_hashes)
        return allocation

    def release(self, allocation: Allocation, computed: list[int]) -> None:
        """End an allocation. The tokens that it computed, output included, stay cached until they are evicted."""
        own = allocation.own
        self._register_blocks(own, extend_hashes(allocation.block_hashes, computed))
        own.tokens = computed[own.position :]

        used_slots = len(own.tokens)
        self._free.give_back(own.slot + used_slots, own.length - used_slots)
        own.length = used_slots
        self._unpin(allocation)

    def _find_reusable(self, prompt: list[int], block_hashes: list[bytes], max_tokens: int) -> Allocation:
        """Return what a prompt can share or take over. Its own segment does not have its slots yet."""
        shared = self._match(reusable_blocks(block_hashes, prompt))
        own = _earlier_turn(prompt, shared)
        if own is not None:
            shared = self._match(block_hashes[: own.position // BLOCK_TOKENS])
        else:
            if shared:
                _, last_extent = shared[-1]
                if last_extent.length < min(max_tokens, _MIN_SHARED_TOKENS):
                    shared.pop()
            own = Segment(slot=0, position=sum(extent.length for _, extent in shared))

        history = own.extent(own.position, _matched_end(own, prompt))
        return Allocation(shared, own, history, block_hashes)

    def _match(self, block_hashes: list[bytes]) -> SharedPrefix:
        """Return the longest cached prefix of these blocks."""
        shared = []
        start = 0
        for segment, blocks in groupby(map(self._segment_of_block.get, block_hashes)):
            if segment is None:
                break
            stop = start + len(list(blocks)) * BLOCK_TOKENS
            shared.append((segment, segment.extent(start, stop)))
            start = stop
        return shared

    def _register_blocks(self, segment: Segment, block_hashes: list[bytes]) -> None:
        """Let later prompts find the sequence's blocks that lie in this segment, unless another segment has them."""
        for block_hash in block_hashes[segment.position // BLOCK_TOKENS :]:
            if block_hash not in self._segment_of_block:
                self._segment_of_block[block_hash] = segment
                segment.block_hashes.append(block_hash)

    def _unregister_blocks(self, segment: Segment) -> None:
        for block_hash in segment.block_hashes:
            del self._segment_of_block[block_hash]
        segment.block_hashes.clear()

    def _pin(self, allocation: Allocation) -> None:
        for segment in allocation.segments:
            segment.ref_count += 1
            self._pinned.add(segment)
            self._idle.pop(segment, None)

    def _unpin(self, allocation: Allocation) -> None:
        for segment in allocation.segments:
            segment.ref_count -= 1
            if segment.ref_count == 0:
                self._pinned.remove(segment)
                self._idle[segment] = None
                if not segment.block_hashes:  # No prompt can find it.
                    self._evict(segment)

    def _resize(self, segment: Segment, length: int) -> bool:
        """Resize a segment in place, or else move it. If no eviction would make room, evict none and return False."""
        if self._free.find(length) is None and self._widest_gap(beside=segment) < length:
            return False

        self._free.give_back(segment.slot, segment.length)
        slot = self._free.find(length, preferred=segment.slot)
        while slot is None:
            least_recently_used = next(iter(self._idle))
            self._evict(least_recently_used)
            slot = self._free.find(length, preferred=segment.slot)

        self._free.take(slot, length)
        segment.slot = slot
        segment.length = length
        return True

    def _widest_gap(self, beside: Segment) -> int:
        """Return the most slots in a row that evicting every idle segment would free, counting `beside` as free."""
        used_ranges = sorted((segment.slot, segment.length) for segment in self._pinned - {beside})
        widest = 0
        gap_start = 0
        for slot, length in used_ranges:
            widest = max(widest, slot - gap_start)
            gap_start = slot + length
        return max(widest, self.slots - gap_start)

    def _evict(self, segment: Segment) -> None:
        del self._idle[segment]
        self._unregister_blocks(segment)
        self._free.give_back(segment.slot, segment.length)


def reusable_blocks(block_hashes: list[bytes], prompt: list[int]) -> list[bytes]:
    """Return the blocks that may come from the cache. The last token is always computed, since it gives the logits."""
    return block_hashes[: (len(prompt) - 1) // BLOCK_TOKENS]


def _earlier_turn(prompt: list[int], shared: SharedPrefix) -> Segment | None:
    """Return the segment that a prompt can take over: one that nobody uses, and whose whole prompt it continues."""
    if not shared:
        return None
    segment, _ = shared[-1]
    if segment.ref_count or len(prompt) <= segment.prompt_end:
        return None
    if _matched_end(segment, prompt) < segment.prompt_end - REWRITTEN_TOKENS:
        return None
    return segment


def _matched_end(segment: Segment, prompt: list[int]) -> int:
    """Return the position up to which a segment's tokens equal the prompt's, given that all before the segment do."""
    return segment.position + common_length(segment.tokens, prompt[segment.position : -1])


class BlockHasher:
    """Hashes prompts block by block. What a prompt shares with the one before it is not hashed again."""

    def __init__(self) -> None:
        self._last_tokens: list[int] = []
        self._last_hashes: list[bytes] = []

    def hash_blocks(self, tokens: list[int]) -> list[bytes]:
        """Return, for each whole block, a hash of all the tokens up to its end."""
        known_blocks = common_length(self._last_tokens, tokens) // BLOCK_TOKENS
        self._last_hashes = extend_hashes(self._last_hashes[:known_blocks], tokens)
        self._last_tokens = tokens
        return self._last_hashes


def extend_hashes(known_hashes: list[bytes], tokens: list[int]) -> list[bytes]:
    """Return the hashes of all the whole blocks of `tokens`, given those of its first blocks."""
    hashes = list(known_hashes)
    digest = b""
    if hashes:
        digest = hashes[-1]

    new_tokens = array("i", tokens[len(hashes) * BLOCK_TOKENS :])
    for stop in range(BLOCK_TOKENS, len(new_tokens) + 1, BLOCK_TOKENS):
        block = new_tokens[stop - BLOCK_TOKENS : stop].tobytes()
        digest = hashlib.blake2b(digest + block, digest_size=16).digest()
        hashes.append(digest)
    return hashes


class _FreeSlots:
    """The slot ranges that no segment occupies."""

    def __init__(self, slots: int) -> None:
        self._ranges = [(0, slots)]
        """Each range's start and stop. They are in order, and none touches the next."""

    def find(self, length: int, preferred: int | None = None) -> int | None:
        """Return the start of `length` free slots in a row: `preferred` if it is one, or else the first."""
        if preferred is not None and any(start <= preferred <= stop - length for start, stop in self._ranges):
            return preferred
        for start, stop in self._ranges:
            if stop - start >= length:
                return start
        return None

    def take(self, slot: int, length: int) -> None:
        """Mark slots that `find` gave as occupied."""
        for index, (start, stop) in enumerate(self._ranges):
            if slot < stop:
                still_free = []
                if start < slot:
                    still_free.append((start, slot))
                if slot + length < stop:
                    still_free.append((slot + length, stop))
                self._ranges[index : index + 1] = still_free
                return

    def give_back(self, slot: int, length: int) -> None:
        """Mark slots as free, and join them to the ranges that they touch."""
        if length == 0:
            return
        start = slot
        stop = slot + length
        index = bisect_left(self._ranges, (start, stop))
        if index < len(self._ranges) and self._ranges[index][0] == stop:
            _, stop = self._ranges.pop(index)
        if index > 0 and self._ranges[index - 1][1] == start:
            index -= 1
            start, _ = self._ranges.pop(index)
        self._ranges.insert(index, (start, stop))
