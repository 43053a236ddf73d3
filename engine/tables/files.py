"""Users' files: reading text as people save it, and writing where nothing is lost."""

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
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, BinaryIO

from ..errors import UsageError
from ..store.disk import PARTIAL_SUFFIX, atomic_file
from ..store.folder import RunFolder
from ..streaming.scratch import scratch_folder
from .archives import unpacked

MAX_LINE_CHARS = 64 << 20
STANDARD_INPUT = Path("-")
MAX_BLANK_LINES = 2_000_000
NOT_TEXT = "\0"
"""Stands in a line for each byte that the file's encoding cannot read. No table's text holds it."""
_MARKING = "fanshot.mark"
_COPY_BYTES = 1 << 20
_UNPACKED_ALLOWANCE_BYTES = 64 << 20
_MAX_PACKING_RATIO = 2000
_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}

codecs.register_error(_MARKING, lambda error: (NOT_TEXT, error.end))


class File:
    """A user's file, unpacked, which can be read from the start many times, even if it is a pipe."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        """`encoding` is given for a file to which --encoding applies. A byte-order mark overrules it."""
        self.path, self.name = path, "standard input" if path == STANDARD_INPUT else str(path)
        self._encoding = encoding or "utf-8"
        self._remedy = "save it as UTF-8" + (", or name its encoding, like --encoding cp1252" if encoding else "")
        self._pipe_copy: IO[bytes] | None = None
        self._unpacked_copy: IO[bytes] | None = None
        self._inner_name: str | None = None
        """That of the file in a zip or a zstd file, once it has been opened."""

    @property
    def suffix(self) -> str:
        return Path((self._inner_name or self.path.name).lower().removesuffix(".gz")).suffix

    @property
    def not_text(self) -> str:
        """What is wrong with a line that holds `NOT_TEXT`."""
        return f"this is not {self._encoding.upper()} text; {self._remedy}"

    def magic(self) -> bytes:
        """Its first four bytes."""
        with self._streamed() as (content, _):
            return content.read(4)

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """For a form that is not read in order, such as Parquet. If it is packed, it is unpacked to a scratch file."""
        with self._streamed() as (content, raw):
            if content is raw:
                yield raw
                return
            if self._unpacked_copy is None:
                self._unpacked_copy = self._unpack(content, os.fstat(raw.fileno()).st_size)
            with io.BufferedReader(_Reader(self._unpacked_copy)) as copy:
                yield copy

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines without their ends. Only CR and LF end a line: U+2028 and U+0085 are text."""
        for number, line in self.marked_lines():
            if NOT_TEXT in line:
                raise self.error(number, self.not_text)
            yield number, line

    def marked_lines(self) -> Iterator[tuple[int, str]]:
        """The lines of a table, in which a damaged line holds `NOT_TEXT`.

        The file as a whole has another encoding if several lines are damaged, and they outnumber those whose
        characters beyond ASCII could be read.
        """
        damaged = 0
        first_damaged = 0
        decoded = 0
        for number, line in enumerate(self._ended_lines(), start=1):
            if NOT_TEXT in line:
                damaged += 1
                first_damaged = first_damaged or number
            elif not line.isascii():
                decoded += 1
            yield number, line.removesuffix("\n")
        if damaged > max(1, decoded):
            raise self.error(first_damaged, self.not_text)

    def text(self) -> str:
        """The text with every line end as LF."""
        text = "".join(self._ended_lines())
        if NOT_TEXT in text:
            raise self.error(text.count("\n", 0, text.index(NOT_TEXT)) + 1, self.not_text)
        return text

    def error(self, line: int, problem: object) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}.")

    def _ended_lines(self) -> Iterator[str]:
        with self._streamed() as (content, _), self._decoded(content) as text:
            blank_lines = 0
            try:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), start=1):
                    if len(line) > MAX_LINE_CHARS:
                        raise self.error(number, f"it is over {MAX_LINE_CHARS:,} characters long; split it")
                    blank_lines = blank_lines + 1 if line.isspace() else 0
                    if blank_lines > MAX_BLANK_LINES:
                        raise self.error(number, f"it follows {MAX_BLANK_LINES:,} blank lines; remove them")
                    yield line.removeprefix("\ufeff")  # Files that were joined have one each.
            except UnicodeError:  # UTF-16 with no byte-order mark.
                raise self.error(1, self.not_text) from None

    def _decoded(self, content: io.BufferedReader) -> io.TextIOWrapper:
        start = content.peek(4)
        marked = next((name for name, marks in _MARKS.items() if start.startswith(marks)), None)
        if marked:
            self._encoding = marked
            self._remedy = "it is cut off or damaged, so save it again"
        try:
            return io.TextIOWrapper(content, self._encoding, _MARKING)
        except LookupError:
            raise UsageError(f"{self._encoding!r} is not a text encoding; name one like utf-8 or cp1252.") from None

    @contextmanager
    def _streamed(self) -> Iterator[tuple[io.BufferedReader, io.BufferedReader]]:
        """Its content, which can be read only in order, and the file as it is stored."""
        try:
            with self._raw() as raw:
                self._inner_name, content = unpacked(raw, self.path.name, self.name)
                yield content, raw
        except FileNotFoundError:
            raise UsageError(f"{self.name} does not exist; check the path.") from None
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile):
            raise UsageError(f"{self.name} is cut off or damaged; save it again.") from None
        except OSError as error:
            raise UsageError(f"Cannot read {self.name} ({error.strerror or error}).") from error

    def _raw(self) -> io.BufferedReader:
        if self._pipe_copy or self.path == STANDARD_INPUT or self.path.is_fifo():
            self._pipe_copy = self._pipe_copy or self._copy_of_pipe()
            return io.BufferedReader(_Reader(self._pipe_copy))
        if self.path.exists() and not self.path.is_file():
            raise UsageError(f"{self.name} is not a regular file; name one.")
        return self.path.open("rb")

    def _copy_of_pipe(self) -> IO[bytes]:
        if self.path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("Nothing is piped into standard input; pipe a table in, or name a file.")
        copy = self._scratch_file()
        with nullcontext(sys.stdin.buffer) if self.path == STANDARD_INPUT else self.path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        return copy

    def _unpack(self, content: io.BufferedReader, packed_bytes: int) -> IO[bytes]:
        copy = self._scratch_file()
        for block in iter(lambda: content.read(_COPY_BYTES), b""):
            copy.write(block)
            if copy.tell() > max(_UNPACKED_ALLOWANCE_BYTES, _MAX_PACKING_RATIO * packed_bytes):
                raise UsageError(f"{self.name} unpacks to over {_MAX_PACKING_RATIO:,} times its size; unpack it first.")
        copy.flush()
        return copy

    def _scratch_file(self) -> IO[bytes]:
        copy = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, copy.close)
        return copy


class _Reader(io.RawIOBase):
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
    return File(path).lines()


def write_new(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


@contextmanager
def new_file(path: Path, *, overwrite: bool = False, remedy: str = "delete it") -> Iterator[BinaryIO]:
    """Write a user's file, whole or not at all. An existing one is refused, unless it has the very same content."""
    if owner := RunFolder.owning(path):
        raise UsageError(f"{path} is part of the run {owner}; name another file.")
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}; name a file.")
        with atomic_file(path, f".{os.getpid()}{PARTIAL_SUFFIX}") as file:
            yield file
            file.flush()
            if path.exists() and not (overwrite or filecmp.cmp(file.name, path, shallow=False)):
                raise UsageError(f"{path} exists, and holds something else; name another file, or {remedy}.")
    except OSError as error:
        raise UsageError(f"Cannot write {path} ({error.strerror}); name another file.") from None
