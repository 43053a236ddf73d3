"""Requests that wait for a batch. Their text waits on disk, and each prefix is held once."""

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from ..request import Piece, Request, Span
from ..store.disk import writing
from .prompts import Outgoing


class Spool:
    """A temporary file of requests. It need not survive a crash: replaying the items fills it again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._places: dict[str, tuple[int, int]] = {}
        self._groups: dict[str, dict[str, Outgoing]] = {}
        self._spans: dict[str, Span] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __len__(self) -> int:
        return len(self._places)

    def groups(self) -> list[list[Outgoing]]:
        return [list(group.values()) for group in self._groups.values()]

    def add(self, request: Request, outgoing: Outgoing) -> None:
        *spans, tail = request.spans
        self._spans.update(zip((prefix.id for prefix in outgoing.prompt.prefixes), spans, strict=True))
        content = json.dumps([tail, request.settings]).encode()
        with writing(self._folder):
            self._file = self._file or self.scratch_file()
            self._places[outgoing.key] = self._file.seek(0, os.SEEK_END), len(content)
            self._file.write(content)
        self._groups.setdefault(group_of(outgoing), {})[outgoing.key] = outgoing

    def read(self, outgoing: Outgoing) -> Request:
        assert self._file is not None
        offset, size = self._places[outgoing.key]
        self._file.seek(offset)
        tail, settings = json.loads(self._file.read(size))
        spans = [self._spans[prefix.id] for prefix in outgoing.prompt.prefixes]
        return Request.from_spans([*spans, tuple(Piece(*piece) for piece in tail)], settings)

    def remove(self, requests: Iterable[Outgoing]) -> None:
        for outgoing in requests:
            group = self._groups[group_of(outgoing)]
            del self._places[outgoing.key], group[outgoing.key]
            if not group:
                del self._groups[group_of(outgoing)]

    def scratch_file(self) -> BinaryIO:
        """A nameless file in the run folder, since the system's temporary folder may be small."""
        return tempfile.TemporaryFile(dir=self._folder)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def group_of(outgoing: Outgoing) -> str:
    """Requests of one group should go in one batch."""
    prefixes = outgoing.breakpoints or outgoing.prompt.prefixes
    return prefixes[0].id if prefixes else outgoing.key
