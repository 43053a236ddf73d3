"""Keeps the text of prefixes and of items' tails in a scratch file."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from ..message import Piece, Span
from ..streaming.scratch import ScratchList

# Neither byte occurs in UTF-8, so no text can imitate them.
_PIECE_START = b"\xff"
_ROLE_END = b"\xfe"
_MAX_CACHED_BYTES = 16 << 20


class SpanList(ScratchList[Span]):
    """A list of spans in a scratch file, with a cache of the prefixes that were used last."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        super().__init__(spans)
        self._cache: dict[int, Span] = {}
        self._cached_bytes = 0

    def prefix(self, index: int) -> Span:
        """Return a span through the cache, so that the requests in flight hold one copy of their prefix."""
        if index not in self._cache:
            if self._cached_bytes > _MAX_CACHED_BYTES:
                self._cache = {}
                self._cached_bytes = 0
            self._cache[index] = self[index]
            self._cached_bytes += self.size_bytes(index)
        return self._cache[index]

    def encode(self, value: Span) -> bytes:
        return _encode(value)

    def decode(self, content: bytes | bytearray) -> Span:
        pieces = []
        for encoded_piece in content.split(_PIECE_START)[1:]:
            role, has_role, text = encoded_piece.rpartition(_ROLE_END)
            if has_role:
                pieces.append(Piece(role.decode(), text.decode()))
            else:
                pieces.append(Piece(None, text.decode()))
        return tuple(pieces)


@lru_cache(maxsize=256)  # The same prefix comes with request after request.
def span_digest(span: Span) -> bytes:
    """Return a hash that stands for the span where holding its text would take too much memory."""
    return hashlib.sha256(_encode(span)).digest()


def _encode(span: Span) -> bytes:
    encoded_pieces = []
    for role, text in span:
        if role is None:
            encoded_pieces.append(_PIECE_START + text.encode())
        else:
            encoded_pieces.append(_PIECE_START + role.encode() + _ROLE_END + text.encode())
    return b"".join(encoded_pieces)
