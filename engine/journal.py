"""The append-only store of finished work. Memory holds only keys and where their records lie."""

import asyncio
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from io import FileIO
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from .disk import make_folder, sync_folder, writing
from .errors import FatalError, describe
from .frames import encode_frame, read_frame, scan_frames

Record = dict[str, Any]


class Kind(StrEnum):
    REPLY = "reply"
    ROWS = "rows"
    """The rows of a finished item."""
    FAILURE = "failure"
    """An item's rows so far, the last saying why there are no more. They count only while it has no ROWS."""
    RESERVATION = "reservation"
    """The worst case of one attempt at a paid call, or 0 once it is known to be free."""
    BATCH = "batch"


_KEY = ("key", pa.binary(32))
_ROWS = [_KEY, ("rows", pa.string())]
_FIELDS = {
    Kind.REPLY: [
        _KEY,
        ("text", pa.string()),
        ("finish_reason", pa.string()),
        ("prompt_tokens", pa.int64()),
        ("cached_tokens", pa.int64()),
        ("output_tokens", pa.int64()),
        ("cost_usd", pa.float64()),
        ("cache_write_tokens", pa.int64()),
        ("reasoning_tokens", pa.int64()),
        ("route", pa.string()),
        ("dropped_settings", pa.string()),
        ("logprobs", pa.list_(pa.float64())),
        ("top_logprobs", pa.map_(pa.string(), pa.float64())),
        ("saved_by_cache_usd", pa.float64()),
        ("saved_by_route_usd", pa.float64()),
        ("reservation", pa.binary()),
    ],
    Kind.ROWS: _ROWS,
    Kind.FAILURE: _ROWS,
    Kind.RESERVATION: [_KEY, ("usd", pa.float64())],
    Kind.BATCH: [_KEY, ("batch", pa.large_string())],
}
_SCHEMAS = {kind: pa.schema(fields, metadata={"kind": kind.value}) for kind, fields in _FIELDS.items()}
_FRAME_RECORDS = 256
"""The most records in a frame, and so the most that one damaged byte costs."""
_MOST_QUEUED = 8192


class Journal:
    """Reads every segment in a folder, and writes to one new segment of its own. The latest record of a key counts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._frames: list[tuple[Path, int, int]] = []
        self._places: defaultdict[str, dict[bytes, int]] = defaultdict(dict)
        self._cached_frame = lru_cache(maxsize=64)(read_frame)
        segments = sorted(folder.glob("*.journal"))
        for path in segments:
            for offset, size, batch in scan_frames(path):
                self._index(path, offset, size, batch)

        self._path = folder / f"{len(segments):06}-{secrets.token_hex(4)}.journal"
        self._file: FileIO | None = None
        self._queued: defaultdict[Kind, list[Record]] = defaultdict(list)
        self._queue_synced = asyncio.Event()
        self._last_synced: asyncio.Event | None = None
        self._writer: asyncio.Task[None] | None = None
        self._failure: FatalError | None = None

    @property
    def is_behind(self) -> bool:
        """Whether a writer that need not wait for its own records should wait all the same."""
        return self._failure is not None or sum(map(len, self._queued.values())) >= _MOST_QUEUED

    def has(self, kind: Kind, key: bytes) -> bool:
        return key in self._places[kind]

    def count(self, kind: Kind) -> int:
        return len(self._places[kind])

    def get(self, kind: Kind, key: bytes) -> Record | None:
        return self.get_many(kind, [key]).get(key)

    def get_many(self, kind: Kind, keys: Iterable[bytes]) -> dict[bytes, Record]:
        """The records that exist among these, reading each frame once."""
        places = self._places[kind]
        return {record["key"]: record for record in self._read(places[key] for key in keys if key in places)}

    def latest(self, kind: Kind) -> Iterator[Record]:
        """Every key's record."""
        return self._read(self._places[kind].values())

    def frames(self, kind: Kind) -> Iterator[pa.RecordBatch]:
        """In bulk, for a kind whose keys are written once."""
        for frame in sorted({place // _FRAME_RECORDS for place in self._places[kind].values()}):
            if (batch := read_frame(*self._frames[frame])) is not None:
                yield batch

    def add(self, kind: Kind, key: bytes, record: Record) -> None:
        """Queue a record. Those that arrive during one sync share the next."""
        if self._failure is None:
            self._queued[kind].append({**record, "key": key})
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
                        self._index(self._path, *frame)
            except Exception as error:
                self._failure = FatalError(describe(error))
            synced.set()

    def _append(self, queued: dict[Kind, list[Record]]) -> list[tuple[int, int, pa.RecordBatch]]:
        written = []
        with writing(self._folder):
            if self._file is None:
                make_folder(self._folder)
                self._file = FileIO(self._path, "x")
                sync_folder(self._folder)
            for kind, records in queued.items():
                for start in range(0, len(records), _FRAME_RECORDS):
                    batch = pa.RecordBatch.from_pylist(records[start : start + _FRAME_RECORDS], _SCHEMAS[kind])
                    frame = encode_frame(batch)
                    written.append((self._file.tell(), len(frame), batch))
                    while frame:
                        frame = frame[self._file.write(frame) :]
            os.fsync(self._file.fileno())
        return written

    def _index(self, path: Path, offset: int, size: int, batch: pa.RecordBatch) -> None:
        first = len(self._frames) * _FRAME_RECORDS
        self._frames.append((path, offset, size))
        places = self._places[batch.schema.metadata[b"kind"].decode()]
        places.update((key, first + row) for row, key in enumerate(batch["key"].to_pylist()))

    def _read(self, places: Iterable[int]) -> Iterator[Record]:
        for frame, group in groupby(sorted(places), lambda place: place // _FRAME_RECORDS):
            rows = [place % _FRAME_RECORDS for place in group]
            if (batch := self._cached_frame(*self._frames[frame])) is not None:
                records = batch.slice(rows[0], rows[-1] - rows[0] + 1).to_pylist()
                yield from (records[row - rows[0]] for row in rows)
