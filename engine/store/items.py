"""Stores an item table as a Parquet file that is named by the hash of its bytes, one batch at a time."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError
from ..items.building import INDEX_SCHEMA
from ..items.spans import SpanList
from ..items.table import CARRIED, ItemTable, trim_dictionary
from ..message import Piece, Span
from ..streaming.tables import NO_COLUMNS, StreamedTable, join_batches, open_parquet, parquet_batches, write_parquet
from .disk import PARTIAL_SUFFIX, make_folder, sync_folder, writing


def write_items(folder: Path, items: ItemTable) -> str:
    """Store the table in the folder, unless it is there already, and return the name of its file.

    The caller must hold the run folder's lock. That makes it safe to reuse the partial file of a killed writer.
    """
    if items.stored_at and items.stored_at.parent.resolve() == folder.resolve() and items.stored_at.is_file():
        return items.stored_at.name

    partial = folder / f".items{PARTIAL_SUFFIX}"
    with writing(folder):
        make_folder(folder)
        try:
            schema = _write_synced(partial, items)
            path = folder / _name_from_content(partial)
            if not _is_intact(path):  # An intact file stays, because another shard may be reading it.
                partial.replace(path)
            sync_folder(folder)
        finally:
            partial.unlink(missing_ok=True)

    # From now on the carried columns are read from the stored file. That frees their scratch file, and it gives
    # results.parquet the same bytes whichever command writes it.
    items.stored_at = path
    items.carried = _carried_columns(path, schema)
    return path.name


def read_items(path: Path, ids: Iterable[str] | None = None) -> ItemTable:
    """Read a stored item table.

    Args:
        path: The table's file.
        ids: If they are given, reading stops once the table has an item with each of these ids.

    Raises:
        UsageError: The file is missing or damaged.
    """
    with _open_checked(path) as parquet:
        index = _read_index(parquet, ids)
        schema = parquet.schema_arrow
    row_count = len(index)

    def load_spans() -> SpanList:
        return SpanList(islice(_read_spans(path), row_count))

    return ItemTable(index, load_spans, _carried_columns(path, schema), path)


def _write_synced(path: Path, items: ItemTable) -> pa.Schema:
    """Write and sync the table's file, and return its schema as it reads back."""
    with path.open("wb") as file:
        write_parquet(items.batches(), file)
        file.flush()
        os.fsync(file.fileno())
    with path.open("rb") as file:
        return pq.read_schema(file)


def _read_index(parquet: pq.ParquetFile, ids: Iterable[str] | None) -> pa.Table:
    missing_ids = set(ids or ())
    batches = []
    for batch in parquet_batches(parquet, INDEX_SCHEMA.names):
        # Each batch comes with a copy of the dictionaries of its whole row group.
        columns = [trim_dictionary(column) for column in batch.columns]
        batches.append(pa.record_batch(columns, schema=batch.schema))

        if ids is not None:
            missing_ids.difference_update(batch["id"].to_pylist())
            if not missing_ids:
                break
    return pa.Table.from_batches(batches)


def _read_spans(path: Path) -> Iterator[Span]:
    with _open_checked(path) as parquet:
        for batch in parquet_batches(parquet, ["span"]):
            for pieces in batch["span"].to_pylist():
                yield tuple([Piece(piece["role"], piece["text"]) for piece in pieces])


def _carried_columns(path: Path, file_schema: pa.Schema) -> StreamedTable:
    """Return the file's carried columns, with a row for each item."""
    if CARRIED not in file_schema.names:
        return NO_COLUMNS

    def batches() -> Iterator[pa.RecordBatch]:
        with _open_checked(path) as parquet:
            for batch in parquet_batches(parquet, ["id", CARRIED]):
                is_item = batch["id"].is_valid()
                yield pa.RecordBatch.from_struct_array(batch[CARRIED].filter(is_item))

    schema = pa.schema(file_schema.field(CARRIED).type)
    return StreamedTable(schema, lambda: join_batches(batches()))


@contextmanager
def _open_checked(path: Path) -> Iterator[pq.ParquetFile]:
    """Check the file's hash, and open it. The hash is checked each time, since hours may pass between two readings."""
    if not _is_intact(path):
        raise UsageError(f"{path} is missing or damaged; repeat the original command, which keeps every reply.")
    with path.open("rb") as file:  # Given a path that has a colon, pyarrow would take it for a URI.
        yield open_parquet(file)


def _is_intact(path: Path) -> bool:
    return path.is_file() and _name_from_content(path) == path.name


def _name_from_content(path: Path) -> str:
    with path.open("rb") as file:
        content_hash = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{content_hash[:32]}.parquet"
