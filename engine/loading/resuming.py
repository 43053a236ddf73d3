"""Opening the models that a run folder records, so that a resume needs neither the inputs nor the first command."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from yarl import URL

from ..backend import Backend, ModelSpec
from ..errors import UsageError
from ..sampling import SETTINGS
from ..spec import Job
from ..store.folder import RunFolder
from ..store.formats import migrations
from ..store.manifest import JobRecord
from .arguments import with_options, with_resumed_header
from .consent import start_refusal
from .opening import BackendPool


def recorded_jobs(
    folder: RunFolder, records: Sequence[JobRecord], options: Mapping[str, Any], concurrency: int | None = None
) -> list[Job]:
    """Return the jobs as a run folder has them, with their models opened.

    Args:
        folder: The run folder.
        records: The jobs to open, from its run.json.
        options: Keywords of `load`, which replace the recorded ones. `base_url` only confirms the recorded server.
        concurrency: The most requests in flight for each model.

    Raises:
        UsageError: An option would change the answers, or a model cannot be loaded as it was.
    """
    changes = dict(options)
    base_url = changes.pop("base_url", None)
    _check_resumable(records, changes)

    pool = BackendPool()
    jobs = []
    for record, model_spec in zip(records, _changed_specs(records, changes), strict=True):
        model_spec, backend = pool.open(model_spec, folder)
        job = Job(
            model_spec,
            _as_recorded(backend, record),
            folder.read_items(record.items),
            record.draws,
            depends_on=record.depends_on,
            concurrency=concurrency,
            start_refusal=start_refusal(model_spec, backend, options),
        )
        jobs.append(job)

    if base_url:
        _check_confirms_a_server(base_url, jobs)
    return jobs


def _check_resumable(records: Sequence[JobRecord], changes: Mapping[str, Any]) -> None:
    for record in records:
        if not record.model.backend:
            raise UsageError(
                f"The model {record.model.label} is a Python program's own; run that program again to resume."
            )

    for name, value in changes.items():
        changes_a_pin = any(record.model.pins.get(name, value) != value for record in records)
        if name in SETTINGS or changes_a_pin:
            raise UsageError(f"A resume cannot change {name}; repeat the original call with the new value.")


def _changed_specs(records: Sequence[JobRecord], changes: Mapping[str, Any]) -> list[ModelSpec]:
    options = dict(changes)
    headers = options.pop("headers", None) or {}

    model_specs = with_options([record.model for record in records], options)
    for name, value in headers.items():
        model_specs = with_resumed_header(model_specs, name, value)
    return model_specs


def _as_recorded(backend: Backend, record: JobRecord) -> Backend:
    """Return the backend with the identity that the folder knows it by. Raise UsageError if it is another model."""
    recorded_backend = migrations().backend_for_record(backend, record.identity)
    if recorded_backend is not None:
        return recorded_backend

    names = {*backend.identity, *record.identity}
    changed = min(name for name in names if backend.identity.get(name) != record.identity.get(name))
    raise UsageError(
        f"{record.model.label} is not the model that this run began with: its {changed} has changed. "
        "Restore it, or repeat the original command to ask the new one afresh."
    )


def _check_confirms_a_server(base_url: str, jobs: Sequence[Job]) -> None:
    endpoints = [job.backend.identity["endpoint"] for job in jobs if "endpoint" in job.backend.identity]
    with suppress(ValueError):
        base_url = str(URL(base_url.strip()))
    if not base_url.startswith(tuple(endpoints)):
        raise UsageError(
            f"--base-url only confirms the address that the run has ({', '.join(endpoints) or 'none'}); "
            "to ask another server, repeat the original command."
        )
