"""Which replica takes a call. It needs no Ray."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, TypeVar

from ...engine.errors import FatalError
from ...engine.request import Message, Request

_GROUP_SHARE = 0.9
_REMEMBERED = 65_536
_TOLERATED_EXCESS = 0.25
"""Of a fair share, before a group is split."""
T = TypeVar("T")


@dataclass(eq=False)
class Host:
    """One life of a replica."""

    actor: Any
    cache_tokens: int | None = None
    load: int = 0
    has_answered: bool = False
    ended: asyncio.Future[FatalError] = field(default_factory=asyncio.Future)


def group_of(request: Request) -> Hashable:
    """The outermost prefix that holds nearly all the shared text. So a short system prompt makes no group."""
    prefixes = request.spans[:-1]
    ends = list(accumulate(sum(len(text) for _, text in span) for span in prefixes))
    return next((hash(prefixes[: n + 1]) for n, end in enumerate(ends) if end >= _GROUP_SHARE * ends[-1]), None)


class Placement:
    def __init__(self, capacity: int) -> None:
        """`capacity` is each replica's."""
        self.hosts: list[Host] = []
        self._capacity = capacity
        self._waiting: dict[Hashable, deque[asyncio.Future[Host]]] = {}
        self._homes: OrderedDict[Hashable, list[Host]] = OrderedDict()
        self._conversations: OrderedDict[Hashable, Host] = OrderedDict()
        self._is_due = False
        self._failure: FatalError | None = None

    def add(self, host: Host) -> None:
        self.hosts.append(host)
        self._deal_soon()

    def remove(self, host: Host, cause: FatalError) -> None:
        if host in self.hosts:
            self.hosts.remove(host)
            host.ended.set_result(cause)
            self._deal_soon()

    def fail(self, failure: FatalError) -> None:
        """No replica will come."""
        self._failure = failure
        for queue in self._waiting.values():
            for turn in (turn for turn in queue if not turn.done()):
                turn.set_exception(failure)
        self._waiting.clear()

    async def take(self, request: Request) -> Host:
        """A conversation's next turn goes straight to where its last one was. Give the place back with `release`."""
        if self._failure:
            raise self._failure
        host = self._conversations.get(_mark(request.messages[:-2])) if request.messages[2:] else None
        if host and host in self.hosts:
            host.load += 1
        else:
            host = await self._turn(group_of(request))
        _remember(self._conversations, _mark(request.messages), host)
        return host

    def release(self, host: Host) -> None:
        host.load -= 1
        self._deal_soon()

    async def _turn(self, group: Hashable) -> Host:
        self._waiting.setdefault(group, deque()).append(turn := asyncio.Future[Host]())
        self._deal_soon()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self.release(turn.result())
            raise

    def _deal_soon(self) -> None:
        """Calls that come together are dealt together, which shows how large their groups are."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._deal)

    def _deal(self) -> None:
        self._is_due = False
        calls = sum(host.load for host in self.hosts) + sum(map(len, self._waiting.values()))
        for group, queue in list(self._waiting.items()):
            if not (free := sorted((h for h in self.hosts if h.load < self._capacity), key=lambda host: host.load)):
                return
            homes = self.hosts if group is None else [h for h in self._homes.get(group, ()) if h in self.hosts]
            wanted = max(1, math.ceil(len(queue) * len(self.hosts) / calls - _TOLERATED_EXCESS))
            self._serve(group, homes or free[:wanted])
        for host in self.hosts:  # All that still waits has a home that is full.
            if self._waiting and 2 * host.load <= self._capacity:
                group = max(self._waiting, key=lambda group: len(self._waiting[group]))
                self._serve(group, [*self._homes[group], host])

    def _serve(self, group: Hashable, homes: list[Host]) -> None:
        _remember(self._homes, group, homes)
        queue = self._waiting[group]
        while queue and (host := min(homes, key=lambda host: host.load)).load < self._capacity:
            if not (turn := queue.popleft()).done():
                host.load += 1
                turn.set_result(host)
        if not queue:
            del self._waiting[group]


def _mark(messages: Sequence[Message]) -> int:
    """It does not depend on where prefixes are marked."""
    return hash(tuple((message.role, message.text) for message in messages))


def _remember(recent: OrderedDict[Hashable, T], key: Hashable, value: T) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)
