"""Check a provider's base URL, and find the proxy that leads to it."""

import ipaddress
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from ...engine.errors import UsageError


def checked_url(text: str) -> str:
    """Return the base URL in one spelling, because it is part of every request's key.

    Raises:
        UsageError: It is no HTTP address, or it may hold a credential, which the run folder would record.
    """
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.user or url.password or url.query_string or url.fragment:
        raise UsageError("The base URL has a login or a query, which would be recorded; put the key in its variable.")
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError("The base URL must be an http or https address, such as http://localhost:8000/v1.")
    return str(url).rstrip("/")


def proxy_for(url: URL) -> str | None:
    """Return the proxy that the usual environment variables name for this address.

    aiohttp's own support for those variables would also read ~/.netrc, and would do so at every call.
    """
    if is_loopback(url) or proxy_bypass(url.host or ""):
        return None
    return getproxies().get(url.scheme)


def is_loopback(url: URL) -> bool:
    try:
        return ipaddress.ip_address(url.host or "").is_loopback
    except ValueError:
        return url.host == "localhost"
