"""A table that Arrow reads, whose columns keep their types in the results."""

import io
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..streaming.scratch import ScratchList
from ..streaming.tables import NO_COLUMNS, StreamedTable, joined, open_parquet, python_values, write_parquet
from .cells import TEXT, column_of
from .columns import Selection
from .documents import parse_json
from .nested import field_at, needed_paths
from .objects import cell_of
from .records import MissingColumnError, Needs, Record, Table, folded

_ALWAYS_STORABLE = (TEXT, pa.binary(), pa.large_binary(), pa.bool_(), pa.int32(), pa.int64(), pa.float64())


class Columnar(Table):
    """A struct's fields are cells too, under names like `parsed.product`."""

    unit = "row"

    def __init__(self, name: str, schema: pa.Schema, needs: Needs) -> None:
        super().__init__(name, needs)
        self._schema = schema
        paths: list[list[str]] = []
        for column in schema:
            paths.extend(path for path in _paths(column) if len(path) > 1)
        paths.extend(self._undeclared_paths([*schema.names, *map(".".join, paths)]))
        names = [*schema.names, *map(".".join, paths)]
        if not needs.met_by(names):
            raise MissingColumnError(f"{self.name}: {needs.lacking(names)}")
        with self.at(1):
            keys = self._name_columns(schema.names)
            if len(set(schema.names)) < len(keys):
                raise ValueError("several columns have no name; name or remove them")
        self._names: dict[str, str] = {}
        """Each column as the schema names it, by folded name."""
        for position, column in enumerate(schema):
            self._names[keys[position] or self._unnamed(position, keys)] = column.name
        self._fields: dict[str, tuple[int, list[str]]] = {}
        """For each field of a struct, its column's position and the names that lead to it from there."""
        for path in paths:
            self._fields.setdefault(folded(".".join(path)), (schema.names.index(path[0]), path[1:]))

    @abstractmethod
    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        selection = Selection(leave_out, bulky)
        rows = 0
        for record in self.all_records():
            selection.count(record.cells)
            rows += 1
        names = {key: name for key, name in self._names.items() if key not in selection.left_out}
        if not names:
            return NO_COLUMNS
        batches = ScratchList(joined(self._carried_batches(names, rows)))
        return StreamedTable(batches[0].schema, lambda: batches)

    def _undeclared_paths(self, declared: Sequence[str]) -> Iterator[list[str]]:
        """The needed fields that some cell holds, though the schema does not show them, as in JSON text."""
        positions = {folded(name): position for position, name in enumerate(self._schema.names)}
        for column, *inner in needed_paths(self.needs):
            position = positions.get(folded(column))
            if position is None or folded(".".join([column, *inner])) in map(folded, declared):
                continue
            if any(_field_in(row[position], inner) is not None for row in self._rows()):
                yield [self._schema.names[position], *inner]

    def _carried_batches(self, names: dict[str, str], rows: int) -> Iterator[pa.RecordBatch]:
        as_text: set[str] = set()
        for batch in self._first_batches(list(names.values()), rows):
            as_text.update(key for key, name in names.items() if key not in as_text and not _is_storable(batch[name]))
        for batch in self._first_batches(list(names.values()), rows):
            yield pa.record_batch({key: _carried(batch[name], as_text=key in as_text) for key, name in names.items()})

    def _first_batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self._batches(columns):
            yield batch[:rows]
            rows -= len(batch)
            if rows <= 0:
                return

    def _records(self) -> Iterator[Record]:
        for number, row in enumerate(self._rows(), start=1):
            cells = dict(zip(self._names, map(cell_of, row), strict=True))
            for key, (position, path) in self._fields.items():
                if key not in cells:
                    cells[key] = cell_of(_field_in(row[position], path))
            for key in cells.keys() & self.documents:
                if self._is_padded(key):
                    cells[key] = _unpadded(cells[key])
            yield Record(number, cells)

    def _rows(self) -> Iterator[Sequence[Any]]:
        for batch in self._batches(self._schema.names):
            yield from zip(*map(python_values, batch.columns), strict=True)

    def _is_padded(self, key: str) -> bool:
        """Arrow gives each struct in a column the fields of all the others, as nulls."""
        return key in self._names and pa.types.is_nested(self._schema.field(self._names[key]).type)


def _field_in(value: Any, path: Sequence[str]) -> Any:
    """Results hold an object that has no one type as JSON text, so such text has fields too."""
    for name in path:
        if isinstance(value, str):
            try:
                value = parse_json(value)
            except ValueError:
                return None
        value = field_at(value, [name])
    return value


def _paths(field: pa.Field) -> Iterator[list[str]]:
    yield [field.name]
    for inner in field.type if pa.types.is_struct(field.type) else ():
        yield from ([field.name, *path] for path in _paths(inner))


def _unpadded(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _unpadded(inner) for name, inner in cell.items() if inner is not None}
    return list(map(_unpadded, cell)) if isinstance(cell, list) else cell


def _is_storable(column: pa.Array) -> bool:
    """Whether Parquet can store it. It cannot store an interval, an empty struct, or some times far in the future.

    No list of such cases would stay true, so the column is tried, as the field of a struct that an item file makes it.
    """
    try:
        plain = _carried(column, as_text=False)
        plain.validate(full=True)
        if plain.type in _ALWAYS_STORABLE:
            return True
        row = pa.StructArray.from_arrays([plain.take(np.arange(len(plain)))], ["cell"])
        file = io.BytesIO()
        write_parquet(iter([pa.record_batch({"row": row})]), file)
        open_parquet(file).read(use_threads=False)
        pa.schema(row.type)  # Arrow hands no schema of more than 64 levels to another library.
    except (pa.ArrowException, OSError, ValueError, OverflowError, RecursionError):
        return False
    return True


def _carried(column: pa.Array, *, as_text: bool) -> pa.Array:
    if as_text:
        return column_of(list(map(cell_of, python_values(column))), TEXT)
    return converted(column, _plain(column.type))


def converted(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """The column as a wider type."""
    if column.type == kind:
        return column
    try:
        result = column.cast(kind)
        result.validate(full=pa.types.is_nested(kind))
    except pa.ArrowInvalid:  # Arrow miscounts a list view, or a list's structs if a field is null in all of them.
        return pa.array(column.to_pylist(), kind)
    return result


def _plain(kind: pa.DataType) -> pa.DataType:
    """The like type that every Arrow operation takes, with room for nulls and for more than 2 GB of text."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(pa.field("element", _plain(kind.value_type)))
    if kind in (pa.string(), pa.string_view(), pa.null()):
        return pa.large_string()
    return pa.large_binary() if kind == pa.binary_view() else kind
