"""The three kinds of credential: a key from the environment, the user's own headers, and a cloud's signature."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Protocol

from yarl import URL

from ...engine.errors import UsageError

_RESERVED_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
_KEY = re.compile(r"[!-~]+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[!-~][\t -~]*")


class Signer(Protocol):
    """Signs each call with a cloud's own credentials."""

    advice: str
    """What the user should check when the signature is refused."""
    secrets: set[str]
    """Every secret that it has sent, so that error messages can mask them."""

    async def headers(self, method: str, url: URL, body: bytes) -> Mapping[str, str]:
        """Return the headers that authorize this call."""


def read_key(variables: Sequence[str]) -> str:
    """Return the API key in the first of these environment variables that is set, or an empty string."""
    for variable in variables:
        key = os.environ.get(variable, "").strip()
        if not key:
            continue
        if not _KEY.fullmatch(key):
            raise UsageError(f"{variable} holds a space or another character that no key has; set it again.")
        return key
    return ""


def checked_headers(given: Mapping[str, str]) -> dict[str, str]:
    """Return the user's headers with their names in lower case.

    No error message repeats a value. Nor does one repeat an invalid name, which may be a misplaced value.
    """
    if not isinstance(given, Mapping):
        raise UsageError('headers takes a dict, such as {"anthropic-workspace-id": "..."}.')

    headers = {}
    for name, value in given.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError("--header takes NAME:VALUE, and a name has no spaces.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise UsageError(f"The value of --header {name} must be printable ASCII, and not empty.")
        if name.lower() in _RESERVED_HEADERS:
            raise UsageError(f"--header cannot set {name}, which fanshot sets.")
        headers[name.lower()] = value.strip()
    return headers
