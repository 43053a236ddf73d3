"""Rebuilding a lost journal from results.parquet, as in a folder that was copied without it."""

import json
import logging
from collections.abc import Iterator
from dataclasses import fields
from itertools import groupby
from operator import itemgetter

import pyarrow.compute as pc

from ..items.table import ItemTable
from ..reply import Reply
from ..solving import REPLIED, Record, reply_record
from ..store.folder import RunFolder
from ..store.formats import FORMAT
from ..store.journal import Journal, Kind
from ..store.manifest import JobRecord, Manifest
from ..store.records import add_rows, item_keys
from ..study import ONE_REPLY
from .folders import FINISHED_ROWS

log = logging.getLogger(__name__)

_REPLY_FIELDS = {field.name for field in fields(Reply)}


async def restore_journal(folder: RunFolder, manifest: Manifest, journal: Journal) -> None:
    """Take the replies and the rows back from the results table, so that no reply is asked again."""
    assert manifest.study
    log.warning("%s has lost its journal, so the replies are taken from results.parquet.", folder.path)
    table_format = _format_of_results(folder, manifest)
    restored_keys: set[str] = set()

    for job in manifest.jobs:
        items = folder.read_items(job.items)
        keys = item_keys(manifest.study, manifest.study_version, job.identity, items)
        # An earlier format's rows are solved again from their replies, unless that needs scores, which the table lacks.
        is_solved_again = table_format < FORMAT and not any(items.values_of("choices"))

        for position, rows in _rows_by_item(folder, manifest, job, items):
            for row in rows:
                if row["status"] in REPLIED and row["key"] and row["key"] not in restored_keys:
                    restored_keys.add(row["key"])
                    journal.add(Kind.REPLY, bytes.fromhex(row["key"]), _reply_of(row), in_format=table_format)

            item_key = keys[position].tobytes()
            if is_solved_again:
                journal.add(FINISHED_ROWS[table_format], item_key, {"rows": json.dumps(rows)}, in_format=table_format)
            else:
                add_rows(journal, item_key, rows)
            if journal.is_behind:
                await journal.synced()
    await journal.synced()


def _reply_of(row: Record) -> Record:
    """Return the record of a row's reply. Its empty `logprobs` say that any scores are lost."""
    values = {name: row[name] for name in _REPLY_FIELDS & row.keys() if isinstance(row[name], str | int | float)}
    return reply_record(Reply(**values, logprobs=()))


def _format_of_results(folder: RunFolder, manifest: Manifest) -> int:
    """Direct calls move run.json to the current format and leave the table, so format 1 is known by its columns."""
    names = [field.name for field in folder.result_columns()]
    if "refusal" not in names:
        return 1
    return manifest.format


def _rows_by_item(
    folder: RunFolder, manifest: Manifest, job: JobRecord, items: ItemTable
) -> Iterator[tuple[int, list[Record]]]:
    """Yield the position of each item of a job, with its rows in the table."""
    rows = _rows_of_job(folder, job, items)
    groups: Iterator[list[Record]]
    if manifest.study == ONE_REPLY.name:  # The samples of one prompt are separate items that share an id.
        groups = ([row] for row in rows)
    else:  # A conversation is one item with many rows.
        groups = (list(group) for _, group in groupby(rows, itemgetter("id")))

    numbered_ids = enumerate(items.ids().to_pylist())
    for group in groups:
        for position, item_id in numbered_ids:  # Both are in one order, so each search goes on from the last.
            if item_id == group[0]["id"]:
                yield position, group
                break


def _rows_of_job(folder: RunFolder, job: JobRecord, items: ItemTable) -> Iterator[Record]:
    """Yield one model's rows in the table, without `model` and without the columns carried from the input."""
    names = [field.name for field in folder.result_columns()]
    carried = set(items.carried.schema.names) - {"id"}
    own_names = names[: len(names) - len(carried)]
    for batch in folder.read_results(own_names):
        own_rows = batch.filter(pc.equal(batch["model"], job.model.label))
        yield from own_rows.drop_columns(["model"]).to_pylist()
