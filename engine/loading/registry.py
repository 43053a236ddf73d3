"""From a model's name to its backend, through the entry points that backends register.

- `fanshot.backends` names a factory, which is called as `factory(name, **options)`.
- `fanshot.providers` names tables of such factories, one for each hosted provider.
- `fanshot.options` names the options model of a backend. One that has none is known by its factory's signature.
- `fanshot.replicas` names the wrapper that runs a backend on Ray.
"""

import inspect
import logging
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from ..backend import Backend, ModelSpec
from ..errors import UsageError, unknown
from ..options import Flag, Option, Options, check_options
from ..wrapped_backend import as_backend

log = logging.getLogger(__name__)

Factory = Callable[..., Backend]

_HOSTED = "hosted"
"""The entry in `fanshot.options` that serves every provider."""
_RAY = "ray"
"""The entry in `fanshot.options` that every other backend takes too, and its entry in `fanshot.replicas`."""
_HOSTED_NAME_STARTS = {
    "openai": r"(gpt-|o\d)",
    "anthropic": "claude-",
    "gemini": "gemini-",
    "deepseek": "deepseek-",
    "xai": "grok-",
}
_SERVER_URLS = {"ollama": "http://localhost:11434/v1", "lmstudio": "http://localhost:1234/v1", "sglang": "URL"}
"""Programs that a user may take for a backend, with the usual address of their OpenAI-compatible server."""
_EXTRAS = {"hf": "local", "vllm": "vllm"}
"""For each built-in backend that needs further packages, the extra of fanshot that installs them."""


def load(model: str, **options: Any) -> Backend:
    """Return the backend for a name like `hf:NAME` or `openai:NAME`. This is `fanshot.load` without its types."""
    backend_name, name = split_name(model)
    backend_name = backend_name or default_backend(name)
    if "name" in options:
        raise unknown(f"{backend_name} option", "name", backend_options(backend_name))
    return load_from_spec(ModelSpec(label=model, backend=backend_name, arguments={"name": name, **options}))


def load_from_spec(model_spec: ModelSpec) -> Backend:
    """Return the backend that a spec describes. Its `loaded_as` holds the checked arguments."""
    factory = find_factory(model_spec.backend)
    given = model_spec.arguments | model_spec.pins
    name = given.pop("name")
    options = check_options(backend_options(model_spec.backend), given, f"{model_spec.backend} option")

    ray_model = _options_models()[_RAY]
    own_options = dict(options)
    ray_values = {keyword: own_options.pop(keyword) for keyword in ray_model.declared() if keyword in options}
    ray_options = ray_model(**ray_values)

    backend = as_backend(factory(name, **own_options))
    if ray_values.get("ray"):
        wrapper = entry_points(group="fanshot.replicas")[_RAY].load()
        backend = wrapper(backend, model_spec.backend, {"name": name, **own_options}, ray_options)

    with suppress(AttributeError):  # A user's own class may be frozen. Only their program can then resume its run.
        backend.loaded_as = ModelSpec(
            label=model_spec.label, backend=model_spec.backend, arguments={"name": name, **options}
        )
    return backend


def split_name(model: str) -> tuple[str | None, str]:
    """Return the backend that a model's name begins with, or None if it has none, and the rest of the name."""
    hub_page = re.search(r"https?://(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+)", model)
    if hub_page:
        raise UsageError(f"Name the model and not its page: hf:{hub_page[1]}.")
    if re.match(r"https?://", model):
        raise UsageError("A server's address goes in --base-url, with --model openai:NAME.")

    backend_name, colon, name = model.partition(":")
    if not colon or Path(model).is_dir():
        backend_name = ""
        name = model
    if not name.strip():
        raise UsageError(f"{model!r} names no model; write it like hf:HuggingFaceTB/SmolLM2-135M-Instruct.")
    return backend_name or None, name


def default_backend(name: str) -> str:
    """Return the backend for a name that gives none: vLLM if it and a GPU are present, and otherwise `hf`."""
    if not Path(name).is_dir():
        _refuse_hosted_name(name)

    find_factory("hf")  # This says what to install if torch is missing.
    import torch

    if find_spec("vllm") and torch.cuda.is_available():
        log.info("Using vllm:%s, since vLLM and a GPU are present.", name)
        return "vllm"
    log.info("Using hf:%s, since vLLM or a GPU is absent.", name)
    return "hf"


def _refuse_hosted_name(name: str) -> None:
    """Raise UsageError for a hosted model whose provider is missing, or is written with a slash."""
    for provider, start in _HOSTED_NAME_STARTS.items():
        if re.fullmatch(rf"{start}[\w.-]*", name):
            raise UsageError(f"{name} looks like a hosted model; write {provider}:{name}, or hf:{name} for the hub.")
        if re.fullmatch(rf"({provider}|google|x-ai)/(?!gpt-oss){start}[\w.-]*", name):
            raise UsageError(f"A provider's name ends with a colon; write {provider}:{name.partition('/')[2]}.")


def is_hosted(backend_name: str) -> bool:
    """Return whether a backend is a provider's. An unknown name raises UsageError."""
    if backend_name in _own_entry_points():
        return False
    find_factory(backend_name)
    return True


def backend_options(backend_name: str) -> Mapping[str, Option]:
    """Return the keywords that `load` takes for a backend. Any that is not hosted takes those of Ray too."""
    models = _options_models()
    if is_hosted(backend_name):
        return models[_HOSTED].declared()
    if backend_name in models:
        return {**models[backend_name].declared(), **models[_RAY].declared()}
    return {**_options_in_signature(find_factory(backend_name)), **models[_RAY].declared()}


def model_options() -> dict[str, Option]:
    """Return the options of all the backends that declare theirs. The command line has a flag for each."""
    options: dict[str, Option] = {}
    for model in _options_models().values():
        options |= model.declared()
    return options


def _options_in_signature(factory: Factory) -> dict[str, Option]:
    """Return the parameters after a factory's first, as options that take any value.

    One that is named like a declared option, such as `revision`, has that option's flag and is pinned as it is.
    """
    declared = model_options()
    options = {}
    for parameter in list(inspect.signature(factory).parameters.values())[1:]:
        flag = Flag(hidden=True)
        if parameter.name in declared:
            flag = replace(declared[parameter.name].flag, parse=None)
        options[parameter.name] = Option(parameter.name, Any, parameter.default, flag)
    return options


@cache
def _options_models() -> dict[str, type[Options]]:
    return {entry_point.name: entry_point.load() for entry_point in entry_points(group="fanshot.options")}


@cache
def _own_entry_points() -> dict[str, Any]:
    """Return the entry points of the backends that are not hosted, by name."""
    return {entry_point.name: entry_point for entry_point in entry_points(group="fanshot.backends")}


@cache
def find_factory(backend_name: str) -> Factory:
    """Import and return a backend's factory.

    Raises:
        UsageError: There is no such backend, or a package that it needs is missing.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub's client reads this when it is imported.
    if backend_name not in _own_entry_points():
        return _find_provider(backend_name)

    try:
        return cast(Factory, _own_entry_points()[backend_name].load())
    except ModuleNotFoundError as error:
        remedy = "install it"
        if backend_name in _EXTRAS:
            remedy = f"install fanshot with its [{_EXTRAS[backend_name]}] extra"
        raise UsageError(f"The {backend_name} backend needs the package {error.name!r}; {remedy}.") from error


def _find_provider(name: str) -> Factory:
    if name in _SERVER_URLS:
        raise UsageError(f"{name} is reached as a server; write --model openai:NAME --base-url {_SERVER_URLS[name]}.")

    providers: dict[str, Factory] = {}
    for table in entry_points(group="fanshot.providers"):
        providers |= table.load()
    if name not in providers:
        raise unknown("backend", name, sorted({*_own_entry_points(), *providers}))
    return providers[name]
