"""An item table's Parquet file, which is named by the hash of its bytes. It is written and read a batch at a time."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError
from ..items.spans import Spans
from ..items.table import CARRIED, INDEX, ItemTable, compacted
from ..message import Piece, Span
from ..streaming.tables import NO_COLUMNS, StreamedTable, joined, open_parquet, parquet_batches, write_parquet
from .disk import PARTIAL_SUFFIX, make_folder, sync_folder, writing


def write_items(folder: Path, items: ItemTable) -> str:
    """Return the file's name. The caller holds the run folder's lock, so a killed writer's partial file is reused."""
    if items.stored_at and items.stored_at.parent.resolve() == folder.resolve() and items.stored_at.is_file():
        return items.stored_at.name
    partial = folder / f".items{PARTIAL_SUFFIX}"
    with writing(folder):
        make_folder(folder)
        try:
            with partial.open("wb") as file:
                write_parquet(items.batches(), file)
                file.flush()
                os.fsync(file.fileno())
            with partial.open("rb") as file:
                schema = pq.read_schema(file)
            path = folder / _content_name(partial)
            if not _is_sound(path):  # Another shard may be reading a sound one.
                partial.replace(path)
            sync_folder(folder)
        finally:
            partial.unlink(missing_ok=True)
    # That frees a scratch file, and results.parquet then has the same bytes whichever command writes it.
    items.stored_at, items.carried = path, _carried(path, schema)
    return path.name


def read_items(path: Path, ids: Iterable[str] | None = None) -> ItemTable:
    """A stored item table, whole or only until it has an item with each of these ids."""
    with _opened(path) as parquet:
        batches, missing = [], None if ids is None else set(ids)
        for batch in parquet_batches(parquet, INDEX.names):
            # Each batch comes with a copy of its whole row group's dictionaries.
            batches.append(pa.record_batch(list(map(compacted, batch.columns)), schema=batch.schema))
            if missing is not None:
                missing.difference_update(batch["id"].to_pylist())
                if not missing:
                    break
        schema = parquet.schema_arrow
    index = pa.Table.from_batches(batches)
    rows = len(index)
    return ItemTable(index, lambda: Spans(islice(_spans(path), rows)), _carried(path, schema), path)


def _spans(path: Path) -> Iterator[Span]:
    with _opened(path) as parquet:
        for batch in parquet_batches(parquet, ["span"]):
            for pieces in batch["span"].to_pylist():
                yield tuple([Piece(piece["role"], piece["text"]) for piece in pieces])


def _carried(path: Path, schema: pa.Schema) -> StreamedTable:
    """`schema` is the whole file's."""
    if CARRIED not in schema.names:
        return NO_COLUMNS

    def batches() -> Iterator[pa.RecordBatch]:
        with _opened(path) as parquet:
            for batch in parquet_batches(parquet, ["id", CARRIED]):
                yield pa.RecordBatch.from_struct_array(batch[CARRIED].filter(batch["id"].is_valid()))

    return StreamedTable(pa.schema(schema.field(CARRIED).type), lambda: joined(batches()))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    """The hash is checked each time, since hours may lie between two readings."""
    if not _is_sound(path):
        raise UsageError(f"{path} is missing or damaged; repeat the original command, which keeps every reply.")
    with path.open("rb") as file:  # Given a path, pyarrow would take one with a colon for a URI.
        yield open_parquet(file)


def _is_sound(path: Path) -> bool:
    return path.is_file() and _content_name(path) == path.name


def _content_name(path: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}.parquet"
