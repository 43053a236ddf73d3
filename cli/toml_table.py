"""Reading a TOML file so that every mistake in it can be named with its line."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..engine.errors import UsageError, located, unknown
from ..engine.options import Option
from ..engine.tables.files import InputFile
from .escapes import check_backslashes, with_escapes_read

MAX_CHARACTERS = 1_000_000
_MAX_KEY_PARTS = 100
_DEEP_KEY = re.compile(rf"[\s\[]*(?:[\w\"' -]+\.){{{_MAX_KEY_PARTS}}}")
_ERROR_LINE = re.compile(r" \(at line (\d+)")


class TomlTable:
    """One table of a TOML file. Its keys are lower-cased, with `_` in place of `-`.

    tomllib keeps no positions, so a key's line is looked for in the text, from the line on which its table begins.
    """

    def __init__(self, file_name: str, lines: list[str], first_line: int, values: Mapping[str, Any]) -> None:
        self._file_name = file_name
        self._lines = lines
        self._first_line = first_line

        self.values: dict[str, Any] = {}
        for written, value in values.items():
            key = written.strip().lower().replace("-", "_")
            if key in self.values:
                raise self.error(key, f"{key} is given twice, in two spellings; keep one")
            self.values[key] = value

    def text(self, key: str) -> str | None:
        """Return a key's text without the space around it, or None if the key is absent."""
        value = self.values.get(key)
        if value is None:
            return None
        if not isinstance(value, str):
            raise self.error(key, f"{key} must be text, in quotes")
        return value.strip()

    def options(self, options: Mapping[str, Option]) -> dict[str, Any]:
        """Return the checked values that the table gives for these options, by the options' keywords."""
        by_key = {option.key: option for option in options.values()}
        checked = {}
        for key, value in self.values.items():
            if key not in by_key:
                continue
            option = by_key[key]
            with located(self.place(key)):
                check_backslashes(key, value)
                checked[option.name] = with_escapes_read(option, option.check(value, key))
        return checked

    def tables(self, key: str, bare_key: str) -> Iterator["TomlTable"]:
        """Yield the tables that a key lists. An entry that is only text stands for a table with just `bare_key`."""
        entries = self.values.get(key, [])
        if not isinstance(entries, list):
            entries = [entries]
        if not entries or not all(isinstance(entry, str | dict) for entry in entries):
            raise self.error(key, f"{key} must list one or more, each as text or as a [[{key}]] table")

        first_lines = self._matching_lines(rf"^\s*\[\[\s*{key}\s*\]\]")
        if len(first_lines) != len(entries):  # The entries are written inline.
            first_lines = [self._line_of(key)] * len(entries)

        for first_line, entry in zip(first_lines, entries, strict=True):
            if isinstance(entry, str):
                entry = {bare_key: entry}
            yield TomlTable(self._file_name, self._lines, first_line, entry)

    def require_known(self, key: str, what: str, name: str, choices: Collection[str]) -> None:
        """Raise UsageError, at the key's line, if a name is not among the choices."""
        if name not in choices:
            problem = str(unknown(what, name, choices))
            raise UsageError(f"{self.place(key)}: {problem[0].lower()}{problem[1:]}")

    def place(self, key: str | None = None) -> str:
        """Return the file and the line of a key, or of the table itself."""
        return f"{self._file_name}, line {self._line_of(key)}"

    def error(self, key: str | None, problem: str) -> UsageError:
        return UsageError(f"{self.place(key)}: {problem}.")

    def _line_of(self, key: str | None) -> int:
        if not key:
            return self._first_line
        spelling = re.escape(key).replace("_", "[_-]")
        lines = self._matching_lines(rf"""^[^#]*(?<![\w-]){spelling}["']?\s*[=.\]]""")
        return min(lines, default=self._first_line)

    def _matching_lines(self, pattern: str) -> list[int]:
        """Return the numbers of the lines that match, from the table's first line on."""
        numbered = enumerate(self._lines[self._first_line - 1 :], start=self._first_line)
        return [number for number, line in numbered if re.search(pattern, line, re.IGNORECASE)]


def read_toml(file: InputFile) -> TomlTable:
    """Return a file's top-level table, or raise UsageError if the file is not TOML or is far too large."""
    lines = []
    characters = 0
    for number, line in file.lines():
        characters += len(line) + 1
        if characters > MAX_CHARACTERS:
            raise file.error(number, f"a sweep file may have {MAX_CHARACTERS:,} characters; check the path")
        if _DEEP_KEY.match(line):
            raise file.error(number, "it is nested too deeply")
        lines.append(line)

    try:
        values = tomllib.loads("\n".join(lines) + "\n")
    except ValueError as error:
        raise _syntax_error(file, lines, str(error)) from None
    except RecursionError:
        raise UsageError(f"{file.name} is nested too deeply.") from None
    return TomlTable(file.name, lines, 1, values)


def _syntax_error(file: InputFile, lines: list[str], message: str) -> UsageError:
    """Return tomllib's message as an error at its line. One that names no line is about the end of the file."""
    number = len(lines)
    position = _ERROR_LINE.search(message)
    if position:
        number = int(position[1])
        message = message[: position.start()]

    problem = f"not valid TOML ({message})"
    if 0 < number <= len(lines) and "\\" in lines[number - 1]:
        problem += "; write a Windows path in single quotes"
    return file.error(number, problem)
