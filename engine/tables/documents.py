"""JSON Lines, and JSON that is a list of rows. The content tells which, whatever the file is called."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

from ..streaming.tables import StreamedTable
from .cells import MAX_DEPTH, TOO_DEEP, Number, Unreadable, unreadable_parts
from .columns import Selection, collect_columns
from .files import NOT_TEXT, File
from .nested import field_at, needed_paths
from .objects import cell_of, escaped
from .records import MissingColumnError, Needs, Record, Table, folded

TELLING_LINES = 5
"""How many of a text file's first lines tell its form."""
_SPACE = re.compile(r"\s*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NO_OBJECT = 'a row must be an object, like {"id": "a", "text": "Hello"}'
_ABSENT = object()
_MAX_BROKEN_ELEMENTS = 100
"""A JSON document with more rows that cannot be parsed is refused."""


class _Row(NamedTuple):
    number: int
    value: Any
    """`Unreadable` if it is not JSON."""
    needs_check: bool = False
    """Whether some part of it may be unreadable. Most rows are known to have none."""


class Documents(Table):
    """Rows need not have the same fields. The file is refused if no row has those that are needed."""

    def __init__(self, file: File, needs: Needs, top: Sequence[str]) -> None:
        """`top` are the first lines that are not blank."""
        super().__init__(file.name, needs)
        self._file = file
        self._paths = needed_paths(needs)
        self._is_document = self._begins_document(top[0].strip()) and not is_json_lines(top)
        self._has_columns = False

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        if not self._paths:
            return super().columns(leave_out, bulky)
        return collect_columns(map(self._own_cells, self.all_records()), Selection(leave_out, bulky))

    def _own_cells(self, record: Record) -> dict[str, Any]:
        """Without those that `_with_fields` added."""
        return {key: cell for key, cell in record.cells.items() if key in self.spellings}

    def _with_fields(self, cells: dict[str, Any]) -> dict[str, Any]:
        """With a cell for each needed field that the row has, under a name like `user.name`."""
        for path in self._paths:
            value = field_at(cells, path, _ABSENT)
            if value is not _ABSENT:
                cells = {folded(".".join(path)): value} | cells
        return cells

    def _records(self) -> Iterator[Record]:
        if not self._has_columns:
            self._find_columns()
        return self._read_records()

    def _find_columns(self) -> None:
        first = None
        for record in self._read_records():
            if self.needs.met_by(record.cells):
                self._has_columns = True
                return
            if not record.is_blank and (first is None or (first.fault and not record.fault)):
                first = record
        if first:
            with self.at(first.number):
                first.check()
            self._require_columns(first)

    def _require_columns(self, record: Record) -> None:
        if not self.needs.met_by(record.cells):
            names = [self.spellings.get(key, key) for key in record.cells]
            raise MissingColumnError(f"{self.place(record.number)}: {self.needs.lacking(names)}")

    def _read_records(self) -> Iterator[Record]:
        shape: list[str] = []
        keys: list[str] = []
        rows = self._of_document if self._is_document else self._of_lines()
        for number, row, needs_check in rows:
            if isinstance(row, Unreadable):
                yield Record(number, {}, row.reason)
                continue
            if not isinstance(row, dict):
                yield Record(number, {}, _NO_OBJECT)
                continue
            if needs_check:
                row = {escaped(name): cell_of(value) for name, value in row.items()}
            if list(row) != shape:
                try:
                    keys = self._name_columns(row)
                except ValueError as error:
                    yield Record(number, {}, str(error))
                    continue
                shape = list(row)
            yield Record(number, self._with_fields(dict(zip(keys, row.values(), strict=True))))

    def _of_lines(self) -> Iterator[_Row]:
        for number, line in self._file.marked_lines():
            if not line.strip():
                continue
            try:
                row, end = self._row_at(number, line, _skip(line, 0))
                if line[end:].strip() != ",":
                    _require_end(line, end)
            except ValueError as error:
                row = _Row(number, Unreadable(str(error), ""))
            yield row

    def _row_at(self, number: int, text: str, start: int) -> tuple[_Row, int]:
        """The value that begins there, and where it ends. A ValueError says why there is none."""
        try:
            value, end, needs_check = _decode(text, start)
        except ValueError:
            line_end = text.find("\n", start)
            if NOT_TEXT in text[start : max(line_end, 0) or None]:
                raise ValueError(self._file.not_text) from None
            raise
        return _Row(number, value, needs_check), end

    def _begins_document(self, line: str) -> bool:
        if line == "{" or line.startswith("[") or line.endswith(("[", ",")):
            return True
        with suppress(ValueError):
            value, end, _ = _decode(line, 0)
            return end == len(line) and bool(self._wrapped(value))
        return False

    def _wrapped(self, value: Any) -> list[Any] | None:
        """The rows of a document like {"data": [...]}, or of one that is laid out by column."""
        if not isinstance(value, dict):
            return None
        if self.needs.met_by(value):
            return _by_column(value)
        lists = [inner for inner in value.values() if isinstance(inner, list) and self._holds_rows(inner)]
        if len(lists) == 1:
            return lists[0]
        return None

    def _holds_rows(self, values: list[Any]) -> bool:
        return any(isinstance(row, dict) and self.needs.met_by(self._with_fields(row)) for row in values)

    @cached_property
    def _of_document(self) -> list[_Row]:
        """Rows that each begin on a line of their own go by their lines, and others by their count."""
        rows = self._elements("".join(f"{line}\n" for _, line in self._file.marked_lines()))
        if len(rows) == 1:
            whole = rows[0]
            rows = [_Row(1, inner, whole.needs_check) for inner in self._wrapped(whole.value) or ()] or rows
        if len({row.number for row in rows}) < len(rows):
            self.unit = "row"
            return [row._replace(number=count) for count, row in enumerate(rows, start=1)]
        return rows

    def _elements(self, text: str) -> list[_Row]:
        """The values of a list, or values that follow one another."""
        rows = []
        line = 1
        counted = 0
        broken = 0
        at = _skip(text, 0)
        listed = text.startswith("[", at)
        at = _skip(text, at + listed)
        while at < len(text) and not (listed and text[at] == "]"):
            line += text.count("\n", counted, at)
            counted = at
            try:
                row, at = self._row_at(line, text, at)
            except ValueError as error:
                broken += 1
                following = _next_element(text, at)
                if following is None or broken > _MAX_BROKEN_ELEMENTS:
                    raise self._file.error(line, error) from None
                row = _Row(line, Unreadable(str(error), ""))
                at = following
            rows.append(row)
            at = _skip(text, at)
            if text.startswith(",", at):
                at = _skip(text, at + 1)
        if listed and text[at:].rstrip() != "]":
            problem = "there is more after the list" if text[at:] else "the list is not closed, so the file is cut off"
            raise self._file.error(text.count("\n", 0, at) + 1, f"not valid JSON ({problem})")
        return rows


def is_json_lines(top: Sequence[str]) -> bool:
    """Whether the lines after the first show that this is JSON Lines, whatever the first one holds.

    In a document, a line that is one whole object is followed by a comma or a closing bracket.
    """
    if top[0] == "[" or (top[0] == "{" and not "".join(top[1:2]).startswith("{")):
        return False
    below = list(top[1:])
    if len(top) < TELLING_LINES:  # The end of the file closes no bracket.
        below.append("")
    return any(_is_object(line) and not after.lstrip().startswith((",", "]", "}")) for line, after in pairwise(below))


def _is_object(line: str) -> bool:
    with suppress(ValueError):
        return line.startswith("{") and _decode(line, 0)[1] == len(line)
    return False


def _next_element(text: str, start: int) -> int | None:
    """After an element that cannot be parsed: the next line that opens an object with the same indent, or the end."""
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    if indent.strip():
        return None
    following = re.compile(rf"\n{re.escape(indent)}(?=\{{)|\n(?=\]\s*\Z)").search(text, start)
    if following:
        return following.end()
    return None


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
    value, end, needs_check = _decode(text, _skip(text, 0))
    _require_end(text, end)
    if needs_check:
        for part in unreadable_parts(cell_of(value)):
            raise ValueError(part.reason)
    return value


def _require_end(text: str, end: int) -> None:
    if _skip(text, end) < len(text):
        raise ValueError(f"not valid JSON (there is more after column {end}); write one whole object a line")


class _RepeatedFieldError(Exception):
    pass


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise _RepeatedFieldError
    return fields


def _mark_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Nobody can tell which value of a repeated field was meant."""
    fields = dict(pairs)
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            fields[name] = Unreadable(f"the field {name[:40]!r} appears twice; keep one", "")
    return fields


def _constant(name: str) -> Number | None:
    """Python writes a missing value as NaN."""
    if name == "NaN":
        return None
    return Number(name)


_decoder = partial(json.JSONDecoder, parse_int=Number, parse_float=Number, parse_constant=_constant)
_DECODER = _decoder(object_pairs_hook=_refuse_repeats)
_MARKING_DECODER = _decoder(object_pairs_hook=_mark_repeats)


def _decode(text: str, start: int, decoder: json.JSONDecoder = _DECODER) -> tuple[Any, int, bool]:
    """The value, where it ends, and whether a part of it may be unreadable."""
    try:
        value, end = decoder.raw_decode(text, start)
    except _RepeatedFieldError:
        return _decode(text, start, _MARKING_DECODER)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')}, at {line}column {error.colno})") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    has_surrogates = bool(_SURROGATE_ESCAPE.search(text, start, end))
    return value, end, decoder is _MARKING_DECODER or brackets > MAX_DEPTH or has_surrogates


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    if space:
        return space.end()
    return at
