"""The journal's format on disk.

A segment file is a series of frames. Each frame is a marker, a length, a checksum and one Arrow batch. A bare Arrow
stream would not do, because a damaged one reads back as wrong rows or crashes the process. So pyarrow is given only
bytes whose checksum holds.
"""

import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

FRAME_RECORDS = 256
"""The most records in a frame, and so the most that one damaged byte costs."""
MARKER = b"\xfffanshot"
"""Begins every frame. It is not valid UTF-8, so no stored text holds it."""
_HEADER = struct.Struct("<8sII")
"""The marker, the length of the payload, and the checksum."""


class JournalFrame(NamedTuple):
    """An intact frame, and where it lies in its segment."""

    offset: int
    size_bytes: int
    batch: pa.RecordBatch


def encode_frame(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    payload: bytes = sink.getvalue().to_pybytes()
    return _header_for(payload) + payload


def scan_frames(path: Path, start: int = 0) -> Iterator[JournalFrame]:
    """Yield the intact frames of a segment from the offset `start`. After damage, go on at the next marker."""
    with path.open("rb") as file:
        file_bytes = file.seek(0, os.SEEK_END)
        offset = start
        while offset + _HEADER.size <= file_bytes:
            frame = _frame_at(file, offset, file_bytes)
            if frame is not None:
                yield frame
                offset += frame.size_bytes
                continue

            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                offset = content.find(MARKER, offset + 1)
            if offset < 0:
                return


def read_frame(path: Path, offset: int, size_bytes: int) -> pa.RecordBatch | None:
    """Return the batch of a frame that was scanned before, or None if it has been damaged since."""
    with path.open("rb") as file:
        file.seek(offset)
        return _decode(file.read(size_bytes))


def _frame_at(file: BinaryIO, offset: int, file_bytes: int) -> JournalFrame | None:
    """Return the frame that begins at this offset, or None if there is no intact one."""
    file.seek(offset)
    header = file.read(_HEADER.size)
    marker, payload_bytes, _checksum = _HEADER.unpack(header)
    size_bytes = _HEADER.size + payload_bytes
    if marker != MARKER or offset + size_bytes > file_bytes:
        return None

    batch = _decode(header + file.read(payload_bytes))
    if batch is None:
        return None
    return JournalFrame(offset, size_bytes, batch)


def _decode(content: bytes) -> pa.RecordBatch | None:
    header = content[: _HEADER.size]
    payload = content[_HEADER.size :]
    if header != _header_for(payload):
        return None
    return pa.ipc.open_stream(payload).read_next_batch()


def _header_for(payload: bytes) -> bytes:
    """Return a frame's header. The checksum covers the payload and its length."""
    length_checksum = zlib.crc32(struct.pack("<I", len(payload)))
    checksum = zlib.crc32(payload, length_checksum)
    return _HEADER.pack(MARKER, len(payload), checksum)
