"""One attempt at a live call: its worst case is reserved, it is sent, and the reservation is settled."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, replace

from ...errors import DeferredError, RequestError
from ...events import Listener, Paused
from ...reply import Reply
from ...request import Request
from ..admission.slow_start import SlowStartRule
from ..budget import Ledger, reply_cost_usd
from ..caching.strategy import CacheStrategy
from ..faults import maybe_billed
from ..prepared import PreparedRequest
from ..pricing import Route
from ..prompts import PromptSizer
from ..protocol import HostedBackend, HostedCall
from .silence import Silence

log = logging.getLogger(__name__)

GRACE_SECONDS = 3
"""How long a run that is stopping waits for its calls in flight, which are paid for either way."""
_LONGEST_SLEEP_SECONDS = 30
"""A long wait looks at the clock this often, because a sleep does not count the time that a laptop is closed."""


@dataclass(slots=True)
class _Attempt:
    """An attempt whose worst case is reserved, and which must therefore be settled."""

    prepared: PreparedRequest
    """The request as it is sent. The budget may have lowered its ceiling."""
    reservation: bytes
    sent_at: float

    @property
    def billing_times(self) -> tuple[float, float]:
        """The moments whose prices may apply: when it was sent, and now."""
        return self.sent_at, time.time()


class Attempts:
    """Makes single attempts on one route, and accounts for the cost of each, however it ends."""

    def __init__(
        self,
        backend: HostedBackend,
        ledger: Ledger,
        route: Route,
        sizer: PromptSizer,
        cache: CacheStrategy,
        slow_start: SlowStartRule,
        emit: Listener,
        waits_for_hours: bool,
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._route = route
        self._sizer = sizer
        self._cache = cache
        self._slow_start = slow_start
        self._emit = emit
        self._waits_for_hours = waits_for_hours
        self._silence = Silence(emit)
        self._has_announced_wait = False
        self._counted_tokens: dict[str, int] = {}
        """By prefix id, the provider's count of one whole prompt with that prefix."""

    async def send(self, request: Request, prepared: PreparedRequest) -> Reply:
        """Make one attempt, and return its reply, which is priced and queued for the journal."""
        attempt, reply = await self._reserve_and_send(request, prepared)
        if attempt.prepared.lowered and reply.finish_reason == "length":
            # The budget cut the reply short. It is paid for but not kept, so that a higher budget can finish it.
            self._settle_without_storing(attempt, reply)
            raise self._ledger.shortfall(self._worst_usd(prepared))

        reply = self._ledger.add_reply(reply, self._backend, attempt.billing_times, attempt.reservation)
        if self._ledger.has_budget:
            self._slow_start.record_bill(reply, self._worst_usd(attempt.prepared))
        if reply.prompt_tokens:
            for prefix in prepared.breakpoints:
                self._counted_tokens.setdefault(prefix.id, reply.prompt_tokens)
        return reply

    async def send_probe(self, request: Request, prepared: PreparedRequest) -> None:
        """Make one attempt whose reply is paid for, but not stored."""
        attempt, reply = await self._reserve_and_send(request, prepared)
        self._settle_without_storing(attempt, reply)

    def runaway_usd(self, prepared: PreparedRequest) -> float:
        """Return the request's worst case if the server ignores its output limit and runs to the ceiling."""
        max_tokens = max(prepared.max_tokens, self._backend.ceiling_tokens)
        return self._worst_usd(replace(prepared, max_tokens=max_tokens))

    def _worst_usd(self, prepared: PreparedRequest) -> float:
        return prepared.worst_usd(self._backend, self._route, self._counted_tokens_of)

    def _counted_tokens_of(self, prefix_id: str) -> float:
        return self._counted_tokens.get(prefix_id, math.inf)

    async def _reserve_and_send(self, request: Request, prepared: PreparedRequest) -> tuple[_Attempt, Reply]:
        """Send one request. A failed attempt is settled here, and a successful one by the caller."""
        call = prepared.call(request, self._route)
        async with self._backend.paced(call):
            await self._wait_for_off_peak(prepared.key)

            # Other calls may have shown meanwhile that a setting cannot be sent, or that the model has no price.
            self._sizer.require_servable(request)
            self._ledger.require_price(self._backend)

            cache_name = await self._cache.name_for_call(request, prepared)
            attempt = await self._reserve(prepared)
            if cache_name or attempt.prepared is not prepared:
                call = attempt.prepared.call(request, self._route, cache_name)
            return attempt, await self._complete(call, attempt)

    async def _reserve(self, prepared: PreparedRequest) -> _Attempt:
        """Reserve the request's worst case, with a lower ceiling if the budget cannot pay for the full one."""
        affordable = prepared

        def amount_usd(room_usd: float) -> float:
            nonlocal affordable
            excess_usd = self._slow_start.excess_usd
            if self._ledger.has_budget:
                affordable = prepared.fitted_to(room_usd - excess_usd, self._worst_usd)
            return self._worst_usd(affordable) + excess_usd

        reservation = await self._ledger.reserve(amount_usd)
        return _Attempt(affordable, reservation, sent_at=time.time())

    async def _complete(self, call: HostedCall, attempt: _Attempt) -> Reply:
        sending = asyncio.ensure_future(self._backend.complete(call))
        try:
            with self._silence.timed():
                await _wait_with_grace(sending)
                return sending.result()
        except BaseException:
            error = _cancel_or_get_error(sending)
            self._settle_failure(attempt, error)
            if call.cache and error is not None:
                await self._cache.call_failed(call.cache, error)
            raise

    def _settle_failure(self, attempt: _Attempt, error: BaseException | None) -> None:
        """Settle an attempt that gave no usable reply. An `error` of None means that its outcome is unknown."""
        if isinstance(error, RequestError) and error.billed:
            self._settle_without_storing(attempt, error.billed)
        elif error is None or maybe_billed(error):
            self._ledger.forfeit(attempt.reservation)
        else:
            self._ledger.settle_without_reply(attempt.reservation)

    def _settle_without_storing(self, attempt: _Attempt, reply: Reply) -> None:
        cost_usd = reply_cost_usd(reply, self._backend, attempt.billing_times)
        if cost_usd is None:
            self._ledger.forfeit(attempt.reservation)
        else:
            self._ledger.settle_without_reply(attempt.reservation, cost_usd)

    async def _wait_for_off_peak(self, key: str) -> None:
        """Wait until the backend wants to be called. If the run may not wait, defer the request with this key."""
        while True:
            seconds = self._backend.seconds_until_open()
            if not seconds:
                break
            if not self._has_announced_wait:
                self._has_announced_wait = True
                self._announce_wait(seconds)
            if not self._waits_for_hours:
                raise DeferredError(key)
            await asyncio.sleep(min(seconds, _LONGEST_SLEEP_SECONDS))
        self._has_announced_wait = False

    def _announce_wait(self, seconds: float) -> None:
        hour = time.strftime("%H:%M %Z", time.localtime(time.time() + seconds + 1))
        if self._waits_for_hours:
            log.info("Off-peak prices begin at %s; waiting.", hour)
            self._emit(Paused(seconds, "for off-peak prices"))
        else:
            log.info("Off-peak prices begin at %s; resume then.", hour)


async def _wait_with_grace(sending: asyncio.Future[Reply]) -> None:
    """Wait for a call to end. If the waiter is cancelled, the call still gets a few seconds to bring its reply."""
    ended = asyncio.Event()
    sending.add_done_callback(lambda _: ended.set())
    try:
        await ended.wait()
    except asyncio.CancelledError:
        await asyncio.wait([sending], timeout=GRACE_SECONDS)
        if not sending.done() or sending.exception():
            raise


def _cancel_or_get_error(sending: asyncio.Future[Reply]) -> BaseException | None:
    """Return the error with which a call ended. If it has not ended, cancel it and return None."""
    if not sending.done():
        sending.cancel()
        return None
    if sending.cancelled():
        return None
    return sending.exception()
