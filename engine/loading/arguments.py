"""Deciding which arguments each model gets: from the user's options, a study's defaults and a folder's pins.

These functions only make new set-ups from old ones. They load nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from ..backend import ModelSetup
from ..errors import UsageError
from ..options import Option
from .registry import backend_options, model_options


def defaults_for(backend_name: str, defaults: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a study's defaults if the backend takes all of them, and otherwise none."""
    if defaults.keys() <= backend_options(backend_name).keys():
        return defaults
    return {}


def pinned_part(earlier: ModelSetup, given: Mapping[str, Any]) -> ModelSetup:
    """Return the part of a model's earlier set-up that a repeated command keeps, such as its revision and its price.

    Args:
        earlier: The set-up that the folder records.
        given: The options of the command at hand.
    """
    options = backend_options(earlier.backend)
    kept = {name for name in options if _stays_pinned(name, options, earlier.arguments, given)}

    arguments = {name: value for name, value in earlier.arguments.items() if name == "name" or name in kept}
    pins = {name: value for name, value in earlier.pins.items() if name in kept}
    return ModelSetup(label=earlier.label, backend=earlier.backend, arguments=arguments, pins=pins)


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


def with_options(setups: Sequence[ModelSetup], options: Mapping[str, Any]) -> list[ModelSetup]:
    """Return the set-ups, each with those of the options that its backend takes.

    Raises:
        UsageError: No backend takes one of the options, or a key or a secret would go to the wrong server.
    """
    if not setups:
        return []
    _check_who_takes(options, [setup.backend for setup in setups])

    updated = []
    for setup in setups:
        arguments = dict(setup.arguments)
        for name in options.keys() & backend_options(setup.backend).keys():
            value = options[name]
            if isinstance(value, dict):  # Such as engine arguments, which add to those that are recorded.
                value = arguments.get(name, {}) | value
            arguments[name] = value
        updated.append(setup.model_copy(update={"arguments": arguments}))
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


def with_resumed_header(setups: Sequence[ModelSetup], name: str, value: str) -> list[ModelSetup]:
    """Return recorded set-ups with a header that a resume gives again, since no header's value is recorded.

    It goes to the models that sent a header of that name, or to every hosted one if none did.

    Raises:
        UsageError: No model takes headers, or the header would go to two servers.
    """
    hosted = [setup for setup in setups if "headers" in backend_options(setup.backend)]
    if not hosted:
        raise UsageError("--header does not apply to this run's models; leave it out.")

    senders = [setup for setup in hosted if name.strip().lower() in setup.pins.get("header_names", ())] or hosted
    servers = sorted({str(URL(setup.pins.get("base_url", "")).host_port_subcomponent) for setup in senders})
    if len(servers) > 1:
        raise UsageError(f"--header would send one secret to {' and '.join(servers)}; repeat the original command.")

    updated = []
    for setup in setups:
        if setup in senders:
            [setup] = with_options([setup], {"headers": {name: value}})
        updated.append(setup)
    return updated
