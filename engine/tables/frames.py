"""A table that a program holds: pandas, Polars, Arrow or a Hugging Face dataset. None of them is imported."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..errors import UsageError
from ..streaming.tables import python_values
from .cells import TEXT, carried_text, column_of, unreadable_parts
from .class_labels import ClassLabels
from .columnar import Columnar
from .objects import cell_of, escaped
from .records import Needs

_BATCH_ROWS = 1024
_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_LIKE_KINDS: dict[type, type] = {int: float, tuple: list}
_PLAIN_TYPES = ({str}, {int}, {float}, {bool}, {bytes})
"""Arrow changes no value in a column of just one of these."""


def is_frame(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("columns", "column_names", "read_next_batch"))


@dataclass(frozen=True)
class Frame:
    """It stands where a table's path would."""

    name: str
    table: pa.Table = field(repr=False)
    cells: Mapping[int, Sequence[Any]] = field(default_factory=dict, repr=False)
    """By position, the cells of each column that no Arrow type holds as it is. `table` has those as text."""

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, value: Any, argument: str) -> Self:
        try:
            columns = _columns(value)
        except _CONVERSION_ERRORS as error:
            cause = "; ".join(map(str, error.args))[:300]
            raise UsageError(f"`{argument}` is not a table that Arrow takes ({cause}).") from None
        table = pa.table([column.array for column in columns], [escaped(str(column.name)) for column in columns])
        cells = {position: column.cells for position, column in enumerate(columns) if column.cells is not None}
        return cls(f"`{argument}`", table, cells)


class _Column(NamedTuple):
    name: object
    array: pa.Array | pa.ChunkedArray
    cells: Sequence[Any] | None = None


def _columns(value: Any) -> list[_Column]:
    if isinstance(value, list):
        return _of_rows(value)
    if isinstance(value, Mapping):
        raise ValueError(f"it has the splits {', '.join(map(str, value))}; pass one")
    if hasattr(type(value), "iloc"):
        return _of_pandas(value)
    if hasattr(type(value), "collect_schema") and hasattr(type(value), "collect"):
        value = value.collect()
    if hasattr(type(value), "get_columns"):
        return list(map(_of_polars, value.get_columns()))
    if hasattr(type(value), "with_transform") and value.format["type"] == "custom":
        return _of_rows(list(value))  # Any other format would take the transform's place.
    if hasattr(value, "with_format"):  # A dataset's own table knows nothing of `select` and `shuffle`.
        value = pa.concat_tables(value.with_format("arrow").iter(_BATCH_ROWS))
    table = value if isinstance(value, pa.Table) else pa.table(value)
    labels = ClassLabels(table.schema)
    columns = zip(table.column_names, table.columns, strict=True)
    return [_Column(name, labels.named(name, column)) for name, column in columns]


def _of_rows(rows: Sequence[Any]) -> list[_Column]:
    """An entry that is no dict is a row with no cells."""
    names: dict[Any, None] = {}
    dicts = []
    for row in rows:
        dicts.append(row if isinstance(row, Mapping) else {})
        names.update(dict.fromkeys(dicts[-1]))
    if rows and not names:
        raise ValueError("a list needs a dict for each row")
    columns = []
    for name in names:
        columns.append(_of_objects(name, [row.get(name) for row in dicts]))
    return columns


def _of_pandas(frame: Any) -> list[_Column]:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    return [_of_series(name, series) for name, series in frame.items()]


def _of_series(name: object, series: Any) -> _Column:
    if series.dtype.name == "category" and series.dtype.categories.dtype == object:
        series = series.astype(object)
    if series.dtype == object:
        return _of_objects(name, series.tolist())
    try:
        array = pa.array(series)
    except _CONVERSION_ERRORS:
        return _of_objects(name, series.tolist())
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if isinstance(kind, pa.ExtensionType):  # A period or an interval, whose storage is a bare number.
        return _as_text(name, list(map(_cell_of_pandas_scalar, series.astype(object), series.isna())))
    return _Column(name, array)


def _cell_of_pandas_scalar(value: object, is_missing: bool) -> str | None:
    if is_missing:
        return None
    return str(value)


def _of_polars(series: Any) -> _Column:
    if series.dtype.is_object():  # Arrow would get the objects' addresses.
        return _of_objects(series.name, series.to_list())
    try:
        return _Column(series.name, pa.chunked_array(series))
    except _CONVERSION_ERRORS:  # Such as integers of 128 bits.
        return _of_objects(series.name, series.to_list())


def _of_objects(name: object, values: Sequence[Any]) -> _Column:
    """With Arrow's type for them only if that changes none. It would drop a date's time, or make 1 of True."""
    if set(map(type, values)) - {type(None)} in _PLAIN_TYPES:
        array = _inferred(values)
        if array is not None:
            return _Column(name, array)
    cells = list(map(cell_of, values))
    if any(not part.is_object for part in unreadable_parts(cells)):  # Arrow crashes on a list that holds itself.
        return _as_text(name, cells)
    filled = [None if cell is None else value for cell, value in zip(cells, values, strict=True)]
    array = _inferred(filled) if _are_alike(filled) else None
    if array is None:
        return _as_text(name, cells)
    converted = map(cell_of, python_values(array))
    if all(carried_text(before) == carried_text(after) for before, after in zip(cells, converted, strict=True)):
        return _Column(name, array)
    return _as_text(name, cells)


def _inferred(values: Sequence[Any]) -> pa.Array | None:
    try:
        return pa.array(values, from_pandas=True)
    except _CONVERSION_ERRORS:
        return None


def _are_alike(values: Iterable[Any]) -> bool:
    """Whether they are of one kind, and so are their parts. Some mixtures crash Arrow, and others it coerces."""
    filled = [value for value in values if value is not None]
    kinds = set(map(_kind, filled))
    if kinds == {dict}:
        by_name = defaultdict(list)
        for value in filled:
            for name, inner in value.items():
                by_name[name].append(inner)
        return all(map(_are_alike, by_name.values()))
    if kinds == {list}:
        return _are_alike(chain.from_iterable(filled))
    return len(kinds) <= 1


def _kind(value: object) -> object:
    if isinstance(value, np.ndarray):
        if value.dtype == object and value.ndim == 1:
            return list
        return (np.ndarray, value.dtype)
    if isinstance(value, np.generic):
        if isinstance(value, np.int64 | np.float64):
            return float
        return value.dtype
    return _LIKE_KINDS.get(type(value), type(value))


def _as_text(name: object, cells: Sequence[Any]) -> _Column:
    return _Column(name, column_of(cells, TEXT), cells)


class FrameTable(Columnar):
    def __init__(self, frame: Frame, needs: Needs) -> None:
        self._frame = frame
        super().__init__(frame.name, frame.table.schema, needs)

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        yield from self._frame.table.select(columns).to_batches(_BATCH_ROWS)

    def _rows(self) -> Iterator[Sequence[Any]]:
        for number, row in enumerate(super()._rows()):
            values = list(row)
            for position, cells in self._frame.cells.items():
                values[position] = cells[number]
            yield values
