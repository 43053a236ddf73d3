"""Results that a command would otherwise replace: they are copied to earlier/, or put back into a lost journal."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from ..errors import UsageError
from ..items.table import ItemTable
from ..keys import Keys, key_array
from ..request import Reply
from ..solving import REPLIED, Record, reply_record
from ..streaming.tables import StreamedTable, python_values
from ..study import ONE_REPLY, Study
from .disk import replacing
from .folder import RunFolder
from .journal import Journal, Kind
from .manifest import FORMAT, OWN_STUDY, JobRecord, Manifest
from .records import add_rows, item_keys
from .results import Results, has_replies, journal_has_shrunk, journal_is_lost

log = logging.getLogger(__name__)

_REPLY_FIELDS = {field.name for field in fields(Reply)}
_EARLIER_ROWS_BY_FORMAT = {1: Kind.FORMAT_1_ROWS, 2: Kind.FORMAT_2_FINISHED}


def keep_results(folder: RunFolder, study: Study, before: Manifest, after: Manifest, journal: Journal) -> Path | None:
    """Copy the results to earlier/ if those of the next command may lack some of them, and return the copy."""
    if not journal_has_shrunk(folder, journal):
        if folder.results_are_current(after) or _only_extends(folder, before, after):
            return None
        if before.jobs and not folder.results_are_current(before) and not study.name.startswith(OWN_STUDY):
            with suppress(UsageError):  # After a kill the journal has more. Damaged items leave the table as it is.
                Results.of_folder(study, before, folder, journal).write(folder)
    if not has_replies(folder):
        return None
    numbers = (path.stem.removeprefix("results-") for path in folder.earlier_results())
    number = 1 + max((int(digits) for digits in numbers if digits.isdecimal()), default=0)
    with (
        folder.results.open("rb") as source,
        replacing(copy := folder.earlier / f"results-{number:03}.parquet") as file,
    ):
        shutil.copyfileobj(source, file)
    return copy


def _only_extends(folder: RunFolder, before: Manifest, after: Manifest) -> bool:
    """Whether every item of every model is still there, just as it was."""
    current = {job.model.label: job for job in after.jobs}

    def is_kept(old: JobRecord) -> bool:
        new = current.get(old.model.label)
        if new is None or new.identity != old.identity:
            return False
        with suppress(UsageError):  # Damaged items cannot be compared.
            if new.items == old.items:
                return True
            return _holds_all(folder.read_items(new.items), folder.read_items(old.items))
        return False

    reads_alike = (before.format, before.study_version) == (after.format, after.study_version)
    return bool(before.jobs) and reads_alike and all(map(is_kept, before.jobs))


def _holds_all(new: ItemTable, old: ItemTable) -> bool:
    """Whether the new table has every old item, with the same carried columns."""
    wanted, present = old.digests(), new.digests()
    if not np.isin(wanted, present).all():
        return False
    if not (columns := old.carried.schema).names:
        return True
    if any(field not in list(new.carried.schema) for field in columns):
        return False
    order = np.argsort(present)
    after = _row_digests(new.carried, columns.names)[order[np.searchsorted(present, wanted, sorter=order)]]
    return np.array_equal(_row_digests(old.carried, columns.names), after)


def _row_digests(table: StreamedTable, names: list[str]) -> Keys:
    rows = (
        row for batch in table.batches() for row in zip(*map(python_values, batch.select(names).columns), strict=True)
    )
    return key_array(hashlib.sha256(repr(row).encode()).digest() for row in rows)


async def restore_journal(folder: RunFolder, manifest: Manifest, journal: Journal) -> None:
    """Take the replies and rows back from the results table if the journal is lost, so that none is asked again."""
    if not (manifest.study and journal_is_lost(folder, journal)):
        return
    log.warning("%s has lost its journal, so the replies are taken from results.parquet.", folder.path)
    seen: set[str] = set()
    table_format = _format_of_results(folder, manifest)
    for job in manifest.jobs:
        items = folder.read_items(job.items)
        keys = item_keys(manifest.study, manifest.study_version, job.identity, items)
        # Earlier formats' rows are worked out again from their replies. The table lacks what scored ones would need.
        is_redone = table_format < FORMAT and not any(items.values_of("choices"))
        for position, rows in _rows_by_item(folder, manifest, job, items):
            for row in (row for row in rows if row["status"] in REPLIED and row["key"] and row["key"] not in seen):
                seen.add(row["key"])
                values = {
                    name: row[name] for name in _REPLY_FIELDS & row.keys() if isinstance(row[name], str | int | float)
                }
                record = reply_record(Reply(**values, logprobs=()))
                journal.add(Kind.REPLY, bytes.fromhex(row["key"]), record, in_format=table_format)
            if is_redone:
                kind = _EARLIER_ROWS_BY_FORMAT[table_format]
                journal.add(kind, keys[position].tobytes(), {"rows": json.dumps(rows)}, in_format=table_format)
            else:
                add_rows(journal, keys[position].tobytes(), rows)
            if journal.is_behind:
                await journal.synced()
    await journal.synced()


def _format_of_results(folder: RunFolder, manifest: Manifest) -> int:
    """Direct calls move run.json to the current format and leave the table, so format 1 is known by its columns."""
    names = [field.name for field in folder.result_columns()]
    if "refusal" not in names:
        return 1
    return manifest.format


def _rows_by_item(
    folder: RunFolder, manifest: Manifest, job: JobRecord, items: ItemTable
) -> Iterator[tuple[int, list[Record]]]:
    """Samples of one prompt are items that share an id, and a conversation is one item with many rows."""
    carried = len(set(items.carried.schema.names) - {"id"})
    names = [field.name for field in folder.result_columns()][: -carried or None]
    batches = (batch.filter(pc.equal(batch["model"], job.model.label)) for batch in folder.read_results(names))
    rows = (row for batch in batches for row in batch.to_pylist())
    if manifest.study == ONE_REPLY.name:
        groups: Iterator[list[Record]] = ([row] for row in rows)
    else:
        groups = (list(group) for _, group in groupby(rows, itemgetter("id")))
    ids = enumerate(items.ids().to_pylist())
    for group in groups:
        if (position := next((at for at, name in ids if name == group[0]["id"]), None)) is not None:
            yield position, [{name: row[name] for name in names if name != "model"} for row in group]
