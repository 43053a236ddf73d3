"""Skipping the reading of tables that have not changed.

Reading a million rows takes minutes. So run.json records a fingerprint of the inputs, and a repeated command with the
same fingerprint takes the items that the folder has stored.
"""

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
    """Return a dataset that reuses the stored items if the tables, the options and the engine's code are as before.

    Args:
        command: The command, whose folder may hold the items.
        read: Reads the tables. It is called at most once, and only if some model has no stored items.
        tables: The inputs that `read` reads.
        options: Everything else that the items depend on. It is compared by its `repr`.
    """
    study = command.task.study
    manifest = command.folder.manifest_for(study.name)
    read_stored_items = cache(command.folder.read_items)

    fingerprint = _fingerprint(tables, options)
    reusable_jobs = []
    if fingerprint:
        reusable_jobs = [job for job in manifest.jobs if job.draws.get(_FINGERPRINT) == fingerprint]

    @cache
    def read_once() -> Dataset:
        dataset = read()
        if _fingerprint(tables, options) != fingerprint:
            raise UsageError(f"{' or '.join(map(str, tables))} changed while it was read; repeat the command.")
        return dataset

    def items_for(backend: Backend) -> JobInputs:
        for job in reusable_jobs:
            if job.identity == backend.identity:
                with suppress(UsageError):  # Damaged items are made again.
                    return JobInputs(read_stored_items(job.items), job.draws)

        inputs = job_inputs(read_once(), backend, study)
        return JobInputs(inputs.items, inputs.draws | {_FINGERPRINT: fingerprint})

    if reusable_jobs:
        return Dataset(items_for, manifest.config)
    return Dataset(items_for, read_once().config)


def _fingerprint(sources: Sequence[Source], options: object) -> str | None:
    """Return a hash of the tables, the options and the engine's code, or None if a table cannot be hashed."""
    tables = [source for source in sources if isinstance(source, Path)]
    if len(tables) < len(sources):
        return None
    if any(run_named_by(table) for table in tables):  # Its journal may have grown behind an unchanged results.parquet.
        return None

    table_files = [split_sheet(table)[0] for table in tables]
    code_files = sorted(Path(__file__).parents[1].rglob("*.py"))
    names_and_options = ([table.absolute() for table in tables], options)
    digest = hashlib.sha256(ascii(names_and_options).encode())
    try:
        if any(path == STANDARD_INPUT or not path.is_file() for path in table_files):
            return None
        for path in table_files + code_files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return digest.hexdigest()
