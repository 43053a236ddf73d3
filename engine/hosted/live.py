"""The live and flex routes: a call takes its turn, and each attempt at it is paid for on its own."""

import asyncio
import logging
import math
import time

from tenacity import RetryCallState

from ..backend import Call
from ..errors import FatalError, SetAsideError, describe
from ..request import Reply, Request
from . import faults
from .faults import ThrottledError, TransientError, UnreachableError, maybe_billed, retrying
from .ledger import Ledger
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
        self._counted_tokens: dict[str, int] = {}
        self._told_of_loss = False
        self._failures_in_a_row = 0
        self._trouble_since: float | None = None
        self._next_news_at = 0.0
        self._told_of_closing = False
        self.waits_for_hours = True

    async def ask(self, request: Request, order: Order) -> Reply:
        """The reply is queued for the journal on return."""
        call = order.call(request, self._course.route)
        urgency = len(request.messages) if self._course.conversational else 0  # Begun conversations go first.
        async with self._turns.turn(order, _opening(request, order), urgency) as turn:
            try:
                reply = await self._attempt(call, order)
            except TransientError as error:
                reply = await self._retry(call, turn, [error])
            self._failures_in_a_row, self._trouble_since = 0, None
            self._turns.answered(turn, reply)
            for mark in order.marks if reply.prompt_tokens else ():
                self._counted_tokens.setdefault(mark.id, reply.prompt_tokens or 0)
            return reply

    async def _retry(self, call: Call, turn: Turn, first: list[TransientError]) -> Reply:
        """Setting tenacity up costs as much as a call, so it is brought in only now, and shown the first failure."""
        failures = 0

        async def attempt() -> Reply:
            if first:
                raise first.pop()
            return await self._attempt(call, turn.order)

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

    async def _attempt(self, call: Call, order: Order) -> Reply:
        backend, ledger = self._backend, self._ledger
        async with backend.paced(call):
            await self._until_open(call)
            worst_usd = order.worst_usd(backend, call.route, lambda name: self._counted_tokens.get(name, math.inf))
            reservation = await ledger.reserve(worst_usd)
            sent_at, sending = time.time(), asyncio.ensure_future(backend.complete(call))
            try:
                await _finish(sending)
                reply = sending.result()
            except BaseException:
                error = None if sending.cancel() or sending.cancelled() else sending.exception()
                (ledger.release if error and not maybe_billed(error) else ledger.forfeit)(reservation)
                raise
        return ledger.store(reply, backend, (sent_at, time.time()), reservation)

    async def _until_open(self, call: Call) -> None:
        while seconds := self._backend.closed_seconds():
            if not self._told_of_closing:
                hour = time.strftime("%H:%M %Z", time.localtime(time.time() + seconds + 1))
                log.info("Off-peak prices begin at %s; %s.", hour, "waiting" if self.waits_for_hours else "resume then")
            self._told_of_closing = True
            if not self.waits_for_hours:
                raise SetAsideError(call.key)
            await asyncio.sleep(min(seconds, 30))  # A sleep does not count the time that a laptop is closed.
        self._told_of_closing = False

    def _note_failure(self, error: TransientError, *, exhausted: bool) -> None:
        """Stop the run if the fault is hitting every call."""
        now = time.monotonic()
        if maybe_billed(error) and not self._told_of_loss:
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
