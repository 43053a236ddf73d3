"""The Ray actor that holds one replica. It tokenizes its own calls, and returns errors, since Ray would wrap them."""

import asyncio
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from logging.handlers import BufferingHandler
from typing import Any

from ...engine.backend import Backend
from ...engine.calls import TokenizerThread
from ...engine.errors import FanshotError, FatalError
from ...engine.lazy_backend import LazyBackend
from ...engine.message import Span
from ...engine.reply import Reply
from ...engine.request import Request
from ..local.replica import ReplicaSpec, outcome_of, start_replica

CACHED_PREFIXES = 4096
"""How many long prefixes each end of a call remembers, so that they are sent only once."""
_MAX_WARNINGS = 100


@dataclass(frozen=True)
class RemoteCall:
    """A call as it is sent to a replica. It has text and no token ids, since a prefix's text is one shared object."""

    key: str
    spans: list[Any]
    """The request's spans. A long shared one is a reference into Ray's object store."""
    settings: Mapping[str, Any]
    day: date | None
    """The date that the chat template takes for today."""


@dataclass(frozen=True)
class StartReport:
    """What a replica reports once its model is loaded."""

    cache_tokens: int | None
    prefix_sharing: str | None
    warnings: list[str]
    """What the backend logged while it loaded, which the user would otherwise not see."""


class Replica:
    """The actor. Ray makes it again with the same arguments if its process dies, and it then has no model."""

    def __init__(self, spec: ReplicaSpec, environment: Mapping[str, str]) -> None:
        """Note what to load, and set environment variables before the backend's libraries are imported."""
        os.environ.update(environment)
        self._spec = spec
        self._lifetime: LazyBackend | None = None
        self._tokenizers_by_day: dict[date | None, TokenizerThread] = {}
        self._fetch_span = lru_cache(maxsize=CACHED_PREFIXES)(_fetch_span)

    async def ping(self) -> None:
        """Do nothing. The call returns once Ray has placed the actor."""

    async def start(self) -> StartReport | FanshotError:
        """Load the model, after closing it if it was loaded before."""
        await self.close()
        warnings = BufferingHandler(_MAX_WARNINGS)
        logging.getLogger("fanshot").addHandler(warnings)
        try:
            lifetime = await start_replica(self._spec)
        finally:
            logging.getLogger("fanshot").removeHandler(warnings)
        if isinstance(lifetime, FatalError):
            return lifetime

        self._lifetime = lifetime
        messages = [record.getMessage() for record in warnings.buffer]
        return StartReport(lifetime.backend.cache_tokens(), lifetime.backend.prefix_sharing, messages)

    async def complete(self, remote_call: RemoteCall) -> Reply | FanshotError:
        if self._lifetime is None:
            return FatalError("Its process was restarted.")
        return await outcome_of(self._answer(self._lifetime.backend, remote_call))

    async def close(self) -> None:
        lifetime = self._lifetime
        self._lifetime = None
        while self._tokenizers_by_day:
            _, thread = self._tokenizers_by_day.popitem()
            thread.close()
        if lifetime:
            await lifetime.close()

    async def _answer(self, backend: Backend, remote_call: RemoteCall) -> Reply:
        day = remote_call.day
        if day not in self._tokenizers_by_day:
            self._tokenizers_by_day[day] = TokenizerThread(backend, day)
        tokenizer = self._tokenizers_by_day[day]

        request = await self._request_of(remote_call)
        call = await tokenizer.prepared(request, remote_call.key)
        return await backend.complete(call)

    async def _request_of(self, remote_call: RemoteCall) -> Request:
        spans = []
        for span in remote_call.spans:
            if not isinstance(span, tuple):  # It is a reference.
                span = await self._fetch_span(span)
            spans.append(span)
        return Request.from_spans(spans, remote_call.settings)


def _fetch_span(reference: Any) -> asyncio.Future[Span]:
    return asyncio.wrap_future(reference.future())
