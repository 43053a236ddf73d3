"""Parquet: one file, or the parts that a folder or a pattern holds."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError, describe
from ..store.folder import RunFolder
from ..streaming.tables import open_parquet, parquet_batches
from .class_labels import ClassLabels
from .columnar import Columnar, converted
from .files import File
from .records import Needs, folded

_SUFFIXES, _RESULTS = (".parquet", ".parq", ".pq"), "results.parquet"
_PERIOD = "pandas.period"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _Part:
    file: File
    schema: pa.Schema
    partition: dict[str, str | None]
    """The columns that its folders give it."""
    index: dict[str, range]
    """A named pandas index that counts in even steps. pandas stores it as a note, and not as a column."""
    labels: ClassLabels


class Parquet(Columnar):
    def __init__(self, name: str, files: Sequence[File], needs: Needs, root: Path | None = None) -> None:
        """Below `root`, a folder named like `year=2026` gives its parts that column."""
        self._parts = [_read_part(file, root) for file in files]
        schema = self._parts[0].schema
        if len(self._parts) > 1:
            try:
                schema = pa.unify_schemas([part.schema for part in self._parts], promote_options="permissive")
            except pa.ArrowException as error:
                raise UsageError(f"The parts of {name} are not one table ({error}); name those that are.") from None
        added: dict[str, pa.DataType] = {}
        for part in self._parts:
            added |= dict.fromkeys(part.index, pa.int64())
            added |= dict.fromkeys(part.partition, pa.string())
        for column, kind in added.items():
            if folded(column) not in map(folded, schema.names):
                schema = schema.append(pa.field(column, kind))
        super().__init__(name, schema, needs)
        for key in needs.keys_among(schema.names):
            if _holds_periods(schema.field(self._names[key])):
                raise UsageError(
                    f"{name}, column {self._names[key]!r}: pandas stores a period as a bare number, which cannot be "
                    "sent as text; convert the column with astype(str)."
                )

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for part in self._parts:
            own = [name for name in columns if name in part.schema.names]
            start = 0
            with _opened(part.file) as parquet:
                for batch in parquet_batches(parquet, own or part.schema.names[:1]):
                    arrays = []
                    for name in columns:
                        if name in own:
                            array = part.labels.named(name, batch[name])
                        elif name in part.index:
                            array = pa.array(part.index[name][start : start + len(batch)], pa.int64())
                        else:
                            array = pa.repeat(part.partition.get(name), len(batch))
                        arrays.append(converted(array, self._schema.field(name).type))
                    start += len(batch)
                    yield pa.record_batch(arrays, columns)


def _read_part(file: File, root: Path | None) -> _Part:
    index = {}
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        notes = schema.pandas_metadata or {}
        for level in notes.get("index_columns", ()):
            if isinstance(level, dict) and level["name"]:
                values = range(level["start"], level["stop"], level["step"])
                if len(values) == parquet.metadata.num_rows:  # The note outlives a filter that another tool applied.
                    index[str(level["name"])] = values
    labels = ClassLabels(schema)
    return _Part(file, labels.named_schema(schema), _partition(file.path, root), index, labels)


def _holds_periods(column: pa.Field) -> bool:
    """Arrow knows the type only once pandas has registered it. Until then the field's metadata names it."""
    if isinstance(column.type, pa.ExtensionType):
        return bool(column.type.extension_name == _PERIOD)
    return _PERIOD.encode() in (column.metadata or {}).values()


def parts_of(path: Path) -> tuple[Path, list[Path]] | None:
    """The folder in which they lie, and the parts in order. None if the path names one file."""
    if path.is_dir():
        if RunFolder(path).has_begun():
            return path, [RunFolder(path).results]
        root, found = path, list(path.rglob("*"))
    elif not path.exists() and re.search(r"[*?[]", str(path)):
        root = next(folder for folder in path.parents if not re.search(r"[*?[]", str(folder)))
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return None
    files = [file for file in found if file.is_file() and not any(n[0] in "._" for n in file.relative_to(root).parts)]
    if path.name != _RESULTS:  # A run's folder may lie among the parts.
        is_run = cache(lambda folder: RunFolder(folder).has_begun())
        files = [file for file in files if not any(map(is_run, file.parents[: len(file.relative_to(root).parts) - 1]))]
    parts = [file for file in files if file.suffix.lower() in _SUFFIXES or _is_parquet(file)]
    if not files and not path.is_dir():
        raise UsageError(f"{path} does not exist; check the path.")
    if not parts or (len(parts) < len(files) and not path.is_dir()):
        raise UsageError(f"{path} must be Parquet parts, and has {'other files' if files else 'none'}; name one table.")
    return root, sorted(parts, key=_natural_order)


def would_read(source: Path, file: Path) -> bool:
    """Whether a file that is yet to be written would be read as this table, or as one of its parts."""
    source, file = source.resolve(), file.resolve()
    if source.is_dir() and not RunFolder(source).has_begun():
        return file.is_relative_to(source) and file.suffix.lower() in _SUFFIXES
    is_pattern = not source.exists() and (
        file.match(str(source)) or ("**" in source.parts and fnmatch(str(file), str(source).replace("**/", "*")))
    )
    return is_pattern or file == source


def _is_parquet(path: Path) -> bool:
    """Hive and Athena give their parts no suffix."""
    if path.suffix:
        return False
    return File(path).magic() == b"PAR1"


def _natural_order(path: Path) -> list[str | int]:
    """part-2 comes before part-10."""
    return [int(piece) if number % 2 else piece for number, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _partition(path: Path, root: Path | None) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in (path.relative_to(root).parts[:-1] if root else ()))
    return {unquote(key): None if value == _NO_PARTITION else unquote(value) for key, equals, value in pairs if equals}


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    with file.opened() as content:
        try:
            yield open_parquet(content)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise UsageError(f"{file.name} cannot be read as Parquet ({describe(error)}); write it again.") from None
