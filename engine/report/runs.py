"""Stored runs, as a report reads them."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..hosted.batch_store import BatchStore
from ..hosted.ledger import Spending, read_spending
from ..store.folder import RunFolder
from ..store.journal import Journal
from ..store.manifest import JobRecord, Manifest
from ..store.results import bulky_columns
from ..store.timing import Times, read_times
from .groups import counts


@dataclass(frozen=True)
class ModelRun:
    label: str
    """Unique in the report, once `told_apart`."""
    job: JobRecord
    rows: pa.Table


@dataclass(frozen=True)
class RunData:
    name: str
    folder: RunFolder
    manifest: Manifest
    models: Sequence[ModelRun]
    spending: Spending
    times: Times
    running: bool


def read_run(
    folder: RunFolder,
    manifest: Manifest,
    batches: Iterable[pa.RecordBatch],
    journal: Journal | None,
    text_rows: int | None = None,
) -> RunData:
    """Only each model's first `text_rows` rows keep their id, key and text, which are most of a large run."""
    parts: dict[str, list[pa.RecordBatch]] = {job.model.label: [] for job in manifest.jobs}
    for batch in batches:
        for label, kept in parts.items():
            rows = batch.filter(pc.equal(batch["model"], label)).drop_columns(bulky_columns(batch.schema))
            if text_rows is not None and sum(map(len, kept)) >= text_rows:
                for name in ("id", "key", "text"):
                    rows = rows.set_column(rows.schema.get_field_index(name), name, pa.nulls(len(rows), pa.string()))
            kept.append(rows)
    models = [ModelRun(job.model.label, job, pa.Table.from_batches(parts[job.model.label])) for job in manifest.jobs]
    spending = read_spending(journal, BatchStore(journal, folder.batches)) if journal else Spending(0, 0, 0, 0, 0, 0)
    return RunData(folder.path.resolve().name, folder, manifest, models, spending, read_times(folder), folder.in_use())


def told_apart(runs: Sequence[RunData]) -> list[RunData]:
    """One label in two folders may have had other data or settings, so each then carries its folder's name."""
    paths = [run.folder.path.resolve() for run in runs]
    clash = len({path.name for path in paths}) < len(paths)
    names = [str(path.relative_to(Path(os.path.commonpath(paths)).parent)) if clash else path.name for path in paths]
    uses = Counter(model.label for run in runs for model in run.models)
    return [
        replace(
            run,
            name=name,
            models=[replace(m, label=f"{m.label} ({name})") if uses[m.label] > 1 else m for m in run.models],
        )
        for run, name in zip(runs, names, strict=True)
    ]


def statuses(rows: pa.Table) -> Counter[str]:
    return counts(rows["status"])
