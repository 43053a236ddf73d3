"""The key under which a reply is stored, and a compact index of keys.

Stored runs depend on the exact bytes that are hashed: the conversation, then JSON of everything else. The delimiters
never occur in UTF-8, so no text can imitate them, and where a prompt's prefixes end does not change its key.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .message import Span
from .request import Request, canonical_json

_MESSAGE, _CONTENT, _CONTEXT = b"\xff", b"\xfe", b"\xfd"
KEY = np.dtype("V32")
_SORTABLE = np.dtype("S32")
"""NumPy sorts and searches these fast, but drops their trailing zero bytes when it hands one out."""
_FEWEST_MERGED = 65_536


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
    state.update(_encode(request.spans[-1]) + opening + request.keyed_settings_json.encode() + b"}")
    return state.digest()


@lru_cache(maxsize=256)
def _after(prefixes: tuple[Span, ...]) -> "hashlib._Hash":
    return hashlib.sha256(b"".join(map(_encode, prefixes)))


def _encode(span: Span) -> bytes:
    return b"".join(
        text.encode() if role is None else _MESSAGE + role.encode() + _CONTENT + text.encode() for role, text in span
    )


Keys = NDArray[np.void]


def key_array(keys: Iterable[bytes]) -> Keys:
    return np.fromiter(keys, _SORTABLE).view(KEY)


def keys_in(column: pa.FixedSizeBinaryArray) -> Keys:
    return np.frombuffer(column.buffers()[1], KEY, len(column), KEY.itemsize * column.offset)


class KeyIndex:
    """Sorted arrays, and a dict of the newest entries. Numbers are 0 or more."""

    def __init__(self) -> None:
        self._keys, self._numbers = np.empty(0, _SORTABLE), np.empty(0, np.int64)
        self._newest: dict[bytes, int] = {}

    def get(self, key: bytes) -> int | None:
        if (number := self._newest.get(key)) is None and len(self._keys):
            at = self._keys.searchsorted(key)
            if at < len(self._keys) and self._keys[at] == key.rstrip(b"\0"):
                return int(self._numbers[at])
        return number

    def get_each(self, keys: Keys) -> NDArray[np.int64]:
        """-1 for a key that is absent."""
        self._merge()
        places, found = self._search(keys.view(_SORTABLE))
        numbers = np.full(len(keys), -1)
        numbers[found] = self._numbers[places[found]]
        return numbers

    def update(self, entries: Iterable[tuple[bytes, int]]) -> None:
        self._newest.update(entries)
        if len(self._newest) >= max(_FEWEST_MERGED, len(self._keys) // 8):
            self._merge()

    def entries(self) -> tuple[Keys, NDArray[np.int64]]:
        self._merge()
        return self._keys.view(KEY), self._numbers

    def _search(self, keys: NDArray[np.bytes_]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        places = self._keys.searchsorted(keys)
        found = places < len(self._keys)
        found[found] = self._keys[places[found]] == keys[found]
        return places, found

    def _merge(self) -> None:
        if self._newest:
            keys, numbers = np.fromiter(self._newest, _SORTABLE), np.fromiter(self._newest.values(), np.int64)
            order = keys.argsort()
            keys, numbers = keys[order], numbers[order]
            places, found = self._search(keys)
            self._numbers[places[found]] = numbers[found]
            self._keys = np.insert(self._keys, places[~found], keys[~found])
            self._numbers = np.insert(self._numbers, places[~found], numbers[~found])
            self._newest = {}
