"""Reads a table that a program holds: a list of dicts, or a frame of pandas, Polars, Arrow or Hugging Face datasets.

None of those libraries but Arrow is imported. A frame is recognised by the attributes of its class.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..errors import UsageError
from ..streaming.tables import python_values
from .cells import carried_text, unreadable_parts
from .class_labels import ClassLabels
from .columnar import ColumnarTable
from .columns import text_array
from .objects import cell_of, escape_surrogates
from .records import NeededColumns

_BATCH_ROWS = 1024
_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_INTERCHANGEABLE_TYPES: dict[type, type] = {int: float, tuple: list}
"""Values of each first type may share a column with values of the second."""
_SIMPLE_TYPE_SETS = ({str}, {int}, {float}, {bool}, {bytes})
"""Arrow changes no value in a column that holds just one of these types."""


def is_frame(value: object) -> bool:
    """Return whether the value is a data frame, a dataset or an Arrow stream."""
    return any(hasattr(type(value), name) for name in ("columns", "column_names", "read_next_batch"))


@dataclass(frozen=True)
class Frame:
    """A program's table, converted to Arrow. It can be given wherever the path of a table can."""

    name: str
    """What messages call it."""
    table: pa.Table = field(repr=False)
    cells: Mapping[int, Sequence[Any]] = field(default_factory=dict, repr=False)
    """By position, the cells of each column that no Arrow type holds unchanged. `table` has such a column as text."""

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, value: Any, argument: str) -> Self:
        """Convert a data frame or a list of dicts, which was given as the argument of this name.

        Raises:
            UsageError: The value is not a table.
        """
        try:
            columns = _convert_table(value)
        except _CONVERSION_ERRORS as error:
            cause = "; ".join(map(str, error.args))[:300]
            raise UsageError(f"`{argument}` is not a table that Arrow takes ({cause}).") from None

        names = [escape_surrogates(str(column.name)) for column in columns]
        table = pa.table([column.array for column in columns], names)
        cells = {position: column.cells for position, column in enumerate(columns) if column.cells is not None}
        return cls(f"`{argument}`", table, cells)


class FrameTable(ColumnarTable):
    """Reads the rows of a `Frame`."""

    def __init__(self, frame: Frame, needs: NeededColumns) -> None:
        self._frame = frame
        super().__init__(frame.name, frame.table.schema, needs)

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        yield from self._frame.table.select(columns).to_batches(_BATCH_ROWS)

    def _python_rows(self) -> Iterator[Sequence[Any]]:
        for row_index, row in enumerate(super()._python_rows()):
            values = list(row)
            for position, cells in self._frame.cells.items():
                values[position] = cells[row_index]
            yield values


class _Column(NamedTuple):
    name: object
    array: pa.Array | pa.ChunkedArray
    cells: Sequence[Any] | None = None
    """The true cells, if the array has them only as text."""


def _convert_table(value: Any) -> list[_Column]:
    if isinstance(value, list):
        return _from_rows(value)
    if isinstance(value, Mapping):  # A dict of datasets.
        raise ValueError(f"it has the splits {', '.join(map(str, value))}; pass one")
    if hasattr(type(value), "iloc"):
        return _from_pandas(value)

    if hasattr(type(value), "collect_schema") and hasattr(type(value), "collect"):  # A lazy frame of Polars.
        value = value.collect()
    if hasattr(type(value), "get_columns"):
        return [_from_polars_series(series) for series in value.get_columns()]

    if hasattr(type(value), "with_transform") and value.format["type"] == "custom":
        return _from_rows(list(value))  # Asking this dataset for Arrow would replace its transform.
    if hasattr(value, "with_format"):  # A dataset's own table would not show what `select` and `shuffle` did.
        value = pa.concat_tables(value.with_format("arrow").iter(_BATCH_ROWS))

    if not isinstance(value, pa.Table):
        value = pa.table(value)
    return _from_arrow(value)


def _from_arrow(table: pa.Table) -> list[_Column]:
    labels = ClassLabels(table.schema)
    columns = []
    for name, array in zip(table.column_names, table.columns, strict=True):
        columns.append(_Column(name, labels.with_names(name, array)))
    return columns


def _from_rows(entries: Sequence[Any]) -> list[_Column]:
    """Convert a list of dicts. An entry that is not a dict becomes a row with no cells."""
    rows: list[Mapping[Any, Any]] = []
    names: dict[Any, None] = {}
    for entry in entries:
        if isinstance(entry, Mapping):
            rows.append(entry)
            names.update(dict.fromkeys(entry))
        else:
            rows.append({})
    if rows and not names:
        raise ValueError("a list needs a dict for each row")

    columns = []
    for name in names:
        values = [row.get(name) for row in rows]
        columns.append(_from_objects(name, values))
    return columns


def _from_pandas(frame: Any) -> list[_Column]:
    """Convert a pandas frame. A named index becomes a column."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    return [_from_pandas_series(name, series) for name, series in frame.items()]


def _from_pandas_series(name: object, series: Any) -> _Column:
    if series.dtype.name == "category" and series.dtype.categories.dtype == object:
        series = series.astype(object)
    if series.dtype == object:
        return _from_objects(name, series.tolist())
    try:
        array = pa.array(series)
    except _CONVERSION_ERRORS:
        return _from_objects(name, series.tolist())

    value_type = array.type
    if pa.types.is_dictionary(value_type):
        value_type = value_type.value_type
    if isinstance(value_type, pa.ExtensionType):  # A period or an interval, which Arrow holds as bare numbers.
        return _text_column(name, _pandas_texts(series))
    return _Column(name, array)


def _pandas_texts(series: Any) -> list[str | None]:
    texts: list[str | None] = []
    for value, is_missing in zip(series.astype(object), series.isna(), strict=True):
        if is_missing:
            texts.append(None)
        else:
            texts.append(str(value))
    return texts


def _from_polars_series(series: Any) -> _Column:
    if series.dtype.is_object():  # Arrow would be given the objects' addresses.
        return _from_objects(series.name, series.to_list())
    try:
        return _Column(series.name, pa.chunked_array(series))
    except _CONVERSION_ERRORS:  # As for integers of 128 bits.
        return _from_objects(series.name, series.to_list())


def _from_objects(name: object, values: Sequence[Any]) -> _Column:
    """Convert a column of Python objects. It gets the type that Arrow infers only if that changes no value.

    In a mixed column, Arrow would drop the time from a date and time, or turn True into 1.
    """
    types = set(map(type, values)) - {type(None)}
    if types in _SIMPLE_TYPE_SETS:
        array = _infer_array(values)
        if array is not None:
            return _Column(name, array)

    cells = [cell_of(value) for value in values]
    array = _lossless_array(values, cells)
    if array is None:
        return _text_column(name, cells)
    return _Column(name, array)


def _lossless_array(values: Sequence[Any], cells: Sequence[Any]) -> pa.Array | None:
    """Return an array of the values that reads back as the same cells, or None if Arrow makes no such array."""
    is_damaged = any(not part.is_object for part in unreadable_parts(cells))
    if is_damaged:  # One such cell is a list that holds itself, on which Arrow crashes.
        return None

    values_or_nulls = list(values)
    for index, cell in enumerate(cells):
        if cell is None:
            values_or_nulls[index] = None
    if not _are_alike(values_or_nulls):
        return None

    array = _infer_array(values_or_nulls)
    if array is None:
        return None
    for cell, value_read_back in zip(cells, python_values(array), strict=True):
        if carried_text(cell) != carried_text(cell_of(value_read_back)):
            return None
    return array


def _infer_array(values: Sequence[Any]) -> pa.Array | None:
    try:
        return pa.array(values, from_pandas=True)
    except _CONVERSION_ERRORS:
        return None


def _are_alike(values: Iterable[Any]) -> bool:
    """Return whether the values, and likewise their parts, are of one kind. Arrow crashes on or coerces mixtures."""
    present = [value for value in values if value is not None]
    kinds = set(map(_kind_of, present))
    if kinds == {dict}:
        values_by_field = defaultdict(list)
        for value in present:
            for name, inner in value.items():
                values_by_field[name].append(inner)
        return all(map(_are_alike, values_by_field.values()))
    if kinds == {list}:
        return _are_alike(chain.from_iterable(present))
    return len(kinds) <= 1


def _kind_of(value: object) -> object:
    """Return a token that is equal for values which can share an Arrow column."""
    if isinstance(value, np.ndarray):
        if value.dtype == object and value.ndim == 1:
            return list
        return (np.ndarray, value.dtype)
    if isinstance(value, np.int64 | np.float64):
        return float
    if isinstance(value, np.generic):
        return value.dtype
    return _INTERCHANGEABLE_TYPES.get(type(value), type(value))


def _text_column(name: object, cells: Sequence[Any]) -> _Column:
    return _Column(name, text_array(cells), cells)
