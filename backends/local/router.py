"""Pick a replica of the model for each call, so that calls which share a prefix reach the same KV cache.

The calls of one prefix group go to one replica, unless the group is so large that other replicas would stand idle. A
conversation's next turn goes where its last one did.
"""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...engine.errors import FatalError
from ...engine.message import Message, Span
from ...engine.request import Request

_GROUP_SHARE = 0.9
"""A request's group is its shortest prefix that has this share of all its shared text."""
_TOLERATED_EXCESS = 0.25
"""How far a replica may exceed its even share of the calls before a group is split."""
_MAX_REMEMBERED = 65_536
"""How many groups, and how many conversations, the router remembers the replicas of."""
T = TypeVar("T")


@dataclass(eq=False)
class ReplicaHandle:
    """A replica, from one start of its model until it fails."""

    worker: Any
    """A Ray actor, a data-parallel rank of vLLM, or the thread of one device."""
    cache_tokens: int | None = None
    """The size of its KV cache, if it keeps conversations."""
    load: int = 0
    """How many calls it has now."""
    has_answered: bool = False
    ended: asyncio.Future[FatalError] = field(default_factory=asyncio.Future)
    """Gets the cause when the replica fails."""


def total_capacity(replicas: int, capacity_each: int) -> int:
    """Return how many calls in flight keep these replicas busy.

    With several replicas, half the calls wait in the router for whichever replica is free first.
    """
    if replicas == 1:
        return capacity_each
    return 2 * replicas * capacity_each


def span_chars(span: Span) -> int:
    return sum(len(text) for _, text in span)


class Router:
    """Hands out replicas to calls, and makes a call wait while every suitable replica is full."""

    def __init__(self, capacity_each: int, workers: Iterable[Any] = ()) -> None:
        """Make a router whose replicas each take `capacity_each` calls at once. `workers` are the first replicas."""
        self.replicas = [ReplicaHandle(worker) for worker in workers]
        self._capacity_each = capacity_each
        self._waiting: dict[Hashable, deque[asyncio.Future[ReplicaHandle]]] = {}
        """The calls that have no replica yet, by their group."""
        self._replicas_of_group: OrderedDict[Hashable, list[ReplicaHandle]] = OrderedDict()
        self._replica_of_conversation: OrderedDict[Hashable, ReplicaHandle] = OrderedDict()
        self._is_assign_scheduled = False
        self._failure: FatalError | None = None

    def add(self, replica: ReplicaHandle) -> None:
        self.replicas.append(replica)
        self._assign_soon()

    def remove(self, replica: ReplicaHandle, cause: FatalError) -> None:
        """Take out a replica that has failed, and tell whoever waits for its end."""
        if replica in self.replicas:
            self.replicas.remove(replica)
            replica.ended.set_result(cause)
            self._assign_soon()

    def fail(self, failure: FatalError) -> None:
        """Fail every waiting and later call, because no replica will come."""
        self._failure = failure
        for waiters in self._waiting.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(failure)
        self._waiting.clear()

    @asynccontextmanager
    async def worker_for(self, request: Request) -> AsyncIterator[Any]:
        """Hold a replica's worker for one call. This is only for replicas that neither come nor go."""
        if len(self.replicas) == 1:
            yield self.replicas[0].worker
            return

        replica = await self.acquire(request)
        try:
            yield replica.worker
        finally:
            self.release(replica)

    async def acquire(self, request: Request) -> ReplicaHandle:
        """Return a replica for this call, which the caller must `release` afterwards."""
        if self._failure:
            raise self._failure

        replica = self._replica_of_last_turn(request.messages)
        if replica is None:
            replica = await self._wait_for_replica(_group_of(request))
        else:
            replica.load += 1

        _remember(self._replica_of_conversation, _conversation_key(request.messages), replica)
        return replica

    def release(self, replica: ReplicaHandle) -> None:
        replica.load -= 1
        self._assign_soon()

    def _replica_of_last_turn(self, messages: Sequence[Message]) -> ReplicaHandle | None:
        """Return the replica that got this conversation without its last reply and question, if it still lives."""
        if len(messages) <= 2:
            return None
        replica = self._replica_of_conversation.get(_conversation_key(messages[:-2]))
        if replica not in self.replicas:
            return None
        return replica

    async def _wait_for_replica(self, group: Hashable) -> ReplicaHandle:
        waiter: asyncio.Future[ReplicaHandle] = asyncio.Future()
        self._waiting.setdefault(group, deque()).append(waiter)
        self._assign_soon()
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and not waiter.exception():  # It got a replica just before it was cancelled.
                self.release(waiter.result())
            raise

    def _assign_soon(self) -> None:
        """Assign replicas in the loop's next round. Calls that arrive together then show how large their groups are."""
        if not self._is_assign_scheduled:
            self._is_assign_scheduled = True
            asyncio.get_running_loop().call_soon(self._assign)

    def _assign(self) -> None:
        """Give replicas to as many waiting calls as there is room for."""
        self._is_assign_scheduled = False
        running_calls = sum(replica.load for replica in self.replicas)
        waiting_calls = sum(len(waiters) for waiters in self._waiting.values())

        for group in list(self._waiting):
            free = [replica for replica in self.replicas if replica.load < self._capacity_each]
            if not free:
                return
            free.sort(key=_load_of)
            self._assign_group(group, self._choose_replicas(group, free, running_calls + waiting_calls))

        self._let_idle_replicas_help()

    def _choose_replicas(self, group: Hashable, free: list[ReplicaHandle], all_calls: int) -> list[ReplicaHandle]:
        """Return the replicas that the group already has, and as few of `free` as keep their loads fair."""
        if group is None:  # These calls share nothing, so any replica will do.
            chosen = list(self.replicas)
        else:
            chosen = [replica for replica in self._replicas_of_group.get(group, ()) if replica in self.replicas]

        fair_load = math.ceil((1 + _TOLERATED_EXCESS) * all_calls / len(self.replicas))
        if chosen and fair_load >= self._capacity_each:
            # Calls will have to wait, so an idle replica can still help later. Otherwise it never gets that chance.
            return chosen

        for candidate in free:
            room = sum(max(0, fair_load - replica.load) for replica in chosen)
            if candidate not in chosen and room < len(self._waiting[group]):
                chosen.append(candidate)
        return chosen

    def _let_idle_replicas_help(self) -> None:
        """Add each half-empty replica to the largest group that still waits, whose own replicas are full."""
        for replica in self.replicas:
            if self._waiting and 2 * replica.load <= self._capacity_each:
                largest_group = max(self._waiting, key=lambda group: len(self._waiting[group]))
                self._assign_group(largest_group, [*self._replicas_of_group[largest_group], replica])

    def _assign_group(self, group: Hashable, replicas: list[ReplicaHandle]) -> None:
        """Give each of the group's waiting calls the least loaded of these replicas, until they are full."""
        _remember(self._replicas_of_group, group, replicas)
        waiters = self._waiting[group]
        while waiters:
            replica = min(replicas, key=_load_of)
            if replica.load >= self._capacity_each:
                return
            waiter = waiters.popleft()
            if not waiter.done():
                replica.load += 1
                waiter.set_result(replica)
        del self._waiting[group]


def _load_of(replica: ReplicaHandle) -> int:
    return replica.load


def _group_of(request: Request) -> Hashable:
    """Return a hash of the request's prefix group, or None if it shares no prefix.

    The group is the shortest prefix with nearly all the shared text, so that a short system prompt makes no group.
    """
    shared_spans = request.spans[:-1]
    lengths = [span_chars(span) for span in shared_spans]
    needed_chars = _GROUP_SHARE * sum(lengths)

    prefix_chars = 0
    for count, length in enumerate(lengths, start=1):
        prefix_chars += length
        if prefix_chars >= needed_chars:
            return hash(shared_spans[:count])
    return None


def _conversation_key(messages: Sequence[Message]) -> int:
    """Return a hash of the messages that does not depend on where their prefixes end."""
    return hash(tuple((message.role, message.text) for message in messages))


def _remember(recent: OrderedDict[Hashable, T], key: Hashable, value: T) -> None:
    """Store the value, and forget the oldest one if there are too many."""
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _MAX_REMEMBERED:
        recent.popitem(last=False)
