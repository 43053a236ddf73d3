"""Reads Parquet: one file, or the parts of one table that a folder or a pattern of names holds."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError, describe
from ..store.folder import RunFolder
from ..streaming.tables import open_parquet, parquet_batches
from .class_labels import ClassLabels
from .columnar import ColumnarTable, widen_column
from .files import InputFile
from .records import NeededColumns, normalize_name

PARQUET_MAGIC = b"PAR1"
_SUFFIXES = (".parquet", ".parq", ".pq")
_WILDCARD = re.compile(r"[*?[]")
_PANDAS_PERIOD = "pandas.period"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _Part:
    """One file of a table."""

    file: InputFile
    schema: pa.Schema
    """The columns that the file itself holds."""
    partition_columns: dict[str, str | None]
    """The columns that its folders give it, each with its one value."""
    index_columns: dict[str, range]
    """Any named pandas index that counts in even steps. pandas stores that in the metadata, and not as a column."""
    labels: ClassLabels

    @cached_property
    def stored_names(self) -> frozenset[str]:
        """The names in `schema`, which builds a new list of them each time that it is asked."""
        return frozenset(self.schema.names)

    def column(self, name: str, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        """Return a column of the whole table for the rows of this batch. It is null if this part lacks it."""
        if name in self.stored_names:
            return self.labels.with_names(name, batch[name])
        if name in self.index_columns:
            return pa.array(self.index_columns[name][first_row : first_row + len(batch)], pa.int64())
        return pa.repeat(self.partition_columns.get(name), len(batch))


class ParquetTable(ColumnarTable):
    """One or more Parquet files, read as one table.

    Args:
        name: What messages call the table.
        files: Its parts, in order.
        needs: The columns that it must have.
        root: The folder that holds the parts. Below it, a folder named like `year=2026` gives its parts that column.
    """

    def __init__(self, name: str, files: Sequence[InputFile], needs: NeededColumns, root: Path | None = None) -> None:
        self._parts = [_read_part(file, root) for file in files]
        schema = _whole_schema(name, self._parts)
        super().__init__(name, schema, needs)

        for key in needs.keys_among(schema.names):
            column_name = self._names_by_key[key]
            if _holds_periods(schema.field(column_name)):
                raise UsageError(
                    f"{name}, column {column_name!r}: pandas stores a period as a bare number, which cannot be "
                    "sent as text; convert the column with astype(str)."
                )

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for part in self._parts:
            stored_columns = [name for name in columns if name in part.stored_names]
            if not stored_columns:
                stored_columns = part.schema.names[:1]  # Some column must be read, to count the rows.

            first_row = 0
            with _open_part(part.file) as parquet:
                for batch in parquet_batches(parquet, stored_columns):
                    arrays = []
                    for name in columns:
                        array = part.column(name, batch, first_row)
                        arrays.append(widen_column(array, self._schema.field(name).type))
                    first_row += len(batch)
                    yield pa.record_batch(arrays, columns)


def _whole_schema(table_name: str, parts: Sequence[_Part]) -> pa.Schema:
    """Return a schema with the columns of all the parts, followed by those from their indexes and folders."""
    schema = parts[0].schema
    if len(parts) > 1:
        try:
            schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
        except pa.ArrowException as error:
            raise UsageError(f"The parts of {table_name} are not one table ({error}); name those that are.") from None

    added_types: dict[str, pa.DataType] = {}
    for part in parts:
        added_types.update(dict.fromkeys(part.index_columns, pa.int64()))
        added_types.update(dict.fromkeys(part.partition_columns, pa.string()))
    for name, arrow_type in added_types.items():
        if normalize_name(name) not in map(normalize_name, schema.names):
            schema = schema.append(pa.field(name, arrow_type))
    return schema


def _read_part(file: InputFile, root: Path | None) -> _Part:
    with _open_part(file) as parquet:
        schema = parquet.schema_arrow
        index_columns = _range_indexes(schema, parquet.metadata.num_rows)
    labels = ClassLabels(schema)
    return _Part(file, labels.schema_with_names(schema), _partition_columns(file.path, root), index_columns, labels)


def _range_indexes(schema: pa.Schema, row_count: int) -> dict[str, range]:
    indexes = {}
    pandas_metadata = schema.pandas_metadata or {}
    for index in pandas_metadata.get("index_columns", ()):
        if not isinstance(index, dict) or not index["name"]:
            continue
        values = range(index["start"], index["stop"], index["step"])
        if len(values) == row_count:  # The metadata stays as it was when another tool filters the rows.
            indexes[str(index["name"])] = values
    return indexes


def _partition_columns(path: Path, root: Path | None) -> dict[str, str | None]:
    """Return the columns that Hive's folder names, like `year=2026`, give a part."""
    if root is None:
        return {}

    columns: dict[str, str | None] = {}
    for folder_name in path.relative_to(root).parts[:-1]:
        name, equals_sign, value = folder_name.partition("=")
        if not equals_sign:
            continue
        if value == _NULL_PARTITION:
            columns[unquote(name)] = None
        else:
            columns[unquote(name)] = unquote(value)
    return columns


def _holds_periods(column: pa.Field) -> bool:
    """Return whether a column is of pandas periods. Until pandas registers that type, only the metadata names it."""
    if isinstance(column.type, pa.ExtensionType):
        return bool(column.type.extension_name == _PANDAS_PERIOD)
    metadata = column.metadata or {}
    return _PANDAS_PERIOD.encode() in metadata.values()


@contextmanager
def _open_part(file: InputFile) -> Iterator[pq.ParquetFile]:
    with file.open_seekable() as content:
        try:
            yield open_parquet(content)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise UsageError(f"{file.name} cannot be read as Parquet ({describe(error)}); write it again.") from None


class PartFiles(NamedTuple):
    """The files of one table, in order, and the folder below which they lie."""

    root: Path
    paths: list[Path]


def find_parts(path: Path) -> PartFiles | None:
    """Return the Parquet files that a folder or a pattern names, or None if the path names one file.

    A run's folder stands for its results.

    Raises:
        UsageError: There is no Parquet file, or a pattern matches other files too.
    """
    if path.is_dir():
        if RunFolder(path).has_begun():
            return PartFiles(path, [RunFolder(path).results])
        root = path
        matches = list(path.rglob("*"))
    elif not path.exists() and _WILDCARD.search(str(path)):
        root = _folder_before_wildcards(path)
        matches = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    else:
        return None

    files = [match for match in matches if match.is_file() and not _is_hidden(match, root)]
    if path.name != "results.parquet":
        files = _outside_run_folders(files, root)
    parts = [file for file in files if _is_parquet(file)]

    is_pattern = not path.is_dir()
    if not files and is_pattern:
        raise UsageError(f"{path} does not exist; check the path.")
    if not files:
        raise UsageError(f"{path} must be Parquet parts, and has none; name one table.")
    if not parts or (is_pattern and len(parts) < len(files)):
        raise UsageError(f"{path} must be Parquet parts, and has other files; name one table.")
    return PartFiles(root, sorted(parts, key=_natural_order))


def would_read(source: Path, file: Path) -> bool:
    """Return whether a file that is yet to be written would be read as this table, or as one of its parts."""
    source = source.resolve()
    file = file.resolve()
    if source.is_dir() and not RunFolder(source).has_begun():
        return file.is_relative_to(source) and file.suffix.lower() in _SUFFIXES
    if file == source:
        return True
    if source.exists():
        return False

    if file.match(str(source)):
        return True
    # `Path.match` takes ** for exactly one folder.
    return "**" in source.parts and fnmatch(str(file), str(source).replace("**/", "*"))


def _folder_before_wildcards(pattern: Path) -> Path:
    folder = pattern.parent
    while _WILDCARD.search(str(folder)):
        folder = folder.parent
    return folder


def _is_hidden(file: Path, root: Path) -> bool:
    """Return whether a file is one that Spark and others keep beside the data, such as `_SUCCESS` or `.part.crc`."""
    return any(name.startswith((".", "_")) for name in file.relative_to(root).parts)


def _outside_run_folders(files: Sequence[Path], root: Path) -> list[Path]:
    """Leave out the files of any run whose folder lies among the parts."""

    @cache
    def is_run_folder(folder: Path) -> bool:
        return RunFolder(folder).has_begun()

    kept = []
    for file in files:
        folders_below_root = len(file.relative_to(root).parts) - 1
        if not any(map(is_run_folder, file.parents[:folders_below_root])):
            kept.append(file)
    return kept


def _is_parquet(path: Path) -> bool:
    if path.suffix:
        return path.suffix.lower() in _SUFFIXES
    return InputFile(path).magic() == PARQUET_MAGIC  # Hive and Athena give their parts no suffix.


def _natural_order(path: Path) -> list[str | int]:
    """Return a sort key by which part-2 comes before part-10."""
    key: list[str | int] = list(re.split(r"([0-9]+)", str(path)))
    for index in range(1, len(key), 2):
        key[index] = int(key[index])
    return key
