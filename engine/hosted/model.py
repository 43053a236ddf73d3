"""A hosted model behind the journal: it plans a job, and then sends each request live or in a batch."""

import asyncio
import logging
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import cast

from ..backend import Backend
from ..errors import DeferredError, FanshotError, UsageError
from ..events import Listener, Replied, Routed
from ..features import Storage
from ..item_queue import ItemQueue
from ..lazy_backend import LazyBackend
from ..model import Model
from ..plan import Plan, Planner, RequestSize
from ..reply import Reply
from ..request import Request
from ..wording import counted
from .account import Account
from .admission.shapes import ShapeRule
from .batch.history import BatchHistory
from .batch.queue import BatchQueue
from .batch_store import model_digest
from .caching.explicit import cache_strategy_for
from .faults import RouteRefusedError
from .live.calls import LiveCalls
from .prepared import PreparedRequest
from .pricing import Route
from .prompts import Prefix, PromptSizer, shape_of
from .protocol import HostedBackend
from .quote import CostEstimate
from .replanning import OverrunGuard, Replanning
from .routing import Routing, unplanned_routing

log = logging.getLogger(__name__)

IDLE_SECONDS = 1
"""Direct calls on the batch route are sent once no new one has come for this long."""
_WINDOW_FACTOR = 16
"""How many items are in flight for each slot. It must reach past a group that is waiting for its warm-up."""
_CLEAN_UP_SECONDS = 3
"""How long a job that is stopped spends on deleting the prefixes that it has stored at the provider."""


class HostedModel(Model):
    """A model that charges for its calls.

    A job is planned first, which chooses the route. If replies then show that the plan is wrong, every waiting item is
    deferred and the rest of the job is planned again. Direct calls, which have no scheduler, have no plan either.
    """

    runs_here = False
    charges = True

    def __init__(self, lazy: LazyBackend, storage: Storage, concurrency: int | None, emit: Listener) -> None:
        super().__init__(lazy, storage, concurrency, emit)
        account = storage.feature(Account)
        self._hosted = cast(HostedBackend, lazy.backend)
        self._account = account
        self._stored.is_waiting = self._waits_for_batch

        # These last from one plan to the next.
        self._sizer = PromptSizer(self._hosted)
        self._shapes = ShapeRule()
        self._replanning = Replanning()
        self._overrun = OverrunGuard()
        self._cache = cache_strategy_for(self._hosted, account, self._replanning)

        self._is_scheduled = False
        """Whether a scheduler asks. Its items are deferred until their batch ends, whereas a direct call waits."""
        self._may_send = True
        self._may_wait = True
        self._polling: asyncio.Task[None] | None = None
        """The task that sends and polls batches on behalf of direct calls."""
        self._last_spooled_at = 0.0

        self._batches: BatchQueue | None = None
        self._follow(unplanned_routing(self._hosted))
        for batch in self._history.batches:
            self._hosted.remember(batch.dropped_settings)
        account.ledger.watchers.append(self._polls_for_a_caller)
        account.ledger.listeners.append(emit)

    @classmethod
    def instance_key(cls, backend: Backend) -> Hashable:
        """Return the same key for two backends of one model, which would each pay for a request that both get."""
        return model_digest(backend.identity)

    @classmethod
    def require_price(cls, backend: Backend, name: str) -> None:
        hosted = cast(HostedBackend, backend)
        if not hosted.is_named_at_start and hosted.max_rates(Route.LIVE, 0) is None:
            raise UsageError(
                f"No price is known for {name}, so no budget can be kept; "
                "check the name, or give --price IN,CACHED,OUT."
            )

    def require_same_options(self, backend: Backend) -> None:
        if cast(HostedBackend, backend).route != self._hosted.route:
            raise UsageError(f"{backend.identity['name']} is already open here on another route; use one at a time.")

    def can_afford(self, usd: float) -> bool:
        return self._account.ledger.room_usd >= usd

    async def close(self) -> None:
        self._account.ledger.listeners.remove(self._emit)
        if self._polling is not None:
            self._polling.cancel()
        await super().close()
        if self._polling is not None:
            await asyncio.gather(self._polling, return_exceptions=True)

        if self._batches is not None:
            self._batches.close()
        if self._is_ready:
            with suppress(TimeoutError, FanshotError):  # The next command deletes what is left.
                await asyncio.wait_for(self._cache.release(), _CLEAN_UP_SECONDS)

    # What the scheduler calls

    async def begin_round(self, queue: ItemQueue, *, wait: bool) -> None:
        """Plan the queued items and pick their route. Then deal with what earlier rounds left at the provider."""
        self._is_scheduled = True
        self._may_wait = wait
        await self._choose_route(queue)

        if self._batches is not None and self._batches.has_unclosed:
            await self._start_backend()
            with self._leaving_a_refused_route():
                await self._batches.catch_up()
        if self._cache.has_stored_prefixes:
            await self._start_backend()
            await self._cache.release(keep_planned=True)

    async def next_pass(self, queue: ItemQueue, *, wait: bool) -> list[int] | None:
        """Take new items while few requests wait to be sent. Otherwise wait for a batch to end, and take its items."""
        has_new_items = len(queue.queued) > 0
        if self._is_outdated or not (has_new_items or queue.deferred):
            return None
        if self._batches is None or not self._may_send:
            return queue.take_queued() or None
        if has_new_items and self._batches.unsent < 2 * queue.pass_items:
            return queue.take_queued()

        with self._leaving_a_refused_route():
            if await self._batches.advance(wait=wait):
                return queue.take_deferred(self._waits_for_batch)
        return None

    async def window(self, queue: ItemQueue, positions: Sequence[int]) -> int:
        return _WINDOW_FACTOR * self.concurrency

    async def end_pass(self, queue: ItemQueue) -> None:
        """Send the requests that the pass has deferred as batches."""
        # An item is deferred at its first waiting call, and its other calls must still reach the spool.
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)
        if self._halted:
            raise self._halted
        if self._batches is not None and self._may_send and not self._is_outdated:
            with self._leaving_a_refused_route():
                await self._batches.send_between_passes(len(queue.queued))

    @property
    def needs_another_round(self) -> bool:
        return self._is_outdated or (self._batches is not None and self._batches.needs_new_plan)

    async def end_job(self, *, wait: bool) -> None:
        await self._cache.release()
        if self._batches is not None and wait:
            await self._batches.wait_for_duplicates()

    async def collect_open_work(self, *, wait: bool, cancel: bool, forget: bool) -> None:
        self._may_send = False
        await self._start_backend()
        if self._batches is not None:
            await self._batches.wind_down(wait=wait, cancel=cancel, forget=forget)
        await self._cache.release()

    # Planning

    async def plan(self, queue: ItemQueue) -> Plan:
        plan, _ = await self._make_plan(queue)
        return plan

    @property
    def _history(self) -> BatchHistory:
        return BatchHistory(self._account.batches.of_model(self._backend.identity))

    @property
    def _is_outdated(self) -> bool:
        """Whether the plan is known to be wrong. Nothing more is asked until there is a new one."""
        if not self._is_scheduled:
            return False
        is_another_model = self._hosted.offers is not self._planned_offers  # The backend then makes new offers.
        return self._replanning.reason is not None or is_another_model

    async def _make_plan(self, queue: ItemQueue) -> tuple[Plan, Routing]:
        """Count and price the requests of the queued items, and choose their route."""
        self._sizer.default_settings = queue.study.default_settings
        self._sizer.rows_differ = queue.study.has_users_requests and queue.job.items.settings_differ()
        estimate = CostEstimate(self._hosted, self._sizer, self._cache)

        def measure(request: Request, key: str) -> RequestSize:
            tokens = estimate.add(request)
            return RequestSize(tokens, tokens, request.max_tokens or self._backend.ceiling_tokens)

        plan = await Planner(queue, self._backend, self._stored, measure).plan()
        plan.quote, routing = estimate.decide(plan.depth, self._history, self._replanning)
        plan.prompt_tokens_with_sharing -= plan.quote.chosen.cached_tokens
        if len(queue.queued) < len(queue.job.items):
            routing = replace(routing, rows_vary=True)
        return plan, routing

    async def _choose_route(self, queue: ItemQueue) -> None:
        """Plan the rest of the job, tell the user, and follow that plan."""
        reason = self._replanning.reason
        self._replanning.reason = None
        if self._hosted.is_named_at_start:
            if not len(queue.queued):
                return
            await self._start_backend()

        ledger = self._account.ledger
        ledger.require_price(self._hosted)
        plan, routing = await self._make_plan(queue)

        allowed_usd = ledger.left_usd or 0
        if self._account.has_no_cap:
            allowed_usd = math.inf
        self._overrun.check(plan, reason or "The first replies show that the plan was too low.", allowed_usd)

        self._announce_plan(plan, reason)
        self._follow(routing)

    def _announce_plan(self, plan: Plan, replanning_reason: str | None) -> None:
        if replanning_reason:
            log.warning("%s The rest is planned again.", replanning_reason)
        elif plan.errors:
            first_error = next(iter(plan.errors.values()))
            log.warning("%s cannot be asked. For one: %s", counted(len(plan.errors), "item"), first_error)

        ledger = self._account.ledger
        already_sent = sum(len(batch.reserved) for batch in self._account.open_batches(self._backend.identity))
        if plan.quote and plan.requests > already_sent:
            self._emit(Routed(plan.quote, ledger.left_usd))
        ledger.add_to_totals()  # This makes the display show what is spent already.

    def _follow(self, routing: Routing) -> None:
        """Send all further requests as this routing says."""
        backend = self._hosted
        self._routing = routing
        self._planned_offers = backend.offers
        self._batched_shapes = self._history.accepted_shapes
        self._cache.follow(routing.cache_plan)
        self._live = LiveCalls(
            backend,
            self._account.ledger,
            routing,
            self.concurrency,
            sizer=self._sizer,
            shapes=self._shapes,
            cache=self._cache,
            emit=self._emit,
            waits_for_hours=self._may_wait,
        )

        if self._batches is not None:
            self._batches.close()
        if backend.batches is not None:
            self._batches = BatchQueue(
                backend,
                backend.batches,
                self._account,
                routing,
                cache=self._cache,
                replanning=self._replanning,
                emit=self._emit,
                on_reply=self._announce_reply,
            )

    @contextmanager
    def _leaving_a_refused_route(self) -> Iterator[None]:
        """If the provider refuses a route that `auto` chose, end the block and have the job take another route."""
        route = self._routing.route
        try:
            yield
        except RouteRefusedError as error:
            if self._hosted.route or route is Route.LIVE:
                raise UsageError(f"{error} Use another --route.") from None
            if self._is_scheduled:
                self._replanning.refused_routes.add(route)
                self._replanning.reason = str(error)
                self._overrun.start_over()
            elif self._routing.route is route:  # No other direct call has changed the route meanwhile.
                log.warning("%s The calls go live.", error)
                self._follow(unplanned_routing(self._hosted, Route.LIVE))

    # Asking one request

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        if not self._may_send or self._is_outdated:
            raise DeferredError(key)

        with self._awaiting_answer(key):
            prepared = self._prepare(request, key)
            await self._start_backend()

            # The right way to ask can change during each wait, so it is decided again after each.
            reply = None
            while reply is None:
                stored = self._stored.reply_to(request, key)
                if stored is not None:
                    return stored
                if self._is_outdated:
                    raise DeferredError(key)
                if self._goes_live(prepared):
                    reply = await self._ask_live(request, prepared)
                else:
                    await self._ask_in_batch(request, prepared)

        try:
            self._live.require_answers(request, reply)
        except UsageError as error:
            self.halt(error)  # This reply is kept, and the calls that have none yet fail.
        await self._journal.synced()
        self._announce_reply(reply)
        await self._cache.call_answered(prepared)
        return reply

    def _prepare(self, request: Request, key: str) -> PreparedRequest:
        prompt = self._sizer.measure(request)
        cache_plan = self._routing.cache_plan
        named_prefix = cache_plan.named_prefix(request, prompt)
        breakpoints: tuple[Prefix, ...] = ()
        if named_prefix is None:
            breakpoints = cache_plan.breakpoints(prompt.prefixes)

        return PreparedRequest(
            key,
            prompt,
            breakpoints,
            max_tokens=request.max_tokens or self._backend.ceiling_tokens,
            open_ended=not request.max_tokens,
            shape=shape_of(request, prompt),
            named_prefix=named_prefix,
        )

    def _goes_live(self, prepared: PreparedRequest) -> bool:
        """Return whether the request should be sent as a live or flex call now.

        Even on the batch route, that holds for a request that no batch can hold, for the first one of its shape, and
        for those that test the cache.
        """
        if self._waits_for_batch(prepared.key) or self._is_outdated:
            return False
        if self._routing.route is not Route.BATCH or prepared.prompt.terms.batch_obstacle:
            return True
        if self._routing.first_call_route is not Route.LIVE:
            return False

        is_new_shape = prepared.shape not in self._shapes.accepted and prepared.shape not in self._batched_shapes
        tests_cache = bool(prepared.breakpoints) and self._live.hit_rate_check.awaits_first_hit
        return is_new_shape or tests_cache

    async def _ask_live(self, request: Request, prepared: PreparedRequest) -> Reply | None:
        """Return the reply, or None if the request must take another way after all."""
        with self._leaving_a_refused_route():
            return await self._live.ask(request, prepared, is_wanted=lambda: self._goes_live(prepared))
        return None

    async def _ask_in_batch(self, request: Request, prepared: PreparedRequest) -> None:
        """Queue the request for a batch. A scheduler's item is then deferred, and a direct call waits for news."""
        batches = self._batches
        assert batches is not None
        if not batches.holds(prepared.key):
            batches.add(request, replace(prepared, endpoint=self._hosted.endpoint_of(request)))
            self._last_spooled_at = time.monotonic()
        if self._is_scheduled:
            raise DeferredError(prepared.key)

        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._send_when_idle(batches))
        await asyncio.shield(self._polling)

    async def _send_when_idle(self, batches: BatchQueue) -> None:
        """Wait until no more direct calls come, and then send and poll until some request is released."""
        while True:
            idle_seconds = time.monotonic() - self._last_spooled_at
            if idle_seconds >= IDLE_SECONDS:
                break
            await asyncio.sleep(IDLE_SECONDS - idle_seconds)
        await batches.advance(wait=True)

    def _waits_for_batch(self, key: str) -> bool:
        return self._batches is not None and self._batches.holds(key)

    def _polls_for_a_caller(self) -> bool:
        """Return whether a direct call is waiting for an open batch, whose reservation will therefore be settled."""
        if self._polling is None or self._batches is None:
            return False
        return bool(self._in_flight) and self._batches.has_open

    def _announce_reply(self, reply: Reply, is_warmup: bool = False) -> None:
        self._overrun.record_reply(reply)
        expected_cached_tokens = 0
        if not is_warmup:
            expected_cached_tokens = round(self._routing.hit_share * (reply.prompt_tokens or 0))
        self._emit(Replied(reply, expected_cached_tokens))
