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

_BEFORE_ROLE = b"\xff"
_BEFORE_CONTENT = b"\xfe"
_BEFORE_CONTEXT = b"\xfd"

KEY = np.dtype("V32")
"""A key's 32 bytes in an array."""
Keys = NDArray[np.void]
_SORTABLE = np.dtype("S32")
"""The same bytes in a type that NumPy sorts and searches fast. It drops the trailing zeros of a key it returns."""
_MIN_MERGED_KEYS = 65_536


def request_key(identity: Mapping[str, Any], request: Request) -> str:
    """Return a request's key for the model with this identity: the SHA-256 of all that can change the answer."""
    return keyer(identity)(request)


def keyer(identity: Mapping[str, Any]) -> Callable[[Request], str]:
    """Return `request_key` for one model, whose identity is then encoded only once."""
    context_bytes = _context_before_settings({"model": identity})
    return lambda request: _request_digest(request, context_bytes).hex()


def digest(context: Mapping[str, Any], request: Request | None = None) -> bytes:
    """Return the SHA-256 of some JSON, together with a request if one is given."""
    if request is None:
        return hashlib.sha256(_BEFORE_CONTEXT + canonical_json(context).encode()).digest()
    return _request_digest(request, _context_before_settings(context))


def _context_before_settings(context: Mapping[str, Any]) -> bytes:
    """Return the JSON of a context up to the value of its last field, `settings`, which differs by request."""
    assert max(context) < "settings"
    without_closing_brace = canonical_json(context)[:-1]
    return _BEFORE_CONTEXT + without_closing_brace.encode() + b',"settings":'


def _request_digest(request: Request, context_bytes: bytes) -> bytes:
    state = _hash_of_prefixes(request.spans[:-1]).copy()
    state.update(_span_bytes(request.spans[-1]) + context_bytes + request.keyed_settings_json.encode() + b"}")
    return state.digest()


@lru_cache(maxsize=256)
def _hash_of_prefixes(prefixes: tuple[Span, ...]) -> "hashlib._Hash":
    """Return the state of the hash after a shared prefix, so that a long one is hashed only once."""
    return hashlib.sha256(b"".join(map(_span_bytes, prefixes)))


def _span_bytes(span: Span) -> bytes:
    parts = []
    for role, text in span:
        if role is not None:
            parts.append(_BEFORE_ROLE + role.encode() + _BEFORE_CONTENT)
        parts.append(text.encode())
    return b"".join(parts)


def key_array(keys: Iterable[bytes]) -> Keys:
    return np.fromiter(keys, _SORTABLE).view(KEY)


def keys_in(column: pa.FixedSizeBinaryArray) -> Keys:
    """Return an Arrow column of keys as an array, without copying it."""
    return np.frombuffer(column.buffers()[1], KEY, len(column), KEY.itemsize * column.offset)


class KeyIndex:
    """Maps keys to numbers from 0 up, in 40 bytes an entry.

    Entries are held in sorted arrays. New ones wait in a dict until there are enough to merge.
    """

    def __init__(self) -> None:
        self._keys = np.empty(0, _SORTABLE)
        self._numbers = np.empty(0, np.int64)
        self._newest: dict[bytes, int] = {}

    def get(self, key: bytes) -> int | None:
        """Return a key's number, or None if the key is absent."""
        number = self._newest.get(key)
        if number is not None or len(self._keys) == 0:
            return number
        place = self._keys.searchsorted(key)
        if place < len(self._keys) and self._keys[place] == key.rstrip(b"\0"):
            return int(self._numbers[place])
        return None

    def get_each(self, keys: Keys) -> NDArray[np.int64]:
        """Return each key's number, or -1 for a key that is absent."""
        self._merge()
        places, is_found = self._search(keys.view(_SORTABLE))
        numbers = np.full(len(keys), -1)
        numbers[is_found] = self._numbers[places[is_found]]
        return numbers

    def update(self, entries: Iterable[tuple[bytes, int]]) -> None:
        """Add keys with their numbers. A key that is there already gets the new number."""
        self._newest.update(entries)
        if len(self._newest) >= max(_MIN_MERGED_KEYS, len(self._keys) // 8):
            self._merge()

    def entries(self) -> tuple[Keys, NDArray[np.int64]]:
        """Return all the keys in sorted order, and their numbers."""
        self._merge()
        return self._keys.view(KEY), self._numbers

    def _search(self, keys: NDArray[np.bytes_]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Return the place where each key belongs in the sorted array, and whether it is there."""
        places = self._keys.searchsorted(keys)
        is_inside = places < len(self._keys)
        is_found = np.zeros(len(keys), bool)
        is_found[is_inside] = self._keys[places[is_inside]] == keys[is_inside]
        return places, is_found

    def _merge(self) -> None:
        if not self._newest:
            return
        keys = np.fromiter(self._newest, _SORTABLE)
        order = keys.argsort()
        keys = keys[order]
        numbers = np.fromiter(self._newest.values(), np.int64)[order]

        places, is_found = self._search(keys)
        self._numbers[places[is_found]] = numbers[is_found]
        self._keys = np.insert(self._keys, places[~is_found], keys[~is_found])
        self._numbers = np.insert(self._numbers, places[~is_found], numbers[~is_found])
        self._newest = {}
