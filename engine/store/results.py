"""The results table. It is derived from the items and the journal alone, so it can always be made again."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..items.table import ItemTable
from ..keys import KeyIndex
from ..reply import normalized
from ..request import EMBEDDINGS, TOKENS
from ..solving import CONTEXT_LIMIT, PENDING, REPLIED, Record
from ..streaming.tables import Cursor, chunked, write_parquet
from ..study import Study
from .disk import replacing
from .embedding_sizes import EmbeddingSizes
from .folder import REPLIES_NOTE, SOURCES_NOTE, RunFolder
from .journal import REPLY_TYPES, Journal, Kind
from .manifest import JobRecord, Manifest
from .records import item_keys, shown_rows
from .schema_types import arrow_type
from .typed import value_parser, widened_type

STATUSES = ("ok", "unusable", "context_overflow", "error", "pending")
_NAMES = [
    "id", "model", "key", "status", "text", "finish_reason", "prompt_tokens", "cached_tokens", "output_tokens",
    "cost_usd", "error", "reasoning", "refusal", "tool_calls", "token_logprobs", "cache_write_tokens",
    "reasoning_tokens", "prefix_sharing", "route", "dropped_settings",
]  # fmt: skip
"""A new name goes before the last one, because a stored table's study columns are those after `dropped_settings`."""
COLUMNS = [pa.field(name, REPLY_TYPES.get(name, pa.string())) for name in _NAMES]
BULKY_COLUMNS = ("reasoning", "refusal", "tool_calls", "token_logprobs")
"""No summary or report reads them. A study's own column of one of these names takes its place."""
OWN_COLUMNS = [column.name for column in COLUMNS if column.name not in BULKY_COLUMNS]
"""The names that no study's column may have."""
PARSED = "parsed"
EMBEDDING = "embedding"

_POSITION = "\0position"
"""The position of a row's item, under a name that no column has."""
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
_ELEMENT_BYTES: dict[type, int] = {str: 1, bytes: 1, list: 100, tuple: 100}


def schema_of(study: Study) -> pa.Schema:
    """Return the columns that all results have, followed by the study's."""
    taken = {field.name for field in study.columns if field.name in BULKY_COLUMNS}
    return pa.schema([*(field for field in COLUMNS if field.name not in taken), *study.columns])


def study_columns_start(names: Sequence[str]) -> int:
    """Return the index of the study's first column among a table's names."""
    return names.index("dropped_settings") + 1


def bulky_columns(schema: pa.Schema) -> list[str]:
    """Return fanshot's bulky columns in this schema. A study's own column of the same name is not one."""
    return [name for name in BULKY_COLUMNS if schema.names.index(name) < study_columns_start(schema.names)]


def has_replies(folder: RunFolder) -> bool:
    """Return whether the results table can be read, and some row there has a reply."""
    with suppress(OSError, pa.ArrowException, KeyError):
        return any(pc.is_in(rows["status"], pa.array(REPLIED)).true_count for rows in folder.read_results(["status"]))
    return False


def journal_is_lost(folder: RunFolder, journal: Journal) -> bool:
    """Return whether the results have replies and the journal has none, as in a folder that was copied without it."""
    return not journal.count(Kind.REPLY) and not journal.count(Kind.FINISHED) and has_replies(folder)


def journal_has_shrunk(folder: RunFolder, journal: Journal) -> bool:
    """Return whether the journal holds fewer replies than when the results table was written."""
    return journal.count(Kind.REPLY) < int(folder.results_note(REPLIES_NOTE) or 0)


class Results:
    """The rows of a folder's latest command: model by model, and in the order of the input."""

    def __init__(self, study: Study, manifest: Manifest, items: Sequence[ItemTable], journal: Journal) -> None:
        """`items` has the table of each job in the manifest."""
        self._study = study
        self._manifest = manifest
        self._items = items
        self._journal = journal
        self._columns = _Columns(study, items)
        self.schema = self._columns.schema
        self._folder_without_journal: RunFolder | None = None
        """The folder, if its results table is all that is left of the replies."""

    @classmethod
    def of_folder(cls, study: Study, manifest: Manifest, folder: RunFolder, journal: Journal) -> Self:
        """Return the results of the run that a folder records."""
        results = cls(study, manifest, [folder.read_items(job.items) for job in manifest.jobs], journal)
        if journal_is_lost(folder, journal):
            results._folder_without_journal = folder
        return results

    def batches(self, *, carried: bool = False) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches. There is always at least one batch, which gives the schema.

        Args:
            carried: Whether to give the table that users see, with the input's own columns and with its ids in their
                own type. Otherwise the derived columns may be empty, since no summary or report reads them.
        """
        if self._folder_without_journal:
            yield from self._batches_of_file(self._folder_without_journal, carried=carried)
            return

        rows = _charge_once(self._rows(), KeyIndex())
        if carried:
            yield from self._columns.for_users(rows, self._rows, Cursor(self._items[0].carried))
        else:
            for chunk in _chunks(rows):
                yield _as_batch(chunk, self.schema)

    def write(self, folder: RunFolder) -> None:
        """Replace results.parquet. The journal must be flushed first."""
        fingerprint = folder.fingerprint(self._manifest)
        self._journal.catch_up()
        notes = {SOURCES_NOTE: fingerprint, REPLIES_NOTE: str(self._journal.count(Kind.REPLY))}
        with replacing(folder.results) as file:
            write_parquet(self.batches(carried=True), file, notes)

    def _rows(self) -> Iterator[Record]:
        for job, items in zip(self._manifest.jobs, self._items, strict=True):
            yield from self._rows_of_job(job, items)

    def _rows_of_job(self, job: JobRecord, items: ItemTable) -> Iterator[Record]:
        study = self._study
        keys = item_keys(study.name, self._manifest.study_version, job.identity, items)
        entries = zip(items.read_data(range(len(items))), shown_rows(self._journal, keys), strict=True)
        sizes = EmbeddingSizes(items, partial(shown_rows, self._journal, keys))

        supporting = [(data, rows[-1]) for (_, data), rows in islice(entries, items.count_supporting()) if rows]
        finish = None
        if study.finisher:
            finish = study.finisher(job.draws, supporting)

        column_names = [field.name for field in study.columns]
        first_position = self._items[0].count_supporting()  # The carried columns are read from the first job's items.
        for position, ((item_id, data), rows) in enumerate(entries, start=first_position):
            of_item = _cells_of_item(column_names, data, item_id, job.model.label, position)
            if rows is None:
                rows = [PENDING]
            for row in rows:
                row = sizes.checked(position, row)
                if finish:
                    row = finish(data, row)
                if _may_fit_now(row, job):
                    row = PENDING
                yield of_item | row

    def _batches_of_file(self, folder: RunFolder, *, carried: bool) -> Iterator[pa.RecordBatch]:
        """Yield the stored table with today's columns. One that it lacks is filled with nulls."""
        batches = folder.read_results()
        if not carried:
            batches = folder.with_item_ids(batches)
        for batch in batches:
            stored = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = {field.name: stored.pop(field.name, pa.nulls(len(batch), field.type)) for field in self.schema}
            if carried:
                columns |= stored
            yield pa.record_batch(columns)


class FinishedRows:
    """Turns items into rows with the results' columns as they finish, while the run is still going.

    It serves a study with no finisher and no supporting items, whose rows do not depend on other items.
    """

    def __init__(self, study: Study, items: Sequence[ItemTable]) -> None:
        """`items` has the table of each of the run's jobs."""
        self._column_names = [field.name for field in study.columns]
        self._columns = _Columns(study, items)
        self._cursor = Cursor(items[0].carried)
        self._charged = KeyIndex()

    def of_items(self, label: str, items: ItemTable, finished: Mapping[int, Sequence[Record]]) -> Iterator[Record]:
        """Yield the rows of some of one model's items. `finished` has each item's stored rows, by its position."""
        positions = sorted(finished)  # In this order, the input's columns are read in one pass.
        rows = []
        for position, (item_id, data) in zip(positions, items.read_data(positions), strict=True):
            of_item = _cells_of_item(self._column_names, data, item_id, label, position)
            rows += [of_item | row for row in finished[position]]

        for batch in self._columns.for_users(_charge_once(rows, self._charged), lambda: rows, self._cursor):
            yield from batch.to_pylist()


class _Columns:
    """The columns that users see: the stored ones, those derived from the replies, and the input's own."""

    def __init__(self, study: Study, items: Sequence[ItemTable]) -> None:
        self._items = items
        self._derived: dict[str, pa.DataType] = {}
        """The columns that the requests' settings call for, such as `parsed`."""
        if study.has_users_requests:
            self._derived = _derived_columns(items)
        self.schema = pa.schema([*schema_of(study), *self._derived.items()])

    def for_users(
        self, rows: Iterable[Record], read_rows: Callable[[], Iterable[Record]], cursor: Cursor
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches, with all the columns.

        Args:
            rows: The rows.
            read_rows: Returns the same rows again, from which the type of `parsed` is worked out.
            cursor: A cursor over the input's own columns.
        """
        schema = self.schema
        if self._derived:
            schema = self._schema_for_replies(read_rows)
            rows = self._with_derived(rows, schema)
        for chunk in _chunks(rows):
            yield from self._with_carried(_as_batch(chunk, schema), chunk, cursor)

    def _schema_for_replies(self, read_rows: Callable[[], Iterable[Record]]) -> pa.Schema:
        """Return `schema` with a type for `parsed` that holds every reply. That takes a pass of its own over them."""
        if PARSED not in self._derived:
            return self.schema
        replies = (row["text"] for row in read_rows() if row["status"] == "ok")
        kind = widened_type(self._derived[PARSED], replies)
        return self.schema.set(self.schema.get_field_index(PARSED), pa.field(PARSED, kind))

    def _with_derived(self, rows: Iterable[Record], schema: pa.Schema) -> Iterator[Record]:
        parse = None
        if PARSED in self._derived:
            parse = value_parser(schema.field(PARSED).type)
        for row in rows:
            if "probabilities" in self._derived:
                row["probabilities"] = normalized(row.get("logprobs"))
            if parse and row["status"] == "ok":
                row[PARSED] = parse(row["text"])
            if EMBEDDING in self._derived and row["status"] == "ok":
                row[EMBEDDING] = _vector(row["text"])
            yield row

    def _with_carried(self, batch: pa.RecordBatch, rows: Sequence[Record], cursor: Cursor) -> Iterator[pa.RecordBatch]:
        """Yield a batch with the input's columns beside it, cut where the input's own batches end."""
        carried_schema = self._items[0].carried.schema
        if not carried_schema.names:
            yield batch
        elif not rows:
            yield _joined(batch, pa.RecordBatch.from_pylist([], carried_schema))
        else:
            for cells in cursor.take(np.array([row[_POSITION] for row in rows], np.intp)):
                yield _joined(batch[: len(cells)], cells)
                batch = batch[len(cells) :]


def _cells_of_item(
    column_names: Sequence[str], data: Mapping[str, Any], item_id: str, label: str, position: int
) -> Record:
    """Return the cells that all of an item's rows have."""
    cells = {name: data[name] for name in column_names if name in data}
    cells |= {"id": item_id, "model": label, _POSITION: position}
    return cells


def _chunks(rows: Iterable[Record]) -> Iterator[list[Record]]:
    """Yield the rows in chunks that each make one batch. There is always at least one, which may be empty."""
    chunks = chunked(rows, _reply_bytes)
    yield next(chunks, [])
    yield from chunks


def _joined(batch: pa.RecordBatch, cells: pa.RecordBatch) -> pa.RecordBatch:
    """Return results with the input's columns after them. One whose name is taken gets `input_` before it."""
    if "id" in cells.schema.names:
        batch = batch.set_column(batch.schema.get_field_index("id"), "id", cells["id"])
        cells = cells.drop_columns(["id"])

    # The batch is made once, because Arrow copies its whole schema for each column that is appended.
    fields = {field.name: field for field in batch.schema}
    input_names = set(cells.schema.names)
    for field in cells.schema:
        label = field.name
        while label in fields or (label != field.name and label in input_names):
            label = f"input_{label}"
        fields[label] = pa.field(label, field.type)
    return pa.record_batch([*batch.columns, *cells.columns], schema=pa.schema(fields.values()))


def _vector(text: str) -> list[float] | None:
    """Parse an embedding. Arrow refuses an integer that a float32 would round, so all are read as floats."""
    with suppress(ValueError, TypeError, RecursionError):
        return list(json.loads(text, parse_int=float))
    return None


def _as_batch(rows: Sequence[Record], schema: pa.Schema) -> pa.RecordBatch:
    """Return rows as a batch. A stored value that its column cannot hold costs that one cell."""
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
    """Return the columns that the requests' settings call for. A column has one type, so all rows must agree on it."""

    def values_of(setting: str) -> list[Any]:
        return list(chain.from_iterable(table.values_of(setting) for table in items))

    columns = {}
    if any(values_of("choices")):
        columns["probabilities"] = pa.list_(pa.float64())
        columns["logprobs"] = pa.list_(pa.float64())
        if TOKENS in values_of("endpoint"):
            columns["is_greedy"] = REPLY_TYPES["is_greedy"]
    schemas = set(values_of("json_schema"))
    if len(schemas) == 1 and None not in schemas:
        columns[PARSED] = arrow_type(json.loads(schemas.pop()))
    if set(values_of("endpoint")) == {EMBEDDINGS}:
        columns[EMBEDDING] = pa.list_(pa.float32())
    return columns


def _reply_bytes(row: Record) -> int:
    """Estimate the memory that a row takes. An element of a list, such as a log-probability, is a small object."""
    return sum(_ELEMENT_BYTES[type(cell)] * len(cell) for cell in row.values() if type(cell) in _ELEMENT_BYTES)


def _may_fit_now(row: Record, job: JobRecord) -> bool:
    """Return whether a row overflowed, or was cut short, under another context limit than the job has now."""
    return row.get(CONTEXT_LIMIT) not in (None, job.context_limit)


def _charge_once(rows: Iterable[Record], charged: KeyIndex) -> Iterator[Record]:
    """Leave a reply's cost in the first row that uses it, and set it to 0 in the others. `charged` has those seen."""
    for row in rows:
        if row.get("cost_usd"):
            key = bytes.fromhex(row["key"])
            if charged.get(key) is None:
                charged.update([(key, 0)])
            else:
                row["cost_usd"] = 0.0
        yield row
