"""The journal, which is the append-only store of finished work: its kinds of record, and how they are written."""

import asyncio
import os
from collections import defaultdict
from dataclasses import fields
from enum import StrEnum
from functools import cache
from io import FileIO
from pathlib import Path

import pyarrow as pa

from ..errors import FatalError, describe
from ..reply import Reply
from ..solving import Record
from .disk import make_folder, sync_folder, writing
from .formats import FORMAT, migrations
from .frames import FRAME_RECORDS, encode_frame
from .segments import Segments, new_segment


class Kind(StrEnum):
    """The kinds of record. Within a kind, a key's latest record is the one that counts."""

    REPLY = "reply"
    """A model's reply, under its request's key."""
    FINISHED = "finished-rows"
    """The rows of a finished item, under the item's key."""
    UNFINISHED = "unfinished-rows"
    """An item's rows so far, of which the last says why there are no more. They count until it is FINISHED."""
    RESERVATION = "reservation"
    """The most that one attempt at a paid call can cost. If it leaves no reply, its known cost replaces that."""
    BATCH = "batch"
    """A batch at a provider."""
    CACHE = "cache"
    """An explicit cache at a provider."""


def _arrow_type(name: str, annotation: object) -> pa.DataType:
    if name == "logprobs":
        return pa.list_(pa.float64())
    if name == "is_greedy":
        return pa.list_(pa.bool_())
    if name == "top_logprobs":
        return pa.map_(pa.string(), pa.float64())
    if annotation == int | None:
        return pa.int64()
    if annotation == float | None:
        return pa.float64()
    return pa.string()


REPLY_TYPES = {field.name: _arrow_type(field.name, field.type) for field in fields(Reply)}
"""The Arrow type of each field of `Reply`."""

_KEY = ("key", pa.binary(32))
_BILLING = [("saved_by_cache_usd", pa.float64()), ("saved_by_route_usd", pa.float64()), ("reservation", pa.binary())]
_REPLY = [(name, kind) for name, kind in REPLY_TYPES.items() if name not in ("key", "unsplit")]
FIELDS: dict[str, list[tuple[str, pa.DataType]]] = {
    Kind.REPLY: [_KEY, *_BILLING, *_REPLY],
    Kind.FINISHED: [_KEY, ("rows", pa.string())],
    Kind.UNFINISHED: [_KEY, ("rows", pa.string())],
    Kind.RESERVATION: [_KEY, ("usd", pa.float64())],
    Kind.BATCH: [_KEY, ("batch", pa.large_string())],
    Kind.CACHE: [_KEY, ("cache", pa.string())],
}
"""The columns of each kind of record. Rows, batches and caches are held as JSON."""

_MAX_QUEUED_RECORDS = 8192

_Queued = dict[tuple[str, int], list[Record]]
"""Records that wait to be written, by their kind and format."""


@cache
def _frame_schema(kind: str, folder_format: int) -> pa.Schema:
    if folder_format < FORMAT:
        return migrations().frame_schema(str(kind), folder_format)
    return pa.schema(FIELDS[kind], {"kind": str(kind), "format": str(FORMAT)})


class Journal(Segments):
    """Reads every segment in a folder, and appends to one new segment of its own.

    `add` queues a record, and one task writes and syncs all that is queued. So the records that arrive during one sync
    share the next. After a failed write, what the file holds is unknown, and nothing more is added to it.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._path: Path | None = None
        self._file: FileIO | None = None
        self._queued: _Queued = defaultdict(list)
        self._queue_synced = asyncio.Event()
        """It is set once the records that are queued now have been synced."""
        self._last_synced: asyncio.Event | None = None
        """The same event for the latest record, which may already be on its way to the disk."""
        self._writer: asyncio.Task[None] | None = None
        self._failure: FatalError | None = None

    @property
    def is_behind(self) -> bool:
        """Whether a writer that need not wait for its own records should wait all the same."""
        return self._failure is not None or sum(map(len, self._queued.values())) >= _MAX_QUEUED_RECORDS

    def add(self, kind: str, key: bytes, record: Record, *, in_format: int = FORMAT) -> None:
        """Queue a record. `in_format` is for one that is restored from the results of an earlier format."""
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
        """Add a record, and return once it is synced."""
        self.add(kind, key, record)
        await self.synced()

    async def flush(self) -> None:
        """Wait for the queued records to be written. Unlike `synced`, this raises no error and survives cancelling."""
        if self._writer is not None:
            await asyncio.shield(self._writer)

    async def close(self) -> None:
        await self.flush()
        if self._file is not None:
            self._file.close()

    async def _write_queued(self) -> None:
        while self._queued:
            queued = self._queued
            synced = self._queue_synced
            self._queued = defaultdict(list)
            self._queue_synced = asyncio.Event()
            try:
                if self._failure is None:
                    for frame in await asyncio.to_thread(self._append, queued):
                        self._index(*frame)
            except Exception as error:
                self._failure = FatalError(describe(error))
            synced.set()

    def _append(self, queued: _Queued) -> list[tuple[Path, int, int, pa.RecordBatch]]:
        """Write and sync the records, and return each frame's segment, offset, length and content, for the index."""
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
