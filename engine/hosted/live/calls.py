"""Takes a live call from the admission queue to its reply, and decides whether a failure is the row's or the run's."""

import secrets
from collections.abc import Callable

from ...errors import RequestError, UsageError
from ...events import Listener
from ...parsing.answers import is_used_up, strip_reasoning
from ...reply import Reply
from ...request import Request
from ..admission.queue import AdmissionQueue, Ticket
from ..admission.shapes import ShapeRule
from ..admission.slow_start import SlowStartRule
from ..admission.warmups import WarmupRule
from ..budget import Ledger
from ..caching.observations import HitRateCheck
from ..caching.strategy import CacheStrategy
from ..faults import (
    MAX_CREDIT_REFUSALS,
    CreditError,
    RouteRefusedError,
    ThrottledError,
    TransientError,
    UnclearDenialError,
    as_row_error,
    repeated_rejection_error,
    retrying,
    without_ids,
)
from ..prepared import PreparedRequest
from ..pricing import Route
from ..prompts import PromptSizer
from ..protocol import HostedBackend
from ..routing import Routing
from .attempts import Attempts
from .probes import probe_like
from .retries import Retries

_MAX_USED_UP_REPLIES = 8
"""The run stops if reasoning has used up the output limit of this many replies, and no reply had an answer."""
_COMPARED_CHARS = 200
"""How much of each piece after a prefix is compared, to find warm-ups that differ early."""


class LiveCalls:
    """Sends a job's live or flex calls under one plan."""

    def __init__(
        self,
        backend: HostedBackend,
        ledger: Ledger,
        routing: Routing,
        concurrency: int,
        *,
        sizer: PromptSizer,
        shapes: ShapeRule,
        cache: CacheStrategy,
        emit: Listener,
        waits_for_hours: bool = True,
    ) -> None:
        """Set up the admission queue for this plan. `sizer`, `shapes` and `cache` last from one plan to the next.

        Without `waits_for_hours`, a call that must wait for off-peak prices is deferred instead.
        """
        self._routing = routing
        self._sizer = sizer
        self._shapes = shapes

        route = routing.live_route
        self.hit_rate_check = HitRateCheck(cache.observations, routing.min_hit_rate)
        warmups = WarmupRule(routing.offers[route].caching, self.hit_rate_check)
        slow_start = SlowStartRule(lambda: ledger.left_usd, enforces_output_limit=backend.enforces_output_limit)
        self._queue = AdmissionQueue(concurrency, shapes, warmups, slow_start)
        self._attempts = Attempts(backend, ledger, route, sizer, cache, slow_start, emit, waits_for_hours)
        self._retries = Retries(emit, may_leave_route=route is Route.FLEX and backend.route is None)

        self._row_faults: set[str] = set()
        """The errors, without ids, that would stop the run, but that a probe showed to concern only some rows."""
        self._credit_refusals = 0
        """How many rows were refused for lack of credit since the last reply."""
        self._used_up_replies = 0
        self._has_had_answer = False

    async def ask(self, request: Request, prepared: PreparedRequest, is_wanted: Callable[[], bool]) -> Reply | None:
        """Wait for the call's turn, send it, and repeat it if it fails.

        Args:
            request: What to ask.
            prepared: The decisions about that request.
            is_wanted: Returns whether the request should still go live. That can change while it waits.

        Returns:
            The reply, which is queued for the journal but not yet synced. None means that no call was made because
            things changed during the wait, so the caller must decide again.

        Raises:
            RequestError: The call failed, which costs only its row.
            FatalError: The failure would hit every row, or the budget has no room.
        """
        ticket = Ticket(
            prepared,
            is_wanted,
            runaway_usd=lambda: self._attempts.runaway_usd(prepared),
            text_after_prefix=_text_after_prefix(request, prepared),
        )
        if self._routing.is_conversational:
            ticket.priority = len(request.messages)  # Conversations that have begun go first.

        async with self._queue.slot(ticket):
            if not self._queue.may_go(ticket):
                return None

            try:
                reply = await self._send(request, ticket)
            except RequestError as error:
                await self._stop_if_every_row_is_rejected(request, ticket, error)
                raise

            self._retries.record_answer()
            self._credit_refusals = 0
            if self._counts_as_answer(reply):
                self._queue.accept_shape(ticket)
            self._queue.record_reply(ticket, reply)
            return reply

    def require_answers(self, request: Request, reply: Reply) -> None:
        """Stop the run if reasoning has used up every reply so far. With a limit of one token, one reply is proof."""
        if self._counts_as_answer(reply):
            self._has_had_answer = True
            return

        self._used_up_replies += 1
        if request.max_tokens == 1 or self._used_up_replies >= _MAX_USED_UP_REPLIES:
            raise UsageError(
                "The model reasons before it answers, and that has used up every reply so far; "
                "give it room with --thinking, or with a higher --max-tokens."
            )

    def _counts_as_answer(self, reply: Reply) -> bool:
        """Return whether this reply, or any before it, got past its reasoning."""
        return self._has_had_answer or not is_used_up(strip_reasoning(reply))

    # Sending

    async def _send(self, request: Request, ticket: Ticket) -> Reply:
        """Send the call with retries. An error that would stop the run becomes the row's if the row caused it."""
        try:
            return await self._send_with_retries(request, ticket)
        except (UsageError, CreditError) as error:
            if await self._is_fault_of_row(request, ticket, error):
                raise as_row_error(error) from None
            raise

    async def _send_with_retries(self, request: Request, ticket: Ticket) -> Reply:
        async def send() -> Reply:
            async with self._queue.attempt(ticket):
                return await self._attempts.send(request, ticket.prepared)

        async def probe() -> bool:
            is_answered = await self._probe(request, ticket)
            if is_answered:
                self._queue.accept_shape(ticket)
            return is_answered

        try:
            return await send()
        except TransientError as error:
            return await self._retries.repeat(send, error, probe, step_aside=lambda: self._queue.step_aside(ticket))

    async def _probe(self, like: Request, ticket: Ticket) -> bool:
        """Return whether the provider answers a trivial request. It is reserved and billed like any other call."""
        shared_pieces = None if self._rows_vary else self._routing.shared_pieces
        request = probe_like(like, shared_pieces=shared_pieces, same_settings=not self._sizer.rows_differ)

        async def send(prepared: PreparedRequest) -> None:
            async with self._queue.attempt(ticket):
                await self._attempts.send_probe(request, prepared)

        try:
            prompt = self._sizer.measure(request)
            random_key = secrets.token_hex(32)
            prepared = PreparedRequest(random_key, prompt, breakpoints=(), max_tokens=request.max_tokens or 1)
            await retrying(on=ThrottledError)(send, prepared)
        except RequestError:
            return False
        return True

    # Placing the blame

    @property
    def _rows_vary(self) -> bool:
        """Whether there is reason to think that a fault of one row need not be a fault of the others."""
        return self._sizer.rows_differ or self._routing.rows_vary or self._shapes.has_answers

    async def _is_fault_of_row(self, request: Request, ticket: Ticket, error: UsageError | CreditError) -> bool:
        """Return whether an error that would stop the run is caused by something that only some rows have."""
        if isinstance(error, RouteRefusedError):
            return False

        if isinstance(error, CreditError):
            self._credit_refusals += 1
            has_other_rows = self._rows_vary or self._queue.calls_held_for_shape > 0
            is_worth_a_probe = has_other_rows and self._credit_refusals < MAX_CREDIT_REFUSALS
        else:
            is_worth_a_probe = self._rows_vary or isinstance(error, UnclearDenialError)
        if not is_worth_a_probe:
            return False

        message = without_ids(error)
        if message not in self._row_faults and await self._probe(request, ticket):
            self._row_faults.add(message)
        return message in self._row_faults

    async def _stop_if_every_row_is_rejected(self, request: Request, ticket: Ticket, error: RequestError) -> None:
        """Record a row's error. If call after call has had the same one, and a probe fails too, stop the run."""
        seems_to_hit_every_row = self._queue.record_failure(ticket, error)
        if not seems_to_hit_every_row:
            return
        if not await self._probe(request, ticket):
            raise repeated_rejection_error(error) from error
        self._shapes.record_row_fault(ticket.prepared.shape)


def _text_after_prefix(request: Request, prepared: PreparedRequest) -> str:
    """Return how the request's text begins after its last breakpoint."""
    if not prepared.breakpoints:
        return ""
    next_span = request.spans[prepared.breakpoints[-1].spans]
    return "".join(piece.text[:_COMPARED_CHARS] for piece in next_span)
