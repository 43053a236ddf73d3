"""The connection to a provider, and the credentials that go with its calls."""

import os
from collections.abc import Callable, Mapping, Sequence

from yarl import URL

from ...engine.backend import Permission
from ...engine.errors import FanshotError, UsageError
from ...engine.reply import Reply, replace_reply
from .addresses import checked_url, is_loopback
from .client import HttpClient
from .clouds import AwsSigner, aws_tls
from .credentials import Signer, checked_headers, read_key
from .errors import ErrorResponse
from .masking import MASK
from .provider import Provider

_MIN_REAL_KEY_CHARS = 20
"""A shorter key is a placeholder such as `EMPTY` or `ollama`, which a reply may hold as an ordinary word."""


class Connection:
    """Holds one backend's credentials and HTTP client. Neither is needed until `open` is called."""

    def __init__(self, headers: Mapping[str, str], recorded_names: Sequence[str], timeout: float | None) -> None:
        """Check the user's headers.

        Args:
            headers: The headers to send with every call.
            recorded_names: The names of the headers that an earlier command sent. Their values are never recorded, so
                the user must give them again.
            timeout: The user's time limit for a call, in seconds.
        """
        self._headers = checked_headers(headers)
        self._missing_headers = [name for name in recorded_names if name not in self._headers]
        self.header_names = sorted({*self._headers, *recorded_names})
        self._timeout = timeout
        self._key = ""
        self._signer: Signer | None = None
        self._http: HttpClient | None = None
        self._client_at: Callable[[str], HttpClient]

    def open(self, provider: Provider, explain: Callable[[ErrorResponse], FanshotError]) -> None:
        """Read the credentials and make the client, without calling the provider. `explain` classifies errors."""
        self._key = read_key(provider.key_variables)
        if self._missing_headers:
            raise UsageError(
                f"This run sends a header, which is not recorded; add --header {self._missing_headers[0]}:VALUE."
            )

        has_credential = bool(self._key or self._headers.keys() & {"authorization", provider.key_header})
        if provider.signer and not has_credential:
            self._signer = provider.signer(provider.url)
        elif not has_credential and provider.is_own(provider.url):
            raise UsageError(
                f"There is no key for this provider; set {provider.key_variables[0]}. --dry-run needs none."
            )

        headers = provider.headers(self._key) | self._headers
        tls = None
        if provider.signer is AwsSigner:
            tls = aws_tls()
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
        """Everything that an error message must not repeat."""
        secrets = {self._key, *self._headers.values()}
        if self._signer:
            secrets |= self._signer.secrets
        return secrets

    def without_key(self, reply: Reply) -> Reply:
        """Mask the key in a reply's text. Some gateways send their own error as the text, and repeat the key in it."""
        if len(self._key) >= _MIN_REAL_KEY_CHARS and self._key in reply.text:
            return replace_reply(reply, text=reply.text.replace(self._key, MASK))
        return reply

    def advice(self, provider: Provider) -> str:
        """Return what the user should check when the credentials are refused."""
        if self._signer:
            return self._signer.advice

        variable = "--header"
        if provider.key_variables:
            variable = provider.key_variables[0]
        if self._headers:
            return f"The call was refused; check {variable} and --header."
        if self._key:
            return f"The key was refused; check {variable}."
        return f"A key is needed; set {variable}."

    def permissions(self, provider: Provider, base_url: str | None) -> list[Permission]:
        """Return what the user must allow before a credential goes to an address that a run folder has recorded."""
        secrets = [name for name in provider.key_variables if os.environ.get(name)]
        if provider.signer:
            secrets.append("your cloud credentials")
        if self._headers:
            secrets.append("your --header values")
        if not (base_url and secrets):
            return []

        address = provider.address(base_url)
        url = URL(address)
        if is_loopback(url) or provider.is_own(address):
            return []
        address_in_environment = os.environ.get(provider.url_variable)
        if address_in_environment and url.origin() == URL(checked_url(address_in_environment)).origin():
            return []
        return [Permission(f"--base-url {address}", f"send {secrets[0]} to {url.origin()}", provider.name)]
