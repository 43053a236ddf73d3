"""Turns rows of cells into typed Arrow columns.

A column's type is known only once its last row has been seen, so the cells wait in a scratch file until then.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import pyarrow as pa

from ..streaming.scratch import ScratchList
from ..streaming.tables import StreamedTable, chunked
from .cells import FormattedCell, Number, carried_text

TEXT = pa.large_string()
_BULKY_CHARACTERS = 100_000_000
_INTEGER = re.compile(r"-?\d{1,19}")
_PLAIN_FORMAT = re.compile(r"-?(0|[1-9][\d,]*)(\.\d+)?|TRUE|FALSE")
"""A workbook's cell that is shown like this is at most rounded or grouped, so the results carry its stored value."""


class ColumnFilter:
    """Decides which columns are kept, while the rows go by.

    Args:
        leave_out: The columns that are never kept.
        bulky: The columns that are kept only if all their text comes to no more than `_BULKY_CHARACTERS`.
    """

    def __init__(self, leave_out: Collection[str], bulky: Collection[str]) -> None:
        self.left_out = set(leave_out)
        self._characters_left = dict.fromkeys(bulky, _BULKY_CHARACTERS)

    def count(self, cells: Mapping[str, Any]) -> None:
        """Count a row's text against the limit of each bulky column."""
        for name in self._characters_left.keys() & cells.keys():
            self._characters_left[name] -= len(str(cells[name]))
            if self._characters_left[name] < 0:
                del self._characters_left[name]
                self.left_out.add(name)

    def keep(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Count a row, and return its cells in the columns that are still kept."""
        self.count(cells)
        return {name: value for name, value in cells.items() if name not in self.left_out}


class _Chunk(NamedTuple):
    """The cells of some consecutive rows, by column."""

    row_count: int
    columns: dict[str, list[Any]]


def collect_columns(rows: Iterable[Mapping[str, Any]], column_filter: ColumnFilter) -> StreamedTable:
    """Return the kept columns of these rows as a table.

    A column holds truth values or numbers if all its cells are such and none would lose a digit, and otherwise text.
    """
    chunks: ScratchList[_Chunk] = ScratchList()
    fitting_types: dict[str, Sequence[pa.DataType]] = {}
    filled_columns = set()
    for chunk_rows in chunked(map(column_filter.keep, rows), size=_count_characters):
        columns = _cells_by_column(chunk_rows)
        chunks.append(_Chunk(len(chunk_rows), columns))
        for name, values in columns.items():
            fitting_types[name] = _types_that_fit(values, fitting_types.get(name, list(_FITS_TYPE)))
            if any(value is not None for value in values):
                filled_columns.add(name)

    fields = []
    for name, arrow_types in fitting_types.items():
        if name in column_filter.left_out:
            continue
        if arrow_types and name in filled_columns:
            fields.append(pa.field(name, arrow_types[0]))
        else:
            fields.append(pa.field(name, TEXT))
    schema = pa.schema(fields)
    return StreamedTable(schema, lambda: _batches(chunks, schema))


def text_array(cells: Iterable[Any]) -> pa.Array:
    """Return any cells as a column of text. A missing cell stays null."""
    return _array(cells, carried_text, TEXT)


def _batches(chunks: Iterable[_Chunk], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for chunk in chunks:
        arrays = []
        for field in schema:
            cells = chunk.columns.get(field.name, [None] * chunk.row_count)
            if field.type == TEXT:
                arrays.append(text_array(cells))
            else:
                arrays.append(_array(map(_typed_value, cells), _PYTHON_TYPES[field.type], field.type))
        yield pa.record_batch(arrays, schema=schema)


def _array(cells: Iterable[Any], convert: Callable[[Any], Any], arrow_type: pa.DataType) -> pa.Array:
    values: list[Any] = []
    for cell in cells:
        if cell is None:
            values.append(None)
        else:
            values.append(convert(cell))
    return pa.array(values, arrow_type)


def _cells_by_column(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the cells of each column that any of the rows has, with None where a row lacks it."""
    names: dict[str, Any] = {}
    for row in rows:
        names.update(row)

    columns = {}
    for name in names:
        columns[name] = [row.get(name) for row in rows]
    return columns


def _count_characters(cells: Mapping[str, Any]) -> int:
    return sum(map(len, map(str, cells.values())))


def _types_that_fit(cells: Sequence[Any], candidates: Sequence[pa.DataType]) -> list[pa.DataType]:
    """Return those of the candidates that hold every one of these cells without losing a digit."""
    if not candidates:
        return []
    values = [value for value in map(_typed_value, cells) if value is not None]
    return [arrow_type for arrow_type in candidates if all(map(_FITS_TYPE[arrow_type], values))]


def _typed_value(cell: Any) -> Any:
    """Return the value that a column of numbers or truth values would hold for this cell."""
    if isinstance(cell, FormattedCell) and _PLAIN_FORMAT.fullmatch(cell):
        return cell.stored
    return cell


def _is_truth_value(value: Any) -> bool:
    return isinstance(value, bool)


def _fits_an_integer(value: Any) -> bool:
    if not isinstance(value, Number) or not _INTEGER.fullmatch(value):
        return False
    return abs(int(value)) < 1 << 63


def _fits_a_float(value: Any) -> bool:
    if not isinstance(value, Number):
        return False
    if value.isdigit() and len(value) <= sys.float_info.dig:  # Most ids are like this, and the full check is slow.
        return True
    try:
        return Decimal(repr(float(value))) == Decimal(value)
    except InvalidOperation:
        return False


_FITS_TYPE: dict[pa.DataType, Callable[[Any], bool]] = {
    pa.bool_(): _is_truth_value,
    pa.int64(): _fits_an_integer,
    pa.float64(): _fits_a_float,
}
"""The types other than text, each with its test of a cell. A column takes the first type that fits all its cells."""
_PYTHON_TYPES: dict[pa.DataType, type] = {pa.bool_(): bool, pa.int64(): int, pa.float64(): float}
