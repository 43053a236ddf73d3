"""The Ray actor that holds one replica. It tokenizes its own calls, and returns errors, since Ray would wrap them."""

import asyncio
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial
from logging.handlers import BufferingHandler
from typing import Any

from ...engine.backend import Backend
from ...engine.calls import TokenizerThread
from ...engine.errors import FailedError, FanshotError, FatalError, UsageError, describe
from ...engine.lazy_backend import LazyBackend
from ...engine.loading.registry import load
from ...engine.message import Span
from ...engine.reply import Reply
from ...engine.request import Request
from ...engine.threads import in_daemon_thread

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
    warnings: list[str]
    """What the backend logged while it loaded, which the user would otherwise not see."""


class _LoadedModel:
    """A replica's backend, with the threads that tokenize for it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.lifetime = LazyBackend(backend)
        self._tokenizers_by_day: dict[date | None, TokenizerThread] = {}

    async def complete(self, request: Request, key: str, day: date | None) -> Reply:
        if day not in self._tokenizers_by_day:
            self._tokenizers_by_day[day] = TokenizerThread(self.backend, day)
        call = await self._tokenizers_by_day[day].prepared(request, key)
        return await self.backend.complete(call)

    async def close(self) -> None:
        for thread in self._tokenizers_by_day.values():
            thread.close()
        await self.lifetime.close()


class Replica:
    """The actor. Ray makes it again with the same arguments if its process dies, and it then has no model."""

    def __init__(
        self, model: str, options: Mapping[str, Any], identity: Mapping[str, Any], environment: Mapping[str, str]
    ) -> None:
        """Note what to load.

        Args:
            model: The name to give `load`, such as `hf:NAME`.
            options: The keywords to give `load`.
            identity: The identity that the model must have, which is that of the command's own copy.
            environment: Environment variables to set before the backend's libraries are imported.
        """
        os.environ.update(environment)
        self._model = model
        self._options = options
        self._identity = identity
        self._loaded: _LoadedModel | None = None
        self._fetch_span = lru_cache(maxsize=CACHED_PREFIXES)(_fetch_span)

    async def ping(self) -> None:
        """Do nothing. The call returns once Ray has placed the actor."""

    async def start(self) -> StartReport | FanshotError:
        """Load the model, after closing it if it was loaded before."""
        await self.close()
        warnings = BufferingHandler(_MAX_WARNINGS)
        logging.getLogger("fanshot").addHandler(warnings)
        try:
            backend = await self._load()
        except Exception as error:
            await self.close()
            if isinstance(error, UsageError):
                return UsageError(describe(error))
            return FatalError(describe(error))
        finally:
            logging.getLogger("fanshot").removeHandler(warnings)

        return StartReport(backend.cache_tokens(), [record.getMessage() for record in warnings.buffer])

    async def complete(self, remote_call: RemoteCall) -> Reply | FanshotError:
        loaded = self._loaded
        if loaded is None:
            return FatalError("Its process was restarted.")
        try:
            request = await self._request_of(remote_call)
            return await loaded.complete(request, remote_call.key, remote_call.day)
        except FanshotError as error:
            return error
        except Exception as error:
            return FailedError(describe(error))

    async def close(self) -> None:
        loaded = self._loaded
        self._loaded = None
        if loaded:
            await loaded.close()

    async def _load(self) -> Backend:
        backend = await in_daemon_thread(partial(load, self._model, **self._options))
        if backend.identity != self._identity:
            raise UsageError(f"A worker has another {self._model} than this machine; give all the same files.")
        self._loaded = _LoadedModel(backend)
        await self._loaded.lifetime.start()
        return backend

    async def _request_of(self, remote_call: RemoteCall) -> Request:
        spans = []
        for span in remote_call.spans:
            if not isinstance(span, tuple):  # It is a reference.
                span = await self._fetch_span(span)
            spans.append(span)
        return Request.from_spans(spans, remote_call.settings)


def _fetch_span(reference: Any) -> asyncio.Future[Span]:
    return asyncio.wrap_future(reference.future())
