"""Scratch files. They have no name, so the system frees them however the process ends."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Generic, TypeVar

from ..errors import FatalError

BUFFER_BYTES = 8 << 20
_ON_DISK = "/var/tmp"
"""/tmp is often held in memory."""

T = TypeVar("T")


def scratch_folder() -> str:
    for folder in (os.environ.get("TMPDIR"), _ON_DISK):
        if folder and os.access(folder, os.W_OK | os.X_OK):
            return folder
    return tempfile.gettempdir()


class Scratch:
    """Bytes that are appended, and read back by position. There is no file until the buffer is full.

    The file is not mapped, because mapped pages count as resident memory.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._file: BinaryIO | None = None
        self._file_bytes = 0

    def append(self, content: bytes) -> int:
        """Return its offset."""
        offset = self._file_bytes + len(self._buffer)
        self._buffer += content
        if len(self._buffer) >= BUFFER_BYTES:
            self._flush()
        return offset

    def read(self, offset: int, size: int) -> bytes | bytearray:
        """All or part of what one `append` added."""
        if (start := offset - self._file_bytes) >= 0:
            return self._buffer[start : start + size]
        assert self._file is not None
        self._file.seek(offset)
        return self._file.read(size)

    def _flush(self) -> None:
        with _naming_the_remedy():
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
                weakref.finalize(self, _discard, self._file)
            self._file.seek(self._file_bytes)
            self._file.write(self._buffer)
            self._file.flush()
        self._file_bytes += len(self._buffer)
        self._buffer = bytearray()


class ScratchList(Generic[T]):
    """A list whose values wait, pickled, in a scratch file."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._scratch, self._offsets = Scratch(), array("q", [0])
        for value in values:
            self.append(value)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, number: int) -> T:
        start, end = self._offsets[number], self._offsets[number + 1]
        value: T = pickle.loads(self._scratch.read(start, end - start))
        return value

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def append(self, value: T) -> None:
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        self._offsets.append(self._scratch.append(content) + len(content))


@contextmanager
def _naming_the_remedy() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = "" if isinstance(error, FileNotFoundError) else f" in {scratch_folder()}"  # It may have found none.
        raise FatalError(
            f"Cannot write a scratch file{place} ({error.strerror or error}); set TMPDIR to a folder with room."
        ) from error


def _discard(file: BinaryIO) -> None:
    with suppress(OSError):  # After a full disk, closing tries the failed write again.
        file.close()
