"""Reading a task's options from the parameters of its `dataset` function, and the options that several tasks share.

A parameter is one option, or a group of them if its type is a dataclass or an `Options` model. An option is declared
with a `Flag`, or as typer takes it. Either way it becomes an `Option`, so the rest of fanshot knows only those.
"""

import inspect
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, is_dataclass
from functools import partial
from os import PathLike
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BeforeValidator, Field, PlainValidator

from .. import sampling
from ..options import Flag, HelpGroup, Option, Options
from ..sampling import COMMON_SETTINGS, SETTINGS, Setting
from ..store.paths import local_path
from ..tables import Source
from ..tables.frames import Frame, is_frame

T = TypeVar("T")

Encoding = Annotated[
    str | None, Flag("The encoding of a table that has no byte-order mark, such as cp1250. [default: utf-8]", "NAME")
]
IncludeHidden = Annotated[bool, Flag("Also read a sheet's hidden rows, and the settings in its hidden columns.")]
Limit = Annotated[int | None, Field(ge=1), Flag("Read only the first N rows. The full run reuses their replies.", "N")]


@dataclass(frozen=True)
class TyperFlag(Flag):
    """The flag of a parameter that was declared as typer takes it."""

    parameter: inspect.Parameter | None = None
    """The declaration itself. The command line hands it to typer unchanged, so all that typer offers still works."""


def options_of(function: Callable[..., Any], *, leave_out: Collection[str] = ()) -> dict[str, Option]:
    """Return the options that a function's parameters declare, with each group replaced by its fields."""
    options: dict[str, Option] = {}
    for name, parameter in _parameters(function).items():
        if name in leave_out:
            continue
        if _is_group(parameter):
            options |= _options_of_group(parameter.annotation)
        else:
            options[name] = _as_option(parameter)
    return options


def called_with(function: Callable[..., T], values: Mapping[str, Any]) -> T:
    """Call a function with those of the values that are its options, making each of its groups from them too."""
    arguments = {}
    for name, parameter in _parameters(function).items():
        if name in values:
            arguments[name] = values[name]
        elif _is_group(parameter):
            group = parameter.annotation
            fields = _options_of_group(group).keys() & values.keys()
            arguments[name] = group(**{field: values[field] for field in fields})
    return function(**arguments)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, eval_str=True).parameters


def _is_group(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    return inspect.isclass(annotation) and (is_dataclass(annotation) or issubclass(annotation, Options))


def _options_of_group(group: type) -> Mapping[str, Option]:
    if issubclass(group, Options):
        return group.declared()
    return {name: _as_option(field) for name, field in _parameters(group).items()}


def _as_option(parameter: inspect.Parameter) -> Option:
    """Return the option for one parameter. Of typer's `Option`, the checks need only the bounds and the metavar."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = Any

    notes: tuple[Any, ...] = ()
    if get_origin(annotation) is Annotated:
        notes = get_args(annotation)[1:]

    metavar = None
    for note in notes:
        if isinstance(note, Flag):
            return Option(parameter.name, annotation, parameter.default, note)
        if type(note).__module__.startswith("typer"):
            metavar = note.metavar
            annotation = _with_bounds(annotation, note.min, note.max)
    return Option(parameter.name, annotation, parameter.default, TyperFlag(metavar=metavar, parameter=parameter))


def _with_bounds(annotation: Any, minimum: float | None, maximum: float | None) -> Any:
    """Return the annotation with typer's bounds as pydantic's. As in typer, a list's bounds hold for each entry."""
    if minimum is None and maximum is None:
        return annotation

    bounds = Field(ge=minimum, le=maximum)
    value_type = Option("", annotation, None, Flag()).value_type
    if get_origin(value_type) is list:
        [entry_type] = get_args(value_type)
        return list[Annotated[entry_type, bounds]]  # type: ignore[valid-type]
    return Annotated[annotation, bounds]


def takes_a_table(name: str) -> PlainValidator:
    """Return the check for an option that names a table's file, for which a program may also give a data frame."""
    return PlainValidator(partial(_as_source, name))


def _as_source(name: str, value: Any) -> Source:
    if isinstance(value, Frame):
        return value
    if is_frame(value):
        return Frame.of(value, name)
    if isinstance(value, str | PathLike):
        return local_path(value)
    raise ValueError("It is neither a path nor a data frame.")


def split_lists(texts: list[str], *, at_spaces: bool = True) -> list[str]:
    """Return the values of an option that is repeated, or has commas between its values, or both."""
    parts = ",".join(texts).split(",")
    if at_spaces:
        return " ".join(parts).split()
    return [part.strip() for part in parts if part.strip()]


def json_as_text(value: Any) -> Any:
    """Return a dict or a list from TOML or Python as the JSON that its flag takes. Anything else stays as it is."""
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    return value


def _setting_as_option(setting: Setting) -> Option:
    """Return the flag and the sweep key of a sampling setting. `Request` checks the value's range afterwards."""
    annotation, metavar = _SETTING_FORMS[setting.kind]

    group = HelpGroup.MORE_DECODING
    if setting.name in COMMON_SETTINGS:
        group = HelpGroup.DECODING

    flag_name = None
    if setting.kind is bool:
        dashed = setting.name.replace("_", "-")
        flag_name = f"--{dashed}/--no-{dashed}"
    return Option(setting.name, annotation, None, Flag(setting.help, metavar, group, flag_name))


_SETTING_FORMS: dict[Any, tuple[Any, str | None]] = {
    int: (int, "N"),
    float: (float, "X"),
    tuple: (list[str], "TEXT"),
    bool: (bool, None),
    str: (str, "WORD"),
    sampling.Json: (Annotated[str, BeforeValidator(json_as_text)], "JSON"),
}
"""For each kind of sampling setting, the type that its flag takes and what stands for the value in `--help`."""

SAMPLING_OPTIONS = {name: _setting_as_option(setting) for name, setting in SETTINGS.items()}
