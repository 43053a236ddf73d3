"""Checks whether the implicit cache hits as often as the plan assumed, and corrects its rules if it does not."""

from dataclasses import replace

from ...reply import Reply
from ..pricing import Offer
from ..prompts import Prefix, Prompt
from ..replanning import Replanning

NEVER_TOKENS = 1 << 40
"""A minimum length that no prefix reaches."""
_HIGHEST_MINIMUM_TOKENS = 6000
"""A prefix of this length is not too short for any cache. The highest minimum is 4,096, and our count may be off."""
_HIT_SHARE = 0.6
"""A reply counts as a hit if this share of the prefix was cached. The prefix's length may be only an estimate."""
_MISSES_BEFORE_VERDICT = 6
_TRIES_BEFORE_RATE = 20
"""A hit rate above zero is not trusted until this many calls have measured it."""
_MAX_TEST_WARMUPS = 16


class CacheObservations:
    """What a job has learned about the implicit cache. It lasts from one plan to the next."""

    def __init__(self, replanning: Replanning) -> None:
        self._replanning = replanning
        self._min_tokens = 0
        self._hit_rate = 1.0

    @property
    def is_replanning(self) -> bool:
        """Whether the current plan is already known to be wrong."""
        return self._replanning.reason is not None

    def report_no_hits(self, prefix_tokens: int, tries: int) -> None:
        """Record that prefixes up to this length never hit, and ask for a new plan."""
        self._min_tokens = max(self._min_tokens, next_length_to_try(prefix_tokens))
        self._replanning.reason = (
            f"The provider's cache gave no hit to {tries} requests in a row that should have had one."
        )

    def report_few_hits(self, hit_rate: float) -> None:
        """Record the measured hit rate, and ask for a new plan."""
        self._hit_rate = hit_rate
        self._replanning.reason = (
            f"The provider's cache gave a hit to only {hit_rate:.0%} of the requests that should have had one."
        )

    def corrected(self, offer: Offer) -> Offer:
        """Return the offer with the observed minimum length and hit rate, where those are worse than it says."""
        if offer.caching is None or self._min_tokens >= NEVER_TOKENS:
            return replace(offer, caching=None)

        min_tokens = max(offer.caching.min_tokens, self._min_tokens)
        hit_rate = min(offer.caching.hit_rate, self._hit_rate)
        return replace(offer, caching=replace(offer.caching, min_tokens=min_tokens, hit_rate=hit_rate))


class HitRateCheck:
    """Counts the hits of the live calls under one plan, and reports if there are too few."""

    def __init__(self, observations: CacheObservations, min_hit_rate: float) -> None:
        """A `min_hit_rate` of 0 turns the check off. That is for a plan whose cost hardly depends on hits."""
        self._observations = observations
        self._min_hit_rate = min_hit_rate
        self._warmups = 0
        self._tries = 0
        self._hits = 0
        self._longest_missed_tokens = 0

    @property
    def awaits_first_hit(self) -> bool:
        """Whether the cache has yet to show that it works. Until it does, only one prefix is warmed at a time."""
        return self._min_hit_rate > 0 and self._hits == 0 and self._warmups <= _MAX_TEST_WARMUPS

    def record_warmup(self) -> None:
        """Count a warm-up when it is sent, because it may never be answered."""
        self._warmups += 1

    def record_reply(self, expected_hit: Prefix, prompt: Prompt, reply: Reply) -> None:
        """Count a reply whose prefix `expected_hit` was, or should have been, in the cache when it was sent."""
        if not self._min_hit_rate or not reply.prompt_tokens or self._observations.is_replanning:
            return

        self._tries += 1
        if is_hit(expected_hit, prompt, reply):
            self._hits += 1
            return

        self._longest_missed_tokens = max(self._longest_missed_tokens, expected_hit.tokens)
        if self._tries - self._hits < _MISSES_BEFORE_VERDICT:
            return
        if self._hits == 0:
            self._observations.report_no_hits(self._longest_missed_tokens, self._tries)
        elif self._tries >= _TRIES_BEFORE_RATE and self._hits < self._min_hit_rate * self._tries:
            self._observations.report_few_hits(self._hits / self._tries)


def is_hit(prefix: Prefix, prompt: Prompt, reply: Reply) -> bool | None:
    """Return whether the prefix was read from the cache, or None if the reply does not say."""
    if reply.cached_tokens is None or not reply.prompt_tokens:
        return None
    cached_share = reply.cached_tokens / reply.prompt_tokens
    return cached_share >= _HIT_SHARE * prefix.tokens / prompt.tokens


def next_length_to_try(prefix_tokens: int) -> int:
    """Return the length of the shortest prefix that is still worth trying, after one of this length was not cached."""
    if prefix_tokens < _HIGHEST_MINIMUM_TOKENS:
        return 2 * prefix_tokens
    return NEVER_TOKENS
