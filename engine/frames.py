"""The bytes of a journal segment: a series of frames, each a marker, a length, a checksum and one Arrow batch.

A bare Arrow stream would not do. Damaged, it reads back as wrong rows or crashes the process, so pyarrow sees only
bytes whose checksum holds.
"""

import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

FRAME_RECORDS = 256
"""The most records in a frame, and so the most that one damaged byte costs."""
MARKER = b"\xfffanshot"  # Not UTF-8, so no stored text holds it.
_HEADER = struct.Struct("<8sII")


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
