"""Parquet, whose columns keep their types in the results."""

from array import array
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError, describe
from ..streaming.scratch import ScratchList
from ..streaming.tables import NO_COLUMNS, StreamedTable, joined, open_parquet, parquet_batches, python_values
from .cells import TEXT, cell_of, column_of
from .columns import Selection
from .files import File
from .records import MissingColumnError, Needs, Record, Table


class Parquet(Table):
    unit = "row"

    def __init__(self, file: File, needs: Needs) -> None:
        super().__init__(file.name)
        self._file = file
        with self._opened() as parquet:
            names = parquet.schema_arrow.names
        if not needs.met_by(names):
            raise MissingColumnError(f"{self.name}: {needs.lacking(names)}")
        with self.at(1):
            self._names = dict(zip(self._name_columns(names), names, strict=True))

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        selection, rows = Selection(leave_out, bulky), array("q")
        for record in self.records():
            selection.count(record.cells)
            rows.append(record.number - 1)
        if not (names := {key: name for key, name in self._names.items() if key not in selection.left_out}):
            return NO_COLUMNS
        with self._opened() as parquet:
            kinds = {key: _carried_type(parquet.schema_arrow.field(name).type) for key, name in names.items()}
            batches = ScratchList(
                joined(
                    pa.record_batch({key: _carried(batch[name], kinds[key]) for key, name in names.items()})
                    for batch in parquet_batches(parquet, list(names.values()))
                )
            )
        return StreamedTable(batches[0].schema, lambda: batches).take(np.array(rows, np.intp))

    def _records(self) -> Iterator[Record]:
        with self._opened() as parquet:
            batches = parquet_batches(parquet)
            rows = (row for batch in batches for row in zip(*map(python_values, batch.columns), strict=True))
            for number, row in enumerate(rows, start=1):
                yield Record(number, dict(zip(self._names, map(cell_of, row), strict=True)))

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self._file.opened() as content:
            try:
                yield open_parquet(content)
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                raise UsageError(
                    f"{self.name} cannot be read as Parquet ({describe(error)}); write it again."
                ) from None


def _carried_type(kind: pa.DataType) -> pa.DataType | None:
    """None for a type too rare to carry, which goes as text."""
    with suppress(pa.ArrowException):
        return pa.nulls(1, kind).cast(_plain(kind)).take([0]).type
    return None


def _carried(column: pa.Array, kind: pa.DataType | None) -> pa.Array:
    return column_of(list(map(cell_of, python_values(column))), TEXT) if kind is None else column.cast(kind)


def _plain(kind: pa.DataType) -> pa.DataType:
    """The like type that every Arrow operation takes, with room for nulls and for more than 2 GB of text."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(pa.field("element", _plain(kind.value_type)))
    if kind in (pa.string(), pa.string_view(), pa.null()):
        return pa.large_string()
    return pa.large_binary() if kind == pa.binary_view() else kind
