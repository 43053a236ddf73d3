"""Reads and writes Arrow tables one batch at a time. A batch is limited in bytes as well as in rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .leaves import FieldPath, map_leaves

BATCH_ROWS = 16_384
BATCH_BYTES = 4 << 20
_FIRST_PARQUET_BATCH_ROWS = 16
_MAX_PARQUET_BATCH_ROWS = 1024
_MAX_PARQUET_BATCH_GROWTH = 4
_READ_BUFFER_BYTES = 1 << 20
_CONVERSION_ERRORS = (ValueError, OverflowError, KeyError, pa.ArrowException)
"""What Arrow raises for a cell with no Python value. An unknown time zone is a KeyError, and bad UTF-8 a ValueError."""

T = TypeVar("T")


@dataclass(frozen=True)
class StreamedTable:
    """A table that can be read any number of times, without being held in memory."""

    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]
    """Each call reads the table from its first row."""

    def take(self, rows: NDArray[np.intp]) -> "StreamedTable":
        """Return a table of these rows. Their numbers must ascend, and may repeat."""
        return StreamedTable(self.schema, lambda: Cursor(self).take(rows))

    def select(self, old_names: Mapping[str, str]) -> "StreamedTable":
        """Return a table of some columns under new names. `old_names` maps each new name to the column's old one."""
        fields = [self.schema.field(old_name).with_name(new_name) for new_name, old_name in old_names.items()]

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in self.batches():
                yield batch.select(list(old_names.values())).rename_columns(list(old_names))

        return StreamedTable(pa.schema(fields), batches)


NO_COLUMNS = StreamedTable(pa.schema([]), tuple)


class Cursor:
    """Takes rows from a streamed table, and remembers its place. Going back reads the table again from the top."""

    def __init__(self, table: StreamedTable) -> None:
        self._table = table
        self._rewind()

    def take(self, rows: NDArray[np.intp]) -> Iterator[pa.RecordBatch]:
        """Yield the rows with these numbers, in as many batches as their size needs."""
        while len(rows):
            self._move_to(rows[0])
            count = self._count_in_batch(rows)
            yield self._batch.take(rows[:count] - self._batch_start)
            rows = rows[count:]

    def _rewind(self) -> None:
        self._batches = iter(self._table.batches())
        self._batch_start = 0
        self._batch_end = 0

    def _move_to(self, row: int) -> None:
        """Make the batch that holds this row the current one."""
        if row < self._batch_start:
            self._rewind()
        while row >= self._batch_end:
            self._batch = next(self._batches)
            self._batch_start = self._batch_end
            self._batch_end += len(self._batch)

    def _count_in_batch(self, rows: NDArray[np.intp]) -> int:
        """Return how many of the first rows lie in the current batch, and fit in one batch even if they repeat."""
        fitting_rows = max(len(self._batch), _rows_that_fit(len(self._batch), self._batch.nbytes))
        wanted = rows[: min(BATCH_ROWS, fitting_rows)]
        is_outside = (wanted < self._batch_start) | (wanted >= self._batch_end)
        if is_outside.any():
            return int(is_outside.argmax())
        return len(wanted)


def _rows_that_fit(sample_rows: int, sample_bytes: int) -> int:
    """Return how many rows fill a batch's bytes, if they are as large as those of the sample."""
    return sample_rows * BATCH_BYTES // max(1, sample_bytes)


def chunked(values: Iterable[T], size: Callable[[T], int], rows: Callable[[T], int] = lambda _: 1) -> Iterator[list[T]]:
    """Group the values into lists, each of which ends once it holds a batch's bytes or rows.

    Args:
        values: What to group, in order.
        size: Returns a value's size in bytes.
        rows: Returns the number of rows that a value stands for.
    """
    chunk: list[T] = []
    chunk_bytes = 0
    chunk_rows = 0
    for value in values:
        chunk.append(value)
        chunk_bytes += size(value)
        chunk_rows += rows(value)
        if chunk_bytes >= BATCH_BYTES or chunk_rows >= BATCH_ROWS:
            yield chunk
            chunk = []
            chunk_bytes = 0
            chunk_rows = 0
    if chunk:
        yield chunk


def join_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Return the same rows, with small batches joined into full ones."""
    chunks = chunked(batches, size=lambda batch: batch.nbytes, rows=len)
    return map(pa.concat_batches, chunks)


def open_parquet(file: BinaryIO) -> pq.ParquetFile:
    """Open a Parquet file for small reads. By default pyarrow fetches a whole row group, which may be all the file."""
    return pq.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)


def parquet_batches(parquet: pq.ParquetFile, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a Parquet file in batches of limited size.

    Each batch is sized by the one before it, because the file's metadata understates the size of values that repeat.
    """
    batch_rows = _FIRST_PARQUET_BATCH_ROWS
    for row_group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(batch_rows, [row_group], columns, use_threads=False):
            yield batch

            batch_bytes = sum(map(_decoded_bytes, batch.columns))
            fitting_rows = _rows_that_fit(len(batch), batch_bytes)
            batch_rows = max(1, min(fitting_rows, _MAX_PARQUET_BATCH_GROWTH * batch_rows, _MAX_PARQUET_BATCH_ROWS))
            parquet.reader.set_batch_size(batch_rows)


def _decoded_bytes(column: pa.Array) -> int:
    """Estimate a column's size once each code of a dictionary has been replaced by its value."""
    if pa.types.is_dictionary(column.type):
        return int(len(column) * column.dictionary.nbytes // max(1, len(column.dictionary)))
    return int(column.nbytes)


def write_parquet(batches: Iterator[pa.RecordBatch], file: BinaryIO, notes: Mapping[str, str] | None = None) -> None:
    """Write one or more batches as a Parquet file, with `notes` as its key-value metadata."""
    first = next(batches)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)
        writer.add_key_value_metadata(notes or {})


def python_values(column: pa.Array) -> list[Any]:
    """Return a Python value for each cell, even where `to_pylist` would fail.

    A cell that has no Python value, such as a date in the year 20000, becomes text. Text that is not UTF-8 becomes
    bytes.
    """
    column = map_leaves(column, _widen_floats)
    try:
        return list(column.to_pylist())
    except _CONVERSION_ERRORS:
        return [_python_value(cell) for cell in column]


def _widen_floats(values: pa.Array, _path: FieldPath) -> pa.Array:
    """Widen short floats by way of their digits. Widened directly, a float32 of 0.7 would read 0.699999988079071."""
    if pa.types.is_float32(values.type):
        return values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(values.type):  # Arrow would widen it before writing its digits, so NumPy writes them.
        digits = values.to_numpy(zero_copy_only=False).astype(str)
        is_null = values.is_null().to_numpy(zero_copy_only=False)
        return pa.array(digits.astype(float), mask=is_null)
    return values


def _python_value(cell: pa.Scalar) -> Any:
    try:
        return cell.as_py()
    except _CONVERSION_ERRORS:
        return _substitute_value(cell)


def _substitute_value(cell: pa.Scalar) -> Any:
    """Return the nearest Python value for a cell that Arrow cannot convert as a whole."""
    if isinstance(cell, pa.DictionaryScalar | pa.ExtensionScalar):
        return _python_value(cell.value)
    if isinstance(cell, pa.StructScalar):
        return _struct_fields(cell)
    if isinstance(cell, pa.MapScalar):
        return [(_python_value(entry[0]), _python_value(entry[1])) for entry in cell.values]
    if isinstance(cell, pa.ListScalar):
        return python_values(cell.values)
    if isinstance(cell, pa.StringScalar):
        return cell.as_buffer().to_pybytes()
    if isinstance(cell, pa.TimestampScalar):
        moment = str(np.datetime64(cell.value, cell.type.unit))
        if cell.type.tz:
            return moment + "Z"
        return moment
    if isinstance(cell, pa.Date32Scalar):
        return str(np.datetime64(cell.value, "D"))
    if isinstance(cell, pa.DurationScalar):
        return f"{cell.value} {cell.type.unit}"
    return cell.cast(pa.string()).as_py()


def _struct_fields(cell: pa.StructScalar) -> dict[str, Any]:
    """Return a struct as a dict. Arrow lets two fields share a name, and the later one then gains an underscore."""
    fields: dict[str, Any] = {}
    for position, field in enumerate(cell.type):
        name = field.name
        while name in fields:
            name += "_"
        fields[name] = _python_value(cell[position])
    return fields
