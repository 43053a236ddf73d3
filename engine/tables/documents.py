"""JSON Lines, and JSON that is a list of rows. The content tells which, whatever the file is called."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .cells import MAX_DEPTH, Number
from .files import File
from .records import MissingColumnError, Needs, Record, Table

_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Documents(Table):
    def __init__(self, file: File, needs: Needs) -> None:
        super().__init__(file.name)
        self._file, self._needs = file, needs

    def _records(self) -> Iterator[Record]:
        shape: list[str] = []
        keys: list[str] = []
        for number, row in self._rows():
            with self.at(number):
                if not isinstance(row, dict):
                    raise ValueError('a row must be an object, like {"id": "a", "text": "Hello"}')
                if list(row) != shape:
                    shape, keys = list(row), self._name_columns(row)
                    if row and not self._needs.met_by(row):
                        raise MissingColumnError(f"{self.place(number)}: {self._needs.lacking(shape)}")
            yield Record(number, dict(zip(keys, row.values(), strict=True)))

    def _rows(self) -> Iterator[tuple[int, Any]]:
        first = next((line.strip() for _, line in self._file.lines() if line.strip()), "")
        if first == "{" or first.startswith("[") or self._is_wrapper(first):
            yield from self._of_document(self._file.text())
            return
        for number, line in self._file.lines():
            if line.strip():
                with self.at(number):
                    row = parse_json(line)
                yield number, row

    def _is_wrapper(self, line: str) -> bool:
        try:
            return line.endswith(("[", ",")) or bool(self._wrapped(parse_json(line)))
        except ValueError:
            return False

    def _wrapped(self, value: Any) -> list[Any] | None:
        """The rows of a document like {"data": [...]}, or of one that is laid out by column."""
        if not isinstance(value, dict):
            return None
        if self._needs.met_by(value):
            return _by_column(value)
        lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        return lists[0] if len(lists) == 1 and self._needs.met_by(lists[0][0]) else None

    def _of_document(self, text: str) -> Iterator[tuple[int, Any]]:
        """Rows that each begin on a line of their own go by their lines, and others by their count."""
        rows, line, counted = list[tuple[int, Any]](), 1, 0
        at = _skip(text, 0)
        listed = text.startswith("[", at)
        at = _skip(text, at + listed)
        while at < len(text) and not (listed and text[at] == "]"):
            line, counted = line + text.count("\n", counted, at), at
            with self.at(line):
                row, at = _decode(text, at)
                at = _skip(text, at)
                if text.startswith(",", at):
                    at = _skip(text, at + 1)
            rows.append((line, row))
        if listed and text[at:].rstrip() != "]":
            problem = "there is more after the list" if text[at:] else "the list is not closed, so the file is cut off"
            raise self._file.error(text.count("\n", 0, at) + 1, f"not valid JSON ({problem})")
        if len(rows) == 1 and (inner := self._wrapped(rows[0][1])):
            rows = [(1, row) for row in inner]
        if len({line for line, _ in rows}) < len(rows):
            self.unit, rows = "row", list(enumerate((row for _, row in rows), start=1))
        yield from rows


def _by_column(document: dict[str, Any]) -> list[Any] | None:
    """As pandas writes it, {"text": {"0": "a", "1": "b"}}; or as {"text": ["a", "b"]}."""
    columns = [
        dict(enumerate(cells)) if isinstance(cells, list) and not any(isinstance(c, dict) for c in cells) else cells
        for cells in document.values()
    ]
    if not all(isinstance(cells, dict) and cells.keys() == columns[0].keys() for cells in columns):
        return None
    if not columns[1:] and not all(str(index).isdecimal() for index in columns[0]):
        return None
    return [{name: cells[index] for name, cells in zip(document, columns, strict=True)} for index in columns[0]]


def parse_json(text: str) -> Any:
    """Numbers stay as they were written. A ValueError says what is wrong."""
    value, end = _decode(text, _skip(text, 0))
    if _skip(text, end) < len(text):
        raise ValueError(f"not valid JSON (there is more after column {end}); write one whole object a line")
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(twice, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {twice[:40]!r} appears twice; keep one")
    return fields


_DECODER = json.JSONDecoder(
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else Number(name),  # Python writes a missing value as NaN.
    object_pairs_hook=_unique,
)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text[: error.pos] else ""
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')}, at {line}column {error.colno})") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    if brackets > MAX_DEPTH or _SURROGATE_ESCAPE.search(text, start, end):
        _check(value, MAX_DEPTH)
    return value, end


def _check(value: Any, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise ValueError(_TOO_DEEP)
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(inner, room - 1)
    elif isinstance(value, str) and (half := re.search("[\ud800-\udfff]", value)):
        raise ValueError(f"the text holds half a surrogate pair, {half[0]!r}")


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
