"""The live and flex routes: a call takes its turn, and each attempt at it is paid for on its own."""

import asyncio
import logging
import math
import time
from dataclasses import replace

from tenacity import RetryCallState

from ..backend import ceiling_tokens
from ..errors import FatalError, RequestError, SetAsideError, describe
from ..request import Reply, Request
from . import faults
from .caution import Caution
from .faults import ThrottledError, TransientError, UnreachableError, maybe_billed, retrying
from .ledger import Ledger, priced
from .prompts import Order
from .provider import Hosted
from .quote import Course
from .warming import Turn, Turns

log = logging.getLogger(__name__)

GRACE_SECONDS = 3
"""How long a stop waits for calls in flight, which are paid for either way."""
_LEADER_FAILURES = 3
_OUTAGE_FAILURES = 100
"""So many failures with no reply between them are the provider's fault, and no longer one request's."""
_MOST_TROUBLE_SECONDS = 2 * 3600
"""429s use up no attempt, so it takes a clock to end a run that gets nothing else."""
_QUIET_SECONDS, _NEWS_SECONDS = 10, 60


class LiveRoute:
    def __init__(self, backend: Hosted, ledger: Ledger, course: Course, concurrency: int) -> None:
        self._backend, self._ledger, self._course = backend, ledger, course
        self._turns = Turns(concurrency, course.caching)
        self.caution = Caution(ledger, keeps_limits=backend.keeps_limits)
        self._counted_tokens: dict[str, int] = {}
        self._told_of_loss = False
        self._failures_in_a_row = 0
        self._trouble_since: float | None = None
        self._next_news_at = 0.0
        self._told_of_closing = False
        self.waits_for_hours = True

    async def ask(self, request: Request, order: Order) -> Reply:
        """The reply is queued for the journal on return."""
        urgency = len(request.messages) if self._course.conversational else 0  # Begun conversations go first.
        async with self._turns.turn(order, _opening(request, order), urgency) as turn:
            try:
                reply = await self._attempt(request, order)
            except TransientError as error:
                reply = await self._retry(request, turn, [error])
            self._failures_in_a_row, self._trouble_since = 0, None
            self._turns.answered(turn, reply)
            for mark in order.marks if reply.prompt_tokens else ():
                self._counted_tokens.setdefault(mark.id, reply.prompt_tokens or 0)
            return reply

    async def _retry(self, request: Request, turn: Turn, first: list[TransientError]) -> Reply:
        """Setting tenacity up costs as much as a call, so it is brought in only now, and shown the first failure."""
        failures = 0

        async def attempt() -> Reply:
            if first:
                raise first.pop()
            return await self._attempt(request, turn.order)

        def give_up(state: RetryCallState) -> bool:
            nonlocal failures
            error = state.outcome and state.outcome.exception()
            failures += not isinstance(error, ThrottledError)
            if failures == _LEADER_FAILURES:
                self._turns.step_aside(turn)
            if isinstance(error, TransientError):
                self._note_failure(error, exhausted=failures >= faults.ATTEMPTS)
            return failures >= faults.ATTEMPTS

        reply: Reply = await retrying(give_up)(attempt)
        return reply

    async def _attempt(self, request: Request, order: Order) -> Reply:
        backend, ledger, caution, route = self._backend, self._ledger, self.caution, self._course.route
        call, affordable = order.call(request, route), order

        def worst_usd(sent: Order) -> float:
            return sent.worst_usd(backend, route, lambda name: self._counted_tokens.get(name, math.inf))

        def to_reserve(room_usd: float) -> float:
            nonlocal affordable
            if order.open_ended and ledger.has_budget:
                affordable = order.within(room_usd - caution.excess_usd, worst_usd)
            return worst_usd(affordable) + caution.excess_usd

        def runaway_usd() -> float:
            return worst_usd(replace(order, max_tokens=max(order.max_tokens, ceiling_tokens(backend))))

        async with caution.admitted(runaway_usd), backend.paced(call):
            await self._until_open(order.key)
            reservation = await ledger.reserve(to_reserve)
            call = call if affordable is order else affordable.call(request, route)
            sent_at, sending = time.time(), asyncio.ensure_future(backend.complete(call))
            try:
                await _finish(sending)
                reply = sending.result()
            except BaseException:
                error = None if sending.cancel() or sending.cancelled() else sending.exception()
                self._book_failure(reservation, error, sent_at)
                raise
            if affordable.cramped and reply.finish_reason == "length":
                self._book_unused(reservation, reply, sent_at)
                raise ledger.shortfall(worst_usd(order))
            reply = ledger.store(reply, backend, (sent_at, time.time()), reservation)
            caution.billed(reply, worst_usd(affordable) if ledger.has_budget else math.inf)
        return reply

    def _book_failure(self, reservation: bytes, error: BaseException | None, sent_at: float) -> None:
        if isinstance(error, RequestError) and error.billed:
            self._book_unused(reservation, error.billed, sent_at)
        elif error and not maybe_billed(error):
            self._ledger.release(reservation)
        else:
            self._ledger.forfeit(reservation)

    def _book_unused(self, reservation: bytes, reply: Reply, sent_at: float) -> None:
        if (usd := priced(reply, self._backend, (sent_at, time.time()))[0].cost_usd) is None:
            self._ledger.forfeit(reservation)
        else:
            self._ledger.release(reservation, usd)

    async def _until_open(self, key: str) -> None:
        while seconds := self._backend.closed_seconds():
            if not self._told_of_closing:
                hour = time.strftime("%H:%M %Z", time.localtime(time.time() + seconds + 1))
                log.info("Off-peak prices begin at %s; %s.", hour, "waiting" if self.waits_for_hours else "resume then")
            self._told_of_closing = True
            if not self.waits_for_hours:
                raise SetAsideError(key)
            await asyncio.sleep(min(seconds, 30))  # A sleep does not count the time that a laptop is closed.
        self._told_of_closing = False

    def _note_failure(self, error: TransientError, *, exhausted: bool) -> None:
        """Stop the run if the fault is hitting every call."""
        now = time.monotonic()
        if maybe_billed(error) and not (error.billed or self._told_of_loss):
            self._told_of_loss = True
            log.warning("A call failed and is repeated. Such calls count at their worst case. %s", describe(error))
        self._trouble_since = self._trouble_since or now
        self._failures_in_a_row += not isinstance(error, ThrottledError)
        outage = isinstance(error, UnreachableError) or self._failures_in_a_row >= _OUTAGE_FAILURES
        if (exhausted and outage) or now - self._trouble_since > _MOST_TROUBLE_SECONDS:
            raise FatalError(f"Every call is failing. {describe(error)}") from error
        if now - self._trouble_since > _QUIET_SECONDS and now > self._next_news_at:
            self._next_news_at = now + _NEWS_SECONDS
            log.warning(
                "No call has succeeded for %.0f s; still trying. %s", now - self._trouble_since, describe(error)
            )


def _opening(request: Request, order: Order) -> str:
    """How the text after the last mark begins."""
    return "".join(text[:200] for _, text in request.spans[order.marks[-1].spans]) if order.marks else ""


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
