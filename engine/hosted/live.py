"""The live and flex routes: a call waits for a slot, and each attempt at it is reserved and settled on its own."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

from tenacity import RetryCallState

from ..backend import ceiling_tokens
from ..errors import DeferredError, FatalError, RequestError, UsageError, describe
from ..events import Listener, Paused
from ..request import Reply, Request
from ..wording import WarnOnce
from . import faults
from .caches import ExplicitCaches
from .faults import (
    CacheGoneError,
    RefusedError,
    RouteRefusedError,
    ThrottledError,
    TransientError,
    UnreachableError,
    as_row_error,
    maybe_billed,
    retrying,
    warn_of_long_wait,
)
from .findings import CacheWatch
from .first_calls import FirstCalls, Turn, without_ids
from .ledger import Ledger, priced
from .probes import FailureStreak, probe_like
from .prompts import Outgoing, PromptSizer
from .provider import HostedBackend
from .routing import Routing
from .silence import Silence
from .slow_start import SlowStart
from .warming import Waiter, WarmupQueue

log = logging.getLogger(__name__)


GRACE_SECONDS = 3
"""How long a stop waits for calls in flight, which are paid for either way."""
_LEADER_FAILURES = 3
_OUTAGE_FAILURES = 100
"""So many failures with no reply and no answered probe between them are the provider's fault."""
_ROW_FAULT_FAILURES = 3
"""A request that fails this often while the provider answers probes is itself at fault."""
_SHOWN_WAIT_SECONDS = 5
_MOST_TROUBLE_SECONDS = 2 * 3600
"""429s use up no attempt, so it takes a clock to end a run that gets nothing else."""
_QUIET_SECONDS, _NEWS_SECONDS = 10, 60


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
        self._warn_once = WarnOnce(log)
        self._emit = emit
        self._streak = FailureStreak()
        self._row_faults: set[str] = set()
        self._paused_until = 0.0
        self._trouble_since: float | None = None
        self._next_news_at = 0.0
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
            except UsageError as error:
                if await self._is_rows_fault(request, error):
                    raise as_row_error(error) from None
                raise
            self._streak.end()
            self._trouble_since = None
            if self.slow_start.answers(reply) and first_calls.answered(turn):
                await asyncio.sleep(
                    0
                )  # Those that waited join the queue, so that the next warm-up is chosen among them.
            self._warmups.answered(waiter, reply)
            for prefix in outgoing.breakpoints if reply.prompt_tokens else ():
                self._counted_tokens.setdefault(prefix.id, reply.prompt_tokens or 0)
            return reply

    async def _send(self, request: Request, turn: Turn, waiter: Waiter) -> Reply:
        try:
            return await self._attempt(request, waiter.outgoing)
        except TransientError as error:
            return await self._retry(request, turn, waiter, [error])

    async def _is_rows_fault(self, request: Request, error: UsageError) -> bool:
        """Whether an error that would stop the run is caused by something that only some rows have."""
        if isinstance(error, RouteRefusedError) or not self._rows_vary:
            return False
        words = without_ids(error)
        if words not in self._row_faults and await self._probe(request):
            self._row_faults.add(words)
        return words in self._row_faults

    @property
    def _rows_vary(self) -> bool:
        return self._sizer.rows_differ or self._routing.rows_vary or self._first_calls.has_answers

    async def _retry(self, request: Request, turn: Turn, waiter: Waiter, first: list[TransientError]) -> Reply:
        """Setting tenacity up costs as much as a call, so it is brought in only now, and shown the first failure."""
        streak = self._streak
        probes_at_first_failure = streak.answered_probes
        failures = 0
        is_exhausted = False

        async def probe() -> bool:
            is_answered = await self._probe(request)
            if is_answered:
                self._first_calls.answered(turn)
            return is_answered

        async def attempt() -> Reply:
            nonlocal failures, is_exhausted
            provider_was_working = streak.answered_probes > probes_at_first_failure
            try:
                if first:
                    raise first.pop()
                return await self._attempt(request, waiter.outgoing)
            except TransientError as error:
                if not isinstance(error, ThrottledError):
                    failures += 1
                    streak.failures += 1
                    await streak.probe_if_due(probe)
                if failures == _LEADER_FAILURES:
                    self._warmups.step_aside(waiter)
                    self._first_calls.make_way(turn)
                self._note_failure(error, exhausted=failures >= faults.ATTEMPTS)
                is_rows_fault = provider_was_working and not isinstance(error, RefusedError)
                is_exhausted = failures >= (_ROW_FAULT_FAILURES if is_rows_fault else faults.ATTEMPTS)
                raise

        reply: Reply = await retrying(lambda state: is_exhausted, before_sleep=self._announce_wait)(attempt)
        return reply

    async def _probe(self, like: Request) -> bool:
        """Whether the provider answers a trivial request. It is reserved and billed like any other call."""
        request = probe_like(like, same_messages=not self._rows_vary, same_settings=not self._sizer.rows_differ)
        try:
            prompt = self._sizer.measure(request)
            outgoing = Outgoing(secrets.token_hex(32), prompt, (), request.max_tokens or 1)
            await retrying(on=ThrottledError)(self._attempt, request, outgoing, is_probe=True)
        except RequestError:
            return False
        self._trouble_since = None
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
        if (usd := priced(reply, self._backend, (sent_at, time.time()))[0].cost_usd) is None:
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

    def _announce_wait(self, state: RetryCallState) -> None:
        """Say why a call waits and for how long, once for all the calls that wait together."""
        error = state.outcome and state.outcome.exception()
        hint_seconds = getattr(error, "wait_seconds", None) or 0
        now = time.monotonic()
        if hint_seconds < _SHOWN_WAIT_SECONDS or now + hint_seconds < self._paused_until + _SHOWN_WAIT_SECONDS:
            return
        self._paused_until = now + state.upcoming_sleep
        warn_of_long_wait(state)
        reason = "for the rate limit" if isinstance(error, ThrottledError) else "for the provider to recover"
        self._emit(Paused(state.upcoming_sleep, reason))

    def _note_failure(self, error: TransientError, *, exhausted: bool) -> None:
        """Stop the run if the fault is hitting every call."""
        now = time.monotonic()
        if maybe_billed(error) and not error.billed:
            warning = "A call failed and is repeated. Such calls count at their worst case."
            self._warn_once(f"{warning} {describe(error)}", about=warning)
        self._trouble_since = self._trouble_since or now
        outage = isinstance(error, UnreachableError) or self._streak.failures >= _OUTAGE_FAILURES
        if (exhausted and outage) or now - self._trouble_since > _MOST_TROUBLE_SECONDS:
            raise FatalError(f"Every call is failing. {describe(error)}") from error
        if now - self._trouble_since > _QUIET_SECONDS and now > self._next_news_at:
            self._next_news_at = now + _NEWS_SECONDS
            log.warning(
                "No call has succeeded for %.0f s; still trying. %s", now - self._trouble_since, describe(error)
            )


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
