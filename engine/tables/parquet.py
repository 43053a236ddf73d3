"""Parquet: one file, or the parts that a folder or a pattern holds."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError, describe
from ..store.folder import RunFolder
from ..streaming.tables import open_parquet, parquet_batches
from .columnar import Columnar, converted
from .files import File
from .records import Needs

_SUFFIXES, _RESULTS = (".parquet", ".parq", ".pq"), "results.parquet"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Parquet(Columnar):
    def __init__(self, name: str, parts: Sequence[File], needs: Needs, root: Path | None = None) -> None:
        """Below `root`, a folder named like `year=2026` gives its parts that column."""
        self._parts, schemas = [(part, _partition(part.path, root)) for part in parts], []
        for part, _ in self._parts:
            with _opened(part) as parquet:
                schemas.append(parquet.schema_arrow)
        try:
            schema = pa.unify_schemas(schemas, promote_options="permissive") if schemas[1:] else schemas[0]
        except pa.ArrowException as error:
            raise UsageError(f"The parts of {name} are not one table ({error}); name those that are.") from None
        added = dict.fromkeys(key for _, values in self._parts for key in values if key not in schema.names)
        super().__init__(name, pa.schema([*schema, *((key, pa.string()) for key in added)]), needs)

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for part, values in self._parts:
            with _opened(part) as parquet:
                own = [name for name in columns if name in parquet.schema_arrow.names]
                for batch in parquet_batches(parquet, own or parquet.schema_arrow.names[:1]):
                    arrays = []
                    for name in columns:
                        array = batch[name] if name in own else pa.repeat(values.get(name), len(batch))
                        arrays.append(converted(array, self._schema.field(name).type))
                    yield pa.record_batch(arrays, columns)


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
