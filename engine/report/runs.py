"""Loads stored runs for a report, and counts what summaries and reports both need from their rows."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..hosted.batch_store import BatchStore
from ..hosted.budget import Spending, read_spending
from ..solving import REPLIED
from ..store.folder import RunFolder
from ..store.journal import Journal
from ..store.manifest import JobRecord, Manifest
from ..store.results import bulky_columns
from ..store.timing import Times, read_times
from .groups import counts

_TEXT_COLUMNS = ("id", "key", "text")
"""These take most of a large run's memory."""


@dataclass(frozen=True)
class ModelRun:
    """One model's part of a run."""

    label: str
    """The model's name on the page. It gains the folder's name if another run on the page has it too."""
    job: JobRecord
    rows: pa.Table


@dataclass(frozen=True)
class RunData:
    """A stored run. A task's `page` function gets a list of these.

    Example:
        >>> def page(runs):
        ...     findings = [Finding(model.label, f"{len(model.rows)} rows") for model in runs[0].models]
        ...     return Page(runs[0].name, "", notices(runs), findings, [])
    """

    name: str
    """The folder's name."""
    folder: RunFolder
    manifest: Manifest
    """The content of run.json."""
    models: Sequence[ModelRun]
    """Each model's `label`, and its `rows` as an Arrow table."""
    spending: Spending
    times: Times
    running: bool
    """Whether a command is working in the folder now."""


def read_run(
    folder: RunFolder,
    manifest: Manifest,
    batches: Iterable[pa.RecordBatch],
    journal: Journal | None,
    text_rows: int | None = None,
) -> RunData:
    """Load a run for a report.

    Args:
        folder: The run's folder.
        manifest: The content of its run.json.
        batches: Its results.
        journal: Its journal, from which the spending is read. Without one, nothing counts as spent.
        text_rows: If given, only about this many of each model's rows keep their id, key and text, to save memory.
    """
    batches_by_model: dict[str, list[pa.RecordBatch]] = {job.model.label: [] for job in manifest.jobs}
    for batch in batches:
        slim_batch = batch.drop_columns(bulky_columns(batch.schema))
        for label, kept_batches in batches_by_model.items():
            rows = slim_batch.filter(pc.equal(batch["model"], label))
            if text_rows is not None and sum(map(len, kept_batches)) >= text_rows:
                rows = _without_text(rows)
            kept_batches.append(rows)

    models = []
    for job in manifest.jobs:
        label = job.model.label
        models.append(ModelRun(label, job, pa.Table.from_batches(batches_by_model[label])))

    spending = Spending()
    if journal:
        spending = read_spending(journal, BatchStore(journal, folder.batches))
    name = folder.path.resolve().name
    return RunData(name, folder, manifest, models, spending, read_times(folder), running=folder.in_use())


def _without_text(rows: pa.RecordBatch) -> pa.RecordBatch:
    nulls = pa.nulls(len(rows), pa.string())
    for name in _TEXT_COLUMNS:
        rows = rows.set_column(rows.schema.get_field_index(name), name, nulls)
    return rows


def with_distinct_names(runs: Sequence[RunData]) -> list[RunData]:
    """Return the runs with names and model labels that are unique on one page.

    A label that occurs in two folders may have had other data or settings there, so it gains its folder's name.
    """
    label_uses = Counter[str]()
    for run in runs:
        label_uses.update(model.label for model in run.models)

    renamed_runs = []
    for run, name in zip(runs, _distinct_names(runs), strict=True):
        models = []
        for model in run.models:
            label = model.label
            if label_uses[label] > 1:
                label += f" ({name})"
            models.append(replace(model, label=label))
        renamed_runs.append(replace(run, name=name, models=models))
    return renamed_runs


def _distinct_names(runs: Sequence[RunData]) -> list[str]:
    """Return the folders' names or, if two are the same, their paths from the folder that they all share."""
    paths = [run.folder.path.resolve() for run in runs]
    names = [path.name for path in paths]
    if len(set(names)) == len(names):
        return names
    root = Path(os.path.commonpath(paths)).parent
    return [str(path.relative_to(root)) for path in paths]


def statuses(rows: pa.Table) -> Counter[str]:
    """Return the number of rows with each status."""
    return counts(rows["status"])


def count_replied(rows_by_status: Counter[str]) -> int:
    """Return the number of rows that have a reply, whether or not it is usable."""
    return sum(rows_by_status[status] for status in REPLIED)


def errors_with_status(rows: pa.Table, status: str) -> Counter[str]:
    """Return how often each error message occurs among the rows that have this status."""
    return counts(rows["error"].filter(pc.equal(rows["status"], status)))


def dropped_settings(rows: pa.Table) -> list[str]:
    """Return the sorted names of the settings that were left out of any of these rows' requests."""
    names = set()
    for comma_separated in rows["dropped_settings"].drop_null().unique().to_pylist():
        names.update(comma_separated.split(","))
    return sorted(names)
