"""A model that runs on this machine: each request is tokenized, and the backend is kept at its capacity."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import date

from .backend import (
    NO_SHARING,
    Backend,
    Call,
    KeepsConversations,
    ceiling_tokens,
    prefix_sharing,
    prepare_call,
    prepare_calls,
    scoring_tokens,
)
from .errors import FailedError, UsageError, describe
from .events import Listener, Replied
from .items.prefixes import SharingEstimate
from .model import LazyBackend, Model, Storage
from .plan import Plan, Planner, RequestSize
from .request import Reply, Request, replace_reply
from .scheduler import Scheduler
from .store.records import add_reply
from .study import Study

log = logging.getLogger(__name__)

_TEXT_FIELDS = {field.name for field in fields(Reply) if field.type in (str, str | None)}
_MOST_COUNTED = 2**40
_TOKENIZED_AT_ONCE = 128
_SAMPLED_ITEMS = 8
_CACHE_SHARE = 0.75
"""The share of the KV cache for conversations. The rest is for shared prefixes and fragmentation."""


class LocalModel(Model):
    loads_weights = True

    def __init__(self, lazy: LazyBackend, storage: Storage, concurrency: int | None, emit: Listener) -> None:
        super().__init__(lazy, storage, concurrency, emit)
        self._slots = asyncio.Semaphore(self.concurrency)
        self._day = storage.folder.first_day()
        self._tokenizing = TokenizerThread(self._backend, self._day)
        self._sharing, self._ceiling_tokens = SharingEstimate(), ceiling_tokens(self._backend)

    async def run(self, scheduler: Scheduler, *, wait: bool) -> None:
        scheduler.study = await scheduler.prepared(self)
        while positions := scheduler.take_queued():
            await scheduler.run_pass(self, positions, await self._window(scheduler, positions))

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        with self._awaiting_answer(key):
            async with self._slots:
                call = await self._tokenizing.prepared(request, key)
                shareable_tokens = self._sharing.shared_tokens(call.tokens)
                await self._start_backend()
                reply = await self._backend.complete(call)
                if not isinstance(reply, Reply):
                    raise UsageError(f"A backend's `complete` must return a Reply, not {reply!r:.100}.")
                if request.choices and reply.logprobs is None:
                    raise UsageError("The model answered without log-probabilities, so it cannot score choices.")
                reply = _storable(reply, key)
                if call.open_ended and reply.finish_reason == "length" and call.max_tokens < self._ceiling_tokens:
                    reply = replace_reply(reply, context_limit=int(self._backend.context_limit or 0) or None)
        add_reply(self._journal, reply)
        await self._journal.synced()
        self._emit(Replied(reply, shareable_tokens))
        return reply

    async def plan(self, scheduler: Scheduler) -> Plan:
        plan = await scheduler.plan(self._planner(scheduler.study))
        plan.prefix_sharing = prefix_sharing(self._backend)
        return plan

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._tokenizing.close()

    async def _window(self, scheduler: Scheduler, positions: Sequence[int]) -> int:
        """Twice the slots, since an item that waits for the disk leaves its slot to the next.

        But no more conversations than the KV cache can hold to their end: more would evict each other at every turn.
        """
        window = 2 * self.concurrency
        if not isinstance(self._backend, KeepsConversations):
            return window
        sample = scheduler.items.read(positions[:: len(positions) // _SAMPLED_ITEMS + 1])
        if not (tokens := await self._planner(scheduler.study).conversation_tokens(sample)):
            return window
        await self._start_backend()
        if (room := self._backend.cache_tokens()) is None:
            return window
        fitting = max(1, int(_CACHE_SHARE * room / tokens))
        if fitting < min(window, len(positions)):
            log.info("Running %d conversations at a time, which is what the cache holds.", fitting)
        return min(window, fitting)

    def _planner(self, study: Study) -> Planner:
        sharing, shares = SharingEstimate(), prefix_sharing(self._backend) != NO_SHARING

        def measure(request: Request, key: str) -> RequestSize:
            call = prepare_call(self._backend, request, key, day=self._day)
            prefill_tokens = len(call.tokens) - (sharing.shared_tokens(call.tokens) if shares else 0)
            scoring = call.scored_positions, scoring_tokens(self._backend, call)
            return RequestSize(len(call.tokens), prefill_tokens, call.max_tokens, *scoring)

        return Planner(study, self._stored, measure)


def _storable(reply: Reply, key: str) -> Reply:
    """The reply under its key. A value that the journal could not hold costs this row here, and not the whole run."""
    changes = {"key": key}
    for name, value in vars(reply).items():
        if value is None:
            continue
        if name in _TEXT_FIELDS:
            if not isinstance(value, str):
                raise FailedError(f"The backend's reply has {value!r:.40} as its {name}, which must be text.")
            if not value.isascii():
                changes[name] = value.encode(errors="replace").decode()
        elif isinstance(value, int | float) and not 0 <= value < _MOST_COUNTED:
            raise FailedError(f"The backend's reply has {value!r:.40} as its {name}, which cannot be true.")
    return replace_reply(reply, **changes)


class TokenizerThread:
    """Requests that arrive while one batch is tokenized make up the next, and keep their order."""

    def __init__(self, backend: Backend, day: date | None) -> None:
        self._backend, self._day = backend, day
        self._thread = ThreadPoolExecutor(1, "fanshot-tokenizer")
        self._waiting: deque[tuple[Request, str, asyncio.Future[Call]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def prepared(self, request: Request, key: str) -> Call:
        if self._backend.tokenizer is None:
            return prepare_call(self._backend, request, key)
        call: asyncio.Future[Call] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, key, call))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await call

    def close(self) -> None:
        if self._draining:
            self._draining.cancel()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _prepare(self, asked: list[tuple[Request, str]]) -> list[Call | Exception]:
        try:
            return prepare_calls(self._backend, asked, self._day)
        except BaseException as panic:  # A tokenizer in Rust panics with no ordinary exception.
            if not asked[1:]:
                return [FailedError(describe(panic))]
            return [call for one in asked for call in self._prepare([one])]

    async def _drain(self) -> None:
        while batch := [self._waiting.popleft() for _ in range(min(_TOKENIZED_AT_ONCE, len(self._waiting)))]:
            asked = [(request, key) for request, key, _ in batch]
            calls = await asyncio.wrap_future(self._thread.submit(self._prepare, asked))
            for (_, _, future), call in zip(batch, calls, strict=True):
                if future.done():
                    continue
                if isinstance(call, Exception):
                    future.set_exception(call)
                else:
                    future.set_result(call)
