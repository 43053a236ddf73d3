"""Keeps data in temporary files so that it need not be held in memory.

`Scratch` is the one store of temporary bytes, and `ScratchList` numbers the values in one. The files have no name, so
the system frees them however the process ends.
"""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from ..errors import FatalError

BUFFER_BYTES = 8 << 20
"""How much a `Scratch` holds in memory before it writes to its file."""
_FOLDER_ON_DISK = "/var/tmp"
"""It is preferred to /tmp, which is often held in memory."""

T = TypeVar("T")


def scratch_folder() -> str:
    """Return the folder for temporary files: TMPDIR if it is writable, or else one that is likely to be on disk."""
    for folder in (os.environ.get("TMPDIR"), _FOLDER_ON_DISK):
        if folder and os.access(folder, os.W_OK | os.X_OK):
            return folder
    return tempfile.gettempdir()


class Scratch:
    """Bytes that are appended, and read back by their offset.

    No file is created until the buffer is full. The file is not mapped into memory, because mapped pages count as
    resident memory. It is closed when this object is freed.

    Args:
        folder: Where to create the file. By default that is `scratch_folder()`.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._buffer = bytearray()
        self._file: BinaryIO | None = None
        self._file_bytes = 0

    def append(self, content: bytes) -> int:
        """Add the content at the end, and return its offset.

        Raises:
            FatalError: The file cannot be written, as on a full disk.
        """
        offset = self._file_bytes + len(self._buffer)
        self._buffer += content
        if len(self._buffer) >= BUFFER_BYTES:
            self._flush()
        return offset

    def read(self, offset: int, size: int) -> bytes | bytearray:
        """Return `size` bytes from `offset`. They must lie within what one call of `append` added."""
        offset_in_buffer = offset - self._file_bytes
        if offset_in_buffer >= 0:
            return self._buffer[offset_in_buffer : offset_in_buffer + size]

        assert self._file is not None
        return os.pread(self._file.fileno(), size, offset)  # It moves no position, so several threads may read at once.

    def _flush(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder or scratch_folder())  # noqa: SIM115
                weakref.finalize(self, _close_quietly, self._file)
            self._file.seek(self._file_bytes)
            self._file.write(self._buffer)
            self._file.flush()
        except OSError as error:
            raise FatalError(self._describe_failure(error)) from error

        self._file_bytes += len(self._buffer)
        self._buffer = bytearray()

    def _describe_failure(self, error: OSError) -> str:
        cause = error.strerror or error
        if self._folder:
            return f"Cannot write to {self._folder} ({cause}); mend that, then resume."

        place = ""
        if not isinstance(error, FileNotFoundError):  # That error may mean that there is no usable folder to name.
            place = f" in {scratch_folder()}"
        return f"Cannot write a scratch file{place} ({cause}); set TMPDIR to a folder with room."


class ScratchList(Generic[T]):
    """An append-only list whose values wait in a `Scratch`. Memory holds eight bytes for each value.

    Values are pickled, unless a subclass overrides `encode` and `decode`.

    Args:
        values: The first values.
        folder: Where to create the file. By default that is `scratch_folder()`.
    """

    def __init__(self, values: Iterable[T] = (), folder: Path | None = None) -> None:
        self._scratch = Scratch(folder)
        self._offsets = array("q", [0])
        """Where each value begins, and then where the last one ends."""
        for value in values:
            self.append(value)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        start = self._offsets[index]
        end = self._offsets[index + 1]
        return self.decode(self._scratch.read(start, end - start))

    def __iter__(self) -> Iterator[T]:
        for index in range(len(self)):
            yield self[index]

    def append(self, value: T) -> int:
        """Add the value at the end, and return its index."""
        content = self.encode(value)
        start = self._scratch.append(content)
        self._offsets.append(start + len(content))
        return len(self._offsets) - 2

    def size_bytes(self, index: int) -> int:
        """Return the size of a value as it is stored."""
        return self._offsets[index + 1] - self._offsets[index]

    def encode(self, value: T) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, content: bytes | bytearray) -> T:
        value: T = pickle.loads(content)
        return value


def _close_quietly(file: BinaryIO) -> None:
    with suppress(OSError):  # After a full disk, closing tries the failed write again.
        file.close()
