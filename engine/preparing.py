"""Tokenizing off the event loop. Requests that arrive during one batch make up the next, and keep their order."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from .backend import Backend, Call, prepare_call, prepare_calls
from .errors import RequestError, describe
from .request import Request

_BATCH_REQUESTS = 128


class Preparer:
    def __init__(self, backend: Backend, day: date | None = None) -> None:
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
                return [RequestError(describe(panic))]
            return [call for one in asked for call in self._prepare([one])]

    async def _drain(self) -> None:
        while batch := [self._waiting.popleft() for _ in range(min(_BATCH_REQUESTS, len(self._waiting)))]:
            asked = [(request, key) for request, key, _ in batch]
            calls = await asyncio.wrap_future(self._thread.submit(self._prepare, asked))
            for (_, _, future), call in zip(batch, calls, strict=True):
                if future.done():
                    continue
                if isinstance(call, Exception):
                    future.set_exception(call)
                else:
                    future.set_result(call)
