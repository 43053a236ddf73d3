"""Finds and reads the records in the journal's segment files. Memory holds only the keys and where their records lie.

Each process that writes to a journal appends to a segment of its own. `frames.py` describes what a segment holds.
"""

import errno
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import FatalError
from ..keys import KeyIndex, Keys, key_array, keys_in
from ..solving import Record
from .formats import FORMAT
from .frames import FRAME_RECORDS, read_frame, scan_frames

_SEGMENT_PATTERN = "*.journal"
_KEYS_PER_READ = 16_384
_CACHED_FRAMES = 64
_FILE_VANISHED = (errno.ENOENT, errno.ESTALE)


def segment_files(folder: Path) -> dict[Path, os.stat_result]:
    """Return the journal's segments, oldest first, each with its status from the file system."""
    files = {}
    for path in sorted(folder.glob(_SEGMENT_PATTERN)):
        with suppress(FileNotFoundError):  # A compaction may have removed it.
            files[path] = path.stat()
    return files


def new_segment(folder: Path) -> Path:
    """Return the path for a new segment, which sorts after all others and has this process's id in its name."""
    last_number = -1
    for path in folder.glob(_SEGMENT_PATTERN):
        digits = path.name.partition("-")[0]
        if digits.isdecimal():
            last_number = max(last_number, int(digits))
    return folder / f"{last_number + 1:06}-{os.getpid()}-{secrets.token_hex(4)}.journal"


@dataclass
class SegmentProgress:
    """How much of one segment has been indexed."""

    end_offset: int = 0
    frames: int = 0
    records: int = 0


class _FrameEntry(NamedTuple):
    """What the index knows of a frame."""

    path: Path
    offset: int
    size_bytes: int
    folder_format: int


class Segments:
    """An index of a journal's records, by kind and key. A key's latest record replaces its earlier ones.

    It takes no lock. If a compaction replaces the segments while it is reading, it indexes them again.

    A record's place is its frame's number times `FRAME_RECORDS`, plus its row in that frame. So places ascend in the
    order of writing.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read_cached_frame = lru_cache(maxsize=_CACHED_FRAMES)(read_frame)
        self.reload()

    def reload(self) -> None:
        """Forget the index, and build it again from the files."""
        self.progress: defaultdict[Path, SegmentProgress] = defaultdict(SegmentProgress)
        self.oldest_format = FORMAT
        """The earliest folder format in which any record was written."""
        self._frames: list[_FrameEntry] = []
        self._places: defaultdict[str, KeyIndex] = defaultdict(KeyIndex)
        """By kind, the place of each key's latest record."""
        self.catch_up()

    def catch_up(self) -> None:
        """Index what other processes have added. A writer must flush first, or its own records are indexed twice."""
        for path in sorted(self.folder.glob(_SEGMENT_PATTERN)):
            try:
                for frame in scan_frames(path, self.progress[path].end_offset):
                    self._index(path, frame.offset, frame.size_bytes, frame.batch)
            except OSError as error:
                self._reload_if_compacted(error, path)
                return

    def has(self, kind: str, key: bytes) -> bool:
        return self._places[kind].get(key) is not None

    def has_each(self, kind: str, keys: Keys) -> NDArray[np.bool_]:
        return self._places[kind].get_each(keys) >= 0

    def count(self, kind: str) -> int:
        """Return the number of keys that have a record of this kind."""
        keys, _ = self._places[kind].entries()
        return len(keys)

    def format_of(self, kind: str, key: bytes) -> int | None:
        """Return the folder format in which this key's latest record was written, or None if it has no record."""
        place = self._places[kind].get(key)
        if place is None:
            return None
        return self._frames[place // FRAME_RECORDS].folder_format

    def get(self, kind: str, key: bytes) -> Record | None:
        """Return this key's latest record, or None if it has none or that record has been damaged."""
        place = self._places[kind].get(key)
        if place is None:
            return None

        frame_number, row = divmod(place, FRAME_RECORDS)
        frame = self._frames[frame_number]
        try:
            batch = self._read_cached_frame(frame.path, frame.offset, frame.size_bytes)
        except OSError as error:
            self._reload_if_compacted(error, frame.path)
            return self.get(kind, key)

        if batch is None:
            return None
        record: Record = batch.slice(row, 1).to_pylist()[0]
        return record

    def get_many(self, kind: str, keys: Iterable[bytes]) -> dict[bytes, Record]:
        """Return the latest record of each of these keys that has one."""
        records = {}
        for batch in self.batches(kind, key_array(keys)):
            for record in batch.to_pylist():
                records[record["key"]] = record
        return records

    def latest(self, kind: str) -> Iterator[Record]:
        """Yield the latest record of every key, in the order of writing."""
        for batch in self.batches(kind):
            yield from batch.to_pylist()

    def batches(self, kind: str, keys: Keys | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the latest records of these keys, or of every key, as Arrow batches."""
        if keys is None:
            all_keys, places = self._places[kind].entries()
            keys = all_keys[places.argsort()]
        for start in range(0, len(keys), _KEYS_PER_READ):
            yield from self._read_records(kind, keys[start : start + _KEYS_PER_READ])

    def keys_within(self, paths: Iterable[Path]) -> dict[str, Keys]:
        """Return, by kind and in the order of writing, the keys whose latest record is in one of these segments."""
        wanted_paths = set(paths)
        is_wanted_frame = np.array([frame.path in wanted_paths for frame in self._frames], bool)

        keys_by_kind = {}
        for kind, index in self._places.items():
            keys, places = index.entries()
            order = places.argsort()
            is_wanted = is_wanted_frame[places[order] // FRAME_RECORDS]
            keys_by_kind[kind] = keys[order[is_wanted]]
        return keys_by_kind

    def _index(self, path: Path, offset: int, size_bytes: int, batch: pa.RecordBatch) -> None:
        """Add a frame that was just read or written."""
        progress = self.progress[path]
        progress.end_offset = offset + size_bytes
        progress.frames += 1
        progress.records += len(batch)

        notes = batch.schema.metadata
        kind = notes[b"kind"].decode()
        folder_format = int(notes.get(b"format", 1))
        self.oldest_format = min(self.oldest_format, folder_format)

        first_place = len(self._frames) * FRAME_RECORDS
        self._frames.append(_FrameEntry(path, offset, size_bytes, folder_format))
        keys = keys_in(batch["key"]).tolist()
        self._places[kind].update(zip(keys, count(first_place)))

    def _read_records(self, kind: str, keys: Keys) -> list[pa.RecordBatch]:
        """Return the records of these keys, as a batch for each frame that holds some."""
        places = np.unique(self._places[kind].get_each(keys))
        places = places[places >= 0]

        batches = []
        for frame_number, places_in_frame in groupby(places.tolist(), lambda place: place // FRAME_RECORDS):
            frame = self._frames[frame_number]
            try:
                batch = self._read_cached_frame(frame.path, frame.offset, frame.size_bytes)
            except OSError as error:
                self._reload_if_compacted(error, frame.path)
                return self._read_records(kind, keys)
            if batch is None:
                continue

            rows = [place % FRAME_RECORDS for place in places_in_frame]
            if len(rows) < len(batch):
                batch = batch.take(rows)
            batches.append(batch)
        return batches

    def _reload_if_compacted(self, error: OSError, path: Path) -> None:
        """Reload if the error came from a segment that no longer exists. Any other error stops the run."""
        is_gone = error.errno in _FILE_VANISHED and path not in self.folder.glob(_SEGMENT_PATTERN)
        if not is_gone:
            raise FatalError(f"Cannot read {path} ({error.strerror}); mend that, then try again.") from error
        self.reload()
