"""A sweep file's TOML tables, which name each mistake with its line."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...engine.errors import UsageError, unknown
from ...engine.tables.files import File
from .keys import MODEL_OPTIONS, Options, converted

MAX_CHARACTERS = 1_000_000
_MOST_KEY_PARTS = 100


def parsed(file: File) -> "Table":
    lines, size = [], 0
    for number, line in file.lines():
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            raise file.error(number, f"a sweep file may have {MAX_CHARACTERS:,} characters; check the path")
        if re.match(rf"[\s\[]*(?:[\w\"' -]+\.){{{_MOST_KEY_PARTS}}}", line):
            raise file.error(number, "it is nested too deeply")
        lines.append(line)
    try:
        return Table(file.name, lines, 1, tomllib.loads("\n".join(lines) + "\n"))
    except ValueError as error:
        problem, line, _ = [*re.split(r" \(at line (\d+).*", str(error)), str(len(lines)), ""][:3]
        hint = "; write a Windows path in single quotes" * ("\\" in "".join(lines[int(line) - 1 : int(line)]))
        raise file.error(int(line), f"not valid TOML ({problem}){hint}") from None
    except RecursionError:
        raise UsageError(f"{file.name} is nested too deeply.") from None


class Table:
    """tomllib keeps no positions, so a key's line is looked for in the text, from where its table begins."""

    def __init__(self, file: str, lines: list[str], start: int, values: Mapping[str, Any]) -> None:
        self._file, self._lines, self._start = file, lines, start
        self.values: dict[str, Any] = {}
        for written, value in values.items():
            if (key := written.strip().lower().replace("-", "_")) in self.values:
                raise self.error(key, f"{key} is given twice, in two spellings; keep one")
            self.values[key] = value

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key in keys:
                continue
            if key in MODEL_OPTIONS:
                raise self.error(key, f"{key} is a model's setting; move it into that [[models]] table")
            if key == "budget":
                raise self.error(key, "a budget caps one study's folder; give each [[studies]] table its own")
            self.require_known(key, "key", key, sorted(keys))

    def require_known(self, key: str, what: str, name: str, choices: Collection[str]) -> None:
        if name not in choices:
            problem = str(unknown(what, name, choices))
            raise UsageError(f"{self.place(key)}: {problem[0].lower()}{problem[1:]}")

    def text(self, key: str) -> str | None:
        if not isinstance(value := self.values.get(key), str | None):
            raise self.error(key, f"{key} must be text, in quotes")
        return value and value.strip()

    def options(self, options: Options) -> dict[str, Any]:
        given = {}
        for key in (key for key in self.values if key in options):
            try:
                given[key] = converted(options[key], self.values[key])
            except ValueError as error:
                raise self.error(key, f"{key} must be {error}, not {self.values[key]!r:.60}") from None
        return given

    def tables(self, key: str, bare: str) -> Iterator["Table"]:
        """A list of tables, in which text alone stands for a table with just the key `bare`."""
        entries = self.values.get(key, [])
        entries = entries if isinstance(entries, list) else [entries]
        if not entries or not all(isinstance(entry, str | dict) for entry in entries):
            raise self.error(key, f"{key} must list one or more, each as text or as a [[{key}]] table")
        heads = self._find(rf"^\s*\[\[\s*{key}\s*\]\]")
        for number, entry in enumerate(entries):
            start = heads[number] if len(heads) == len(entries) else self._line(key)
            yield Table(self._file, self._lines, start, {bare: entry} if isinstance(entry, str) else entry)

    def place(self, key: str | None) -> str:
        return f"{self._file}, line {self._line(key)}"

    def error(self, key: str | None, problem: str) -> UsageError:
        return UsageError(f"{self.place(key)}: {problem}.")

    def _line(self, key: str | None) -> int:
        spelling = re.escape(key or "").replace("_", "[_-]")
        return min(self._find(rf"""^[^#]*(?<![\w-]){spelling}["']?\s*[=.\]]""") if key else [], default=self._start)

    def _find(self, pattern: str) -> list[int]:
        lines = enumerate(self._lines, start=1)
        return [number for number, line in lines if number >= self._start and re.search(pattern, line, re.IGNORECASE)]
