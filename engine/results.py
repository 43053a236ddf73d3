"""The results table, derived from items and journal alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from .disk import replacing
from .folder import RunFolder
from .index import KeyIndex
from .items import ItemTable
from .journal import Journal, Kind
from .keys import digest
from .manifest import JobRecord, Manifest
from .rows import PENDING, item_keys, stored_rows
from .segments import Record
from .study import Study

STATUSES = ("ok", "context_overflow", "error", "pending")
COLUMNS = [
    pa.field("id", pa.string()),
    pa.field("model", pa.string()),
    pa.field("key", pa.string()),
    pa.field("status", pa.string()),
    pa.field("text", pa.string()),
    pa.field("finish_reason", pa.string()),
    pa.field("prompt_tokens", pa.int64()),
    pa.field("cached_tokens", pa.int64()),
    pa.field("output_tokens", pa.int64()),
    pa.field("cost_usd", pa.float64()),
    pa.field("error", pa.string()),
    pa.field("cache_write_tokens", pa.int64()),
    pa.field("reasoning_tokens", pa.int64()),
    pa.field("route", pa.string()),
    pa.field("dropped_settings", pa.string()),
]
_BATCH_ROWS = 16_384
_SOURCES = b"fanshot.sources"
_POSITION = "\0position"
"""Of a row's item, under a name that no column has."""


def schema_of(study: Study) -> pa.Schema:
    return pa.schema([*COLUMNS, *study.columns])


class Results:
    """The rows of the latest command: model by model, in input order."""

    def __init__(self, study: Study, manifest: Manifest, items: Sequence[ItemTable], journal: Journal) -> None:
        self._study, self._manifest, self._items, self._journal = study, manifest, items, journal
        self.schema = schema_of(study)

    @classmethod
    def of_folder(cls, study: Study, manifest: Manifest, folder: RunFolder, journal: Journal) -> Self:
        return cls(study, manifest, [folder.read_items(job.items) for job in manifest.jobs], journal)

    def batches(self, *, carried: bool = False) -> Iterator[pa.RecordBatch]:
        """`carried` adds the input's own columns, which are the same for every model."""
        rows = _charge_once(self._rows())
        chunks = iter(lambda: list(islice(rows, _BATCH_ROWS)), [])
        for chunk in chain([next(chunks, [])], chunks):  # With no rows there is still a batch, which has the schema.
            batch = pa.RecordBatch.from_struct_array(pa.array(chunk, pa.struct(self.schema)))
            extra = self._items[0].carried([row[_POSITION] for row in chunk]) if carried else pa.table({})
            for name in extra.column_names:
                batch = batch.append_column(name, extra[name].combine_chunks())
            yield batch

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            write_parquet(self.batches(carried=True), file, {_SOURCES: self._sources()})

    def are_in(self, path: Path) -> bool:
        """Whether that file was written from just these items and records."""
        with suppress(OSError, pa.ArrowException), path.open("rb") as file:
            return bool(pq.read_metadata(file).metadata.get(_SOURCES) == self._sources())
        return False

    def _sources(self) -> bytes:
        ends = {path.name: extent.end for path, extent in self._journal.extents.items()}
        return digest({"manifest": self._manifest.work, "journal": ends}).hex().encode()

    def _rows(self) -> Iterator[Record]:
        shown = [field.name for field in self._study.columns]
        for job, items in zip(self._manifest.jobs, self._items, strict=True):
            keys = item_keys(self._study.name, self._manifest.study_version, job.identity, items)
            stored = stored_rows(self._journal, keys, Kind.ROWS, Kind.FAILURE)
            described = items.read_data(range(len(items)))
            for position, ((name, data), rows) in enumerate(zip(described, stored, strict=True)):
                common = {column: data[column] for column in shown if column in data}
                common |= {"id": name, "model": job.model.label, _POSITION: position}
                for row in [PENDING] if rows is None else rows:
                    yield common | (PENDING if _may_fit_now(row, job) else row)


def write_parquet(
    batches: Iterator[pa.RecordBatch], file: BinaryIO, notes: Mapping[bytes, bytes] | None = None
) -> None:
    first = next(batches)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
        writer.add_key_value_metadata(notes or {})


def _may_fit_now(row: Record, job: JobRecord) -> bool:
    """An overflow counts as final, but only for the context limit under which it happened."""
    return row.get("context_limit") not in (None, job.context_limit)


def _charge_once(rows: Iterator[Record]) -> Iterator[Record]:
    """A reply's cost goes to the first row that uses it."""
    charged = KeyIndex()
    for row in rows:
        if row.get("cost_usd"):
            if charged.get(key := bytes.fromhex(row["key"])) is None:
                charged.update([(key, 0)])
            else:
                row["cost_usd"] = 0.0
        yield row
