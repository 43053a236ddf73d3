"""The HTTP client, whose headers go to one origin. Every call has a time-out, and fails only with the engine's errors.

`get` and `delete` cost nothing, and retry. The others make one attempt.
"""

import asyncio
import os
import socket
import ssl
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import aiohttp
from pydantic_core import to_json
from yarl import URL

from ...engine.errors import FanshotError, UsageError
from ...engine.hosted.faults import BlockedError, MissingError, TransientError, UnreachableError, retrying
from .credentials import Signer
from .documents import Document, parse
from .endpoint import proxy_for
from .errors import UNKNOWN_PATH, ErrorResponse, StrangeReplyError, error_in

_CONNECT_SECONDS = 30
_CONTROL_SECONDS = 120
_SLOWEST_BYTES_A_SECOND = 50_000
_DOWNLOAD_SECONDS = 6 * 3600
_MOST_BYTES = 64 << 20
"""The most that is read of one reply, or of one line of results."""
_CHUNK_BYTES = 1 << 20
_KEEP_ALIVE_SECONDS = 60
"""A call can be silent for an hour, and a router on the way would forget a connection that carries no packets."""
_MOST_ORIGINS = 4
"""How many origins a download may be redirected through."""


class RedirectError(UsageError):
    """A call was redirected to another origin."""

    def __init__(self, url: URL) -> None:
        super().__init__(f"The provider redirects to {url.origin()}, where the key is not sent.")
        self.url = url


@dataclass(frozen=True)
class Upload:
    """A body that is streamed from a file of lines, and can be sent again."""

    lines: BinaryIO
    before: bytes = b""
    after: bytes = b""
    as_array: bool = False
    """Commas take the place of the line breaks."""

    @property
    def size(self) -> int:
        return len(self.before) + self._length + len(self.after)

    @property
    def _length(self) -> int:
        length = self.lines.seek(0, os.SEEK_END)
        return length - 1 if self.as_array else length  # An array has no comma after its last element.

    async def chunks(self) -> AsyncIterator[bytes]:
        yield self.before
        length = self._length
        for offset in range(0, length, _CHUNK_BYTES):
            self.lines.seek(offset)
            chunk = self.lines.read(min(_CHUNK_BYTES, length - offset))
            yield chunk.replace(b"\n", b",") if self.as_array else chunk
            await asyncio.sleep(0)
        yield self.after


class HttpClient:
    def __init__(
        self,
        root: str,
        headers: Mapping[str, str],
        explain: Callable[[ErrorResponse], FanshotError],
        timeout: float | None,
        signer: Signer | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._root, self._explain, self._signer = URL(root), explain, signer
        self._seconds = timeout or _CONTROL_SECONDS
        self._reached = self._succeeded = False
        self._session = aiohttp.ClientSession(
            headers={"user-agent": "fanshot", **headers},
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True, socket_factory=_keep_alive_socket),
            requote_redirect_url=False,  # A signature may cover the address's spelling.
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy_for(self._root),
        )

    async def close(self) -> None:
        await self._session.close()

    def url(self, path: str, **query: Any) -> URL:
        """The path is quoted already, and stays so: a signature covers its spelling."""
        url = URL(f"{self._root}".rstrip("/") + path, encoded=True)
        return url.with_query({name: value for name, value in query.items() if value is not None})

    def on_origin(self, address: str) -> URL:
        """An address that the provider gave, held to the configured origin."""
        return URL(f"{self._root.origin()}/{URL(address).raw_path_qs.lstrip('/')}", encoded=True)

    async def get(self, path: str, **query: Any) -> Document:
        document: Document = await retrying()(self.json, "GET", self.url(path, **query))
        return document

    async def get_array(self, path: str) -> list[Any]:
        async def attempt() -> list[Any]:
            async with self.call("GET", self.url(path)) as response:
                if not isinstance(array := parse(await _read(response)), list):
                    raise TransientError("The provider's listing was unreadable.")
                return array

        array: list[Any] = await retrying()(attempt)
        return array

    async def post(self, path: str, body: Document | Upload | None = None) -> Document:
        return await self.json("POST", self.url(path), body)

    async def delete(self, path: str) -> None:
        """Deleting what is already gone is no error."""
        async for attempt in retrying():
            with attempt, suppress(MissingError):
                async with self.call("DELETE", self.url(path)) as response:
                    await _read(response)

    async def json(self, method: str, url: URL, body: Document | Upload | None = None, **options: Any) -> Document:
        async with self.call(method, url, body, **options) as response:
            content = await _read(response)
        document = parse(content)
        if not isinstance(document, dict):
            # DeepSeek sends only blank lines when it gives up on a queued call.
            kind = StrangeReplyError if content.strip() else TransientError
            raise kind("The provider's reply was not a JSON object.")
        if document.get("error"):
            error = ErrorResponse(response.status, document["error"])
            if error.matches(UNKNOWN_PATH):
                raise self._explain(error)
        return document

    async def lines(self, path: str, **query: Any) -> AsyncGenerator[Any]:
        """Each line's JSON, or None. Only a line feed ends a line: U+2028 and its kind are text."""
        async with aclosing(self._download(self.url(path, **query), _MOST_ORIGINS)) as chunks:
            line = bytearray()
            async for chunk in chunks:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield parse(bytes(line + end).removeprefix(BOM_UTF8))
                    line.clear()
                if len(line) < _MOST_BYTES:
                    line += rest
            yield parse(bytes(line).removeprefix(BOM_UTF8))

    async def _download(self, url: URL, origins_left: int) -> AsyncGenerator[bytes]:
        """A file may lie at another origin. A client that has none of this one's headers fetches it from there."""
        try:
            async with self.call("GET", url, streamed=True) as response:
                async for chunk in response.content.iter_any():
                    yield chunk
        except RedirectError as redirect:
            if not origins_left or redirect.url.scheme not in ("https", self._root.scheme):
                raise
            elsewhere = HttpClient(str(redirect.url.origin()), {}, _download_failure, self._seconds)
            try:
                async with aclosing(elsewhere._download(redirect.url, origins_left - 1)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            finally:
                await elsewhere.close()

    @asynccontextmanager
    async def call(
        self,
        method: str,
        url: URL,
        body: Document | Upload | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
        streamed: bool = False,
        on_headers: Callable[[Mapping[str, str]], None] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        seconds = seconds or self._seconds
        sent = {} if body is None else {"content-type": "application/json"}
        data: Any = None if body is None or isinstance(body, Upload) else encode(body)
        if isinstance(body, Upload):
            data, sent["content-length"] = body.chunks(), str(body.size)
            seconds += body.size / _SLOWEST_BYTES_A_SECOND
        limit = aiohttp.ClientTimeout(
            _DOWNLOAD_SECONDS if streamed else seconds,
            sock_read=seconds if streamed else None,
            sock_connect=_CONNECT_SECONDS,
        )
        if method != "GET":  # It follows no redirect, and so is checked once.
            self._require_origin(url)
        if self._signer:
            sent |= await self._signer.headers(method, url, data or b"")
        try:
            async with self._session.request(
                method,
                url,
                data=data,
                headers=sent | dict(headers or {}),
                timeout=limit,
                allow_redirects=method == "GET",
                middlewares=(self._stay_on_origin,) if method == "GET" else None,
            ) as response:
                self._reached = True
                if on_headers:
                    on_headers(response.headers)
                if response.status >= 300:
                    content = await _read(response)
                    if self._succeeded and response.status in (403, 404) and parse(content) is None:
                        raise BlockedError(f"Something on the way to the provider answered {response.status}.")
                    error = error_in(parse(content)) or content[:2000].decode(errors="replace")
                    raise self._explain(ErrorResponse(response.status, error, response.headers))
                self._succeeded = True
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            if not self._reached:
                raise UsageError(
                    f"Cannot reach {self._root.origin()} ({cause}); check the address and the network."
                ) from None
            raise UnreachableError(f"Cannot reach {self._root.origin()} ({cause}).") from None
        except TimeoutError:
            raise TransientError(f"No answer came within {seconds:g} s; --timeout sets that limit.") from None
        except (aiohttp.ClientError, OSError) as error:  # Its text is left out: some hold the request's headers.
            raise TransientError(f"The connection broke ({type(error).__name__}).") from None

    async def _stay_on_origin(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """It sees every hop of a redirect. aiohttp itself would withhold only `Authorization` from another origin."""
        self._require_origin(request.url)
        return await send(request)

    def _require_origin(self, url: URL) -> None:
        if (url.scheme, url.raw_host, url.port) != (self._root.scheme, self._root.raw_host, self._root.port):
            raise RedirectError(url)


def _keep_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, *_ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # The second is macOS's name for the first.
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE_SECONDS)
    return connection


def _download_failure(response: ErrorResponse) -> FanshotError:
    """The next attempt gets a fresh address from the provider. The body is left out, since it may quote this one."""
    return TransientError(f"The server that holds the results said {response.status}.")


def encode(document: Document) -> bytes:
    """Several times as fast as the standard library on a long prompt, which every call carries whole."""
    return to_json(document)


async def _read(response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > _MOST_BYTES:
            raise TransientError("The provider's reply had no end.")
    return bytes(content)
