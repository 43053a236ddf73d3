"""The Ray actor that holds one replica. It tokenizes its own calls, and returns errors, which Ray would wrap."""

import asyncio
import logging
import os
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

from ...engine.backend import Backend, KeepsConversations
from ...engine.errors import FailedError, FanshotError, FatalError, UsageError, describe
from ...engine.loading.registry import load
from ...engine.local import TokenizerThread
from ...engine.message import Span
from ...engine.model import LazyBackend
from ...engine.request import Reply, Request
from ...engine.threads import in_daemon_thread

CACHED_PREFIXES = 4096


class RemoteCall(NamedTuple):
    """A call as it is sent to a replica: text, and no token ids."""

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
        self._fetched = lru_cache(maxsize=CACHED_PREFIXES)(_fetch)

    async def ping(self) -> None:
        """Returns once Ray has placed the actor."""

    async def start(self) -> Started | FanshotError:
        """Load the model, closing it first if it was loaded before."""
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

    async def complete(self, remote_call: RemoteCall) -> Reply | FanshotError:
        if self._loaded is None:
            return FatalError("Its process was restarted.")
        backend, _, threads = self._loaded
        if remote_call.day not in threads:
            threads[remote_call.day] = TokenizerThread(backend, remote_call.day)
        try:
            spans = [span if isinstance(span, tuple) else await self._fetched(span) for span in remote_call.spans]
            call = await threads[remote_call.day].prepared(
                Request.from_spans(spans, remote_call.settings), remote_call.key
            )
            return await backend.complete(call)
        except FanshotError as error:
            return error
        except Exception as error:
            return FailedError(describe(error))

    async def close(self) -> None:
        if self._loaded:
            (_, lazy, threads), self._loaded = self._loaded, None
            for thread in threads.values():
                thread.close()
            await lazy.close()


def _fetch(reference: Any) -> asyncio.Future[Span]:
    return asyncio.wrap_future(reference.future())
