"""A hosted model behind a journal: each request goes by the route that the plan chose."""

import asyncio
import time
from collections.abc import Sequence

from ..backend import ceiling_tokens
from ..errors import SetAsideError, UsageError
from ..events import Listener, Replied, ignore
from ..items.table import ItemTable
from ..model import Model
from ..request import Reply, Request
from ..study import Study
from .batch_queue import BatchQueue
from .budget import Books
from .live import LiveCalls
from .pricing import Route
from .prompts import Outgoing, PromptSizer, choose_breakpoints
from .provider import HostedBackend
from .routing import Routing

IDLE_SECONDS = 1
"""Direct calls are sent as a batch once none has come for this long."""
_WINDOW_FACTOR = 16
"""Items for each slot: enough to reach past a group that is waiting for its warm-up."""


class HostedModel(Model):
    """For direct calls, which wait for their batch."""

    loads_weights = False

    def __init__(
        self, backend: HostedBackend, books: Books, routing: Routing, concurrency: int | None, emit: Listener = ignore
    ) -> None:
        super().__init__(backend, books.journal, concurrency, emit)
        self._routing, self._sizer = routing, PromptSizer(backend)
        self._live = LiveCalls(backend, books.ledger, routing, self.concurrency)
        self._batches = (
            BatchQueue(backend, backend.batches, books, routing, emit, self._announce) if backend.batches else None
        )
        self._driver: asyncio.Task[None] | None = None
        self._spooled_at = 0.0
        books.ledger.watchers.append(self._watches_batches)

    async def window_for(self, study: Study, items: ItemTable, positions: Sequence[int]) -> int:
        return _WINDOW_FACTOR * self.concurrency

    def is_waiting(self, key: str) -> bool:
        return self._batches is not None and self._batches.holds(key)

    async def close(self) -> None:
        if self._driver is not None:
            self._driver.cancel()
        await super().close()
        if self._driver is not None:
            await asyncio.gather(self._driver, return_exceptions=True)
        if self._batches is not None:
            self._batches.close()

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        with self._awaiting_answer(key):
            prompt = self._sizer.measure(request)
            breakpoints = choose_breakpoints(prompt.prefixes, self._routing.caching, self._routing.uses)
            outgoing = Outgoing(
                key, prompt, breakpoints, request.max_tokens or ceiling_tokens(self._backend), not request.max_tokens
            )
            await self._started()
            while self._batches and (self.is_waiting(key) or self._routing.route is Route.BATCH):
                if reply := self._lookup.reply_to(request, key):
                    return reply
                if not self.is_waiting(key):
                    self._batches.add(request, outgoing)
                    self._spooled_at = time.monotonic()
                await self._wait_for_batch(self._batches, key)
            if reply := self._lookup.reply_to(request, key):
                return reply
            reply = await self._live.ask(request, outgoing)
        try:
            self._live.slow_start.replied(request, reply)
        except UsageError as error:
            self.halt(error)  # This reply is kept, and the calls that have none yet fail.
        await self._journal.synced()
        self._announce(reply)
        return reply

    async def _wait_for_batch(self, batches: BatchQueue, key: str) -> None:
        async def drive() -> None:
            while (idle := time.monotonic() - self._spooled_at) < IDLE_SECONDS:
                await asyncio.sleep(IDLE_SECONDS - idle)
            await batches.advance(wait=True)

        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(drive())
        await asyncio.shield(self._driver)

    def _watches_batches(self) -> bool:
        return bool(self._driver and self._in_flight and self._batches and self._batches.has_open)

    def _announce(self, reply: Reply, warmup: bool = False) -> None:
        self._emit(Replied(reply, 0 if warmup else round(self._routing.hit_share * (reply.prompt_tokens or 0))))


class PassModel(HostedModel):
    """For the scheduler. An item whose request waits for a batch is set aside, and replayed when that has ended."""

    def __init__(
        self,
        backend: HostedBackend,
        books: Books,
        routing: Routing,
        concurrency: int | None,
        emit: Listener,
        *,
        wait: bool,
    ) -> None:
        """Without `wait`, it leaves once all that can be sent is on its way."""
        super().__init__(backend, books, routing, concurrency, emit)
        self._wait, self._sending, self._live.waits_for_hours = wait, True, wait

    @property
    def needs_new_plan(self) -> bool:
        return self._batches is not None and self._batches.needs_new_plan

    async def settle(self) -> None:
        if self._batches and self._batches.unsettled:
            await self._started()
            await self._batches.settle()

    async def close_books(self) -> None:
        if self._batches and self._wait:
            await self._batches.wait_for_twins()

    async def wind_down(self, *, cancel: bool, forget: bool) -> None:
        """Collect the open batches, cancelled first if so asked. From here on nothing is sent."""
        self._sending = False
        if self._batches:
            await self._started()
            await self._batches.wind_down(wait=self._wait, cancel=cancel, forget=forget)

    @property
    def unsent(self) -> int:
        return self._batches.unsent if self._batches else 0

    async def dispatch(self, unread: int) -> None:
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)  # An item's other calls join the wave.
        if self._halted:
            raise self._halted
        if self._sending and self._batches:
            await self._batches.dispatch(unread)

    async def advance(self) -> bool:
        return self._sending and self._batches is not None and await self._batches.advance(wait=self._wait)

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        if not self._sending:
            raise SetAsideError(key)
        return await super()._ask_and_store(request, key)

    async def _wait_for_batch(self, batches: BatchQueue, key: str) -> None:
        raise SetAsideError(key)
