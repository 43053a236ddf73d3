"""Keeping a copy of results that the next command would replace. The copies go in the folder's earlier/."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import UsageError
from ..items.table import ItemTable
from ..keys import key_array
from ..streaming.tables import StreamedTable, python_values
from ..study import Study
from .disk import replacing
from .folder import RunFolder
from .journal import Journal
from .manifest import OWN_STUDY, JobRecord, Manifest
from .results import Results, has_replies, journal_has_shrunk


def keep_results(folder: RunFolder, study: Study, before: Manifest, after: Manifest, journal: Journal) -> Path | None:
    """Copy the results to earlier/ if those of the next command may lack some of them, and return the copy's path."""
    if not journal_has_shrunk(folder, journal):
        if folder.results_are_current(after) or _only_extends(folder, before, after):
            return None
        # After a kill, the journal has rows that the table lacks. A program's own study may have changed since, though.
        if before.jobs and not folder.results_are_current(before) and not study.name.startswith(OWN_STUDY):
            with suppress(UsageError):  # If the items are damaged, the table is copied as it is.
                Results.of_folder(study, before, folder, journal).write(folder)
    if not has_replies(folder):
        return None

    copy = _next_copy(folder)
    with folder.results.open("rb") as source, replacing(copy) as target:
        shutil.copyfileobj(source, target)
    return copy


def _next_copy(folder: RunFolder) -> Path:
    suffixes = [path.stem.removeprefix("results-") for path in folder.earlier_results()]
    last_number = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    return folder.earlier / f"results-{last_number + 1:03}.parquet"


def _only_extends(folder: RunFolder, before: Manifest, after: Manifest) -> bool:
    """Return whether every item of every model is still there, just as it was."""
    if not before.jobs or before.format != after.format or before.study_version != after.study_version:
        return False
    new_jobs = {job.model.label: job for job in after.jobs}
    return all(_is_kept(folder, old, new_jobs.get(old.model.label)) for old in before.jobs)


def _is_kept(folder: RunFolder, old: JobRecord, new: JobRecord | None) -> bool:
    if new is None or new.identity != old.identity:
        return False
    if new.items == old.items:
        return True
    try:
        return _holds_all(folder.read_items(new.items), folder.read_items(old.items))
    except UsageError:  # Damaged items cannot be compared.
        return False


def _holds_all(new: ItemTable, old: ItemTable) -> bool:
    """Return whether the new table has every old item, with the same carried columns."""
    old_digests = old.digests()
    new_digests = new.digests()
    if not np.isin(old_digests, new_digests).all():
        return False
    columns = old.carried.schema
    if not columns.names:
        return True
    new_fields = {field.name: field for field in new.carried.schema}
    if any(field.name not in new_fields or field != new_fields[field.name] for field in columns):
        return False

    order = np.argsort(new_digests)
    new_positions = order[np.searchsorted(new_digests, old_digests, sorter=order)]
    old_cells = key_array(_row_digests(old.carried, columns.names))
    new_cells = key_array(_row_digests(new.carried, columns.names))
    return np.array_equal(old_cells, new_cells[new_positions])


def _row_digests(table: StreamedTable, names: list[str]) -> Iterator[bytes]:
    for batch in table.batches():
        columns = map(python_values, batch.select(names).columns)
        for row in zip(*columns, strict=True):
            yield hashlib.sha256(repr(row).encode()).digest()
