"""The actor: one copy of a backend. It gets text and tokenizes it, and returns its errors, which Ray would wrap."""

import asyncio
import logging
import os
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

from ...engine.backend import Backend, KeepsConversations
from ...engine.errors import FanshotError, FatalError, RequestError, UsageError, describe
from ...engine.loading.registry import load
from ...engine.local import TokenizerThread
from ...engine.model import LazyBackend
from ...engine.request import Reply, Request, Span
from ...engine.threads import in_daemon_thread

KEPT_PREFIXES = 4096


class Parcel(NamedTuple):
    key: str
    spans: list[Any]
    """Each is a span, or a reference to a long shared one in Ray's object store."""
    settings: Mapping[str, Any]
    day: date | None


class Started(NamedTuple):
    cache_tokens: int | None
    warnings: list[str]


class Replica:
    def __init__(
        self, model: str, options: Mapping[str, Any], identity: Mapping[str, Any], environment: Mapping[str, str]
    ) -> None:
        os.environ.update(environment)  # Before the backend's libraries are imported.
        self._model, self._options, self._identity = model, options, identity
        self._loaded: tuple[Backend, LazyBackend, dict[date | None, TokenizerThread]] | None = None
        self._fetched = lru_cache(maxsize=KEPT_PREFIXES)(_fetch)

    async def ping(self) -> None:
        """It is answered once Ray has found the actor a place."""

    async def start(self) -> Started | FanshotError:
        """Afresh, if it was started before."""
        await self.close()
        logging.getLogger("fanshot").addHandler(warnings := BufferingHandler(100))
        try:
            backend = await in_daemon_thread(lambda: load(self._model, **self._options))
            if backend.identity != self._identity:
                raise UsageError(f"A worker has another {self._model} than this machine; give all the same files.")
            self._loaded = backend, (lazy := LazyBackend(backend)), {}
            await lazy.start()
        except Exception as error:
            await self.close()
            return (UsageError if isinstance(error, UsageError) else FatalError)(describe(error))
        finally:
            logging.getLogger("fanshot").removeHandler(warnings)
        cache_tokens = backend.cache_tokens() if isinstance(backend, KeepsConversations) else None
        return Started(cache_tokens, [record.getMessage() for record in warnings.buffer])

    async def complete(self, parcel: Parcel) -> Reply | FanshotError:
        if self._loaded is None:
            return FatalError("Its process was restarted.")
        backend, _, preparers = self._loaded
        if parcel.day not in preparers:
            preparers[parcel.day] = TokenizerThread(backend, parcel.day)
        try:
            spans = [span if isinstance(span, tuple) else await self._fetched(span) for span in parcel.spans]
            call = await preparers[parcel.day].prepared(Request.from_spans(spans, parcel.settings), parcel.key)
            return await backend.complete(call)
        except FanshotError as error:
            return error
        except Exception as error:
            return RequestError(describe(error))

    async def close(self) -> None:
        if self._loaded:
            (_, lazy, preparers), self._loaded = self._loaded, None
            for preparer in preparers.values():
                preparer.close()
            await lazy.close()


def _fetch(reference: Any) -> asyncio.Future[Span]:
    return asyncio.wrap_future(reference.future())
