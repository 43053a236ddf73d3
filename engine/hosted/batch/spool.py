"""The requests that wait to go in a batch. Their text waits on disk, where each prefix is stored once."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...message import Span
from ...request import Request
from ...streaming.scratch import ScratchList
from ..prepared import PreparedRequest


class Spool:
    """Requests in temporary files. They need not survive a crash, because replaying the items adds them again."""

    def __init__(self, folder: Path) -> None:
        """The files go in `folder`, because the system's temporary folder may be too small."""
        self._spans: ScratchList[Span] = ScratchList(folder=folder)
        """The last span of each prefix."""
        self._span_indexes: dict[str, int] = {}
        self._read_span = lru_cache(maxsize=256)(self._spans.__getitem__)

        self._tails: ScratchList[tuple[Span, dict[str, Any]]] = ScratchList(folder=folder)
        """The last span and the settings of each request."""
        self._tail_indexes: dict[str, int] = {}
        self._groups: dict[str, dict[str, PreparedRequest]] = {}
        """The requests by prefix group, and within a group by key."""

    def __contains__(self, key: str) -> bool:
        return key in self._tail_indexes

    def __len__(self) -> int:
        return len(self._tail_indexes)

    def groups(self) -> list[list[PreparedRequest]]:
        """Return the waiting requests, grouped by their first prefix, in order of arrival."""
        return [list(group.values()) for group in self._groups.values()]

    def add(self, request: Request, prepared: PreparedRequest) -> None:
        *shared_spans, last_span = request.spans
        for prefix, span in zip(prepared.prompt.prefixes, shared_spans, strict=True):
            if prefix.id not in self._span_indexes:
                self._span_indexes[prefix.id] = self._spans.append(span)
        self._tail_indexes[prepared.key] = self._tails.append((last_span, dict(request.settings)))

        group = self._groups.setdefault(prepared.prefix_group, {})
        group[prepared.key] = prepared

    def read(self, prepared: PreparedRequest) -> Request:
        """Load a waiting request with its text."""
        spans = [self._read_span(self._span_indexes[prefix.id]) for prefix in prepared.prompt.prefixes]
        last_span, settings = self._tails[self._tail_indexes[prepared.key]]
        return Request.from_spans([*spans, last_span], settings)

    def remove(self, requests: Iterable[PreparedRequest]) -> None:
        for prepared in requests:
            del self._tail_indexes[prepared.key]
            group = self._groups[prepared.prefix_group]
            del group[prepared.key]
            if not group:
                del self._groups[prepared.prefix_group]
