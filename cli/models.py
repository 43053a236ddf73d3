"""From the models that a command names to backends, keeping the choices that the run folder has recorded."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..backends.api.endpoint import checked_url
from ..engine import UsageError
from ..engine.backend import Backend
from ..engine.jobs import Job
from ..engine.registry import default_backend, load, option_names, split_name
from ..engine.setups import continuing
from ..engine.store.folder import RunFolder
from ..engine.store.manifest import JobRecord, Manifest, ModelSetup
from .consent import objection
from .options import flag_of
from .terminal import stdout_reserved

OpenBackends = dict[str, Backend]
"""By their set-up. Studies that set a model up alike share one backend, which is then loaded once."""


def new_setups(models: Mapping[str, str], arguments: Mapping[str, Any], recorded: Manifest) -> list[ModelSetup]:
    """`models` are by their labels."""
    setups = []
    for label, model in models.items():
        backend, name = split_name(model)
        earlier = recorded.models_seen.get(label)
        if earlier and earlier.arguments.get("name") == name and backend in (None, earlier.backend):
            setups.append(_continued(earlier, arguments))
        else:
            setups.append(ModelSetup(label=label, backend=backend or default_backend(name), arguments={"name": name}))
    return with_arguments(setups, arguments)


def _continued(earlier: ModelSetup, arguments: Mapping[str, Any]) -> ModelSetup:
    """A model that ran here before keeps its backend, revision, dtype and price, unless it is given others."""
    before = earlier.arguments
    kept = {name for name in ("revision", "dtype") if arguments.get(name) in (None, before.get(name))}
    if arguments.get("tokenizer") == before.get("tokenizer"):
        kept.add("tokenizer_revision")
    if arguments.get("base_url") == before.get("base_url"):
        kept.add("price")  # The budget holds too, and rests on it.
    return ModelSetup(
        label=earlier.label,
        backend=earlier.backend,
        arguments={name: value for name, value in before.items() if name in {"name", *kept}},
        pins={name: value for name, value in earlier.pins.items() if name in kept},
    )


def with_arguments(setups: Sequence[ModelSetup], arguments: Mapping[str, Any]) -> list[ModelSetup]:
    """Give each backend the arguments that it takes. One that none takes is refused, not dropped."""
    taken = {setup.backend: option_names(setup.backend) for setup in setups}
    for argument in arguments:
        if not any(argument in names for names in taken.values()):
            raise UsageError(f"{flag_of(argument)} does not apply to {' or '.join(taken)} models; leave it out.")
    if "base_url" in arguments and len(served := [name for name in taken if "base_url" in taken[name]]) > 1:
        raise UsageError(
            f"--base-url would send the keys of {' and '.join(served)} to one server; "
            "set each provider's own variable instead, such as OPENAI_BASE_URL."
        )
    result = []
    for setup in setups:
        merged = dict(setup.arguments)
        for name in arguments.keys() & taken[setup.backend]:
            value = arguments[name]
            merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
        result.append(setup.model_copy(update={"arguments": merged}))
    return result


def open_backend(setup: ModelSetup, folder: RunFolder, opened: OpenBackends) -> tuple[ModelSetup, Backend]:
    """The backend, and the set-up that will make the same one again."""

    def spelling(pins: Mapping[str, Any]) -> str:
        return json.dumps([setup.backend, {**setup.arguments, **pins}], sort_keys=True, default=str)

    if not (backend := opened.get(spelling(setup.pins))):
        arguments = setup.arguments | setup.pins
        backend = load(f"{setup.backend}:{arguments.pop('name')}", **arguments)
        backend = opened[spelling(setup.pins)] = opened.setdefault(spelling(backend.pins), backend)
    if "dtype" not in setup.pins:
        backend = continuing(folder, backend, setup.model_copy(update={"pins": backend.pins}))
    return setup.model_copy(update={"pins": dict(backend.pins)}), backend


def recorded_jobs(
    folder: RunFolder,
    records: Sequence[JobRecord],
    arguments: Mapping[str, Any],
    base_url: str | None,
    concurrency: int | None = None,
) -> list[Job]:
    """The jobs as the run folder has them. `arguments` replace the recorded ones, and `base_url` only confirms."""
    if own := [record.model.label for record in records if not record.model.backend]:
        raise UsageError(f"The model {own[0]} is a Python program's own; run that program again to resume.")
    jobs = []
    opened: OpenBackends = {}
    for record, setup in zip(records, with_arguments([record.model for record in records], arguments), strict=True):
        with stdout_reserved():
            setup, backend = open_backend(setup, folder, opened)
        now, then = backend.identity, record.identity
        if changed := sorted(name for name in {*now, *then} if now.get(name) != then.get(name)):
            raise UsageError(
                f"{setup.label} is not the model that this run began with: its {changed[0]} has changed. "
                "Restore it, or repeat the original command to ask the new one afresh."
            )
        items, veto = folder.read_items(record.items), objection(setup, {**arguments, "base_url": base_url})
        jobs.append(Job(setup, backend, items, record.draws, record.follows, concurrency, veto))
    endpoints = [job.backend.identity["endpoint"] for job in jobs if "endpoint" in job.backend.identity]
    if base_url and not any(checked_url(base_url).startswith(endpoint) for endpoint in endpoints):
        raise UsageError(
            f"--base-url only confirms the address that the run has ({', '.join(endpoints) or 'none'}); "
            "to ask another server, repeat the original command."
        )
    return jobs
