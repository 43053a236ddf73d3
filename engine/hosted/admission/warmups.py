"""The rule that a prefix is written to the provider's cache by a warm-up before its other calls are sent."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ...reply import Reply
from ..caching.observations import HitRateCheck, is_hit
from ..prepared import PreparedRequest
from ..pricing import ImplicitCaching
from ..prompts import Prefix

_EXTRA_WARMUPS = 2
"""A prefix is warm once a reply shows a hit. After this many more misses than expected, we stop waiting for one."""


class NextStep(Enum):
    """What the calls that wait for a prefix should do, after a reply with that prefix has come."""

    CARRY_ON = auto()
    WARM_AGAIN = auto()
    """The provider needs another warm-up. It will store what the warm-ups share, so the next must differ early."""
    SETTLE = auto()
    """The warm-ups are done, but the provider needs some time before the prefix can be read."""


@dataclass
class _PrefixState:
    warm_until: float = -math.inf
    """Until this time, the prefix's calls go without waiting for a warm-up."""
    warmups_in_flight: int = 0
    missed_warmups: int = 0
    replies: int = 0
    replied_at: float = -math.inf


class WarmupRule:
    """Tracks which prefixes are in the provider's cache. A warm-up is an ordinary call that is sent ahead of others."""

    def __init__(self, caching: ImplicitCaching | None, hit_rate_check: HitRateCheck) -> None:
        self._caching = caching or ImplicitCaching(min_tokens=0, lifetime_seconds=0)
        self._hit_rate_check = hit_rate_check
        self._states: defaultdict[str, _PrefixState] = defaultdict(_PrefixState)
        self._latest_warmed: Prefix | None = None

    @property
    def settle_seconds(self) -> float:
        return self._caching.settle_seconds

    def cold_prefixes(self, breakpoints: Sequence[Prefix], now: float) -> list[Prefix]:
        """Return those of a call's breakpoints that need a warm-up."""
        return [prefix for prefix in breakpoints if self._states[prefix.id].warm_until <= now]

    def prefix_to_wait_for(self, cold: Sequence[Prefix]) -> Prefix | None:
        """Return the prefix whose warm-up a call with these cold prefixes must wait for, or None if it may go."""
        latest = self._latest_warmed
        if self._hit_rate_check.awaits_first_hit and latest and self._states[latest.id].warmups_in_flight:
            return latest

        for prefix in cold:
            state = self._states[prefix.id]
            # Two warm-ups may go at once only if their prompts differ after this prefix.
            allowed = 1
            if prefix is not cold[-1]:
                allowed = max(1, self._caching.warmups - state.missed_warmups)
            if state.warmups_in_flight >= allowed:
                return prefix
        return None

    def begin_warmup(self, cold: Sequence[Prefix]) -> None:
        """Take note that a call is being sent to warm these prefixes."""
        for prefix in cold:
            self._states[prefix.id].warmups_in_flight += 1
        self._latest_warmed = cold[0]
        self._hit_rate_check.record_warmup()

    def end_warmup(self, prefix: Prefix) -> None:
        self._states[prefix.id].warmups_in_flight -= 1

    def expected_hit(self, breakpoints: Sequence[Prefix], now: float) -> Prefix | None:
        """Return the longest of these prefixes that should be in the cache by the provider's rules."""
        caching = self._caching
        for prefix in reversed(breakpoints):
            state = self._states[prefix.id]
            was_stored = prefix.tokens >= caching.min_tokens and state.replies >= max(1, caching.warmups)
            if was_stored and now < state.replied_at + caching.lifetime_seconds:
                return prefix
        return None

    def check_hit_rate(self, prepared: PreparedRequest, expected_hit: Prefix | None, reply: Reply) -> None:
        """Count a reply toward the hit rate if it should have hit, or if it hit although that was not expected."""
        if expected_hit is not None:
            self._hit_rate_check.record_reply(expected_hit, prepared.prompt, reply)
            return
        for prefix in prepared.breakpoints:
            if is_hit(prefix, prepared.prompt, reply):
                self._hit_rate_check.record_reply(prefix, prepared.prompt, reply)
                return

    def record_reply(self, prefix: Prefix, *, hit: bool | None, was_warmup: bool, now: float) -> NextStep:
        """Update a prefix's state from a reply. `hit` is None if the provider does not report hits."""
        caching = self._caching
        state = self._states[prefix.id]
        state.replies += 1
        state.replied_at = now
        if was_warmup:
            state.missed_warmups += 1

        max_misses = caching.warmups
        if hit is not None:
            max_misses += _EXTRA_WARMUPS
        has_tried_enough = state.missed_warmups >= max_misses and not self._hit_rate_check.awaits_first_hit

        if hit or state.warm_until > now or has_tried_enough:
            state.warm_until = now + caching.lifetime_seconds
            state.missed_warmups = 0
            return NextStep.CARRY_ON
        if state.missed_warmups < caching.warmups:
            return NextStep.WARM_AGAIN
        if was_warmup and caching.settle_seconds:
            return NextStep.SETTLE
        return NextStep.CARRY_ON
