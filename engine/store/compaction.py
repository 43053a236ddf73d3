"""Merging a journal's small segments, and those whose frames hold only a few records each.

The merged segment holds only records that are their keys' latest, so it may sort last. It is synced and read back
before any other is removed, and until then each record is merely there twice.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ..errors import FatalError
from .disk import PARTIAL_SUFFIX, replacing, sync_folder, writing
from .segments import FRAME_RECORDS, Segments, encode_frame, new_segment, scan_frames

log = logging.getLogger(__name__)

MOST_SEGMENTS = 16
_SMALL_BYTES = 32 << 20
_SPARSE_RECORDS, _MOST_SPARSE_FRAMES = 16, 10_000
"""A frame's schema takes as much room and time as dozens of records, and a slow model fills each with one or two."""


def compact(journal: Segments) -> None:
    """If it is worth it. The caller is the folder's only writer, and has no segment open."""
    sparse = {path for path, extent in journal.extents.items() if extent.records < _SPARSE_RECORDS * extent.frames}
    loose = [path for path, extent in journal.extents.items() if path in sparse or extent.end < _SMALL_BYTES]
    if len(loose) > MOST_SEGMENTS or sum(journal.extents[path].frames for path in sparse) > _MOST_SPARSE_FRAMES:
        try:
            with writing(journal.folder):
                _merge(journal, loose)
        except FatalError as error:
            log.warning("The journal is whole, but was not compacted. %s", error)
        journal.reload()


def _merge(journal: Segments, paths: Sequence[Path]) -> None:
    for stale in journal.folder.glob(f".*{PARTIAL_SUFFIX}"):
        stale.unlink()
    merged, keys = new_segment(journal.folder), journal.keys_within(paths)
    with replacing(merged) as file:
        for kind, own in keys.items():
            file.writelines(map(encode_frame, _filled(journal.batches(kind, own))))
    if sum(len(batch) for _, _, batch in scan_frames(merged)) != sum(map(len, keys.values())):
        merged.unlink()
        raise FatalError("Some of its records did not read back; check the disk.")
    written_ns = max(path.stat().st_mtime_ns for path in paths)
    os.utime(merged, ns=(written_ns, written_ns))  # Exports give it as the time of the last reply.
    for path in paths:
        path.unlink()
    sync_folder(journal.folder)


def _filled(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same records in fuller batches. Another release may have written other columns, which are kept."""
    parts: list[pa.RecordBatch] = []
    records = 0
    for batch in batches:
        if parts and (records + len(batch) > FRAME_RECORDS or not batch.schema.equals(parts[0].schema, True)):
            yield pa.concat_batches(parts)
            parts, records = [], 0
        parts.append(batch)
        records += len(batch)
    if parts:
        yield pa.concat_batches(parts)
