"""Reads users' files as people save them, and writes new ones without replacing anything by accident."""

import codecs
import filecmp
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

from ..errors import UsageError
from ..store.disk import PARTIAL_SUFFIX, atomic_file
from ..store.folder import RunFolder
from ..streaming.scratch import scratch_folder
from .archives import open_inner_file

STANDARD_INPUT = Path("-")
MAX_LINE_CHARS = 64 << 20
MAX_BLANK_LINES = 2_000_000
NOT_TEXT = "\0"
"""Stands in a line for the bytes that the file's encoding cannot read. No table's real text holds this character."""
_MARK_NOT_TEXT = "fanshot.mark"
"""The name of the decoding error handler that writes `NOT_TEXT`."""
_COPY_BYTES = 1 << 20
_MAX_PACKING_RATIO = 2000
_ALWAYS_UNPACKED_BYTES = 64 << 20
"""A file may unpack to this size, whatever its ratio."""
_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}

codecs.register_error(_MARK_NOT_TEXT, lambda error: (NOT_TEXT, error.end))


class InputFile:
    """A user's file, which is unpacked as it is read. It can be read from the start many times, even if it is a pipe.

    Every method that reads raises UsageError if the file is missing, unreadable or cut off.

    Args:
        path: The file, or `STANDARD_INPUT`.
        encoding: Give it for a file to which --encoding applies, and errors then suggest that option. The default is
            UTF-8. A byte-order mark overrules it.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.name = str(path)
        """What messages call the file."""
        if path == STANDARD_INPUT:
            self.name = "standard input"

        self._encoding = encoding or "utf-8"
        self._encoding_remedy = "save it as UTF-8"
        if encoding:
            self._encoding_remedy += ", or name its encoding, like --encoding cp1252"

        self._pipe_copy: IO[bytes] | None = None
        self._unpacked_copy: IO[bytes] | None = None
        self._inner_name = path.name
        """The name of the file inside a zip or a zstd file, once that has been opened."""

    @property
    def suffix(self) -> str:
        """The lower-case suffix of the file once it is unpacked, such as `.csv` for `in.CSV.gz`."""
        return Path(self._inner_name.lower().removesuffix(".gz")).suffix

    @property
    def encoding_fault(self) -> str:
        """What to tell the user about a line that holds `NOT_TEXT`."""
        return f"this is not {self._encoding.upper()} text; {self._encoding_remedy}"

    def error(self, line: int, problem: object) -> UsageError:
        """Return an error that names this file and line."""
        return UsageError(f"{self.name}, line {line}: {problem}.")

    def magic(self) -> bytes:
        """Return the first four bytes of the unpacked content."""
        with self._open_streams() as (content, _):
            return content.read(4)

    @contextmanager
    def open_seekable(self) -> Iterator[BinaryIO]:
        """Open the content for a form that is not read in order, such as Parquet. A packed file is unpacked to disk."""
        with self._open_streams() as (content, raw):
            if content is raw:
                yield raw
                return

            if self._unpacked_copy is None:
                packed_bytes = os.fstat(raw.fileno()).st_size
                self._unpacked_copy = self._unpack_to_disk(content, packed_bytes)
            with io.BufferedReader(_IndependentReader(self._unpacked_copy)) as copy:
                yield copy

    def text(self) -> str:
        """Return the whole text, with every line end as LF. Any undecodable byte refuses the file."""
        text = "".join(self._lines_with_ends())
        if NOT_TEXT in text:
            lines_before = text.count("\n", 0, text.index(NOT_TEXT))
            raise self.error(lines_before + 1, self.encoding_fault)
        return text

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and its text without the line end. Any undecodable byte refuses the file.

        Only CR and LF end a line. U+2028 and U+0085 are text.
        """
        for number, line in self.marked_lines():
            if NOT_TEXT in line:
                raise self.error(number, self.encoding_fault)
            yield number, line

    def marked_lines(self) -> Iterator[tuple[int, str]]:
        """Yield numbered lines like `lines`, but with `NOT_TEXT` in a damaged line, so that it costs only its row.

        Raises:
            UsageError: The whole file seems to have another encoding. That is so if several lines are damaged, and
                they outnumber the lines whose characters beyond ASCII could be read. It is raised after the last line.
        """
        damaged_lines = 0
        first_damaged_line = 0
        decoded_lines = 0
        for number, line in enumerate(self._lines_with_ends(), start=1):
            if NOT_TEXT in line:
                damaged_lines += 1
                first_damaged_line = first_damaged_line or number
            elif not line.isascii():
                decoded_lines += 1
            yield number, line.removesuffix("\n")

        if damaged_lines > max(1, decoded_lines):
            raise self.error(first_damaged_line, self.encoding_fault)

    def _lines_with_ends(self) -> Iterator[str]:
        with self._open_streams() as (content, _), self._decode(content) as text:
            lines = iter(partial(text.readline, MAX_LINE_CHARS + 1), "")
            blank_lines = 0
            try:
                for number, line in enumerate(lines, start=1):
                    if len(line) > MAX_LINE_CHARS:
                        raise self.error(number, f"it is over {MAX_LINE_CHARS:,} characters long; split it")

                    if line.isspace():
                        blank_lines += 1
                    else:
                        blank_lines = 0
                    if blank_lines > MAX_BLANK_LINES:
                        raise self.error(number, f"it follows {MAX_BLANK_LINES:,} blank lines; remove them")

                    yield line.removeprefix("\ufeff")  # Files that were joined have a byte-order mark each.
            except UnicodeError:  # UTF-16 was named, and the file has no byte-order mark.
                raise self.error(1, self.encoding_fault) from None

    def _decode(self, content: io.BufferedReader) -> io.TextIOWrapper:
        start = content.peek(4)
        for encoding, marks in _BYTE_ORDER_MARKS.items():
            if start.startswith(marks):
                self._encoding = encoding
                self._encoding_remedy = "it is cut off or damaged, so save it again"
                break

        try:
            return io.TextIOWrapper(content, self._encoding, errors=_MARK_NOT_TEXT)
        except LookupError:
            raise UsageError(f"{self._encoding!r} is not a text encoding; name one like utf-8 or cp1252.") from None

    @contextmanager
    def _open_streams(self) -> Iterator[tuple[io.BufferedReader, io.BufferedReader]]:
        """Open the unpacked content, which can be read only in order, and the file as it is stored."""
        try:
            with self._open_raw() as raw:
                self._inner_name, content = open_inner_file(raw, self.path.name, self.name)
                yield content, raw
        except FileNotFoundError:
            raise UsageError(f"{self.name} does not exist; check the path.") from None
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile):
            raise UsageError(f"{self.name} is cut off or damaged; save it again.") from None
        except OSError as error:
            raise UsageError(f"Cannot read {self.name} ({error.strerror or error}).") from error

    def _open_raw(self) -> io.BufferedReader:
        if self._pipe_copy is None and (self.path == STANDARD_INPUT or self.path.is_fifo()):
            self._pipe_copy = self._copy_pipe_to_disk()
        if self._pipe_copy is not None:
            return io.BufferedReader(_IndependentReader(self._pipe_copy))

        if self.path.exists() and not self.path.is_file():
            raise UsageError(f"{self.name} is not a regular file; name one.")
        return self.path.open("rb")

    def _copy_pipe_to_disk(self) -> IO[bytes]:
        is_standard_input = self.path == STANDARD_INPUT
        if is_standard_input and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("Nothing is piped into standard input; pipe a table in, or name a file.")

        copy = self._new_scratch_file()
        if is_standard_input:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with self.path.open("rb") as pipe:
                shutil.copyfileobj(pipe, copy)
        copy.flush()
        return copy

    def _unpack_to_disk(self, content: io.BufferedReader, packed_bytes: int) -> IO[bytes]:
        max_bytes = max(_ALWAYS_UNPACKED_BYTES, _MAX_PACKING_RATIO * packed_bytes)
        copy = self._new_scratch_file()
        for block in iter(partial(content.read, _COPY_BYTES), b""):
            copy.write(block)
            if copy.tell() > max_bytes:
                raise UsageError(f"{self.name} unpacks to over {_MAX_PACKING_RATIO:,} times its size; unpack it first.")
        copy.flush()
        return copy

    def _new_scratch_file(self) -> IO[bytes]:
        """Return a nameless file that is closed when this object is freed."""
        file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class _IndependentReader(io.RawIOBase):
    """Reads a scratch file from a position of its own, so that one pass over a table may run inside another."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        block = self._file.read(len(buffer))
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of a user's text file, without their ends. Any undecodable byte refuses it."""
    return InputFile(path).lines()


def write_new(path: Path, content: bytes) -> None:
    """Write a file for the user, by the rules of `new_file`."""
    with new_file(path) as file:
        file.write(content)


@contextmanager
def new_file(path: Path, *, overwrite: bool = False, remedy: str = "delete it") -> Iterator[BinaryIO]:
    """Open a file for the user, which is written whole or not at all.

    Args:
        path: Where to write.
        overwrite: Whether to replace an existing file that has other content.
        remedy: What the error tells the user to do about such a file.

    Raises:
        UsageError: The path belongs to a run folder, holds something else already, or cannot be written.
    """
    run_folder = RunFolder.owning(path)
    if run_folder:
        raise UsageError(f"{path} is part of the run {run_folder}; name another file.")

    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder; name a file.")
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file; name a file.")

        with atomic_file(path, f".{os.getpid()}{PARTIAL_SUFFIX}") as file:
            yield file
            file.flush()
            if path.exists() and not overwrite and not filecmp.cmp(file.name, path, shallow=False):
                raise UsageError(f"{path} exists, and holds something else; name another file, or {remedy}.")
    except OSError as error:
        raise UsageError(f"Cannot write {path} ({error.strerror}); name another file.") from None
