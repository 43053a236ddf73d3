"""Users' files: reading text as people save it, and writing where nothing is lost."""

import codecs
import filecmp
import gzip
import io
import logging
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import IO, BinaryIO, cast

from ..engine import UsageError

log = logging.getLogger(__name__)

MAX_LINE_CHARS = 64 << 20
STANDARD_INPUT = Path("-")
_GZIP = b"\x1f\x8b"
_OPENINGS = {  # UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
    re.escape(codecs.BOM_UTF32_LE) + b"|" + codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE + b"|" + codecs.BOM_UTF16_BE: "utf-16",
    b"[^\0]\0[^\0]\0": "utf-16-le",
    b"\0[^\0]\0[^\0]": "utf-16-be",
}
_NOT_WINDOWS_1252 = re.compile(
    "[\udc81\udc8d\udc8f\udc90\udc9d]"  # Bytes that it does not use.
    "|[\udcc0-\udcff]{4}"  # Four accented letters in a row: another script's code page.
    "|[\x80-\xff\u2000-\u2fff\ufeff\U00010000-\U0010ffff]"  # Everyday UTF-8, which no accident produces.
)


class File:
    """It can be read from the start again and again, even if it is a pipe. gzip is unpacked on the way."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, "standard input" if path == STANDARD_INPUT else str(path)
        self._copy: IO[bytes] | None = None

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        try:
            with self._raw() as raw:
                zipped = raw.read(len(_GZIP)) == _GZIP
                raw.seek(0)
                yield cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if zipped else raw
        except FileNotFoundError:
            raise UsageError(f"{self.name} does not exist; check the path.") from None
        except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile):
            raise UsageError(f"{self.name} is cut off or damaged; save it again.") from None
        except OSError as error:
            raise UsageError(f"Cannot read {self.name} ({error.strerror or error}).") from error

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines without their ends. Only CR and LF end a line: U+2028 and U+0085 are text."""
        return ((number, line.removesuffix("\n")) for number, line in enumerate(self._ended_lines(), start=1))

    def text(self) -> str:
        """With every line end as LF."""
        return "".join(self._ended_lines())

    def error(self, line: int, problem: object) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}.")

    def _ended_lines(self) -> Iterator[str]:
        from_windows = self._is_windows_1252
        for line in self._escaped_lines():
            yield _as_windows_1252(line) if from_windows else line.removeprefix("\ufeff")

    def _escaped_lines(self) -> Iterator[str]:
        """Bytes that are not UTF-8 come as surrogates."""
        with self.opened() as file:
            start = file.read(4)
            file.seek(0)
            encoding = next((name for opening, name in _OPENINGS.items() if re.match(opening, start)), "utf-8")
            with io.TextIOWrapper(file, encoding, "surrogateescape" if encoding == "utf-8" else "strict") as text:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), start=1):
                    if len(line) > MAX_LINE_CHARS:
                        raise self.error(number, f"it is over {MAX_LINE_CHARS:,} characters long; split it")
                    if "\0" in line:
                        raise self.error(number, "this is not text, or is damaged; save the file as UTF-8")
                    yield line

    @cached_property
    def _is_windows_1252(self) -> bool:
        """Some of its pairs, such as ß“, happen to be UTF-8. A file in which those prevail is damaged UTF-8."""
        first, strays, valid, foreign = (0, ""), 0, 0, False
        for number, line in enumerate(self._escaped_lines(), start=1):
            if not line.isascii():
                found = len(line) - len(line.encode(errors="ignore").decode())
                first = (number, line) if found and not strays else first
                strays, valid = strays + found, valid + len(line) - len(line.encode("ascii", "ignore")) - found
                foreign = foreign or bool(_NOT_WINDOWS_1252.search(line))
        if strays and (foreign or valid > strays):
            raise self.error(first[0], "the file is neither UTF-8 nor Windows-1252 throughout; save it as UTF-8")
        if strays:
            word = re.findall(r"[A-Za-z]{0,12}[^\0-\x7f]\w{0,12}", _as_windows_1252(first[1]))[0]
            log.info("%s is not UTF-8, so it is read as Windows-1252: line %d has %r.", self.name, first[0], word)
        return strays > 0

    def _raw(self) -> BinaryIO:
        if self.path == STANDARD_INPUT or self.path.is_fifo():
            self._copy = self._copy or self._copy_of_pipe()
            raw = os.fdopen(os.dup(self._copy.fileno()), "rb")
            raw.seek(0)
            return raw
        if self.path.exists() and not self.path.is_file():
            raise UsageError(f"{self.name} is not a regular file; name one.")
        return self.path.open("rb")

    def _copy_of_pipe(self) -> IO[bytes]:
        if self.path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("Nothing is piped into standard input; pipe a table in, or name a file.")
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with nullcontext(sys.stdin.buffer) if self.path == STANDARD_INPUT else self.path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        return copy


def _as_windows_1252(line: str) -> str:
    return line.encode(errors="surrogateescape").decode("cp1252", errors="replace")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    return File(path).lines()


def write_new(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


@contextmanager
def new_file(path: Path, *, overwrite: bool = False, remedy: str = "delete it") -> Iterator[BinaryIO]:
    """It appears whole or not at all. One that already holds just this is no obstacle, so a command can be repeated."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}; name a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}.partial")
        with ExitStack() as cleanup:
            cleanup.callback(partial.unlink, missing_ok=True)
            with partial.open("wb") as file:
                yield file
            if path.exists() and not (overwrite or filecmp.cmp(partial, path, shallow=False)):
                raise UsageError(f"{path} exists, and holds something else; name another file, or {remedy}.")
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path} ({error.strerror}); name another file.") from None
