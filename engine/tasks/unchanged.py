"""Reading a million rows takes minutes, so a repeated command whose tables are unchanged takes the stored items."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..backend import Backend
from ..errors import UsageError
from ..tables import Source, split_sheet
from ..tables.files import STANDARD_INPUT
from .sources import run_named_by
from .task import Command, Dataset, JobInputs, job_inputs

_FINGERPRINT = "inputs"
"""The name under which a job's `draws` in run.json hold the inputs' fingerprint."""


def cached_dataset(command: Command, read: Callable[[], Dataset], tables: Sequence[Source], options: object) -> Dataset:
    """Reuse the stored items if the tables, the code and `repr(options)` are as before. A new model has them read."""
    study, folder, fingerprint = command.task.study, command.folder, _fingerprint(tables, options)
    recorded = folder.manifest_for(study.name)
    alike = [job for job in recorded.jobs if fingerprint and job.draws.get(_FINGERPRINT) == fingerprint]
    read_items = cache(folder.read_items)

    @cache
    def afresh() -> Dataset:
        dataset = read()
        if _fingerprint(tables, options) != fingerprint:
            raise UsageError(f"{' or '.join(map(str, tables))} changed while it was read; repeat the command.")
        return dataset

    def items(backend: Backend) -> JobInputs:
        for job in (job for job in alike if job.identity == backend.identity):
            with suppress(UsageError):  # Damaged items are made again.
                return JobInputs(read_items(job.items), job.draws)
        table, draws = job_inputs(afresh(), backend, study)
        return JobInputs(table, draws | {_FINGERPRINT: fingerprint})

    return Dataset(items, recorded.config if alike else afresh().config)


def _fingerprint(sources: Sequence[Source], options: object) -> str | None:
    """A hash of the tables, the options and the engine's code. None if a table is no file, or is unreadable."""
    if len(tables := [source for source in sources if isinstance(source, Path)]) < len(sources):
        return None
    if any(map(run_named_by, tables)):  # Its journal may have grown behind an unchanged results.parquet.
        return None
    files = [split_sheet(table)[0] for table in tables]
    code = sorted(Path(__file__).parents[1].rglob("*.py"))
    state = hashlib.sha256(ascii(([table.absolute() for table in tables], options)).encode())
    with suppress(OSError):
        if all(file != STANDARD_INPUT and file.is_file() for file in files):
            for path in files + code:
                with path.open("rb") as file:
                    state.update(hashlib.file_digest(file, "sha256").digest())
            return state.hexdigest()
    return None
