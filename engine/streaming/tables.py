"""Tables that are read a batch at a time. A batch is bounded in bytes as well as in rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .leaves import FieldPath, with_leaves

BATCH_ROWS, BATCH_BYTES = 16_384, 4 << 20
_FIRST_DECODED_ROWS, _MOST_DECODED_ROWS = 16, 1024
_READ_BYTES = 1 << 20
_CONVERSION_ERRORS = (ValueError, OverflowError, KeyError, pa.ArrowException)
"""An unknown time zone is a KeyError, and text that is not UTF-8 a ValueError."""

T = TypeVar("T")


@dataclass(frozen=True)
class StreamedTable:
    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]
    """Each call starts from the top."""

    def take(self, rows: NDArray[np.intp]) -> "StreamedTable":
        """These rows, which ascend and may repeat."""
        return StreamedTable(self.schema, lambda: Cursor(self).take(rows))

    def selected(self, sources: Mapping[str, str]) -> "StreamedTable":
        """For each new name, the column that `sources` gives for it."""
        names = list(sources)
        columns = list(sources.values())
        schema = pa.schema(self.schema.field(column).with_name(name) for name, column in sources.items())
        return StreamedTable(schema, lambda: (batch.select(columns).rename_columns(names) for batch in self.batches()))


NO_COLUMNS = StreamedTable(pa.schema([]), tuple)


class Cursor:
    """Takes rows from a streamed table. Going back to an earlier batch reads the table again from the top."""

    def __init__(self, table: StreamedTable) -> None:
        self._table, self._batches = table, iter(table.batches())
        self._start = self._end = 0

    def take(self, rows: NDArray[np.intp]) -> Iterator[pa.RecordBatch]:
        """These rows, in as many batches as their size needs."""
        while len(rows):
            if rows[0] < self._start:
                self._batches, self._start, self._end = iter(self._table.batches()), 0, 0
            while rows[0] >= self._end:
                self._batch = next(self._batches)
                self._start, self._end = self._end, self._end + len(self._batch)
            fitting = max(len(self._batch), len(self._batch) * BATCH_BYTES // max(1, self._batch.nbytes))
            wanted = rows[: min(BATCH_ROWS, fitting)]
            outside = (wanted < self._start) | (wanted >= self._end)
            count = int(outside.argmax()) or len(wanted)
            yield self._batch.take(rows[:count] - self._start)
            rows = rows[count:]


def chunked(values: Iterable[T], size: Callable[[T], int], rows: Callable[[T], int] = lambda _: 1) -> Iterator[list[T]]:
    """Lists that each end once they hold a batch's bytes or rows."""
    chunk: list[T] = []
    held_bytes = held_rows = 0
    for value in values:
        chunk.append(value)
        held_bytes, held_rows = held_bytes + size(value), held_rows + rows(value)
        if held_bytes >= BATCH_BYTES or held_rows >= BATCH_ROWS:
            yield chunk
            chunk, held_bytes, held_rows = [], 0, 0
    if chunk:
        yield chunk


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, with small batches put together."""
    return map(pa.concat_batches, chunked(batches, lambda batch: batch.nbytes, len))


def open_parquet(file: BinaryIO) -> pq.ParquetFile:
    """By default pyarrow would fetch a whole row group at once, which may be the whole file."""
    return pq.ParquetFile(file, buffer_size=_READ_BYTES, pre_buffer=False)


def parquet_batches(parquet: pq.ParquetFile, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Each is sized by the one before, since the metadata understates the size of values that repeat."""
    rows = _FIRST_DECODED_ROWS
    for number in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(rows, [number], columns, use_threads=False):
            yield batch
            fitting = len(batch) * BATCH_BYTES // max(1, sum(map(_decoded_bytes, batch.columns)))
            rows = max(1, min(fitting, 4 * rows, _MOST_DECODED_ROWS))
            parquet.reader.set_batch_size(rows)


def _decoded_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return int(len(column) * column.dictionary.nbytes // max(1, len(column.dictionary)))
    return int(column.nbytes)


def write_parquet(batches: Iterator[pa.RecordBatch], file: BinaryIO, notes: Mapping[str, str] | None = None) -> None:
    first = next(batches)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
        writer.add_key_value_metadata(notes or {})


def python_values(column: pa.Array) -> list[Any]:
    """Return a value for each cell. One that has no Python value is text, and text that is not UTF-8 is bytes."""
    column = with_leaves(column, _with_own_digits)
    try:
        return list(column.to_pylist())
    except _CONVERSION_ERRORS:
        return [_value(cell) for cell in column]


def _with_own_digits(values: pa.Array, _path: FieldPath) -> pa.Array:
    """Widened directly, a float32 of 0.7 would read 0.699999988079071."""
    if pa.types.is_float32(values.type):
        return values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(values.type):  # Arrow would widen it before writing it.
        digits = values.to_numpy(zero_copy_only=False).astype(str)
        return pa.array(digits.astype(float), mask=values.is_null().to_numpy(zero_copy_only=False))
    return values


def _value(cell: pa.Scalar) -> Any:
    try:
        return cell.as_py()
    except _CONVERSION_ERRORS:
        return _substitute(cell)


def _substitute(cell: pa.Scalar) -> Any:
    if isinstance(cell, pa.DictionaryScalar | pa.ExtensionScalar):
        return _value(cell.value)
    if isinstance(cell, pa.StructScalar):
        return _fields(cell)
    if isinstance(cell, pa.MapScalar):
        return [(_value(entry[0]), _value(entry[1])) for entry in cell.values]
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


def _fields(cell: pa.StructScalar) -> dict[str, Any]:
    """Arrow lets two fields share a name. The later one gains an underscore."""
    fields: dict[str, Any] = {}
    for number, field in enumerate(cell.type):
        name = field.name
        while name in fields:
            name += "_"
        fields[name] = _value(cell[number])
    return fields
