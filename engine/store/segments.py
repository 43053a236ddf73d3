"""The journal's segment files, and reading them. Memory holds only keys and where their records lie.

A segment is a series of frames, each a marker, a length, a checksum and one Arrow batch. A bare Arrow stream would not
do: damaged, it reads back as wrong rows or crashes the process, so pyarrow sees only bytes whose checksum holds.
"""

import errno
import mmap
import os
import secrets
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import FatalError
from ..keys import KeyIndex, Keys, key_array, keys_in
from ..solving import Record
from .manifest import FORMAT

FRAME_RECORDS = 256
"""The most records in a frame, and so the most that one damaged byte costs."""
MARKER = b"\xfffanshot"  # Not UTF-8, so no stored text holds it.
_HEADER = struct.Struct("<8sII")
_CHUNK_KEYS = 16_384
_VANISHED = (errno.ENOENT, errno.ESTALE)


def encode_frame(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    payload: bytes = sink.getvalue().to_pybytes()
    return _HEADER.pack(MARKER, len(payload), _checksum(payload)) + payload


def scan_frames(path: Path, start: int = 0) -> Iterator[tuple[int, int, pa.RecordBatch]]:
    """Each sound frame's offset, size and batch. After damage, reading goes on at the next marker."""
    with path.open("rb") as file:
        offset, end = start, file.seek(0, os.SEEK_END)
        while 0 <= offset <= end - _HEADER.size:
            file.seek(offset)
            marker, length, _ = _HEADER.unpack(header := file.read(_HEADER.size))
            size = _HEADER.size + length
            batch = _decode(header + file.read(length)) if marker == MARKER and offset + size <= end else None
            if batch is None:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    offset = data.find(MARKER, offset + 1)
            else:
                yield offset, size, batch
                offset += size


def read_frame(path: Path, offset: int, size: int) -> pa.RecordBatch | None:
    """The batch of a frame seen before, or None if it has been damaged since."""
    with path.open("rb") as file:
        file.seek(offset)
        return _decode(file.read(size))


def _decode(frame: bytes) -> pa.RecordBatch | None:
    payload = frame[_HEADER.size :]
    if frame[: _HEADER.size] != _HEADER.pack(MARKER, len(payload), _checksum(payload)):
        return None
    return pa.ipc.open_stream(payload).read_next_batch()


def _checksum(payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(struct.pack("<I", len(payload))))


def segment_files(folder: Path) -> dict[Path, os.stat_result]:
    """Oldest first."""
    files = {}
    for path in sorted(folder.glob("*.journal")):
        with suppress(FileNotFoundError):
            files[path] = path.stat()
    return files


def new_segment(folder: Path) -> Path:
    """The path for a new segment, which sorts last and names its process."""
    numbers = (path.name.partition("-")[0] for path in folder.glob("*.journal"))
    number = 1 + max((int(digits) for digits in numbers if digits.isdecimal()), default=-1)
    return folder / f"{number:06}-{os.getpid()}-{secrets.token_hex(4)}.journal"


@dataclass
class Extent:
    """What has been read of one segment."""

    end: int = 0
    frames: int = 0
    records: int = 0


class Segments:
    """An index of a journal's records. It takes no lock, and reloads if a compaction replaces segments under it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cached_frame = lru_cache(maxsize=64)(read_frame)
        self.reload()

    def reload(self) -> None:
        self.extents: defaultdict[Path, Extent] = defaultdict(Extent)
        self._frames: list[tuple[Path, int, int]] = []
        self._places: defaultdict[str, KeyIndex] = defaultdict(KeyIndex)
        """By kind, where each key's latest record is: frame * FRAME_RECORDS + row."""
        self._frame_formats: list[int] = []
        self.oldest_format = FORMAT
        self.catch_up()

    def catch_up(self) -> None:
        """Read what other processes have added. A writer flushes first, so that none of its records is read twice."""
        paths = sorted(self.folder.glob("*.journal"))
        try:
            for path in paths:
                for frame in scan_frames(path, self.extents[path].end):
                    self._index(path, *frame)
        except OSError as error:
            self._recover(error, path)

    def has(self, kind: str, key: bytes) -> bool:
        return self._places[kind].get(key) is not None

    def has_each(self, kind: str, keys: Keys) -> NDArray[np.bool_]:
        return self._places[kind].get_each(keys) >= 0

    def format_of(self, kind: str, key: bytes) -> int | None:
        """The folder format in which this key's latest record was written, or None if it has no record."""
        place = self._places[kind].get(key)
        if place is None:
            return None
        return self._frame_formats[place // FRAME_RECORDS]

    def count(self, kind: str) -> int:
        return len(self._places[kind].entries()[0])

    def get(self, kind: str, key: bytes) -> Record | None:
        while (place := self._places[kind].get(key)) is not None:
            frame, row = divmod(place, FRAME_RECORDS)
            try:
                batch = self._cached_frame(*self._frames[frame])
            except OSError as error:
                self._recover(error, self._frames[frame][0])
            else:
                return None if batch is None else batch.slice(row, 1).to_pylist()[0]
        return None

    def get_many(self, kind: str, keys: Iterable[bytes]) -> dict[bytes, Record]:
        return {record["key"]: record for batch in self.batches(kind, key_array(keys)) for record in batch.to_pylist()}

    def latest(self, kind: str) -> Iterator[Record]:
        return (record for batch in self.batches(kind) for record in batch.to_pylist())

    def batches(self, kind: str, keys: Keys | None = None) -> Iterator[pa.RecordBatch]:
        """The records that exist among these keys, or else every key's."""
        if keys is None:
            keys, places = self._places[kind].entries()
            keys = keys[places.argsort()]
        for start in range(0, len(keys), _CHUNK_KEYS):
            yield from self._read(kind, keys[start : start + _CHUNK_KEYS])

    def keys_within(self, paths: Iterable[Path]) -> dict[str, Keys]:
        """By kind, those whose latest record is in one of these segments, in the order of writing."""
        chosen, within = set(paths), {}
        frames = np.array([path in chosen for path, _, _ in self._frames], bool)
        for kind, index in self._places.items():
            keys, places = index.entries()
            order = places.argsort()
            within[kind] = keys[order[frames[places[order] // FRAME_RECORDS]]]
        return within

    def _index(self, path: Path, offset: int, size: int, batch: pa.RecordBatch) -> None:
        extent, first = self.extents[path], len(self._frames) * FRAME_RECORDS
        extent.end, extent.frames, extent.records = offset + size, extent.frames + 1, extent.records + len(batch)
        self._frames.append((path, offset, size))
        keys, notes = keys_in(batch["key"]).tolist(), batch.schema.metadata
        self._places[notes[b"kind"].decode()].update(zip(keys, count(first)))
        frame_format = int(notes.get(b"format", 1))
        self._frame_formats.append(frame_format)
        self.oldest_format = min(self.oldest_format, frame_format)

    def _read(self, kind: str, keys: Keys) -> list[pa.RecordBatch]:
        places, batches = np.unique(self._places[kind].get_each(keys)), []
        for frame, group in groupby(places[places >= 0].tolist(), lambda place: place // FRAME_RECORDS):
            rows = [place % FRAME_RECORDS for place in group]
            try:
                batch = self._cached_frame(*self._frames[frame])
            except OSError as error:
                self._recover(error, self._frames[frame][0])
                return self._read(kind, keys)
            if batch is not None:
                batches.append(batch if len(rows) == len(batch) else batch.take(rows))
        return batches

    def _recover(self, error: OSError, path: Path) -> None:
        if error.errno not in _VANISHED or path in self.folder.glob("*.journal"):
            raise FatalError(f"Cannot read {path} ({error.strerror}); mend that, then try again.") from error
        self.reload()
