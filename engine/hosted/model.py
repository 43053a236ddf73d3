"""A hosted model behind a journal: each request goes by the route that the plan chose, live or in a batch."""

import asyncio
import logging
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import cast

from ..backend import Backend
from ..errors import DeferredError, FanshotError, UsageError
from ..events import Listener, Replied, Routed
from ..features import Storage
from ..item_queue import ItemQueue
from ..lazy_backend import LazyBackend
from ..model import Model
from ..plan import Plan, Planner, RequestSize
from ..request import Reply, Request
from ..wording import counted
from .account import Account
from .batch_queue import BatchQueue
from .batch_store import model_digest
from .caches import ExplicitCaches
from .estimate import CostEstimate
from .faults import RouteRefusedError
from .findings import CacheWatch, Findings
from .first_calls import FirstCalls
from .live import LiveCalls
from .overrun import OverrunGuard
from .pricing import Route
from .prompts import Outgoing, PromptSizer, choose_breakpoints, detachable, longest_among, shape_of
from .provider import HostedBackend
from .routing import BatchHistory, Routing, default_routing

log = logging.getLogger(__name__)

IDLE_SECONDS = 1
"""Direct calls are sent as a batch once none has come for this long."""
_WINDOW_FACTOR = 16
"""Items for each slot: enough to reach past a group that is waiting for its warm-up."""
_PARTING_SECONDS = 3
"""How long a job that is stopped spends on deleting its explicit caches."""


class HostedModel(Model):
    runs_here = False
    charges = True

    def __init__(self, lazy: LazyBackend, storage: Storage, concurrency: int | None, emit: Listener) -> None:
        super().__init__(lazy, storage, concurrency, emit)
        account = storage.feature(Account)
        self._hosted, self._account = cast(HostedBackend, lazy.backend), account
        self._sizer, self._stored.is_waiting = PromptSizer(self._hosted), self._is_waiting
        self._findings, self._first_calls, self._overrun = Findings(), FirstCalls(), OverrunGuard()
        self._caches = ExplicitCaches(self._hosted, account, self._findings)
        self._batches: BatchQueue | None = None
        self._take_route(default_routing(self._hosted))
        self._is_scheduled = False
        """A scheduler's item is deferred until its batch ends, where a direct call waits for it."""
        self._may_send = True
        self._polling: asyncio.Task[None] | None = None
        self._spooled_at = 0.0
        for batch in self._history.batches:
            self._hosted.remember(batch.dropped_settings)
        account.ledger.watchers.append(self._polls_for_a_caller)
        account.ledger.listeners.append(emit)

    @classmethod
    def instance_key(cls, backend: Backend) -> Hashable:
        """Two of one model would each pay for a request that both are asked."""
        return model_digest(backend.identity)

    @classmethod
    def require_price(cls, backend: Backend, name: str) -> None:
        hosted = cast(HostedBackend, backend)
        if not hosted.is_named_at_start and hosted.top_rates(Route.LIVE, 0) is None:
            raise UsageError(
                f"No price is known for {name}, so no budget can be kept; "
                "check the name, or give --price IN,CACHED,OUT."
            )

    def require_same_options(self, backend: Backend) -> None:
        if cast(HostedBackend, backend).route != self._hosted.route:
            raise UsageError(f"{backend.identity['name']} is already open here on another route; use one at a time.")

    def can_afford(self, usd: float) -> bool:
        return self._account.ledger.room_usd >= usd

    async def begin_round(self, queue: ItemQueue, *, wait: bool) -> None:
        """Plan the queued items and pick their route. Then settle the batches and caches that are left from before."""
        self._is_scheduled = True
        await self._choose_route(queue)
        self._live.waits_for_hours = wait
        if self._batches and self._batches.unsettled:
            await self._start_backend()
            with self._giving_up_a_refused_route():
                await self._batches.settle()
        if self._caches:
            await self._start_backend()
            await self._caches.delete_all(but=self._routing.explicit)

    async def next_pass(self, queue: ItemQueue, *, wait: bool) -> list[int] | None:
        """Take new items while few requests wait to be sent. Otherwise wait for a batch to end, and take its items."""
        has_new_items = len(queue.queued) > 0
        if self._is_outdated or not (has_new_items or queue.deferred):
            return None
        if not (self._batches and self._may_send):
            return queue.take_queued() or None
        if has_new_items and self._batches.unsent < 2 * queue.pass_items:
            return queue.take_queued()
        with self._giving_up_a_refused_route():
            if await self._batches.advance(wait=wait):
                return queue.take_deferred(self._is_waiting)
        return None

    async def window(self, queue: ItemQueue, positions: Sequence[int]) -> int:
        return _WINDOW_FACTOR * self.concurrency

    async def end_pass(self, queue: ItemQueue) -> None:
        """Send the requests that the pass deferred as batches."""
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)  # An item's other calls join in.
        if self._halted:
            raise self._halted
        if self._batches and self._may_send and not self._is_outdated:
            with self._giving_up_a_refused_route():
                await self._batches.dispatch(len(queue.queued))

    @property
    def needs_another_round(self) -> bool:
        return self._is_outdated or bool(self._batches and self._batches.needs_new_plan)

    async def end_job(self, *, wait: bool) -> None:
        await self._caches.delete_all()
        if self._batches and wait:
            await self._batches.wait_for_duplicates()

    async def stop_sending(self, *, wait: bool, cancel: bool, forget: bool) -> None:
        self._may_send = False
        await self._start_backend()
        if self._batches:
            await self._batches.wind_down(wait=wait, cancel=cancel, forget=forget)
        await self._caches.delete_all()

    async def plan(self, queue: ItemQueue) -> Plan:
        return (await self._plan(queue))[0]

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
                await asyncio.wait_for(self._caches.delete_all(), _PARTING_SECONDS)

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        if not self._may_send or self._is_outdated:
            raise DeferredError(key)
        with self._awaiting_answer(key):
            outgoing = self._outgoing(request, key)
            await self._start_backend()
            while not (reply := self._stored.reply_to(request, key)):
                if self._is_outdated:
                    raise DeferredError(key)
                if not self._goes_live(outgoing):
                    await self._wait_for_batch(request, outgoing)
                elif reply := await self._ask_live(request, outgoing):
                    break
            else:
                return reply
        try:
            self._live.slow_start.replied(request, reply)
        except UsageError as error:
            self.halt(error)  # This reply is kept, and the calls that have none yet fail.
        await self._journal.synced()
        self._announce(reply)
        if outgoing.explicit and self._routing.route is not Route.BATCH:
            await self._caches.used(outgoing.explicit)
        return reply

    def _outgoing(self, request: Request, key: str) -> Outgoing:
        prompt, routing = self._sizer.measure(request), self._routing
        explicit = longest_among(detachable(request, prompt), routing.explicit) if routing.explicit else None
        return Outgoing(
            key,
            prompt,
            breakpoints=() if explicit else choose_breakpoints(prompt.prefixes, routing.caching, routing.uses),
            max_tokens=request.max_tokens or self._backend.ceiling_tokens,
            open_ended=not request.max_tokens,
            shape=shape_of(request, prompt),
            explicit=explicit,
        )

    def _goes_live(self, outgoing: Outgoing) -> bool:
        """On the batch route: the first of its shape, those that test the cache, and those that no batch can hold."""
        if self._is_waiting(outgoing.key) or self._is_outdated:
            return False
        if self._routing.route is not Route.BATCH or outgoing.prompt.terms.batch_obstacle:
            return True
        is_new = outgoing.shape not in self._first_calls.accepted and outgoing.shape not in self._batched_shapes
        tests_cache = bool(outgoing.breakpoints) and self._watch.is_testing
        return self._routing.first_calls is Route.LIVE and (is_new or tests_cache)

    async def _ask_live(self, request: Request, outgoing: Outgoing) -> Reply | None:
        with self._giving_up_a_refused_route():
            return await self._live.ask(request, outgoing, lambda: self._goes_live(outgoing))
        return None

    @contextmanager
    def _giving_up_a_refused_route(self) -> Iterator[None]:
        """A route that `auto` chose is left out of the next plan. Direct calls have no plan, and go live."""
        route = self._routing.route
        try:
            yield
        except RouteRefusedError as error:
            if self._hosted.route or route is Route.LIVE:
                raise UsageError(f"{error} Use another --route.") from None
            if self._is_scheduled:
                self._findings.refused_routes.add(route)
                self._findings.news = str(error)
                self._overrun.start_over()
            elif self._routing.route is route:
                log.warning("%s The calls go live.", error)
                self._take_route(Routing(Route.LIVE, self._hosted.offers))

    async def _wait_for_batch(self, request: Request, outgoing: Outgoing) -> None:
        batches = cast(BatchQueue, self._batches)
        if not batches.holds(outgoing.key):
            batches.add(request, replace(outgoing, endpoint=self._hosted.endpoint_of(request)))
            self._spooled_at = time.monotonic()
        if self._is_scheduled:
            raise DeferredError(outgoing.key)

        async def send_and_poll() -> None:
            while (idle := time.monotonic() - self._spooled_at) < IDLE_SECONDS:
                await asyncio.sleep(IDLE_SECONDS - idle)
            await batches.advance(wait=True)

        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(send_and_poll())
        await asyncio.shield(self._polling)

    @property
    def _history(self) -> BatchHistory:
        return BatchHistory(self._account.batches.of_model(self._backend.identity))

    @property
    def _is_outdated(self) -> bool:
        """Whether the plan is known to be wrong. No more is asked until there is a new one."""
        return self._is_scheduled and (bool(self._findings.news) or self._hosted.offers is not self._planned_offers)

    async def _plan(self, queue: ItemQueue) -> tuple[Plan, Routing]:
        self._sizer.default_settings = queue.study.default_settings
        self._sizer.rows_differ = queue.study.has_users_requests and queue.job.items.settings_differ()
        estimate = CostEstimate(self._hosted, self._sizer)

        def measure(request: Request, key: str) -> RequestSize:
            tokens = estimate.add(request)
            return RequestSize(tokens, tokens, request.max_tokens or self._backend.ceiling_tokens)

        plan = await Planner(queue, self._backend, self._stored, measure).plan()
        plan.quote, routing = estimate.decide(plan.depth, self._history, self._findings)
        if len(queue.queued) < len(queue.job.items):
            routing = replace(routing, rows_vary=True)
        plan.prompt_tokens_with_sharing -= plan.quote.chosen.cached_tokens
        return plan, routing

    async def _choose_route(self, queue: ItemQueue) -> None:
        news, self._findings.news, ledger = self._findings.news, None, self._account.ledger
        if self._hosted.is_named_at_start:
            if not len(queue.queued):
                return
            await self._start_backend()
        ledger.require_price(self._hosted)
        plan, routing = await self._plan(queue)
        allowed_usd = math.inf if self._account.has_no_cap else ledger.left_usd or 0
        self._overrun.check(plan, news or "The first replies show that the plan was too low.", allowed_usd)
        if news:
            log.warning("%s The rest is planned again.", news)
        if plan.errors and not news:
            log.warning(
                "%s cannot be asked. For one: %s", counted(len(plan.errors), "item"), *islice(plan.errors.values(), 1)
            )
        sent = sum(len(batch.reserved) for batch in self._account.open_batches(self._backend.identity))
        if plan.quote and plan.requests > sent:
            self._emit(Routed(plan.quote, ledger.left_usd))
        ledger.move()  # So that the display shows what is spent already.
        self._take_route(routing)

    def _take_route(self, routing: Routing) -> None:
        backend, account, caches, self._routing = self._hosted, self._account, self._caches, routing
        self._planned_offers, self._batched_shapes = backend.offers, self._history.accepted_shapes
        self._watch = CacheWatch(self._findings, routing.least_hit_rate)
        caches.follow(routing)
        self._live = LiveCalls(
            backend,
            account.ledger,
            routing,
            self.concurrency,
            sizer=self._sizer,
            first_calls=self._first_calls,
            caches=caches,
            watch=self._watch,
            emit=self._emit,
        )
        if self._batches:
            self._batches.close()
        if backend.batches:
            self._batches = BatchQueue(
                backend, backend.batches, account, routing, caches, self._findings, self._emit, self._announce
            )

    def _is_waiting(self, key: str) -> bool:
        return self._batches is not None and self._batches.holds(key)

    def _polls_for_a_caller(self) -> bool:
        return bool(self._polling and self._in_flight and self._batches and self._batches.has_open)

    def _announce(self, reply: Reply, warmup: bool = False) -> None:
        self._overrun.replied(reply)
        self._emit(Replied(reply, 0 if warmup else round(self._routing.hit_share * (reply.prompt_tokens or 0))))
