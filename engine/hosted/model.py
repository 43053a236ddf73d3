"""A hosted model behind a journal: each request goes by the route that the plan chose, live or in a batch."""

import asyncio
import time
from collections.abc import Hashable
from typing import cast

from ..backend import Backend, ceiling_tokens
from ..errors import DeferredError, UsageError
from ..events import Listener, Replied, Routed
from ..model import LazyBackend, Model
from ..plan import Plan, Planner, RequestSize
from ..request import Reply, Request
from ..scheduler import Scheduler
from .account import Account
from .batch_queue import BatchQueue
from .batch_store import model_digest
from .live import LiveCalls
from .pricing import Route
from .prompts import Outgoing, PromptSizer, choose_breakpoints
from .provider import HostedBackend
from .routing import CacheHistory, CostEstimate, Routing, default_routing

IDLE_SECONDS = 1
"""Direct calls are sent as a batch once none has come for this long."""
_WINDOW_FACTOR = 16
"""Items for each slot: enough to reach past a group that is waiting for its warm-up."""


class HostedModel(Model):
    loads_weights = False

    def __init__(self, lazy: LazyBackend, account: Account, concurrency: int | None, emit: Listener) -> None:
        super().__init__(lazy, account, concurrency, emit)
        self._hosted, self._account = cast(HostedBackend, lazy.backend), account
        self._sizer, self._stored.is_waiting = PromptSizer(self._hosted), self._is_waiting
        self._batches: BatchQueue | None = None
        self._take_route(default_routing(self._hosted))
        self._is_scheduled = False
        """A scheduler's item is deferred until its batch ends, where a direct call waits for it."""
        self._may_send = True
        self._polling: asyncio.Task[None] | None = None
        self._spooled_at = 0.0
        account.ledger.watchers.append(self._polls_for_a_caller)
        account.ledger.listeners.append(emit)

    @classmethod
    def instance_key(cls, backend: Backend) -> Hashable:
        """Two of one model would each pay for a request that both are asked."""
        return model_digest(backend.identity)

    async def run(self, scheduler: Scheduler, *, wait: bool) -> None:
        self._is_scheduled = True
        while True:
            await self._choose_route(scheduler)
            self._live.waits_for_hours = wait
            if self._batches and self._batches.unsettled:
                await self._start_backend()
                await self._batches.settle()
            await self._run_passes(scheduler, wait=wait)
            scheduler.requeue_deferred()
            if not (len(scheduler.queued) and self._batches and self._batches.needs_new_plan):
                break
        if self._batches and wait:
            await self._batches.wait_for_duplicates()

    async def _run_passes(self, scheduler: Scheduler, *, wait: bool) -> None:
        """Read new items while few requests wait to be sent, and otherwise replay those whose batch has ended."""
        batches = self._batches if self._may_send else None
        while len(scheduler.queued) or scheduler.deferred:
            if len(scheduler.queued) and not (batches and batches.unsent >= 2 * scheduler.pass_items):
                positions = scheduler.take_queued()
            elif batches and await batches.advance(wait=wait):
                positions = scheduler.take_deferred(self._is_waiting)
            else:
                return
            await scheduler.run_pass(self, positions, _WINDOW_FACTOR * self.concurrency)
            await asyncio.gather(*self._in_flight.values(), return_exceptions=True)  # An item's other calls join in.
            if self._halted:
                raise self._halted
            if batches:
                await batches.dispatch(len(scheduler.queued))

    async def collect(self, scheduler: Scheduler, *, wait: bool, cancel: bool, forget: bool) -> None:
        self._may_send = False
        if self._batches:
            await self._start_backend()
            await self._batches.wind_down(wait=wait, cancel=cancel, forget=forget)
        await self._run_passes(scheduler, wait=wait)

    async def plan(self, scheduler: Scheduler) -> Plan:
        return (await self._plan(scheduler))[0]

    async def close(self) -> None:
        self._account.ledger.listeners.remove(self._emit)
        if self._polling is not None:
            self._polling.cancel()
        await super().close()
        if self._polling is not None:
            await asyncio.gather(self._polling, return_exceptions=True)
        if self._batches is not None:
            self._batches.close()

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        if not self._may_send:
            raise DeferredError(key)
        with self._awaiting_answer(key):
            prompt = self._sizer.measure(request)
            breakpoints = choose_breakpoints(prompt.prefixes, self._routing.caching, self._routing.uses)
            max_tokens = request.max_tokens or ceiling_tokens(self._backend)
            outgoing = Outgoing(key, prompt, breakpoints, max_tokens, open_ended=not request.max_tokens)
            await self._start_backend()
            while not (reply := self._stored.reply_to(request, key)) and self._goes_in_a_batch(key):
                await self._wait_for_batch(request, outgoing)
            if reply:
                return reply
            reply = await self._live.ask(request, outgoing)
        try:
            self._live.slow_start.replied(request, reply)
        except UsageError as error:
            self.halt(error)  # This reply is kept, and the calls that have none yet fail.
        await self._journal.synced()
        self._announce(reply)
        return reply

    async def _wait_for_batch(self, request: Request, outgoing: Outgoing) -> None:
        batches = cast(BatchQueue, self._batches)
        if not batches.holds(outgoing.key):
            batches.add(request, outgoing)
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

    async def _plan(self, scheduler: Scheduler) -> tuple[Plan, Routing]:
        estimate = CostEstimate(self._hosted)

        def measure(request: Request, key: str) -> RequestSize:
            tokens = estimate.add(request)
            return RequestSize(tokens, tokens, request.max_tokens or ceiling_tokens(self._backend))

        plan = await scheduler.plan(Planner(scheduler.study, self._stored, measure))
        history = CacheHistory(self._account.batches.of_model(self._backend.identity))
        plan.quote, routing = estimate.decide(plan.depth, history)
        plan.prompt_tokens_with_sharing -= plan.quote.chosen.cached_tokens
        return plan, routing

    async def _choose_route(self, scheduler: Scheduler) -> None:
        plan, routing = await self._plan(scheduler)
        sent = sum(len(batch.reserved) for batch in self._account.open_batches(self._backend.identity))
        if plan.quote and plan.requests > sent:
            self._emit(Routed(plan.quote, self._account.ledger.left_usd))
        self._account.ledger.move()  # So that the display shows what is spent already.
        self._take_route(routing)

    def _take_route(self, routing: Routing) -> None:
        backend, account, self._routing = self._hosted, self._account, routing
        self._live = LiveCalls(backend, account.ledger, routing, self.concurrency)
        if self._batches:
            self._batches.close()
        if backend.batches:
            self._batches = BatchQueue(backend, backend.batches, account, routing, self._emit, self._announce)

    def _is_waiting(self, key: str) -> bool:
        return self._batches is not None and self._batches.holds(key)

    def _goes_in_a_batch(self, key: str) -> bool:
        return self._batches is not None and (self._routing.route is Route.BATCH or self._batches.holds(key))

    def _polls_for_a_caller(self) -> bool:
        return bool(self._polling and self._in_flight and self._batches and self._batches.has_open)

    def _announce(self, reply: Reply, warmup: bool = False) -> None:
        self._emit(Replied(reply, 0 if warmup else round(self._routing.hit_share * (reply.prompt_tokens or 0))))
