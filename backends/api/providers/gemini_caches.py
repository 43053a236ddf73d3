"""Gemini's explicit caches, at Google's API and on Vertex AI."""

import re
from contextlib import suppress
from typing import Any

from ....engine.errors import RequestError
from ....engine.hosted.faults import CacheGoneError, MissingError, TransientError, retrying
from ....engine.hosted.protocol import BILLED_SECONDS_AFTER_DELETE, CacheService, HostedCall, RemoteCache
from ..documents import at, count_at, text_at
from ..remote_model import RemoteModel
from .gemini_wire import conversation, listing

_CACHE_NAME = re.compile(r"(\w[\w.:-]*/)*cachedContents/\w[\w-]*", re.ASCII)


class GeminiCaches(CacheService):
    """Makes, extends and deletes explicit caches. One is found again by its display name."""

    def __init__(self, remote: RemoteModel) -> None:
        self._remote = remote

    async def create(self, token: str, call: HostedCall, seconds: float) -> RemoteCache:
        body = {"model": self._model_name(), "displayName": _display_name(token), "ttl": f"{seconds:.0f}s"}
        prefix = conversation(call.request, slice(*call.breakpoints))
        try:
            record = await self._remote.http.post(self._path, body | prefix)
        except MissingError as error:
            only_lacks_caches = "createCachedContent" in str(error)
            if self._remote.provider.model in str(error) and not only_lacks_caches:
                raise self._remote.unknown_model(error) from None
            raise
        return _cache_in(record)

    async def find(self, token: str) -> RemoteCache | None:
        async for listed in listing(self._remote.http, self._path, "cachedContents"):
            if at(listed, "displayName") == _display_name(token):
                return _cache_in(listed)
        return None

    async def extend(self, name: str, seconds: float) -> None:
        http = self._remote.http
        try:
            await http.json("PATCH", http.url(self._path_of(name), updateMask="ttl"), {"ttl": f"{seconds:.0f}s"})
        except MissingError as error:
            raise CacheGoneError(str(error)) from None

    async def delete(self, name: str) -> None:
        """Bring the cache's expiry forward and then delete it, since storage may be billed until it expires."""
        with suppress(RequestError):
            await self.extend(name, BILLED_SECONDS_AFTER_DELETE)
        await retrying()(self._delete_once, name)

    async def _delete_once(self, name: str) -> None:
        http = self._remote.http
        with suppress(CacheGoneError, MissingError):
            async with http.call("DELETE", http.url(self._path_of(name))):
                pass

    @property
    def _path(self) -> str:
        return f"{self._remote.provider.version_path}/cachedContents"

    def _path_of(self, name: str) -> str:
        cache_id = name.rpartition("/")[2]
        return f"{self._path}/{cache_id}"

    def _model_name(self) -> str:
        """Return the model's full name. On Vertex AI it begins with the project, which ends the base URL."""
        provider = self._remote.provider
        project = re.search(r"projects/.*", provider.url)
        if project:
            return f"{project[0]}/publishers/google/models/{provider.model}"
        return f"models/{provider.model}"


def _display_name(token: str) -> str:
    return f"fanshot-{token}"


def _cache_in(record: Any) -> RemoteCache:
    name = text_at(record, "name") or ""
    if not _CACHE_NAME.fullmatch(name):
        raise TransientError("The provider's reply had no usable name.")
    return RemoteCache(name, count_at(record, "usageMetadata", "totalTokenCount"))
