"""A function's parameters as the options of a command, the keys of a sweep file and the keywords of a Python call.

A parameter is declared as typer takes it. One whose type is a dataclass stands for all the fields of that class.
"""

import inspect
import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import numpy as np
from pydantic import TypeAdapter, ValidationError
from typer import Option

from ..schemas import canonical_schema
from ..store.paths import local_path
from ..tables.frames import Frame, is_frame

T = TypeVar("T")
Options = Mapping[str, inspect.Parameter]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of a table with no byte-order mark, such as cp1250. [default: utf-8]")
]
IncludeHidden = Annotated[
    bool, Option("--include-hidden", help="Also read a sheet's hidden rows, and the settings in its hidden columns.")
]
_TABLES = ("file", "examples", "inputs")
"""The options for which a program may give a data frame."""
Limit = Annotated[
    int | None, Option(min=1, metavar="N", help="Only the first N rows. The full run then reuses their replies.")
]
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}


def options_of(function: Callable[..., Any], *, leave_out: Collection[str] = ()) -> dict[str, inspect.Parameter]:
    options: dict[str, inspect.Parameter] = {}
    for name, parameter in _parameters(function).items():
        if name not in leave_out:
            options |= _parameters(parameter.annotation) if _is_group(parameter) else {name: parameter}
    return options


def called_with(function: Callable[..., T], values: Mapping[str, Any]) -> T:
    """Call it with those of these values that are its options."""
    return function(
        **{
            name: values[name] if name in values else called_with(parameter.annotation, values)
            for name, parameter in _parameters(function).items()
            if name in values or _is_group(parameter)
        }
    )


def with_options(function: Callable[..., T], options: Options) -> Callable[..., T]:
    """The function, which takes any keywords, with these as the signature that typer reads."""
    parameters = [option.replace(kind=option.KEYWORD_ONLY) for option in options.values()]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def converted(option: inspect.Parameter, value: Any) -> Any:
    """A value from TOML or Python as the command line would have given it. A ValueError says what the option takes."""
    kind, *notes = get_args(option.annotation) if get_origin(option.annotation) is Annotated else [option.annotation]
    if get_origin(kind) in (Union, UnionType):
        kind = next(member for member in get_args(kind) if member is not NoneType)
    if isinstance(value, Frame):
        return value
    if option.name in _TABLES and is_frame(value):
        return Frame.of(value, option.name)
    value = _spelt_out(option.name, value)
    if get_origin(kind) is not list:
        return _one(kind, value, notes)
    [kind], entries = get_args(kind), value if isinstance(value, list | tuple) else [value]
    if kind is not str:
        return [_one(kind, entry, notes) for entry in entries]
    if not entries or not all(isinstance(entry, str | os.PathLike) or type(entry) is int for entry in entries):
        raise ValueError("text, or a list of one or more")
    return list(map(str, entries))


def _one(kind: Any, value: Any, notes: Sequence[Any]) -> Any:
    if kind is str and isinstance(value, os.PathLike) and not local_path(value).exists():
        raise ValueError("text, or a file that exists")
    if isinstance(value, os.PathLike | np.generic):
        value = value.item() if isinstance(value, np.generic) else os.fspath(value)
    if kind not in _KINDS:
        try:
            return value if kind is inspect.Parameter.empty else TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Input should be ")) from None
    if type(value) not in {float: (float, int), Path: (str,)}.get(kind, (kind,)):
        raise ValueError(_KINDS[kind])
    for bounds in notes:
        if getattr(bounds, "min", None) is not None and value < bounds.min:
            raise ValueError(f"{bounds.min} or more")
        if getattr(bounds, "max", None) is not None and value > bounds.max:
            raise ValueError(f"at most {bounds.max:,}")
    return local_path(value) if kind is Path else kind(value)


def split_lists(texts: list[str], *, at_spaces: bool = True) -> list[str]:
    """An option's values, given by repeating it or with commas between them."""
    parts = [part.strip() for text in texts for part in text.split(",")]
    return " ".join(parts).split() if at_spaces else [part for part in parts if part]


def _parameters(function: Callable[..., Any]) -> Options:
    return inspect.signature(function, eval_str=True).parameters


def _is_group(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)


def _spelt_out(name: str, value: Any) -> Any:
    """What is natural in TOML or Python, in the form that its flag takes."""
    match name, value:
        case "json_schema", type() | {"schema": type()}:
            return canonical_schema(value)
        case "extra_body" | "json_schema" | "logit_bias" | "tool_choice" | "chat_template_kwargs", dict():
            return json.dumps(value, default=str)
        case "tools", list():
            return json.dumps(value, default=str)
        case "extract", re.Pattern():
            flags = "".join(letter for letter in "aimsx" if value.flags & getattr(re, letter.upper()))
            return f"(?{flags}){value.pattern}" if flags else value.pattern
        case "engine_arg", dict():
            return [f"{argument}={json.dumps(setting, default=str)}" for argument, setting in value.items()]
        case "price", list():
            return ",".join(map(str, value))
    return value
