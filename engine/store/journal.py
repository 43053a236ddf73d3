"""The append-only store of finished work: what its records are, and how they are written."""

import asyncio
import os
from collections import defaultdict
from dataclasses import fields
from enum import StrEnum
from functools import cache
from io import FileIO
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from ..errors import FatalError, describe
from ..request import Reply
from ..solving import Record
from .disk import make_folder, sync_folder, writing
from .manifest import FORMAT
from .segments import FRAME_RECORDS, Segments, encode_frame, new_segment


class Kind(StrEnum):
    REPLY = "reply"
    FINISHED = "finished-rows"
    """The rows of a finished item."""
    UNFINISHED = "unfinished-rows"
    """An item's rows so far, the last saying why there are no more. They count only while it is not FINISHED."""
    RESERVATION = "reservation"
    """The worst case of one attempt at a paid call, or 0 once it is known to be free."""
    BATCH = "batch"
    CACHE = "cache"
    FORMAT_2_FINISHED = "finished"
    FORMAT_2_UNFINISHED = "unfinished"
    FORMAT_1_ROWS = "rows"
    FORMAT_1_FAILURE = "failure"


EARLIER_ROWS = (Kind.FORMAT_2_FINISHED, Kind.FORMAT_2_UNFINISHED, Kind.FORMAT_1_ROWS, Kind.FORMAT_1_FAILURE)
"""The rows of earlier formats, newest first. Their replies were checked less strictly.

They are shown until the item is solved again from its stored replies, which the next command does.
"""

_KEY = ("key", pa.binary(32))
_ROWS = [_KEY, ("rows", pa.string())]
_SCORES = {"logprobs": pa.list_(pa.float64()), "top_logprobs": pa.map_(pa.string(), pa.float64())}
_NUMBERS: dict[object, pa.DataType] = {int | None: pa.int64(), float | None: pa.float64()}
REPLY_TYPES = {each.name: _SCORES.get(each.name, _NUMBERS.get(each.type, pa.string())) for each in fields(Reply)}
_REPLY = [(name, kind) for name, kind in REPLY_TYPES.items() if name not in ("key", "unsplit")]
_BILLING = [("saved_by_cache_usd", pa.float64()), ("saved_by_route_usd", pa.float64()), ("reservation", pa.binary())]
_FIELDS = {
    Kind.REPLY: [_KEY, *_BILLING, *_REPLY],
    Kind.FINISHED: _ROWS,
    Kind.UNFINISHED: _ROWS,
    Kind.RESERVATION: [_KEY, ("usd", pa.float64())],
    Kind.BATCH: [_KEY, ("batch", pa.large_string())],
    Kind.CACHE: [_KEY, ("cache", pa.string())],
}
_FORMAT_1_FIELDS = {
    Kind.REPLY: list(takewhile(lambda field: field[0] != "reasoning", _FIELDS[Kind.REPLY])),
    Kind.FORMAT_1_ROWS: _ROWS,
}
_FORMAT_2_FIELDS = {Kind.REPLY: _FIELDS[Kind.REPLY], Kind.FORMAT_2_FINISHED: _ROWS}
_FIELDS_BY_FORMAT = {1: _FORMAT_1_FIELDS, 2: _FORMAT_2_FIELDS, FORMAT: _FIELDS}
_MOST_QUEUED = 8192


@cache
def _frame_schema(kind: Kind, folder_format: int) -> pa.Schema:
    notes = {"kind": kind.value}
    if folder_format > 1:
        notes["format"] = str(folder_format)
    return pa.schema(_FIELDS_BY_FORMAT[folder_format][kind], notes)


class Journal(Segments):
    """Reads every segment in a folder, and writes to one new segment of its own."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._path: Path | None = None
        self._file: FileIO | None = None
        self._queued: defaultdict[tuple[Kind, int], list[Record]] = defaultdict(list)
        self._queue_synced = asyncio.Event()
        self._last_synced: asyncio.Event | None = None
        self._writer: asyncio.Task[None] | None = None
        self._failure: FatalError | None = None

    @property
    def is_behind(self) -> bool:
        """Whether a writer that need not wait for its own records should wait all the same."""
        return self._failure is not None or sum(map(len, self._queued.values())) >= _MOST_QUEUED

    def add(self, kind: Kind, key: bytes, record: Record, *, in_format: int = FORMAT) -> None:
        """Queue a record. Those that arrive during one sync share the next. A restored one keeps its format."""
        if self._failure is None:
            self._queued[kind, in_format].append({**record, "key": key})
            self._last_synced = self._queue_synced
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write_queued())

    async def synced(self) -> None:
        """Return once all that was queued so far is synced."""
        if self._last_synced is not None:
            await self._last_synced.wait()
        if self._failure is not None:
            raise self._failure

    async def put(self, kind: Kind, key: bytes, record: Record) -> None:
        self.add(kind, key, record)
        await self.synced()

    async def flush(self) -> None:
        if self._writer is not None:
            await asyncio.shield(self._writer)

    async def close(self) -> None:
        await self.flush()
        if self._file is not None:
            self._file.close()

    async def _write_queued(self) -> None:
        while self._queued:
            queued, synced = self._queued, self._queue_synced
            self._queued, self._queue_synced = defaultdict(list), asyncio.Event()
            try:
                if self._failure is None:  # After a failed sync, what the file holds is unknown: add nothing to it.
                    for frame in await asyncio.to_thread(self._append, queued):
                        self._index(*frame)
            except Exception as error:
                self._failure = FatalError(describe(error))
            synced.set()

    def _append(self, queued: dict[tuple[Kind, int], list[Record]]) -> list[tuple[Path, int, int, pa.RecordBatch]]:
        written = []
        with writing(self.folder):
            if self._path is None or self._file is None:
                make_folder(self.folder)
                self._path = new_segment(self.folder)
                self._file = FileIO(self._path, "x")
                sync_folder(self.folder)
            for (kind, folder_format), records in queued.items():
                schema = _frame_schema(kind, folder_format)
                for start in range(0, len(records), FRAME_RECORDS):
                    batch = pa.RecordBatch.from_pylist(records[start : start + FRAME_RECORDS], schema)
                    frame = encode_frame(batch)
                    written.append((self._path, self._file.tell(), len(frame), batch))
                    while frame:
                        frame = frame[self._file.write(frame) :]
            os.fsync(self._file.fileno())
        return written
