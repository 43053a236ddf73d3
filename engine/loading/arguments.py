"""Deciding which arguments each model gets: from the user's options, a study's defaults and a folder's pins.

These functions only make new specs from old ones. They load nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from ..backend import ModelSpec
from ..errors import UsageError
from ..options import Option
from .registry import backend_options, model_options


def defaults_for(backend_name: str, defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a study's defaults if the backend takes all of them, and otherwise none."""
    if defaults.keys() <= backend_options(backend_name).keys():
        return defaults
    return {}


def pinned_part(earlier: ModelSpec, given: Mapping[str, Any]) -> ModelSpec:
    """Return the part of a model's earlier spec that a repeated command keeps, such as its revision and its price.

    Args:
        earlier: The spec that the folder records.
        given: The options of the command at hand.
    """
    options = backend_options(earlier.backend)
    kept = {name for name in options if _stays_pinned(name, options, earlier.arguments, given)}

    arguments = {name: value for name, value in earlier.arguments.items() if name == "name" or name in kept}
    pins = {name: value for name, value in earlier.pins.items() if name in kept}
    return ModelSpec(label=earlier.label, backend=earlier.backend, arguments=arguments, pins=pins)


def _stays_pinned(
    name: str, options: Mapping[str, Option], before: Mapping[str, Any], given: Mapping[str, Any]
) -> bool:
    """Return whether an option keeps the folder's value. It must be pinned, and the command must not change it."""
    if name not in options or given.get(name) not in (None, before.get(name)):
        return False

    flag = options[name].flag
    if flag.pinned_while is None:
        return flag.pinned
    other = flag.pinned_while
    return given.get(other) == before.get(other) or _stays_pinned(other, options, before, given)


def with_options(model_specs: Sequence[ModelSpec], options: Mapping[str, Any]) -> list[ModelSpec]:
    """Return the specs, each with those of the options that its backend takes.

    Raises:
        UsageError: No backend takes one of the options, or a key or a secret would go to the wrong server.
    """
    if not model_specs:
        return []
    _check_who_takes(options, [model_spec.backend for model_spec in model_specs])

    updated = []
    for model_spec in model_specs:
        arguments = dict(model_spec.arguments)
        for name in options.keys() & backend_options(model_spec.backend).keys():
            value = options[name]
            if isinstance(value, dict):  # Such as engine arguments, which add to those that are recorded.
                value = arguments.get(name, {}) | value
            arguments[name] = value
        updated.append(model_spec.model_copy(update={"arguments": arguments}))
    return updated


def _check_who_takes(options: Mapping[str, Any], backend_names: Sequence[str]) -> None:
    backend_names = list(dict.fromkeys(backend_names))
    for name in options:
        takers = [backend_name for backend_name in backend_names if name in backend_options(backend_name)]
        if not takers:
            raise UsageError(f"{_flag_name(name)} does not apply to {' or '.join(backend_names)} models; leave it out.")

        if name == "base_url" and len(takers) > 1:
            raise UsageError(
                f"--base-url would send the keys of {' and '.join(takers)} to one server; "
                "set each provider's own variable instead, such as OPENAI_BASE_URL."
            )
        if name == "headers" and len(takers) > 1:
            raise UsageError(
                f"--header would send one secret to {' and '.join(takers)}; "
                "give each its own run, or its own header in a sweep file."
            )


def _flag_name(keyword: str) -> str:
    """Return an option's flag, or else the keyword itself, since a program may give any."""
    option = model_options().get(keyword)
    if option is None:
        return keyword
    return option.flag_name


def with_resumed_header(model_specs: Sequence[ModelSpec], name: str, value: str) -> list[ModelSpec]:
    """Return recorded specs with a header that a resume gives again, since no header's value is recorded.

    It goes to the models that sent a header of that name, or to every hosted one if none did.

    Raises:
        UsageError: No model takes headers, or the header would go to two servers.
    """
    hosted = [model_spec for model_spec in model_specs if "headers" in backend_options(model_spec.backend)]
    if not hosted:
        raise UsageError("--header does not apply to this run's models; leave it out.")

    senders = [
        model_spec for model_spec in hosted if name.strip().lower() in model_spec.pins.get("header_names", ())
    ] or hosted
    servers = sorted({str(URL(model_spec.pins.get("base_url", "")).host_port_subcomponent) for model_spec in senders})
    if len(servers) > 1:
        raise UsageError(f"--header would send one secret to {' and '.join(servers)}; repeat the original command.")

    updated = []
    for model_spec in model_specs:
        if model_spec in senders:
            [model_spec] = with_options([model_spec], {"headers": {name: value}})
        updated.append(model_spec)
    return updated
