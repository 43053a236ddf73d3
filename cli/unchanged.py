"""Reading a million rows takes minutes, so a repeated command whose tables are unchanged takes the stored items."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .. import engine
from ..engine.backend import Backend
from ..engine.items.table import ItemTable
from ..engine.store.folder import RunFolder
from ..engine.study import Study
from ..engine.tables import split_sheet
from ..engine.tables.files import STANDARD_INPUT

_FINGERPRINT = "inputs"
"""Its name among a job's draws."""


class Reading(NamedTuple):
    make_items: Callable[[Backend], tuple[ItemTable, dict[str, Any]]]
    config: Mapping[str, Any]


def unless_unchanged(
    read: Callable[[], Reading], tables: Sequence[Path], options: object, study: Study, out: Path
) -> Reading:
    """The repr of `options` must hold all else that shapes the items. A model that is new here has them read."""
    folder, fingerprint = RunFolder(out), _fingerprint(tables, options)
    recorded = folder.manifest_for(study.name)
    alike = [job for job in recorded.jobs if fingerprint and job.draws.get(_FINGERPRINT) == fingerprint]
    read_items = cache(folder.read_items)

    @cache
    def afresh() -> Reading:
        reading = read()
        if _fingerprint(tables, options) != fingerprint:
            raise engine.UsageError(f"{' or '.join(map(str, tables))} changed while it was read; repeat the command.")
        return reading

    def make_items(backend: Backend) -> tuple[ItemTable, dict[str, Any]]:
        for job in (job for job in alike if job.identity == backend.identity):
            with suppress(engine.UsageError):  # Damaged items are made again.
                return read_items(job.items), job.draws
        items, draws = afresh().make_items(backend)
        return items, draws | {_FINGERPRINT: fingerprint}

    return Reading(make_items, recorded.config if alike else afresh().config)


def _fingerprint(tables: Sequence[Path], options: object) -> str | None:
    """It covers the code that reads them too. None if one is a pipe, which cannot be read twice, or is unreadable."""
    files = [split_sheet(table)[0] for table in tables]
    code = [path for package in (engine,) for path in sorted(Path(*package.__path__).rglob("*.py"))]
    state = hashlib.sha256(ascii(([table.absolute() for table in tables], options)).encode())
    with suppress(OSError):
        if all(file != STANDARD_INPUT and file.is_file() for file in files):
            for path in files + code:
                with path.open("rb") as file:
                    state.update(hashlib.file_digest(file, "sha256").digest())
            return state.hexdigest()
    return None
