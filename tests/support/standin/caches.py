"""Prompt caches. A policy says where a prompt may be read and written, and `Cache` remembers what was written.

Each policy has two methods. `readable(prompt)` returns the places at which a read may end, shortest first, as
(tokens, key). `writable(prompt, entries)` returns a `Write` for each prefix that the request stores.
"""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

HOUR = 3600
MAX_BREAKPOINTS = 4


@dataclass(slots=True)
class Write:
    """A prefix to store, and its lifetime."""

    tokens: int
    key: object
    seconds: float


@dataclass(frozen=True)
class Blocks:
    """A policy that caches whole blocks automatically, at no charge."""

    block_tokens: int
    minimum_tokens: int
    seconds: float

    def readable(self, prompt):
        minimum_blocks = self.minimum_tokens // self.block_tokens
        return prompt.block_ends(self.block_tokens)[minimum_blocks - 1 :]

    def writable(self, prompt, entries):
        return [Write(tokens, key, self.seconds) for tokens, key in self.readable(prompt)]


@dataclass(frozen=True)
class Breakpoints:
    """A policy that caches up to marked parts. A read may also end at any of the `lookback` parts before a mark."""

    minimum_tokens: int
    lookback: int
    block_tokens = 1

    def readable(self, prompt):
        parts = set()
        for marked_part, _ in prompt.breakpoints:
            first_part = max(marked_part - self.lookback, 0)
            parts.update(range(first_part, marked_part + 1))
        return [prompt.part_end(part) for part in sorted(parts)]

    def writable(self, prompt, entries):
        writes = []
        for marked_part, seconds in prompt.breakpoints[-MAX_BREAKPOINTS:]:
            tokens, key = prompt.part_end(marked_part)
            if tokens >= self.minimum_tokens:
                writes.append(Write(tokens, key, seconds))
        return writes


@dataclass(frozen=True)
class Units:
    """DeepSeek's policy, which reads only a whole earlier input, or a prefix that two earlier inputs shared."""

    seconds: float
    block_tokens = 64
    minimum_tokens = 64

    def readable(self, prompt):
        whole_inputs = [(tokens - tokens % self.block_tokens, key) for tokens, key in prompt.turn_ends]
        return sorted(whole_inputs + prompt.block_ends(self.block_tokens))

    def writable(self, prompt, entries):
        # A block that is met once is only noted as seen. The longest prefix that was seen before becomes readable.
        blocks = prompt.block_ends(self.block_tokens)
        notes = [(tokens, ("seen", key)) for tokens, key in blocks]
        seen_before = [(tokens, key) for tokens, key in blocks if ("seen", key) in entries]

        places = [*notes, *seen_before[-1:], prompt.turn_ends[-1]]
        return [Write(tokens, key, self.seconds) for tokens, key in places]


@dataclass(slots=True)
class Entry:
    """A stored prefix. Its times are those of `Cache.clock`."""

    readable_from: float
    expires: float
    seconds: float


@dataclass
class CacheUse:
    """What one request reads from the cache, and what it pays to write."""

    cached_tokens: int = 0
    written_by_lifetime: Counter = field(default_factory=Counter)  # Tokens, by their lifetime in seconds.
    read_key: object = None

    @property
    def written_tokens(self):
        return self.written_by_lifetime.total()

    def plain_tokens(self, prompt_tokens):
        """Return how many of the prompt's tokens are neither read nor written."""
        return prompt_tokens - self.cached_tokens - self.written_tokens


class Cache:
    """The stored prefixes. Each model and cache key has its own, and batches share none with other routes."""

    def __init__(self, rules):
        self.rules = rules
        self.skipped_seconds = 0
        self.partitions = defaultdict(dict)

    def clock(self):
        return time.monotonic() + self.skipped_seconds

    def look_up(self, parsed, reaches):
        """Return a request's `CacheUse`. `reaches(entry)` says whether it lands on a machine that holds the entry."""
        if parsed.explicit_cache:
            return CacheUse(parsed.explicit_cache.tokens)
        policy = parsed.model.policy(parsed.route)
        if not policy:
            return CacheUse()

        entries = self._entries(parsed)
        cache_use = self._read_longest(policy.readable(parsed.prompt), entries, reaches)
        if isinstance(policy, Breakpoints):  # The other policies write at no charge.
            covered_tokens = cache_use.cached_tokens
            for write in policy.writable(parsed.prompt, entries):
                cache_use.written_by_lifetime[write.seconds] += max(write.tokens - covered_tokens, 0)
                covered_tokens = max(write.tokens, covered_tokens)
        return cache_use

    def store(self, parsed, cache_use):
        """Store what a finished request wrote, and renew what it read."""
        policy = parsed.model.policy(parsed.route)
        if parsed.explicit_cache or not policy:
            return

        entries = self._entries(parsed)
        now = self.clock()
        readable_from = now
        if isinstance(policy, Units):
            readable_from += self.rules.store_seconds

        read_entry = entries.get(cache_use.read_key)
        if read_entry:
            read_entry.expires = now + read_entry.seconds

        for write in policy.writable(parsed.prompt, entries):
            entry = entries.get(write.key)
            if entry is None or entry.expires <= now:
                entries[write.key] = Entry(readable_from, now + write.seconds, write.seconds)
                continue
            if write.tokens > cache_use.cached_tokens:  # A longer lifetime must be paid for: a read does not grant it.
                entry.seconds = max(entry.seconds, write.seconds)
            entry.expires = now + entry.seconds

    def _read_longest(self, places, entries, reaches):
        if not self.rules.caching:
            return CacheUse()

        now = self.clock()
        for tokens, key in reversed(places):
            entry = entries.get(key)
            if entry and entry.readable_from <= now < entry.expires and reaches(entry):
                return CacheUse(cached_tokens=tokens, read_key=key)
        return CacheUse()

    def _entries(self, parsed):
        is_batch = parsed.route == "batch"
        return self.partitions[parsed.model.name, is_batch, parsed.cache_key]
