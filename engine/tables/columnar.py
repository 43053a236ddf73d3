"""Reads a table whose columns are Arrow arrays. Such columns keep their own types in the results."""

import io
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..streaming.scratch import ScratchList
from ..streaming.tables import NO_COLUMNS, StreamedTable, join_batches, open_parquet, python_values, write_parquet
from .columns import TEXT, ColumnFilter, text_array
from .json_text import parse_json
from .objects import cell_of
from .records import InputRecord, InputTable, MissingColumnError, NeededColumns, field_at, normalize_name

_ALWAYS_STORABLE = (TEXT, pa.binary(), pa.large_binary(), pa.bool_(), pa.int32(), pa.int64(), pa.float64())


class _NestedField(NamedTuple):
    """A field inside the cells of a column."""

    column_position: int
    path: list[str]
    """The names that lead to it from the cell."""


class ColumnarTable(InputTable):
    """The base of Parquet files and data frames. A struct's fields are cells too, under keys like `parsed.product`."""

    unit = "row"

    def __init__(self, name: str, schema: pa.Schema, needs: NeededColumns) -> None:
        super().__init__(name, needs)
        self._schema = schema

        field_paths = self._find_field_paths()
        all_names = [*schema.names, *map(".".join, field_paths)]
        if not needs.met_by(all_names):
            raise MissingColumnError(f"{self.name}: {needs.describe_missing(all_names)}")

        self._names_by_key = self._register_schema()
        """Each column's name in the schema, by key."""
        self._nested_fields: dict[str, _NestedField] = {}
        for path in field_paths:
            field = _NestedField(schema.get_field_index(path[0]), path[1:])
            self._nested_fields.setdefault(normalize_name(".".join(path)), field)

    @abstractmethod
    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield these columns, which are named as in the schema, from the first row on."""

    def columns(self, leave_out: Collection[str], bulky: Collection[str] = ()) -> StreamedTable:
        column_filter = ColumnFilter(leave_out, bulky)
        row_count = 0
        for record in self.all_records():
            column_filter.count(record.cells)
            row_count += 1

        kept = {key: name for key, name in self._names_by_key.items() if key not in column_filter.left_out}
        if not kept:
            return NO_COLUMNS
        batches = ScratchList(join_batches(self._carried_batches(kept, row_count)))
        return StreamedTable(batches[0].schema, lambda: batches)

    def _register_schema(self) -> dict[str, str]:
        names = self._schema.names
        with self.at(1):
            keys = self._register_columns(names)
            if len(set(names)) < len(names):
                raise ValueError("several columns have no name; name or remove them")

        names_by_key = {}
        for position, name in enumerate(names):
            key = keys[position] or self._register_unnamed_column(position, keys)
            names_by_key[key] = name
        return names_by_key

    def _find_field_paths(self) -> list[list[str]]:
        """Return the path of each field inside a column, beginning with the column's name.

        These are the fields of structs, and the needed fields that the schema does not show but some cell holds, as a
        cell of JSON text can.
        """
        paths: list[list[str]] = []
        for column in self._schema:
            paths.extend(_struct_paths(column.type, [column.name]))
        declared_keys = {normalize_name(name) for name in [*self._schema.names, *map(".".join, paths)]}

        positions_by_key = {normalize_name(name): position for position, name in enumerate(self._schema.names)}
        for path in self.needs.field_paths():
            position = positions_by_key.get(normalize_name(path[0]))
            if position is None or normalize_name(".".join(path)) in declared_keys:
                continue
            if any(_field_in(row[position], path[1:]) is not None for row in self._python_rows()):
                paths.append([self._schema.names[position], *path[1:]])
        return paths

    def _read_rows(self) -> Iterator[InputRecord]:
        padded_keys = self._padded_json_keys()
        for number, row in enumerate(self._python_rows(), start=1):
            cells = dict(zip(self._names_by_key, map(cell_of, row), strict=True))
            for key, field in self._nested_fields.items():
                if key not in cells:
                    cells[key] = cell_of(_field_in(row[field.column_position], field.path))
            for key in padded_keys:
                cells[key] = _without_null_fields(cells[key])
            yield InputRecord(number, cells)

    def _python_rows(self) -> Iterator[Sequence[Any]]:
        """Yield each row as Python values, in the order of the schema."""
        for batch in self._batches(self._schema.names):
            columns = [python_values(column) for column in batch.columns]
            yield from zip(*columns, strict=True)

    def _padded_json_keys(self) -> list[str]:
        """Return the keys of the nested JSON columns. In those, Arrow gives each struct the others' fields as nulls."""
        keys = []
        for key, name in self._names_by_key.items():
            if key in self.json_columns and pa.types.is_nested(self._schema.field(name).type):
                keys.append(key)
        return keys

    def _carried_batches(self, names_by_key: Mapping[str, str], row_count: int) -> Iterator[pa.RecordBatch]:
        """Yield the first rows of these columns under their keys. A column that Parquet cannot store becomes text."""
        names = list(names_by_key.values())
        unstorable_names = set()
        for batch in self._first_rows(names, row_count):
            for name in names:
                if name not in unstorable_names and not _is_storable(batch[name]):
                    unstorable_names.add(name)

        for batch in self._first_rows(names, row_count):
            columns = {}
            for key, name in names_by_key.items():
                if name in unstorable_names:
                    columns[key] = text_array(map(cell_of, python_values(batch[name])))
                else:
                    columns[key] = _with_plain_type(batch[name])
            yield pa.record_batch(columns)

    def _first_rows(self, columns: Sequence[str], row_count: int) -> Iterator[pa.RecordBatch]:
        rows_left = row_count
        for batch in self._batches(columns):
            yield batch[:rows_left]
            rows_left -= len(batch)
            if rows_left <= 0:
                return


def widen_column(column: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Return the column as another type, which must be able to hold all its values."""
    if column.type == arrow_type:
        return column
    try:
        widened = column.cast(arrow_type)
        widened.validate(full=pa.types.is_nested(arrow_type))
    except pa.ArrowInvalid:  # Arrow's cast miscounts a list view, and a list of structs with a field that is all null.
        return pa.array(column.to_pylist(), arrow_type)
    return widened


def _struct_paths(arrow_type: pa.DataType, path: list[str]) -> Iterator[list[str]]:
    """Yield the path of each field, at any depth, inside a value of this type at `path`."""
    if not pa.types.is_struct(arrow_type):
        return
    for field in arrow_type:
        field_path = [*path, field.name]
        yield field_path
        yield from _struct_paths(field.type, field_path)


def _field_in(value: Any, path: Sequence[str]) -> Any:
    """Return the field at this path, or None. JSON text has fields too, because results hold some objects as that."""
    for name in path:
        if isinstance(value, str):
            try:
                value = parse_json(value)
            except ValueError:
                return None
        value = field_at(value, [name])
    return value


def _without_null_fields(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _without_null_fields(inner) for name, inner in cell.items() if inner is not None}
    if isinstance(cell, list):
        return [_without_null_fields(inner) for inner in cell]
    return cell


def _is_storable(column: pa.Array) -> bool:
    """Return whether Parquet can store the column. It cannot store an interval, an empty struct, or some far dates.

    No list of such cases would stay true. So the column is written and read back, as the field of a struct, which is
    how an item table's file holds it.
    """
    try:
        plain = _with_plain_type(column)
        plain.validate(full=True)
        if plain.type in _ALWAYS_STORABLE:
            return True

        taken = plain.take(np.arange(len(plain)))  # The engine takes rows from it, which not every type allows.
        struct = pa.StructArray.from_arrays([taken], ["cell"])
        file = io.BytesIO()
        write_parquet(iter([pa.record_batch({"row": struct})]), file)
        open_parquet(file).read(use_threads=False)
        pa.schema(struct.type)  # This fails beyond 64 levels, which Arrow would not hand to another library.
    except (pa.ArrowException, OSError, ValueError, OverflowError, RecursionError):
        return False
    return True


def _with_plain_type(column: pa.Array) -> pa.Array:
    return widen_column(column, _plain_type(column.type))


def _plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the similar type that every Arrow operation takes, with room for nulls and for over 2 GB of text."""
    if pa.types.is_dictionary(arrow_type):
        return _plain_type(arrow_type.value_type)
    if pa.types.is_struct(arrow_type):
        return pa.struct([(field.name, _plain_type(field.type)) for field in arrow_type])
    if pa.types.is_map(arrow_type):
        return pa.map_(_plain_type(arrow_type.key_type), _plain_type(arrow_type.item_type))
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(pa.field("element", _plain_type(arrow_type.value_type)))
    if arrow_type in (pa.string(), pa.string_view(), pa.null()):
        return pa.large_string()
    if arrow_type == pa.binary_view():
        return pa.large_binary()
    return arrow_type
