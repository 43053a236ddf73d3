"""Reading a million rows takes minutes, so a repeated command whose tables are unchanged takes the stored items."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import cast

from ..backend import Backend
from ..errors import UsageError
from ..tables import split_sheet
from ..tables.files import STANDARD_INPUT
from .task import Command, Dataset, JobInputs

_FINGERPRINT = "inputs"
"""Its name among a job's draws."""


def unless_unchanged(command: Command, read: Callable[[], Dataset], tables: Sequence[Path], options: object) -> Dataset:
    """The repr of `options` must hold all else that shapes the items. A model that is new here has them read."""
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
        table, draws = cast(JobInputs, afresh().items(backend))
        return JobInputs(table, draws | {_FINGERPRINT: fingerprint})

    return Dataset(items, recorded.config if alike else afresh().config)


def _fingerprint(tables: Sequence[Path], options: object) -> str | None:
    """It covers the code that reads them too. None if one is a pipe, which cannot be read twice, or is unreadable."""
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
