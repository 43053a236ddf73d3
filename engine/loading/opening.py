"""Opening the models that a command names, with the choices that its run folder has pinned.

A model has three forms. Its `ModelSpec` says how to load it, and run.json records that. Loading it gives a `Backend`.
The engine then puts the backend behind a folder's journal, as a `Model`.
"""

import json
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backend import Backend, ModelSpec
from ..store.credentials import credentials_in
from ..store.folder import RunFolder
from ..store.formats import migrations
from ..store.manifest import Manifest
from .arguments import defaults_for, pinned_part, with_options
from .registry import backend_options, default_backend, load_from_spec, split_name


@dataclass(frozen=True)
class ModelGroup:
    """Models that a user names together, with options that they share. Each takes those that its backend has."""

    names: Mapping[str, str] = field(default_factory=dict)
    """Each model's name for `load`, by its label. The label is the name itself unless the user gave another."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `load`."""
    concurrency: int | None = None
    """The most requests in flight for each. None leaves that to the run's option."""
    backends: Sequence[Backend] = ()
    """Backends that a program has loaded already."""
    without_adapter: Container[str] = ()
    """The labels of the models that the option `adapter` is not meant for, such as a judge."""

    def names_by_label(self) -> dict[str, str]:
        """Return `names` with the labels that the results show. A model with no label of its own gains its adapter."""
        names = {}
        for label, name in self.names.items():
            if label == name:
                label = _label_with_adapter(name, self.options)
            names[label] = name
        return names


class BackendPool:
    """The backends that have been loaded for one or more commands.

    Studies that set a model up alike share one backend, so that its weights are loaded once.
    """

    def __init__(self) -> None:
        self._backends: dict[str, Backend] = {}

    def open(self, model_spec: ModelSpec, folder: RunFolder) -> tuple[ModelSpec, Backend]:
        """Return a model's backend, and its spec as run.json may record it: with its pins, and with no secret."""
        key = _pool_key(model_spec, model_spec.pins)
        if key not in self._backends:
            loaded = load_from_spec(model_spec)
            # Two specs that differ as written, such as a branch and its commit, may still pin the same model.
            self._backends[key] = self._backends.setdefault(_pool_key(model_spec, loaded.pins), loaded)
        backend = self._backends[key]

        secrets = [name for name, option in backend_options(model_spec.backend).items() if option.flag.secret]
        arguments = {name: value for name, value in model_spec.arguments.items() if name not in secrets}
        recorded = model_spec.model_copy(update={"arguments": arguments, "pins": dict(backend.pins)})
        if "dtype" in model_spec.pins:
            return _with_stored_keys(folder, recorded, backend)
        return with_folders_keys(folder, recorded, backend)


def _pool_key(model_spec: ModelSpec, pins: Mapping[str, Any]) -> str:
    return json.dumps([model_spec.backend, {**model_spec.arguments, **pins}], sort_keys=True, default=str)


def open_models(
    models: ModelGroup, defaults: Mapping[str, Any], folder: RunFolder, pool: BackendPool
) -> list[tuple[ModelSpec, Backend]]:
    """Return each model's spec and backend. No backend is started.

    Args:
        models: What the user asked for.
        defaults: The study's own keywords of `load`. They go to each backend that takes all of them.
        folder: The run folder, whose pins hold for a model that has run there before.
        pool: The backends that other commands have loaded.
    """
    seen = _manifest(folder).models_seen
    model_specs = []
    for label, name in models.names_by_label().items():
        model_specs.append(_starting_spec(label, name, models.options, defaults, seen.get(label)))

    opened = []
    for model_spec in with_options(model_specs, models.options):
        if model_spec.label in models.without_adapter:
            model_spec.arguments.pop("adapter", None)
        opened.append(pool.open(model_spec, folder))

    for given in models.backends:
        backend = _with_defaults(given, defaults)
        opened.append(with_folders_keys(folder, model_spec_of(backend), backend))
    return opened


def _starting_spec(
    label: str, model: str, options: Mapping[str, Any], defaults: Mapping[str, Any], earlier: ModelSpec | None
) -> ModelSpec:
    """Return a model's spec before the user's options are added: the study's defaults, and what the folder pins."""
    backend_name, name = split_name(model)
    is_same_model = earlier and earlier.arguments.get("name") == name and backend_name in (None, earlier.backend)
    if earlier is None or not is_same_model:
        earlier = ModelSpec(label=label, backend=backend_name or default_backend(name), arguments={"name": name})

    defaults = defaults_for(earlier.backend, defaults)
    model_spec = pinned_part(earlier, {**defaults, **options})
    model_spec.arguments.update(defaults)
    return model_spec


def _with_defaults(backend: Backend, defaults: Mapping[str, Any]) -> Backend:
    """Return a program's backend, loaded again with the study's defaults if it takes them."""
    model_spec = backend.loaded_as
    if model_spec is None or not defaults_for(model_spec.backend, defaults):
        return backend
    return load_from_spec(model_spec.model_copy(update={"arguments": {**defaults, **model_spec.arguments}}))


def _label_with_adapter(model: str, options: Mapping[str, Any]) -> str:
    """Return a model's label. An adapter makes another model, whose rows must not pass for the base model's."""
    if not options.get("adapter"):
        return model
    backend_name, name = split_name(model)
    if "adapter" not in backend_options(backend_name or default_backend(name)):
        return model
    return f"{model}+{options['adapter']}"


def model_spec_of(backend: Backend) -> ModelSpec:
    """Return what run.json records of a program's backend. It names no backend if only that program can load it."""
    unloadable = ModelSpec(label=_name_of(backend), backend="", arguments={})
    model_spec = backend.loaded_as
    if model_spec is None:
        return unloadable

    recordable = {name: value for name, value in model_spec.arguments.items() if not credentials_in({name: value})}
    try:
        arguments = json.loads(json.dumps(recordable, default=os.fspath))
    except (TypeError, ValueError):
        return unloadable
    label = _label_with_adapter(model_spec.label, model_spec.arguments)
    return ModelSpec(label=label, backend=model_spec.backend, arguments=arguments, pins=dict(backend.pins))


def _name_of(backend: Backend) -> str:
    own_object = getattr(backend, "wrapped", backend)
    return str(backend.identity.get("name", type(own_object).__name__))


def with_folders_keys(folder: RunFolder, model_spec: ModelSpec, backend: Backend) -> tuple[ModelSpec, Backend]:
    """Return a model, loaded again if that gives it the request keys that it already has in this folder."""
    model_spec, backend = _with_folders_dtype(folder, model_spec, backend)
    return _with_stored_keys(folder, model_spec, backend)


def _with_folders_dtype(folder: RunFolder, model_spec: ModelSpec, backend: Backend) -> tuple[ModelSpec, Backend]:
    """Keep to what `dtype="auto"` first meant in a folder. Its meaning depends on the machine, and is in every key."""
    if (
        backend.loaded_as is None
        or not _has_automatic_dtype(model_spec)
        or "dtype" not in backend_options(model_spec.backend)
    ):
        return model_spec, backend

    dtype = _first_automatic_dtype(model_spec, _manifest(folder).models_seen.values())
    if dtype is None:
        dtype = migrations().unrecorded_dtype(backend, folder.first_format())
    if dtype in (None, model_spec.pins["dtype"]):
        return model_spec, backend
    return _reloaded(model_spec, backend, {"dtype": dtype})


def _first_automatic_dtype(model_spec: ModelSpec, seen: Iterable[ModelSpec]) -> Any:
    """Return the dtype that `auto` gave the same model earlier, under any label, or None."""
    for earlier in seen:
        is_same_model = earlier.backend == model_spec.backend and earlier.pins.get("name") == model_spec.pins.get(
            "name"
        )
        if is_same_model and _has_automatic_dtype(earlier):
            return earlier.pins["dtype"]
    return None


def _has_automatic_dtype(model_spec: ModelSpec) -> bool:
    return "dtype" in model_spec.pins and model_spec.arguments.get("dtype", "auto") == "auto"


def _with_stored_keys(folder: RunFolder, model_spec: ModelSpec, backend: Backend) -> tuple[ModelSpec, Backend]:
    """Add any options that an earlier folder format had in its keys, and that are in no key today."""
    if backend.loaded_as is None:
        return model_spec, backend

    identities = [job.identity for job in _manifest(folder).jobs]
    options = migrations().options_for_stored_keys(backend, folder.first_format(), identities)
    if not options:
        return model_spec, backend
    return _reloaded(model_spec, backend, options)


def _reloaded(model_spec: ModelSpec, backend: Backend, changes: Mapping[str, Any]) -> tuple[ModelSpec, Backend]:
    """Load a model again with other options. They show in its pins, and its arguments stay as the user gave them."""
    assert backend.loaded_as is not None
    backend = load_from_spec(backend.loaded_as.model_copy(update={"pins": changes}))
    return model_spec.model_copy(update={"pins": dict(backend.pins)}), backend


def _manifest(folder: RunFolder) -> Manifest:
    return folder.read_manifest() or Manifest()
