"""Reads JSON Lines, and JSON documents that hold a list of rows. The content tells which, whatever the file's name."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from ..streaming.tables import StreamedTable
from .cells import Unreadable
from .columns import ColumnFilter, collect_columns
from .files import NOT_TEXT, InputFile
from .json_text import Decoded, check_nothing_follows, decode_at, skip_space
from .objects import cell_of, escape_surrogates
from .records import InputRecord, InputTable, MissingColumnError, NeededColumns, field_at, normalize_name

TELLING_LINES = 5
"""How many of a text file's first lines are read to tell its form."""
_MAX_BROKEN_ELEMENTS = 100
"""A JSON document is refused if more of its rows than this cannot be parsed."""
_ABSENT = object()


class _JsonRow(NamedTuple):
    """A row as it was parsed, before its fields are taken as cells."""

    number: int
    value: Any
    """An `Unreadable` if the row is not valid JSON."""
    needs_check: bool = False
    """Whether some part of the value may be unreadable."""


class JsonTable(InputTable):
    """A file of JSON. Its rows need not have the same fields, and it is refused only if none has the needed ones.

    Args:
        file: The file.
        needs: The fields that a row must have.
        first_lines: Up to `TELLING_LINES` of the file's first lines that are not blank.
    """

    def __init__(self, file: InputFile, needs: NeededColumns, first_lines: Sequence[str]) -> None:
        super().__init__(file.name, needs)
        self._file = file
        self._field_paths = needs.field_paths()
        self._is_document = self._may_begin_document(first_lines[0].strip()) and not is_json_lines(first_lines)
        self._has_found_columns = False

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        if not self._field_paths:
            return super().columns(leave_out, bulky)
        rows = map(self._without_nested_fields, self.all_records())
        return collect_columns(rows, ColumnFilter(leave_out, bulky))

    def _read_rows(self) -> Iterator[InputRecord]:
        if not self._has_found_columns:
            self._check_some_row_has_columns()
        return self._records()

    def _check_some_row_has_columns(self) -> None:
        """Refuse the file if no row has the needed fields. The error is about the first intact row, if there is one."""
        example = None
        for record in self._records():
            if self.needs.met_by(record.cells):
                self._has_found_columns = True
                return
            if record.is_blank:
                continue
            if example is None or (example.fault and not record.fault):
                example = record

        if example is not None:
            with self.at(example.number):
                example.check()
            self._require_columns(example)

    def _require_columns(self, record: InputRecord) -> None:
        if not self.needs.met_by(record.cells):
            names = [self.spellings.get(key, key) for key in record.cells]
            raise MissingColumnError(f"{self.place(record.number)}: {self.needs.describe_missing(names)}")

    def _records(self) -> Iterator[InputRecord]:
        # Most rows have the same names as the row before, and then the keys need not be worked out again.
        names: list[str] = []
        keys: list[str] = []
        for number, row, needs_check in self._parsed_rows():
            if isinstance(row, Unreadable):
                yield InputRecord(number, {}, row.reason)
                continue
            if not isinstance(row, dict):
                yield InputRecord(number, {}, 'a row must be an object, like {"id": "a", "text": "Hello"}')
                continue

            if needs_check:
                row = {escape_surrogates(name): cell_of(value) for name, value in row.items()}
            if list(row) != names:
                try:
                    keys = self._register_columns(row)
                except ValueError as error:
                    yield InputRecord(number, {}, str(error))
                    continue
                names = list(row)

            cells = dict(zip(keys, row.values(), strict=True))
            yield InputRecord(number, self._with_nested_fields(cells))

    def _with_nested_fields(self, cells: dict[str, Any]) -> dict[str, Any]:
        """Return the cells, and one more for each needed field inside them, under a key like `user.name`."""
        for path in self._field_paths:
            value = field_at(cells, path, default=_ABSENT)
            if value is not _ABSENT:
                cells = {normalize_name(".".join(path)): value} | cells
        return cells

    def _without_nested_fields(self, record: InputRecord) -> dict[str, Any]:
        return {key: cell for key, cell in record.cells.items() if key in self.spellings}

    def _parsed_rows(self) -> Iterable[_JsonRow]:
        if self._is_document:
            return self._document_rows
        return self._line_rows()

    def _line_rows(self) -> Iterator[_JsonRow]:
        """Parse the file as JSON Lines. A line may end in a comma."""
        for number, line in self._file.marked_lines():
            if not line.strip():
                continue
            try:
                value, end, needs_check = self._decode_row(line, skip_space(line, 0))
                if line[end:].strip() != ",":
                    check_nothing_follows(line, end)
            except ValueError as error:
                yield _JsonRow(number, Unreadable(str(error), ""))
            else:
                yield _JsonRow(number, value, needs_check)

    def _decode_row(self, text: str, start: int) -> Decoded:
        """Parse the value at this offset. If that fails on a line with undecodable bytes, the error blames those."""
        try:
            return decode_at(text, start)
        except ValueError:
            line_end = text.find("\n", start)
            if line_end < 0:
                line_end = len(text)
            if NOT_TEXT in text[start:line_end]:
                raise ValueError(self._file.encoding_fault) from None
            raise

    def _may_begin_document(self, line: str) -> bool:
        """Return whether a file with this first line may be one JSON document, and not JSON Lines."""
        if line == "{" or line.startswith("[") or line.endswith(("[", ",")):
            return True
        return bool(self._rows_inside(_value_of_whole_line(line)))

    @cached_property
    def _document_rows(self) -> list[_JsonRow]:
        """The rows of a JSON document. They are numbered by line if each begins on its own, and otherwise counted."""
        text = "".join(f"{line}\n" for _, line in self._file.marked_lines())
        rows = self._top_level_values(text)
        if len(rows) == 1:
            document = rows[0]
            inner_values = self._rows_inside(document.value)
            if inner_values:
                rows = [_JsonRow(1, value, document.needs_check) for value in inner_values]

        line_numbers = {row.number for row in rows}
        if len(line_numbers) == len(rows):
            return rows
        self.unit = "row"
        return [row._replace(number=count) for count, row in enumerate(rows, start=1)]

    def _rows_inside(self, document: Any) -> list[Any]:
        """Return the rows of an object like {"data": [...]}, or of one that is laid out by column. Others have none."""
        if not isinstance(document, dict):
            return []
        if self.needs.met_by(document):
            return _rows_from_columns(document)

        lists_of_rows = [value for value in document.values() if self._is_list_of_rows(value)]
        if len(lists_of_rows) == 1:
            return list(lists_of_rows[0])
        return []

    def _is_list_of_rows(self, value: Any) -> bool:
        if not isinstance(value, list):
            return False
        return any(isinstance(row, dict) and self.needs.met_by(self._with_nested_fields(row)) for row in value)

    def _top_level_values(self, text: str) -> list[_JsonRow]:
        """Parse the elements of a list, or values that follow one another. A broken one costs only its row."""
        position = skip_space(text, 0)
        is_list = text.startswith("[", position)
        if is_list:
            position = skip_space(text, position + 1)

        rows = []
        broken_count = 0
        line_number = 1
        previous_start = 0
        while position < len(text) and not (is_list and text[position] == "]"):
            line_number += text.count("\n", previous_start, position)
            previous_start = position
            try:
                value, end, needs_check = self._decode_row(text, position)
            except ValueError as error:
                broken_count += 1
                next_start = _find_next_element(text, position)
                if next_start is None or broken_count > _MAX_BROKEN_ELEMENTS:
                    raise self._file.error(line_number, error) from None
                rows.append(_JsonRow(line_number, Unreadable(str(error), "")))
                position = _skip_comma(text, next_start)
            else:
                rows.append(_JsonRow(line_number, value, needs_check))
                position = _skip_comma(text, end)

        if is_list:
            self._check_list_ends(text, position)
        return rows

    def _check_list_ends(self, text: str, position: int) -> None:
        rest = text[position:].rstrip()
        if rest == "]":
            return
        line_number = text.count("\n", 0, position) + 1
        if rest:
            raise self._file.error(line_number, "not valid JSON (there is more after the list)")
        raise self._file.error(line_number, "not valid JSON (the list is not closed, so the file is cut off)")


def is_json_lines(first_lines: Sequence[str]) -> bool:
    """Return whether the lines after the first show that a file is JSON Lines, even if the first one is damaged.

    In a document, a line that is one whole object is followed by a comma or a closing bracket. In JSON Lines it is not.
    """
    first_line, *later_lines = first_lines
    if first_line == "[":
        return False
    if first_line == "{" and not (later_lines and later_lines[0].startswith("{")):
        return False

    if len(first_lines) < TELLING_LINES:
        later_lines.append("")  # It stands for the end of the file, which closes no bracket.
    for line, next_line in pairwise(later_lines):
        is_object = isinstance(_value_of_whole_line(line), dict)
        if is_object and not next_line.lstrip().startswith((",", "]", "}")):
            return True
    return False


def _value_of_whole_line(line: str) -> Any:
    """Return the JSON value that fills this line from its first character to its last, or None."""
    try:
        decoded = decode_at(line, 0)
    except ValueError:
        return None
    if decoded.end < len(line):
        return None
    return decoded.value


def _skip_comma(text: str, position: int) -> int:
    """Return the offset after any white space, and after one comma within it."""
    position = skip_space(text, position)
    if text.startswith(",", position):
        return skip_space(text, position + 1)
    return position


def _find_next_element(text: str, broken_start: int) -> int | None:
    """Return where to go on after an element that cannot be parsed, or None if that cannot be told.

    It is the next line that opens an object with the same indent, or else the line that closes the list.
    """
    line_start = text.rfind("\n", 0, broken_start) + 1
    indent = text[line_start:broken_start]
    if indent.strip():
        return None

    next_object_or_end = re.compile(rf"\n{re.escape(indent)}(?=\{{)|\n(?=\]\s*\Z)")
    match = next_object_or_end.search(text, broken_start)
    if match is None:
        return None
    return match.end()


def _rows_from_columns(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of an object that is laid out by column, or none if it is not.

    pandas writes {"text": {"0": "a", "1": "b"}}, and others write {"text": ["a", "b"]}.
    """
    columns: dict[str, dict[Any, Any]] = {}
    for name, cells in document.items():
        if isinstance(cells, dict):
            columns[name] = cells
        elif isinstance(cells, list) and not any(isinstance(cell, dict) for cell in cells):
            columns[name] = dict(enumerate(cells))
        else:
            return []

    first_column, *other_columns = columns.values()
    if any(column.keys() != first_column.keys() for column in other_columns):
        return []
    # One field that holds an object may be a single row with a nested cell, unless its keys are row numbers.
    if not other_columns and not all(str(index).isdecimal() for index in first_column):
        return []

    rows = []
    for index in first_column:
        rows.append({name: column[index] for name, column in columns.items()})
    return rows
