"""The live and flex routes: a call waits for a slot, and each attempt at it is reserved and settled on its own."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

from ..backend import ceiling_tokens
from ..errors import DeferredError, RequestError, UsageError
from ..events import Listener, Paused
from ..request import Reply, Request
from .caches import ExplicitCaches
from .faults import (
    MAX_CREDIT_REFUSALS,
    CacheGoneError,
    CreditError,
    RouteRefusedError,
    ThrottledError,
    TransientError,
    UnclearDenialError,
    as_row_error,
    maybe_billed,
    retrying,
)
from .findings import CacheWatch
from .first_calls import FirstCalls, Turn, without_ids
from .ledger import Ledger, reply_cost_usd
from .pricing import Route
from .probes import probe_like
from .prompts import Outgoing, PromptSizer
from .provider import HostedBackend
from .retries import Retries
from .routing import Routing
from .silence import Silence
from .slow_start import SlowStart
from .warming import Waiter, WarmupQueue

log = logging.getLogger(__name__)


GRACE_SECONDS = 3
"""How long a stop waits for calls in flight, which are paid for either way."""


class LiveCalls:
    def __init__(
        self,
        backend: HostedBackend,
        ledger: Ledger,
        routing: Routing,
        concurrency: int,
        *,
        sizer: PromptSizer,
        first_calls: FirstCalls,
        caches: ExplicitCaches,
        watch: CacheWatch,
        emit: Listener,
    ) -> None:
        self._backend, self._ledger, self._routing = backend, ledger, routing
        self._sizer, self._first_calls, self._caches = sizer, first_calls, caches
        self._warmups = WarmupQueue(concurrency, routing.offers[routing.live_route].caching, watch)
        self.slow_start = SlowStart(ledger, keeps_limits=backend.keeps_limits)
        self._silence = Silence(emit)
        self._counted_tokens: dict[str, int] = {}
        self._emit = emit
        self._retries = Retries(emit, may_leave_route=routing.route is Route.FLEX and backend.route is None)
        self._row_faults: set[str] = set()
        self._credit_refusals = 0
        """How many rows have been turned away for credit since one was answered."""
        self._told_of_closing = False
        self.waits_for_hours = True

    async def ask(self, request: Request, outgoing: Outgoing, is_wanted: Callable[[], bool]) -> Reply | None:
        """The reply is queued for the journal on return. None says that no call was made, since things have changed."""
        urgency = len(request.messages) if self._routing.conversational else 0  # Begun conversations go first.
        first_calls, opening = self._first_calls, _opening(request, outgoing)

        def may_go() -> bool:
            return is_wanted() and first_calls.may_go(turn)

        async with (
            first_calls.turn(outgoing.shape, lambda: self._probe(request)) as turn,
            self._warmups.slot(outgoing, opening, urgency, may_go) as waiter,
        ):
            if not may_go():
                return None
            try:
                reply = await self._send(request, turn, waiter)
            except (UsageError, CreditError) as error:
                if await self._is_rows_fault(request, error):
                    raise as_row_error(error) from None
                raise
            self._retries.answered()
            self._credit_refusals = 0
            if self.slow_start.answers(reply) and first_calls.answered(turn):
                # Those that waited join the queue, so that the next warm-up is chosen among them.
                await asyncio.sleep(0)
            self._warmups.answered(waiter, reply)
            for prefix in outgoing.breakpoints if reply.prompt_tokens else ():
                self._counted_tokens.setdefault(prefix.id, reply.prompt_tokens or 0)
            return reply

    async def _send(self, request: Request, turn: Turn, waiter: Waiter) -> Reply:
        async def send() -> Reply:
            return await self._attempt(request, waiter.outgoing)

        async def probe() -> bool:
            is_answered = await self._probe(request)
            if is_answered:
                self._first_calls.answered(turn)
            return is_answered

        def make_way() -> None:
            self._warmups.step_aside(waiter)
            self._first_calls.make_way(turn)

        try:
            return await send()
        except TransientError as error:
            return await self._retries.repeat(send, error, probe, make_way)

    async def _is_rows_fault(self, request: Request, error: UsageError | CreditError) -> bool:
        """Whether an error that would stop the run is caused by something that only some rows have."""
        if isinstance(error, RouteRefusedError):
            return False
        if isinstance(error, CreditError):
            self._credit_refusals += 1
            has_other_rows = self._rows_vary or self._first_calls.has_waiting
            if self._credit_refusals >= MAX_CREDIT_REFUSALS or not has_other_rows:
                return False
        elif not (self._rows_vary or isinstance(error, UnclearDenialError)):
            return False
        words = without_ids(error)
        if words not in self._row_faults and await self._probe(request):
            self._row_faults.add(words)
        return words in self._row_faults

    @property
    def _rows_vary(self) -> bool:
        return self._sizer.rows_differ or self._routing.rows_vary or self._first_calls.has_answers

    async def _probe(self, like: Request) -> bool:
        """Whether the provider answers a trivial request. It is reserved and billed like any other call."""
        shared_pieces = None if self._rows_vary else self._routing.shared_pieces
        request = probe_like(like, shared_pieces=shared_pieces, same_settings=not self._sizer.rows_differ)
        try:
            prompt = self._sizer.measure(request)
            outgoing = Outgoing(secrets.token_hex(32), prompt, (), request.max_tokens or 1)
            await retrying(on=ThrottledError)(self._attempt, request, outgoing, is_probe=True)
        except RequestError:
            return False
        return True

    async def _attempt(self, request: Request, outgoing: Outgoing, *, is_probe: bool = False) -> Reply:
        backend, ledger, slow_start, route = self._backend, self._ledger, self.slow_start, self._routing.live_route
        call, affordable = outgoing.call(request, route), outgoing

        def worst_usd(sent: Outgoing) -> float:
            return sent.worst_usd(backend, route, lambda name: self._counted_tokens.get(name, math.inf))

        def to_reserve(room_usd: float) -> float:
            nonlocal affordable
            if outgoing.open_ended and ledger.has_budget:
                affordable = outgoing.within(room_usd - slow_start.excess_usd, worst_usd)
            return worst_usd(affordable) + slow_start.excess_usd

        def runaway_usd() -> float:
            return worst_usd(replace(outgoing, max_tokens=max(outgoing.max_tokens, ceiling_tokens(backend))))

        async with slow_start.admitted(runaway_usd), backend.paced(call):
            await self._until_open(outgoing.key)
            self._sizer.require_servable(request)  # A rejection may have shown that one cannot be sent.
            ledger.require_price(backend)
            cache = await self._caches.name_for(request, outgoing)
            reservation = await ledger.reserve(to_reserve)
            call = call if affordable is outgoing and not cache else affordable.call(request, route, cache)
            sent_at, sending = time.time(), asyncio.ensure_future(backend.complete(call))
            try:
                with self._silence.timed():
                    await _finish(sending)
                    reply = sending.result()
            except BaseException:
                error = None if sending.cancel() or sending.cancelled() else sending.exception()
                self._settle_failure(reservation, error, sent_at)
                if cache and isinstance(error, CacheGoneError):
                    await self._caches.lost(cache)
                raise
            if is_probe:
                self._settle_unused(reservation, reply, sent_at)
                return reply
            if affordable.lowered and reply.finish_reason == "length":
                self._settle_unused(reservation, reply, sent_at)
                raise ledger.shortfall(worst_usd(outgoing))
            reply = ledger.store(reply, backend, (sent_at, time.time()), reservation)
            slow_start.billed(reply, worst_usd(affordable) if ledger.has_budget else math.inf)
        return reply

    def _settle_failure(self, reservation: bytes, error: BaseException | None, sent_at: float) -> None:
        if isinstance(error, RequestError) and error.billed:
            self._settle_unused(reservation, error.billed, sent_at)
        elif error and not maybe_billed(error):
            self._ledger.release(reservation)
        else:
            self._ledger.forfeit(reservation)

    def _settle_unused(self, reservation: bytes, reply: Reply, sent_at: float) -> None:
        if (usd := reply_cost_usd(reply, self._backend, (sent_at, time.time()))) is None:
            self._ledger.forfeit(reservation)
        else:
            self._ledger.release(reservation, usd)

    async def _until_open(self, key: str) -> None:
        while seconds := self._backend.closed_seconds():
            if not self._told_of_closing:
                hour = time.strftime("%H:%M %Z", time.localtime(time.time() + seconds + 1))
                log.info("Off-peak prices begin at %s; %s.", hour, "waiting" if self.waits_for_hours else "resume then")
                if self.waits_for_hours:
                    self._emit(Paused(seconds, "for off-peak prices"))
            self._told_of_closing = True
            if not self.waits_for_hours:
                raise DeferredError(key)
            await asyncio.sleep(min(seconds, 30))  # A sleep does not count the time that a laptop is closed.
        self._told_of_closing = False


def _opening(request: Request, outgoing: Outgoing) -> str:
    """How the text after the last breakpoint begins."""
    return (
        "".join(text[:200] for _, text in request.spans[outgoing.breakpoints[-1].spans]) if outgoing.breakpoints else ""
    )


async def _finish(sending: asyncio.Future[Reply]) -> None:
    """Wait for it to end, and after a stop only a little longer."""
    ended = asyncio.Event()
    sending.add_done_callback(lambda _: ended.set())
    try:
        await ended.wait()
    except asyncio.CancelledError:
        await asyncio.wait([sending], timeout=GRACE_SECONDS)
        if not sending.done() or sending.exception():
            raise
