"""The one queue in which live calls wait until the rules let them go."""

import asyncio
import heapq
import itertools
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ...errors import RequestError
from ...items.prefixes import common_length
from ...reply import Reply
from ..caching.observations import is_hit
from ..prepared import PreparedRequest
from ..prompts import Prefix
from .shapes import ShapeRule
from .slow_start import SlowStartRule
from .warmups import NextStep, WarmupRule

PATIENCE_SECONDS = 30
"""A rejection comes at once. So when a lone call has taken this long, another may go."""


@dataclass(eq=False, slots=True)
class Ticket:
    """One call's place in the queue. The caller gives the first five fields, and the queue keeps the others."""

    prepared: PreparedRequest
    is_wanted: Callable[[], bool]
    """Returns whether the call should still be made. One that should not waits for no warm-up."""
    runaway_usd: Callable[[], float]
    """Returns what the call costs if the server ignores its output limit."""
    text_after_prefix: str = ""
    """The start of the text after its last breakpoint."""
    priority: int = 0
    """Calls with a higher priority go first, and calls with the same priority go in order of arrival."""

    arrival: int = 0
    admitted: asyncio.Future[None] = field(init=False)
    is_alone: bool = False
    """The call tests whether the provider accepts its shape."""
    has_slot: bool = False
    """The call counts toward the concurrency. It keeps its slot while it waits between attempts."""
    is_sending: bool = False
    """The call is allowed to make one attempt, and counts toward the slow start."""
    is_retry: bool = False
    """The call has made an attempt already, so it goes ahead of all new calls."""
    warming: list[Prefix] = field(default_factory=list)
    """The cold prefixes for which the call is the warm-up."""
    expected_hit: Prefix | None = None
    """The longest of its prefixes that should have been in the cache when it was admitted."""

    def __lt__(self, other: "Ticket") -> bool:
        if self.is_retry != other.is_retry:
            return self.is_retry
        if self.priority != other.priority:
            return self.priority > other.priority
        return self.arrival < other.arrival


class AdmissionQueue:
    """Gives each free slot to the earliest call that every rule allows.

    Because the earliest goes first, a warm prefix's calls are finished before a new prefix is begun. A call that a rule
    holds back is set aside, and later calls use the slots meanwhile.

    A caller holds `slot(ticket)` for the whole call, and `attempt(ticket)` for each request that it sends.
    """

    def __init__(self, slots: int, shapes: ShapeRule, warmups: WarmupRule, slow_start: SlowStartRule) -> None:
        self._shapes = shapes
        self._warmups = warmups
        self._slow_start = slow_start
        self._free_slots = slots
        self._arrivals = itertools.count()

        self._ready: list[Ticket] = []
        """A heap of the calls that no rule is known to hold back."""
        self._held_for_shape: deque[Ticket] = deque()
        self._held_for_prefix: defaultdict[str, list[Ticket]] = defaultdict(list)
        self._accepted_shapes = shapes.accepted
        """The shapes that were accepted when the waiting calls were last sorted."""

        self._lone_call: Ticket | None = None
        self._patience: asyncio.TimerHandle | None = None
        self._calls_side_by_side = 0
        self._attempts_in_flight = 0

    @property
    def calls_held_for_shape(self) -> int:
        """How many calls wait for the provider to accept their shape."""
        return len(self._held_for_shape)

    @asynccontextmanager
    async def slot(self, ticket: Ticket) -> AsyncIterator[None]:
        """Wait until the call may be sent, and hold its slot during the block. Check `may_go` first in the block."""
        ticket.arrival = next(self._arrivals)
        try:
            await self._wait(ticket)
            yield
        finally:
            self._leave(ticket)

    @asynccontextmanager
    async def attempt(self, ticket: Ticket) -> AsyncIterator[None]:
        """Count one request as in flight during the block.

        A call's first attempt was admitted with its slot. A retry or a probe waits again, but only for the slow start.
        """
        if not ticket.is_sending:
            ticket.is_retry = True
            await self._wait(ticket)
        try:
            yield
        finally:
            self._end_attempt(ticket)
            self._admit()

    def may_go(self, ticket: Ticket) -> bool:
        """Return False if the call is no longer wanted, or a streak of rejections has begun since it was admitted."""
        return ticket.is_wanted() and not self._needs_accepted_shape(ticket)

    def accept_shape(self, ticket: Ticket) -> None:
        """Take note that the provider has answered a call of this shape, and let the others of that shape go."""
        self._shapes.record_answer(ticket.prepared.shape)
        self._admit()

    def record_reply(self, ticket: Ticket, reply: Reply) -> None:
        """Learn from a reply which of the call's prefixes are now in the cache."""
        prepared = ticket.prepared
        self._warmups.check_hit_rate(prepared, ticket.expected_hit, reply)

        now = time.time()
        for prefix in prepared.breakpoints:
            hit = is_hit(prefix, prepared.prompt, reply)
            step = self._warmups.record_reply(prefix, hit=hit, was_warmup=prefix in ticket.warming, now=now)
            if step is NextStep.WARM_AGAIN:
                self._choose_next_warmup(prefix, ticket)
            elif step is NextStep.SETTLE:
                ticket.warming.remove(prefix)
                asyncio.get_running_loop().call_later(self._warmups.settle_seconds, self._settled, prefix)

    def record_failure(self, ticket: Ticket, error: RequestError) -> bool:
        """Take note of a call that has failed for good, and return whether its fault seems to hit every row."""
        self._shapes.record_failure(ticket.prepared.shape, error, was_alone=ticket.is_alone)
        return ticket.is_alone and self._shapes.seems_to_hit_every_row(error, self.calls_held_for_shape)

    def step_aside(self, ticket: Ticket) -> None:
        """Stop other calls from waiting for this one, whether as their warm-up or as the test of their shape."""
        for prefix in ticket.warming:
            self._end_warmup(prefix)
        ticket.warming = []
        self._end_lone_turn(ticket)

    # Entering and leaving

    def _wait(self, ticket: Ticket) -> asyncio.Future[None]:
        ticket.admitted = asyncio.get_running_loop().create_future()
        self._enqueue(ticket)
        self._admit()
        return ticket.admitted

    def _enqueue(self, ticket: Ticket) -> None:
        if not ticket.has_slot and self._needs_accepted_shape(ticket):
            self._held_for_shape.append(ticket)
        else:
            heapq.heappush(self._ready, ticket)

    def _end_attempt(self, ticket: Ticket) -> None:
        if ticket.is_sending:
            ticket.is_sending = False
            self._attempts_in_flight -= 1

    def _leave(self, ticket: Ticket) -> None:
        self._end_attempt(ticket)
        if ticket.has_slot:
            ticket.has_slot = False
            self._free_slots += 1
            if not ticket.is_alone:
                self._calls_side_by_side -= 1
        self.step_aside(ticket)

    # Admitting

    def _admit(self) -> None:
        """Let every call go that can go now. This runs after each change that could free one."""
        if self._accepted_shapes is not self._shapes.accepted:
            self._sort_by_shape()
        self._choose_lone_call()

        while self._ready and self._has_room(self._ready[0]):
            ticket = heapq.heappop(self._ready)
            if ticket.admitted.cancelled():
                continue
            if ticket.has_slot or self._take_slot(ticket):
                ticket.is_sending = True
                self._attempts_in_flight += 1
                ticket.admitted.set_result(None)

    def _has_room(self, ticket: Ticket) -> bool:
        if ticket.admitted.cancelled():  # It needs no room to be dropped.
            return True
        if not ticket.has_slot and self._free_slots == 0:
            return False
        return self._slow_start.has_room(self._attempts_in_flight, ticket.runaway_usd)

    def _take_slot(self, ticket: Ticket) -> bool:
        """Give a call a slot and return True, unless it must be set aside to wait for a warm-up."""
        now = time.time()
        breakpoints = ticket.prepared.breakpoints
        cold = self._warmups.cold_prefixes(breakpoints, now)
        if cold and ticket.is_wanted():
            awaited = self._warmups.prefix_to_wait_for(cold)
            if awaited is not None:
                self._held_for_prefix[awaited.id].append(ticket)
                return False
            self._warmups.begin_warmup(cold)
            ticket.warming = cold

        ticket.expected_hit = self._warmups.expected_hit(breakpoints, now)
        ticket.has_slot = True
        self._free_slots -= 1
        if not ticket.is_alone:
            self._calls_side_by_side += 1
        return True

    # Calls that wait for their shape

    def _needs_accepted_shape(self, ticket: Ticket) -> bool:
        return not ticket.is_alone and ticket.prepared.shape not in self._shapes.accepted

    def _sort_by_shape(self) -> None:
        """Hold back or release the waiting calls, after the set of accepted shapes has changed."""
        self._accepted_shapes = self._shapes.accepted
        waiting = sorted([*self._ready, *self._held_for_shape], key=lambda ticket: ticket.arrival)
        self._ready = []
        self._held_for_shape = deque()
        for ticket in waiting:
            self._enqueue(ticket)

    def _choose_lone_call(self) -> None:
        """Release one call to test its shape, unless one is doing so already."""
        if not self._shapes.accepted and self._calls_side_by_side:
            return  # A streak of rejections has begun, and an answer to a call that is still out would end it.

        while self._held_for_shape and self._lone_call is None:
            ticket = self._next_lone_call()
            self._held_for_shape.remove(ticket)
            if ticket.admitted.cancelled():
                continue
            ticket.is_alone = True
            self._lone_call = ticket
            self._patience = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._end_lone_turn, ticket)
            self._enqueue(ticket)

    def _next_lone_call(self) -> Ticket:
        shape_to_avoid = self._shapes.shape_to_avoid
        if shape_to_avoid is None:
            return self._held_for_shape[0]

        for ticket in reversed(self._held_for_shape):
            if ticket.prepared.shape != shape_to_avoid:
                return ticket
        return self._held_for_shape[-1]

    def _end_lone_turn(self, ticket: Ticket) -> None:
        """Let another call go alone, whether or not this one has ended."""
        if self._lone_call is ticket:
            self._lone_call = None
            if self._patience is not None:
                self._patience.cancel()
        self._admit()

    # Calls that wait for a warm-up

    def _choose_next_warmup(self, prefix: Prefix, previous: Ticket) -> None:
        """Give the previous warm-up's place in line to the waiting call whose text differs from it soonest."""
        waiting = self._held_for_prefix.get(prefix.id)
        if not waiting:
            return
        chosen = min(waiting, key=lambda ticket: common_length(ticket.text_after_prefix, previous.text_after_prefix))
        chosen.priority = previous.priority
        chosen.arrival = previous.arrival

    def _end_warmup(self, prefix: Prefix) -> None:
        self._warmups.end_warmup(prefix)
        for ticket in self._held_for_prefix.pop(prefix.id, ()):
            self._enqueue(ticket)

    def _settled(self, prefix: Prefix) -> None:
        self._end_warmup(prefix)
        self._admit()
