"""A sweep file's keys are the commands' own options, and are checked against the commands' signatures."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from ..commands.blm import blm
from ..commands.classify import classify
from ..commands.equivalence import equivalence
from ..commands.flare import flare
from ..commands.run import run
from ..options import Decoding, Execution, ModelOptions
from ..proposals import Proposal

COMMANDS: dict[str, Callable[..., Proposal | None]] = {c.__name__: c for c in (run, classify, flare, equivalence, blm)}
Options = Mapping[str, inspect.Parameter]

_OF_THE_SWEEP = {"model", "out", "dry_run", "no_wait", "json", "export", "shard"}
_OF_A_MODEL = (
    {field.name for group in (ModelOptions, Execution) for field in fields(group)} - _OF_THE_SWEEP - {"budget"}
)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}


def options_of(command: str) -> Options:
    return inspect.signature(COMMANDS[command]).parameters


def study_options(command: str) -> Options:
    return {name: option for name, option in options_of(command).items() if name not in _OF_THE_SWEEP | _OF_A_MODEL}


MODEL_OPTIONS: Options = {name: option for name, option in options_of("run").items() if name in _OF_A_MODEL}
SHARED_OPTIONS: Options = {field.name: options_of("run")[field.name] for field in fields(Decoding)}


def converted(option: inspect.Parameter, value: Any) -> Any:
    """A TOML value as the command line would have given it. A ValueError says what the key takes."""
    kind, bounds = get_args(option.annotation)
    if isinstance(kind, UnionType):
        [kind] = (member for member in get_args(kind) if member is not NoneType)
    value = _spelt_out(option.name, value)
    if get_origin(kind) is list:
        entries = value if isinstance(value, list) else [value]
        if not entries or not all(type(entry) in (str, int) for entry in entries):
            raise ValueError("text, or a list of one or more")
        return list(map(str, entries))
    if type(value) not in {float: (float, int), Path: (str,)}.get(kind, (kind,)):
        raise ValueError(_KINDS[kind])
    if bounds.min is not None and value < bounds.min:
        raise ValueError(f"{bounds.min} or more")
    if bounds.max is not None and value > bounds.max:
        raise ValueError(f"at most {bounds.max:,}")
    return Path(value).expanduser() if kind is Path else kind(value)


def _spelt_out(name: str, value: Any) -> Any:
    """What is natural in TOML, in the form that its flag takes."""
    match name, value:
        case "extra_body" | "json_schema", dict():
            return json.dumps(value, default=str)
        case "engine_arg", dict():
            return [f"{argument}={json.dumps(setting, default=str)}" for argument, setting in value.items()]
        case "price", list():
            return ",".join(map(str, value))
    return value
