"""The HTTP client. Its headers go to one origin only, every call has a time-out, and it raises the engine's errors.

`get`, `get_array` and `delete` cost nothing, and so they retry. The other methods make one attempt.
"""

import asyncio
import os
import socket
import ssl
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import aiohttp
from pydantic_core import to_json
from yarl import URL

from ...engine.errors import FanshotError, UsageError
from ...engine.hosted.faults import BlockedError, MissingError, TransientError, UnreachableError, retrying
from .addresses import proxy_for
from .credentials import Signer
from .documents import Document, parse
from .errors import UNKNOWN_PATH, ErrorResponse, StrangeReplyError, error_in

_CONNECT_SECONDS = 30
_DEFAULT_SECONDS = 120
"""The time limit of a call that generates nothing, such as a listing."""
_DOWNLOAD_SECONDS = 6 * 3600
_MIN_UPLOAD_BYTES_PER_SECOND = 50_000
_MAX_REPLY_BYTES = 64 << 20
"""No more than this is read of one response, or of one line of results."""
_CHUNK_BYTES = 1 << 20
_KEEP_ALIVE_SECONDS = 60
"""A call can be silent for an hour, and a router on the way would forget a connection that carries no packets."""
_MAX_OTHER_ORIGINS = 4
"""How many origins a download may be redirected through."""


class RedirectError(UsageError):
    """A call was redirected to another origin."""

    def __init__(self, url: URL) -> None:
        super().__init__(f"The provider redirects to {url.origin()}, where the key is not sent.")
        self.url = url


@dataclass(frozen=True)
class Upload:
    """A body that is streamed from a file of lines, between two fixed texts. It can be sent more than once."""

    lines: BinaryIO
    before: bytes = b""
    after: bytes = b""
    as_array: bool = False
    """Whether the lines are sent as the elements of a JSON array, with commas in place of the line breaks."""

    @property
    def size_bytes(self) -> int:
        return len(self.before) + self._lines_bytes() + len(self.after)

    async def chunks(self) -> AsyncIterator[bytes]:
        yield self.before
        lines_bytes = self._lines_bytes()
        for offset in range(0, lines_bytes, _CHUNK_BYTES):
            self.lines.seek(offset)
            chunk = self.lines.read(min(_CHUNK_BYTES, lines_bytes - offset))
            if self.as_array:
                chunk = chunk.replace(b"\n", b",")
            yield chunk
            await asyncio.sleep(0)
        yield self.after

    def _lines_bytes(self) -> int:
        file_bytes = self.lines.seek(0, os.SEEK_END)
        if self.as_array:
            return file_bytes - 1  # An array has no comma after its last element.
        return file_bytes


class HttpClient:
    """Calls the paths under one base URL."""

    def __init__(
        self,
        root: str,
        headers: Mapping[str, str],
        explain: Callable[[ErrorResponse], FanshotError],
        timeout: float | None,
        signer: Signer | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Open a session, without making a call.

        Args:
            root: The base URL.
            headers: The headers of every call, including the key.
            explain: Turns an error response into the error to raise.
            timeout: The time limit in seconds of a call that sets none.
            signer: Adds a cloud's signature to each call.
            tls: The certificates to trust, if not only the usual ones.
        """
        self._root = URL(root)
        self._explain = explain
        self._signer = signer
        self._default_seconds = timeout or _DEFAULT_SECONDS
        self._has_connected = False
        self._has_succeeded = False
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
        """Return the address of a path. The path is already quoted and stays so, since a signature covers it."""
        url = URL(str(self._root).rstrip("/") + path, encoded=True)
        return url.with_query({name: value for name, value in query.items() if value is not None})

    def on_origin(self, address: str) -> URL:
        """Return an address that the provider gave, with its origin replaced by the configured one."""
        path_and_query = URL(address).raw_path_qs.lstrip("/")
        return URL(f"{self._root.origin()}/{path_and_query}", encoded=True)

    async def get(self, path: str, **query: Any) -> Document:
        document: Document = await retrying()(self.json, "GET", self.url(path, **query))
        return document

    async def get_array(self, path: str) -> list[Any]:
        array: list[Any] = await retrying()(self._get_array_once, path)
        return array

    async def _get_array_once(self, path: str) -> list[Any]:
        async with self.call("GET", self.url(path)) as response:
            array = parse(await _read(response))
        if not isinstance(array, list):
            raise TransientError("The provider's listing was unreadable.")
        return array

    async def post(self, path: str, body: Document | Upload | None = None) -> Document:
        return await self.json("POST", self.url(path), body)

    async def delete(self, path: str) -> None:
        """Delete what is at this path. It is no error if that is already gone."""
        async for attempt in retrying():
            with attempt, suppress(MissingError):
                async with self.call("DELETE", self.url(path)) as response:
                    await _read(response)

    async def json(self, method: str, url: URL, body: Document | Upload | None = None, **options: Any) -> Document:
        """Make one call, and return the JSON object of its response. The options are those of `call`."""
        async with self.call(method, url, body, **options) as response:
            content = await _read(response)

        document = parse(content)
        if not isinstance(document, dict):
            message = "The provider's reply was not a JSON object."
            if not content.strip():  # DeepSeek sends only blank lines when it gives up on a queued call.
                raise TransientError(message)
            raise StrangeReplyError(message)

        if document.get("error"):
            error = ErrorResponse(response.status, document["error"])
            if error.matches(UNKNOWN_PATH):
                raise self._explain(error)
        return document

    async def lines(self, path: str, **query: Any) -> AsyncGenerator[Any]:
        """Download a file, and yield each line's JSON value, or None for a line that is not JSON.

        Only a line feed ends a line. U+2028 and other such separators are text.
        """
        async with aclosing(self._download(self.url(path, **query), _MAX_OTHER_ORIGINS)) as chunks:
            line = bytearray()
            async for chunk in chunks:
                *line_ends, unfinished = chunk.split(b"\n")
                for line_end in line_ends:
                    yield _parse_line(line + line_end)
                    line.clear()
                if len(line) < _MAX_REPLY_BYTES:
                    line += unfinished
            yield _parse_line(line)

    async def _download(self, url: URL, origins_left: int) -> AsyncGenerator[bytes]:
        """Yield a file's chunks. If it lies at another origin, a client with none of this one's headers fetches it."""
        try:
            async with self.call("GET", url, streamed=True) as response:
                async for chunk in response.content.iter_any():
                    yield chunk
        except RedirectError as redirect:
            if not origins_left or redirect.url.scheme not in ("https", self._root.scheme):
                raise
            elsewhere = HttpClient(str(redirect.url.origin()), {}, _download_failure, self._default_seconds)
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
        """Make one attempt, and yield the response if it has a status of success.

        Args:
            method: The HTTP method. Only a GET follows redirects, and only within the origin.
            url: The address, on this client's origin.
            body: What to send.
            headers: This call's own headers.
            seconds: The time limit. An upload gets more, by its size.
            streamed: Whether the limit is on each silence, and not on the whole download.
            on_headers: Is given the response's headers, whatever its status.
        """
        seconds = seconds or self._default_seconds
        data: Any = None
        sent_headers = {}
        if body is not None:
            sent_headers["content-type"] = "application/json"
        if isinstance(body, Upload):
            data = body.chunks()
            sent_headers["content-length"] = str(body.size_bytes)
            seconds += body.size_bytes / _MIN_UPLOAD_BYTES_PER_SECOND
        elif body is not None:
            data = encode(body)

        middlewares = None
        if method == "GET":
            middlewares = (self._stay_on_origin,)
        else:
            self._require_origin(url)

        if self._signer:
            sent_headers |= await self._signer.headers(method, url, data or b"")
        sent_headers |= headers or {}

        with self._network_errors(seconds):
            async with self._session.request(
                method,
                url,
                data=data,
                headers=sent_headers,
                timeout=_time_limits(seconds, streamed=streamed),
                allow_redirects=method == "GET",
                middlewares=middlewares,
            ) as response:
                self._has_connected = True
                if on_headers:
                    on_headers(response.headers)
                if response.status >= 300:
                    raise await self._error_of(response)
                self._has_succeeded = True
                yield response

    async def _error_of(self, response: aiohttp.ClientResponse) -> FanshotError:
        content = await _read(response)
        document = parse(content)
        if document is None and self._has_succeeded and response.status in (403, 404):
            return BlockedError(f"Something on the way to the provider answered {response.status}.")
        error = error_in(document) or content[:2000].decode(errors="replace")
        return self._explain(ErrorResponse(response.status, error, response.headers))

    @contextmanager
    def _network_errors(self, limit_seconds: float) -> Iterator[None]:
        """Turn aiohttp's errors into the engine's. An address that has never been reached is taken to be wrong."""
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            problem = f"Cannot reach {self._root.origin()} ({cause})"
            if not self._has_connected:
                raise UsageError(f"{problem}; check the address and the network.") from None
            raise UnreachableError(f"{problem}.") from None
        except TimeoutError:
            raise TransientError(f"No answer came within {limit_seconds:g} s; --timeout sets that limit.") from None
        except (aiohttp.ClientError, OSError) as error:  # Its text is left out, since it may hold the headers.
            raise TransientError(f"The connection broke ({type(error).__name__}).") from None

    async def _stay_on_origin(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Check every hop of a redirect. aiohttp itself would withhold only `Authorization` from another origin."""
        self._require_origin(request.url)
        return await send(request)

    def _require_origin(self, url: URL) -> None:
        if (url.scheme, url.raw_host, url.port) != (self._root.scheme, self._root.raw_host, self._root.port):
            raise RedirectError(url)


def encode(document: Document) -> bytes:
    """Return the document as JSON. On a long prompt, this is several times as fast as the standard library."""
    return to_json(document)


def _time_limits(seconds: float, *, streamed: bool) -> aiohttp.ClientTimeout:
    if streamed:
        return aiohttp.ClientTimeout(total=_DOWNLOAD_SECONDS, sock_read=seconds, sock_connect=_CONNECT_SECONDS)
    return aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)


def _keep_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, *_ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # The second is macOS's name for the first.
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE_SECONDS)
    return connection


def _download_failure(response: ErrorResponse) -> FanshotError:
    """Return an error that is retried, with a fresh address. The body is left out, since it may quote this address."""
    return TransientError(f"The server that holds the results said {response.status}.")


def _parse_line(line: bytearray) -> Any:
    return parse(bytes(line).removeprefix(BOM_UTF8))


async def _read(response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > _MAX_REPLY_BYTES:
            raise TransientError("The provider's reply had no end.")
    return bytes(content)
