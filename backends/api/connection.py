"""The connection to a provider, and the credentials that go with its calls."""

import os
from collections.abc import Callable, Mapping, Sequence

from yarl import URL

from ...engine.backend import Permission
from ...engine.errors import FanshotError, UsageError
from ...engine.request import Reply, replace_reply
from .client import HttpClient
from .clouds import AwsSigner, aws_tls
from .credentials import Signer, checked_headers, read_key
from .endpoint import checked_url, is_loopback
from .errors import ErrorResponse
from .masking import MASK
from .provider import Provider

_SHORTEST_REAL_KEY = 20
"""A shorter key is a placeholder such as `EMPTY` or `ollama`, which a reply may hold as an ordinary word."""


class Connection:
    def __init__(self, headers: Mapping[str, str], recorded_names: Sequence[str], timeout: float | None) -> None:
        """`recorded_names` are those of the headers that an earlier command gave. Their values are never recorded."""
        self._headers = checked_headers(headers)
        self._missing_headers = [name for name in recorded_names if name not in self._headers]
        self.header_names = sorted({*self._headers, *recorded_names})
        self._timeout = timeout
        self._key = ""
        self._signer: Signer | None = None
        self._http: HttpClient | None = None
        self._client_at: Callable[[str], HttpClient]

    def open(self, provider: Provider, explain: Callable[[ErrorResponse], FanshotError]) -> None:
        """Read the credentials. No call is made."""
        self._key = read_key(provider.key_variables)
        if self._missing_headers:
            raise UsageError(
                f"This run sends a header, which is not recorded; add --header {self._missing_headers[0]}:VALUE."
            )
        has_own = bool(self._key or self._headers.keys() & {"authorization", provider.key_header})
        if provider.signer and not has_own:
            self._signer = provider.signer(provider.url)
        elif not has_own and provider.is_own(provider.url):
            raise UsageError(
                f"There is no key for this provider; set {provider.key_variables[0]}. --dry-run needs none."
            )
        headers = provider.headers(self._key) | self._headers
        tls = aws_tls() if provider.signer is AwsSigner else None
        self._client_at = lambda root: HttpClient(root, headers, explain, self._timeout, self._signer, tls)
        self._http = self._client_at(provider.url)

    async def close(self) -> None:
        http = self._http
        self._http = None
        if http:
            await http.close()

    @property
    def http(self) -> HttpClient:
        assert self._http is not None, "the backend has not been started"
        return self._http

    async def get_at(self, root: str, path: str) -> Mapping[str, object]:
        """Fetch a document with the same credentials from one of the provider's other addresses."""
        http = self._client_at(root)
        try:
            return await http.get(path)
        finally:
            await http.close()

    @property
    def secrets(self) -> set[str]:
        secrets = {self._key, *self._headers.values()}
        if self._signer:
            secrets |= self._signer.secrets
        return secrets

    def without_key(self, reply: Reply) -> Reply:
        """Some gateways send their own error as the reply's text, and repeat the key in it."""
        if len(self._key) >= _SHORTEST_REAL_KEY and self._key in reply.text:
            return replace_reply(reply, text=reply.text.replace(self._key, MASK))
        return reply

    def advice(self, provider: Provider) -> str:
        """What to check when the credentials are refused."""
        variable = next(iter(provider.key_variables), "--header")
        if self._signer:
            return self._signer.advice
        if self._headers:
            return f"The call was refused; check {variable} and --header."
        if self._key:
            return f"The key was refused; check {variable}."
        return f"A key is needed; set {variable}."

    def permissions(self, entry: Provider, base_url: str | None) -> list[Permission]:
        """What the user must have allowed before a credential goes to an address that a run folder has recorded."""
        secrets = [name for name in entry.key_variables if os.environ.get(name)]
        if entry.signer:
            secrets.append("your cloud credentials")
        if self._headers:
            secrets.append("your --header values")
        if not (base_url and secrets):
            return []

        address = entry.address(base_url)
        url = URL(address)
        if is_loopback(url) or entry.is_own(address):
            return []
        named = os.environ.get(entry.url_variable)
        if named and url.origin() == URL(checked_url(named)).origin():
            return []
        return [Permission(f"--base-url {address}", f"send {secrets[0]} to {url.origin()}", entry.name)]
