"""The results table, derived from items and journal alone."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..items.table import ItemTable
from ..keys import KeyIndex
from ..request import EMBEDDINGS, normalized
from ..solving import CONTEXT_LIMIT, PENDING, REPLIED, Record
from ..streaming.tables import Cursor, chunked, write_parquet
from ..study import ONE_REPLY, Study
from .disk import replacing
from .embedding_sizes import EmbeddingSizes
from .folder import REPLIES_NOTE, SOURCES_NOTE, RunFolder
from .journal import EARLIER_ROWS, REPLY_TYPES, Journal, Kind
from .manifest import JobRecord, Manifest
from .records import item_keys, stored_rows
from .schema_types import arrow_type
from .typed import parser, widened

STATUSES = ("ok", "unusable", "context_overflow", "error", "pending")
_NAMES = [
    "id", "model", "key", "status", "text", "finish_reason", "prompt_tokens", "cached_tokens", "output_tokens",
    "cost_usd", "error", "reasoning", "refusal", "tool_calls", "token_logprobs", "cache_write_tokens",
    "reasoning_tokens", "prefix_sharing", "route", "dropped_settings",
]  # fmt: skip
"""Add a name before the last: in a stored table, a study's columns are known by following `dropped_settings`."""
COLUMNS = [pa.field(name, REPLY_TYPES.get(name, pa.string())) for name in _NAMES]
BULKY_COLUMNS = ("reasoning", "refusal", "tool_calls", "token_logprobs")
"""No summary or report reads them. A study's own column of one of these names takes its place."""
OWN_COLUMNS = [column.name for column in COLUMNS if column.name not in BULKY_COLUMNS]
"""No study may have these."""
PARSED, EMBEDDING = "parsed", "embedding"
_ROW_KINDS = (Kind.FINISHED, Kind.UNFINISHED, *EARLIER_ROWS)
_POSITION = "\0position"
"""The position of a row's item, under a name that no column has."""
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
_ELEMENT_BYTES: dict[type, int] = {str: 1, bytes: 1, list: 100, tuple: 100}


def schema_of(study: Study) -> pa.Schema:
    taken = {field.name for field in study.columns if field.name in BULKY_COLUMNS}
    return pa.schema([*(field for field in COLUMNS if field.name not in taken), *study.columns])


def study_columns_start(names: Sequence[str]) -> int:
    return names.index("dropped_settings") + 1


def bulky_columns(schema: pa.Schema) -> list[str]:
    """Our bulky columns in this schema. A study's own column of the same name is not one."""
    return [name for name in BULKY_COLUMNS if schema.names.index(name) < study_columns_start(schema.names)]


def has_replies(folder: RunFolder) -> bool:
    """Whether its results table is readable, and some row there has a reply."""
    with suppress(OSError, pa.ArrowException, KeyError):
        return any(pc.is_in(rows["status"], pa.array(REPLIED)).true_count for rows in folder.read_results(["status"]))
    return False


def journal_is_lost(folder: RunFolder, journal: Journal) -> bool:
    """Whether the results table has replies and the journal none, as in a folder that was copied without it."""
    return not journal.count(Kind.REPLY) and not journal.count(Kind.FINISHED) and has_replies(folder)


def journal_has_shrunk(folder: RunFolder, journal: Journal) -> bool:
    """Whether it holds fewer replies than when the results table was written."""
    return journal.count(Kind.REPLY) < int(folder.results_note(REPLIES_NOTE) or 0)


class Results:
    """The rows of the latest command: model by model, in input order."""

    def __init__(self, study: Study, manifest: Manifest, items: Sequence[ItemTable], journal: Journal) -> None:
        self._study, self._manifest, self._items, self._journal = study, manifest, items, journal
        self._derived = _derived_columns(items) if study.name == ONE_REPLY.name else {}
        self.schema = pa.schema([*schema_of(study), *self._derived.items()])
        self._standing: RunFolder | None = None
        """The folder, if its results table is all that is left of the replies."""

    @classmethod
    def of_folder(cls, study: Study, manifest: Manifest, folder: RunFolder, journal: Journal) -> Self:
        results = cls(study, manifest, [folder.read_items(job.items) for job in manifest.jobs], journal)
        results._standing = folder if journal_is_lost(folder, journal) else None
        return results

    def batches(self, *, carried: bool = False) -> Iterator[pa.RecordBatch]:
        """`carried` gives the table that users see: with the input's own columns, and its ids in their own type.

        Without it the derived columns, such as `parsed`, may be empty, since no summary or report reads them.
        """
        if self._standing:
            stored = self._standing.read_results()
            if not carried:
                stored = self._standing.with_item_ids(stored)
            yield from (self._conformed(batch, carried=carried) for batch in stored)
            return
        schema = self.schema
        rows = _charge_once(self._rows())
        if carried and self._derived:
            schema = self._schema_for_replies()
            rows = self._with_derived(rows, schema)
        columns = self._items[0].carried
        cursor = Cursor(columns)
        chunks = chunked(rows, _reply_bytes)
        for chunk in chain([next(chunks, [])], chunks):  # With no rows there is still a batch, which has the schema.
            batch = _as_batch(chunk, schema)
            if not (carried and columns.schema.names):
                yield batch
                continue
            positions = np.array([row[_POSITION] for row in chunk], np.intp)
            for cells in cursor.take(positions) if chunk else [pa.RecordBatch.from_pylist([], columns.schema)]:
                yield self._carrying(batch[: len(cells)], cells)
                batch = batch[len(cells) :]

    def write(self, folder: RunFolder) -> None:
        """The journal must be flushed."""
        fingerprint = folder.fingerprint(self._manifest)
        self._journal.catch_up()
        notes = {SOURCES_NOTE: fingerprint, REPLIES_NOTE: str(self._journal.count(Kind.REPLY))}
        with replacing(folder.results) as file:
            write_parquet(self.batches(carried=True), file, notes)

    def _schema_for_replies(self) -> pa.Schema:
        """`schema`, with a type for `parsed` that holds every reply. That takes a pass of its own over them."""
        if PARSED not in self._derived:
            return self.schema
        replies = (row["text"] for row in self._rows() if row["status"] == "ok")
        kind = widened(self._derived[PARSED], replies)
        return self.schema.set(self.schema.get_field_index(PARSED), pa.field(PARSED, kind))

    def _carrying(self, batch: pa.RecordBatch, cells: pa.RecordBatch) -> pa.RecordBatch:
        if "id" in cells.schema.names:
            batch = batch.set_column(batch.schema.get_field_index("id"), "id", cells["id"])
            cells = cells.drop_columns(["id"])
        for name, column in zip(cells.schema.names, cells.columns, strict=True):
            label = name  # The derived columns, and those that format 1 lacked, were not known when it was named.
            while label in batch.schema.names or (label != name and label in cells.schema.names):
                label = f"input_{label}"
            batch = batch.append_column(label, column)
        return batch

    def _conformed(self, batch: pa.RecordBatch, *, carried: bool) -> pa.RecordBatch:
        """A table of format 1 lacks some columns."""
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        own = {field.name: stored.pop(field.name, pa.nulls(len(batch), field.type)) for field in self.schema}
        return pa.record_batch(own | stored if carried else own)

    def _rows(self) -> Iterator[Record]:
        shown = [field.name for field in self._study.columns]
        for job, items in zip(self._manifest.jobs, self._items, strict=True):
            keys = item_keys(self._study.name, self._manifest.study_version, job.identity, items)
            stored = stored_rows(self._journal, keys, *_ROW_KINDS)
            sizes = EmbeddingSizes(items, partial(stored_rows, self._journal, keys, *_ROW_KINDS))
            described = items.read_data(range(len(items)))
            entries = zip(described, stored, strict=True)
            supporting = [(data, rows[-1]) for (_, data), rows in islice(entries, items.count_supporting()) if rows]
            finish = self._study.finisher and self._study.finisher(job.draws, supporting)
            # The carried columns are read from the first job's items.
            for position, ((name, data), rows) in enumerate(entries, start=self._items[0].count_supporting()):
                common = {column: data[column] for column in shown if column in data}
                common |= {"id": name, "model": job.model.label, _POSITION: position}
                for row in [PENDING] if rows is None else rows:
                    row = sizes.checked(position, row)
                    if finish:
                        row = finish(data, row)
                    yield common | (PENDING if _may_fit_now(row, job) else row)

    def _with_derived(self, rows: Iterator[Record], schema: pa.Schema) -> Iterator[Record]:
        parse = parser(schema.field(PARSED).type) if PARSED in self._derived else None
        for row in rows:
            if "probabilities" in self._derived:
                row["probabilities"] = normalized(row.get("logprobs"))
            if parse and row["status"] == "ok":
                row[PARSED] = parse(row["text"])
            if EMBEDDING in self._derived and row["status"] == "ok":
                row[EMBEDDING] = _vector(row["text"])
            yield row


def _vector(text: str) -> list[float] | None:
    """Arrow refuses an integer that a float32 would round, so every number is read as a float."""
    with suppress(ValueError, TypeError, RecursionError):
        return list(json.loads(text, parse_int=float))
    return None


def _as_batch(rows: Sequence[Record], schema: pa.Schema) -> pa.RecordBatch:
    """A stored value that its column cannot hold costs that one cell."""
    with suppress(*_CONVERSION_ERRORS):
        return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))
    columns = []
    for field in schema:
        columns.append(pa.array([_storable(row.get(field.name), field.type) for row in rows], field.type))
    return pa.record_batch(columns, schema=schema)


def _storable(value: object, kind: pa.DataType) -> object:
    with suppress(*_CONVERSION_ERRORS):
        pa.scalar(value, kind)
        return value
    if kind == pa.string():  # Such as text with half a surrogate pair.
        return str(value).encode(errors="backslashreplace").decode()
    return None


def _derived_columns(items: Sequence[ItemTable]) -> dict[str, pa.DataType]:
    """What the results of plain prompts gain from their settings. A column has one type, so all rows must agree."""
    choices, schemas, endpoints = (
        [value for table in items for value in table.values_of(name)] for name in ("choices", "json_schema", "endpoint")
    )
    columns = dict.fromkeys(["probabilities", "logprobs"] if any(choices) else [], pa.list_(pa.float64()))
    if len(set(schemas)) == 1 and schemas[0]:
        columns[PARSED] = arrow_type(json.loads(schemas[0]))
    return columns | ({EMBEDDING: pa.list_(pa.float32())} if set(endpoints) == {EMBEDDINGS} else {})


def _reply_bytes(row: Record) -> int:
    """Roughly. An element of a list, such as a token's log-probability, is a small object."""
    return sum(_ELEMENT_BYTES[type(cell)] * len(cell) for cell in row.values() if type(cell) in _ELEMENT_BYTES)


def _may_fit_now(row: Record, job: JobRecord) -> bool:
    """An overflow, or a reply that the context cut short, counts as final, but only under that context limit."""
    of_format_1 = row.get("context_limit") if row["status"] == "context_overflow" else None
    return row.get(CONTEXT_LIMIT, of_format_1) not in (None, job.context_limit)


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
