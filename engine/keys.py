"""The key under which a reply is stored. Stored runs depend on these exact bytes.

The hashed stream is the conversation, then JSON of everything else. Its delimiters never occur in UTF-8, so no text can
imitate them, and prefix marks leave no trace in it.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from .request import Request, Span, canonical_json

_MESSAGE, _CONTENT, _CONTEXT = b"\xff", b"\xfe", b"\xfd"


def request_key(identity: Mapping[str, Any], request: Request) -> str:
    """The SHA-256 of all that can change the answer of the model with this identity."""
    return keyer(identity)(request)


def keyer(identity: Mapping[str, Any]) -> Callable[[Request], str]:
    """`request_key` for one model."""
    opening = _opening({"model": identity})
    return lambda request: _digest(opening, request).hex()


def digest(context: Mapping[str, Any], request: Request | None = None) -> bytes:
    if request is None:
        return hashlib.sha256(_CONTEXT + canonical_json(context).encode()).digest()
    return _digest(_opening(context), request)


def _opening(context: Mapping[str, Any]) -> bytes:
    """The JSON up to the settings, which sort last."""
    assert max(context) < "settings"
    return _CONTEXT + canonical_json(context)[:-1].encode() + b',"settings":'


def _digest(opening: bytes, request: Request) -> bytes:
    state = _after(request.spans[:-1]).copy()
    state.update(_encode(request.spans[-1]) + opening + request.settings_json.encode() + b"}")
    return state.digest()


@lru_cache(maxsize=256)
def _after(prefixes: tuple[Span, ...]) -> "hashlib._Hash":
    return hashlib.sha256(b"".join(map(_encode, prefixes)))


def _encode(span: Span) -> bytes:
    return b"".join(
        text.encode() if role is None else _MESSAGE + role.encode() + _CONTENT + text.encode() for role, text in span
    )
