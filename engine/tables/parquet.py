"""Parquet, whose columns keep their types in the results."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError, describe
from .cells import cell_of, python_values
from .files import File
from .records import MissingColumnError, Needs, Record, Table

_BATCH_ROWS = 1024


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

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> pa.Table:
        columns = super().columns(leave_out, bulky)
        with self._opened() as parquet:
            whole = parquet.read([self._names[key] for key in columns.column_names])
        rows = pa.array([record.number - 1 for record in self.records()])
        for number, key in enumerate(columns.column_names):
            with suppress(pa.ArrowException):  # A type too rare to carry stays as text.
                typed = whole[self._names[key]]
                columns = columns.set_column(number, key, typed.cast(_plain(typed.type)).take(rows))
        return columns

    def _records(self) -> Iterator[Record]:
        with self._opened() as parquet:
            batches = parquet.iter_batches(_BATCH_ROWS)
            rows = (row for batch in batches for row in zip(*map(python_values, batch.columns), strict=True))
            for number, row in enumerate(rows, start=1):
                yield Record(number, dict(zip(self._names, map(cell_of, row), strict=True)))

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self._file.opened() as content:
            try:
                yield pq.ParquetFile(content)
            except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
                raise UsageError(
                    f"{self.name} cannot be read as Parquet ({describe(error)}); write it again."
                ) from None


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
