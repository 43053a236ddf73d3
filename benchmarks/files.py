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
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ANOTHER_SCRIPT = re.compile("[\udcc0-\udcff]{4}|[^\0-\x7f\udc80-\udcff]")
"""No Western word has four accented letters in a row, and Windows-1252 is not also UTF-8."""


class File:
    """It can be read from the start again and again, even if it is a pipe. gzip is unpacked on the way."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, "standard input" if path == STANDARD_INPUT else str(path)
        self._copy: IO[bytes] | None = None
        self._told_of_encoding = False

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

    def _ended_lines(self) -> Iterator[str]:
        """The first line that is not ASCII tells UTF-8 from Windows-1252, and all later ones must agree."""
        legacy: bool | None = None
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
                    if not line.isascii():
                        stray = bool(_STRAY_BYTE.search(line))
                        legacy = stray if legacy is None else legacy
                        if stray or legacy:
                            line = self._from_windows(number, line, expected=legacy)
                    yield line.removeprefix("\ufeff")

    def error(self, line: int, problem: object) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}.")

    def _from_windows(self, number: int, line: str, *, expected: bool) -> str:
        text = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
        if not expected or "\ufffd" in text or _ANOTHER_SCRIPT.search(line):
            raise self.error(number, "the file is neither UTF-8 nor Windows-1252 throughout; save it as UTF-8")
        if not self._told_of_encoding:
            self._told_of_encoding = True
            word = re.findall(r"[A-Za-z]{0,12}[^\0-\x7f]\w{0,12}", text)[0]
            log.info("%s is not UTF-8, so it is read as Windows-1252: line %d has %r.", self.name, number, word)
        return text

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
