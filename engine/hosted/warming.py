"""The order of live calls. An uncached prefix lets only its warm-ups through, and other groups go meanwhile."""

import asyncio
import heapq
import itertools
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ..items.prefixes import common_length
from ..request import Reply
from .pricing import Caching
from .prompts import Outgoing, Prefix

_EXTRA_WARMUPS = 2
"""A prefix is warm once a reply shows a hit. After this many more misses than expected, it is not going to."""
_HIT_SHARE = 0.6
"""A reply is a hit if this share of the prefix was cached. The prefix's length may be an estimate."""


@dataclass(order=True)
class Waiter:
    rank: tuple[int, int]
    outgoing: Outgoing = field(compare=False)
    opening: str = field(compare=False)
    granted: asyncio.Future[None] = field(compare=False)
    leading: list[Prefix] = field(compare=False, default_factory=list)
    """The cold prefixes that it is warming."""


@dataclass
class _CacheState:
    warm_until: float = -math.inf
    misses: int = 0
    leaders: int = 0
    parked: list[Waiter] = field(default_factory=list)


class WarmupQueue:
    """Slots go to the earliest request that may go, so a warm group is finished before a new one is begun."""

    def __init__(self, slots: int, caching: Caching | None) -> None:
        self._free, self._caching = slots, caching or Caching(0, 0)
        self._ready: list[Waiter] = []
        self._states: defaultdict[str, _CacheState] = defaultdict(_CacheState)
        self._arrivals = itertools.count()

    @asynccontextmanager
    async def slot(self, outgoing: Outgoing, opening: str, urgency: int) -> AsyncIterator[Waiter]:
        waiter = Waiter((-urgency, next(self._arrivals)), outgoing, opening, asyncio.get_running_loop().create_future())
        heapq.heappush(self._ready, waiter)
        self._grant()
        try:
            await waiter.granted
            yield waiter
        finally:
            if not waiter.granted.cancelled():
                self._free += 1
                self.step_aside(waiter)

    def answered(self, waiter: Waiter, reply: Reply) -> None:
        caching, now = self._caching, time.time()
        for prefix in waiter.outgoing.breakpoints:
            state, hit = self._states[prefix.id], _hit(prefix, waiter.outgoing, reply)
            state.misses += prefix in waiter.leading
            enough_misses = caching.warmups + (0 if hit is None else _EXTRA_WARMUPS)
            if hit or state.warm_until > now or state.misses >= enough_misses:
                state.warm_until, state.misses = now + caching.lifetime_seconds, 0
            elif state.misses < caching.warmups and state.parked:
                # The provider will store what the warm-ups have in common, so that must be the prefix and no more.
                min(state.parked, key=lambda other: common_length(other.opening, waiter.opening)).rank = waiter.rank
            elif prefix in waiter.leading and state.misses >= caching.warmups and caching.settle_seconds:
                waiter.leading.remove(prefix)
                asyncio.get_running_loop().call_later(caching.settle_seconds, self._reopen, [prefix])

    def step_aside(self, waiter: Waiter) -> None:
        """Let another request warm this one's prefixes."""
        breakpoints, waiter.leading = waiter.leading, []
        self._reopen(breakpoints)

    def _reopen(self, breakpoints: list[Prefix]) -> None:
        for prefix in breakpoints:
            state = self._states[prefix.id]
            state.leaders -= 1
            while state.parked:
                heapq.heappush(self._ready, state.parked.pop())
        self._grant()

    def _grant(self) -> None:
        while self._free and self._ready:
            waiter, now = heapq.heappop(self._ready), time.time()
            if waiter.granted.cancelled():
                continue
            cold = [prefix for prefix in waiter.outgoing.breakpoints if self._states[prefix.id].warm_until <= now]
            if busy := next((prefix for prefix in cold if self._is_busy(prefix, deepest=prefix is cold[-1])), None):
                self._states[busy.id].parked.append(waiter)
                continue
            for prefix in cold:
                self._states[prefix.id].leaders += 1
            waiter.leading = cold
            self._free -= 1
            waiter.granted.set_result(None)

    def _is_busy(self, prefix: Prefix, *, deepest: bool) -> bool:
        """Two warm-ups go at once only if they part after this prefix."""
        state = self._states[prefix.id]
        return state.leaders >= (1 if deepest else max(1, self._caching.warmups - state.misses))


def _hit(prefix: Prefix, outgoing: Outgoing, reply: Reply) -> bool | None:
    if reply.cached_tokens is None or not reply.prompt_tokens:
        return None
    return reply.cached_tokens / reply.prompt_tokens >= _HIT_SHARE * prefix.tokens / outgoing.prompt.tokens
