"""Merges a journal's small segments, and those whose frames hold only a few records each.

The merged segment holds only records that are the latest of their keys, so it is safe for it to sort last. It is synced
and read back before any other segment is removed. Until then, each of its records is merely there twice.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ..errors import FatalError
from .disk import PARTIAL_SUFFIX, replacing, sync_folder, writing
from .frames import FRAME_RECORDS, encode_frame, scan_frames
from .segments import Segments, new_segment

log = logging.getLogger(__name__)

MAX_SEGMENTS = 16
"""How many small or sparse segments a journal may have before they are merged."""
_SMALL_SEGMENT_BYTES = 32 << 20
_SPARSE_RECORDS_PER_FRAME = 16
"""A segment is sparse if its frames hold fewer records than this on average.

A frame's schema takes as much room and time as dozens of records, and a slow model puts only one or two in each frame.
"""
_MAX_SPARSE_FRAMES = 10_000


def compact(journal: Segments) -> None:
    """Merge the journal's segments if that is worth doing. A failure is only a warning, since nothing is lost.

    The caller must be the folder's only writer, and have no segment open.
    """
    paths = _segments_to_merge(journal)
    if not paths:
        return

    try:
        with writing(journal.folder):
            _merge(journal, paths)
    except FatalError as error:
        log.warning("The journal is whole, but was not compacted. %s", error)
    journal.reload()


def _segments_to_merge(journal: Segments) -> list[Path]:
    """Return the small and the sparse segments, or none if they are too few to matter."""
    paths = []
    sparse_frames = 0
    for path, segment in journal.progress.items():
        is_sparse = segment.records < _SPARSE_RECORDS_PER_FRAME * segment.frames
        if is_sparse:
            sparse_frames += segment.frames
        if is_sparse or segment.end_offset < _SMALL_SEGMENT_BYTES:
            paths.append(path)

    if len(paths) > MAX_SEGMENTS or sparse_frames > _MAX_SPARSE_FRAMES:
        return paths
    return []


def _merge(journal: Segments, paths: Sequence[Path]) -> None:
    for leftover in journal.folder.glob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()

    merged = new_segment(journal.folder)
    keys_by_kind = journal.keys_within(paths)
    with replacing(merged) as file:
        for kind, keys in keys_by_kind.items():
            for batch in _fill_frames(journal.batches(kind, keys)):
                file.write(encode_frame(batch))

    expected_records = sum(len(keys) for keys in keys_by_kind.values())
    written_records = sum(len(frame.batch) for frame in scan_frames(merged))
    if written_records != expected_records:
        merged.unlink()
        raise FatalError("Some of its records did not read back; check the disk.")

    # Exports give the newest segment's time as the time of the last reply, so the merged one keeps that time.
    last_written_ns = max(path.stat().st_mtime_ns for path in paths)
    os.utime(merged, ns=(last_written_ns, last_written_ns))

    for path in paths:
        path.unlink()
    sync_folder(journal.folder)


def _fill_frames(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the same records in fuller batches.

    Only batches of one schema are joined. Another release may have written other columns, and those are kept.
    """
    parts: list[pa.RecordBatch] = []
    record_count = 0
    for batch in batches:
        if parts:
            has_room = record_count + len(batch) <= FRAME_RECORDS
            has_same_schema = batch.schema.equals(parts[0].schema, check_metadata=True)
            if not (has_room and has_same_schema):
                yield pa.concat_batches(parts)
                parts = []
                record_count = 0
        parts.append(batch)
        record_count += len(batch)
    if parts:
        yield pa.concat_batches(parts)
