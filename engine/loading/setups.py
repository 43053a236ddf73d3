"""Opening the models that a command names or a folder records, with the choices that the folder has pinned."""

import hashlib
import json
import os
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from yarl import URL

from ..backend import Backend, Permission, permissions, require_backend
from ..errors import UsageError
from ..sampling import SETTINGS
from ..spec import Job
from ..store.credentials import credentials_in
from ..store.folder import RunFolder
from ..store.formats import migrations
from ..store.manifest import JobRecord, Manifest, ModelSetup
from .registry import default_backend, load, option_names, origin_of, split_name

_FLAGS = {"memory_gib": "memory", "engine_args": "engine-arg", "headers": "header"}

OpenBackends = dict[str, Backend]
"""Backends by their set-up. Studies that set a model up alike share one backend, which is then loaded once."""
OpenModel = tuple[ModelSetup, Backend]
"""A backend, and the set-up that makes the same one again."""


@dataclass(frozen=True)
class Models:
    """Models that are given the same options. Each takes those that its backend has."""

    names: Mapping[str, str] = field(default_factory=dict)
    """Each model's name for `load`, by its label in the results."""
    options: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int | None = None
    backends: Sequence[Backend] = ()
    """Backends that a program has made already."""
    unadapted: Container[str] = ()
    """The labels of those that the option `adapter` is not meant for."""


def open_models(
    models: Models, defaults: Mapping[str, Any], folder: RunFolder, opened: OpenBackends
) -> list[OpenModel]:
    """`defaults` are a study's own options, for each backend that takes all of them."""
    seen = (folder.read_manifest() or Manifest()).models_seen
    names = {_labelled(name, models.options) if label == name else label: name for label, name in models.names.items()}
    setups = [_setup(label, name, models.options, defaults, seen.get(label)) for label, name in names.items()]
    setups = _with_options(setups, models.options) if setups else []
    for setup in setups:
        if setup.label in models.unadapted:
            setup.arguments.pop("adapter", None)
    named = [_open(setup, folder, opened) for setup in setups]
    given = (_with_defaults(require_backend(backend), defaults) for backend in models.backends)
    return named + [with_folders_keys(folder, setup_of(backend), backend) for backend in given]


def recorded_jobs(
    folder: RunFolder,
    records: Sequence[JobRecord],
    options: Mapping[str, Any],
    base_url: str | None,
    concurrency: int | None = None,
) -> list[Job]:
    """The jobs as the run folder has them. `options` replace the recorded ones, and `base_url` only confirms."""
    if own := [record.model.label for record in records if not record.model.backend]:
        raise UsageError(f"The model {own[0]} is a Python program's own; run that program again to resume.")
    for name, value in options.items():
        if name in SETTINGS or any(record.model.pins.get(name, value) != value for record in records):
            raise UsageError(f"A resume cannot change {name}; repeat the original call with the new value.")
    jobs, opened = [], OpenBackends()
    setups = _with_options([record.model for record in records], {n: v for n, v in options.items() if n != "headers"})
    for record, setup in zip(records, _with_headers(setups, options.get("headers", {})), strict=True):
        setup, backend = _open(setup, folder, opened)
        now, then = backend.identity, record.identity
        changed = sorted(name for name in {*now, *then} if now.get(name) != then.get(name))
        recorded_backend = migrations().backend_for_record(backend, then)
        if recorded_backend is None:
            raise UsageError(
                f"{setup.label} is not the model that this run began with: its {changed[0]} has changed. "
                "Restore it, or repeat the original command to ask the new one afresh."
            )
        items, veto = folder.read_items(record.items), objection(setup, backend, {**options, "base_url": base_url})
        jobs.append(Job(setup, recorded_backend, items, record.draws, record.depends_on, concurrency, veto))
    endpoints = [job.backend.identity["endpoint"] for job in jobs if "endpoint" in job.backend.identity]
    if base_url and not _normalized(base_url).startswith(tuple(endpoints)):
        raise UsageError(
            f"--base-url only confirms the address that the run has ({', '.join(endpoints) or 'none'}); "
            "to ask another server, repeat the original command."
        )
    return jobs


def setup_of(backend: Backend) -> ModelSetup:
    """What run.json records of a backend that a program hands over."""
    if origin := origin_of(backend):
        recordable = {name: value for name, value in origin.options.items() if not credentials_in({name: value})}
        with suppress(TypeError, ValueError):
            arguments = json.loads(json.dumps({"name": origin.name, **recordable}, default=os.fspath))
            label = _labelled(origin.label, origin.options)
            return ModelSetup(label=label, backend=origin.backend, arguments=arguments, pins=dict(backend.pins))
    return ModelSetup(label=str(backend.identity.get("name", type(backend).__name__)), backend="", arguments={})


def with_folders_keys(folder: RunFolder, setup: ModelSetup, backend: Backend) -> OpenModel:
    """The model, made again if that gives it the keys that it already has in this folder."""
    return _with_stored_keys(folder, *_with_folders_dtype(folder, setup, backend))


def _with_stored_keys(folder: RunFolder, setup: ModelSetup, backend: Backend) -> OpenModel:
    """An earlier format may have had options in its keys that are in none today."""
    origin = origin_of(backend)
    if origin is None:
        return setup, backend
    recorded = [job.identity for job in (folder.read_manifest() or Manifest()).jobs]
    options = migrations().options_for_stored_keys(backend, folder.first_format(), recorded)
    if not options:
        return setup, backend
    backend = load(f"{origin.backend}:{origin.name}", **{**origin.options, **options})
    return setup.model_copy(update={"pins": dict(backend.pins)}), backend


def _with_folders_dtype(folder: RunFolder, setup: ModelSetup, backend: Backend) -> OpenModel:
    """`dtype="auto"` goes by the machine, and is part of every key. So a folder keeps to what it first meant there."""
    origin = origin_of(backend)
    if not (origin and _is_automatic(setup) and "dtype" in option_names(origin.backend)):
        return setup, backend
    earlier = (
        seen.pins["dtype"]
        for seen in (folder.read_manifest() or Manifest()).models_seen.values()
        if _is_automatic(seen) and (seen.backend, seen.pins.get("name")) == (setup.backend, setup.pins.get("name"))
    )
    unrecorded = migrations().unrecorded_dtype(backend, folder.first_format())
    if (dtype := next(earlier, unrecorded)) not in (None, setup.pins["dtype"]):
        backend = load(f"{origin.backend}:{origin.name}", **{**origin.options, "dtype": dtype})
    return setup.model_copy(update={"pins": dict(backend.pins)}), backend


def _labelled(model: str, options: Mapping[str, Any]) -> str:
    """An adapter makes another model, whose rows must not pass for the base's."""
    backend, name = split_name(model)
    is_adapted = options.get("adapter") and "adapter" in option_names(backend or default_backend(name))
    return f"{model}+{options['adapter']}" if is_adapted else model


def _normalized(url: str) -> str:
    with suppress(ValueError):
        return str(URL(url.strip()))
    return url


def _is_automatic(setup: ModelSetup) -> bool:
    return "dtype" in setup.pins and setup.arguments.get("dtype", "auto") == "auto"


def _with_defaults(backend: Backend, defaults: Mapping[str, Any]) -> Backend:
    if (origin := origin_of(backend)) and (taken := _taken(defaults, origin.backend)):
        return load(origin.label, **{**taken, **origin.options})
    return backend


def _taken(defaults: Mapping[str, Any], backend: str) -> Mapping[str, Any]:
    return defaults if defaults.keys() <= set(option_names(backend)) else {}


def _setup(
    label: str, model: str, options: Mapping[str, Any], defaults: Mapping[str, Any], earlier: ModelSetup | None
) -> ModelSetup:
    """A model that ran here before keeps its backend, revision, dtype and price, unless it is given others."""
    backend, name = split_name(model)
    if not (earlier and earlier.arguments.get("name") == name and backend in (None, earlier.backend)):
        earlier = ModelSetup(label=label, backend=backend or default_backend(name), arguments={"name": name})
    defaults, before = _taken(defaults, earlier.backend), earlier.arguments
    given = {**defaults, **options}
    kept = {"name", *(option for option in ("revision", "dtype") if given.get(option) in (None, before.get(option)))}
    kept |= {f"{part}_revision" for part in ("tokenizer", "adapter") if given.get(part) == before.get(part)}
    kept |= {"keyed_engine_args", *(["base_revision"] if "revision" in kept else [])}
    if given.get("base_url") == before.get("base_url"):
        kept.add("price")  # The budget holds too, and rests on it.
    return ModelSetup(
        label=label,
        backend=earlier.backend,
        arguments={**{option: value for option, value in before.items() if option in kept}, **defaults},
        pins={option: value for option, value in earlier.pins.items() if option in kept - {"name"}},
    )


def _with_options(setups: Sequence[ModelSetup], options: Mapping[str, Any]) -> list[ModelSetup]:
    """Give each backend the options that it takes. One that none takes is refused, not dropped."""
    taken = {setup.backend: option_names(setup.backend) for setup in setups}
    for option in options:
        if not any(option in names for names in taken.values()):
            flag = _FLAGS.get(option, option.replace("_", "-"))
            raise UsageError(f"--{flag} does not apply to {' or '.join(taken)} models; leave it out.")
    if "base_url" in options and len(served := [name for name in taken if "base_url" in taken[name]]) > 1:
        raise UsageError(
            f"--base-url would send the keys of {' and '.join(served)} to one server; "
            "set each provider's own variable instead, such as OPENAI_BASE_URL."
        )
    if "headers" in options and len(served := [name for name in taken if "headers" in taken[name]]) > 1:
        raise UsageError(
            f"--header would send one secret to {' and '.join(served)}; "
            "give each its own run, or its own header in a sweep file."
        )
    result = []
    for setup in setups:
        merged = dict(setup.arguments)
        for name in options.keys() & taken[setup.backend]:
            value = options[name]
            merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
        result.append(setup.model_copy(update={"arguments": merged}))
    return result


def _with_headers(setups: Sequence[ModelSetup], headers: Mapping[str, str]) -> list[ModelSetup]:
    """On a resume, a header goes to the models that sent one of its name. A secret never goes to two servers."""
    result = list(setups)
    for name, value in headers.items():
        hosted = [n for n, setup in enumerate(setups) if "headers" in option_names(setup.backend)]
        senders = [n for n in hosted if name.strip().lower() in setups[n].pins.get("header_names", ())] or hosted
        if (
            len(
                servers := sorted(
                    {str(URL(setups[n].pins.get("base_url", "")).host_port_subcomponent) for n in senders}
                )
            )
            > 1
        ):
            raise UsageError(f"--header would send one secret to {' and '.join(servers)}; repeat the original command.")
        if not senders:
            raise UsageError("--header does not apply to this run's models; leave it out.")
        for n in senders:
            [result[n]] = _with_options([result[n]], {"headers": {name: value}})
    return result


def _open(setup: ModelSetup, folder: RunFolder, opened: OpenBackends) -> OpenModel:
    def cache_key(pins: Mapping[str, Any]) -> str:
        return json.dumps([setup.backend, {**setup.arguments, **pins}], sort_keys=True, default=str)

    if not (backend := opened.get(cache_key(setup.pins))):
        arguments = setup.arguments | setup.pins
        backend = load(f"{setup.backend}:{arguments.pop('name')}", **arguments)
        backend = opened[cache_key(setup.pins)] = opened.setdefault(cache_key(backend.pins), backend)
    recordable = {name: value for name, value in setup.arguments.items() if name != "headers"}
    pinned = setup.model_copy(update={"arguments": recordable, "pins": dict(backend.pins)})
    return (_with_stored_keys if "dtype" in setup.pins else with_folders_keys)(folder, pinned, backend)


def remember(setup: ModelSetup, backend: Backend) -> None:
    """This user has named all of it, and so need not do so again on a resume."""
    for permission in permissions(backend, setup.arguments | setup.pins):
        with suppress(OSError):  # Then the resume asks.
            (note := _note_of(permission)).parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def objection(setup: ModelSetup, backend: Backend, given: Mapping[str, Any]) -> str | None:
    """Why this model must not be started. `given` are the options of the command at hand.

    A folder may be someone else's, so what in it would hand over a key, or run code, needs this user's consent.
    """
    named = permissions(backend, given)
    for needed in permissions(backend, setup.arguments | setup.pins):
        if needed not in named and not _note_of(needed).exists():
            return (
                f"This run would {needed.effect}, which you have not asked for yourself; "
                f"if you trust it, add {needed.option}."
            )
    return None


def _note_of(permission: Permission) -> Path:
    name = hashlib.sha256(ascii((permission.subject, permission.option)).encode()).hexdigest()
    return user_state_path("fanshot") / "named" / name
