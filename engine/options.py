"""The one way to declare an option, and the options of a whole run.

An option is a field of an `Options` model. A `Flag` in the field's annotation says how a user meets it. The command
line's flags, a sweep file's keys and the checks of a Python call all derive from that field, through `Option`.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypedDict, Union, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator
from pydantic_core import ErrorDetails

from .errors import UsageError, unknown
from .items.shards import Shard
from .store.paths import local_path

REQUIRED: Any = Parameter.empty
"""The default of an option that must be given."""

_SIMPLE_TYPES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}
"""The types to which no other value is coerced, so that 1 is not true and "3" is not a number, with their names."""


class HelpGroup(StrEnum):
    """The headings under which `--help` lists flags, in order."""

    COMMAND = "Options"
    MODEL = "Model"
    DECODING = "Decoding"
    MORE_DECODING = "More decoding, and tools"
    RUN = "Running"
    HOSTED = "Hosted models"
    LOCAL = "Local models"


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line and in a sweep file, and how a run folder treats it."""

    help: str = ""
    """The flag's text in `--help`."""
    metavar: str | None = None
    """What stands for the value in `--help`. In a value shown as TEXT, typed escapes become their characters."""
    group: HelpGroup = HelpGroup.COMMAND
    name: str | None = None
    """The flag, if it is not the field's name with dashes. A pair such as "--on/--off" makes a switch."""
    short_name: str | None = None
    negated: bool = False
    """Whether giving the flag sets the option to false, as --no-wait does."""
    positional: bool = False
    """Whether the value is given by its position, without a flag."""
    hidden: bool = False
    """Whether only Python can give the option. It then has no flag and no key in a sweep file."""
    parse: Callable[[Any], Any] | None = None
    """Turns the flag's text into the option's value, or raises UsageError. A repeatable flag gives a list of texts."""
    repeatable: bool = False
    """Whether a flag that has `parse` may be given several times."""
    must_be: str | None = None
    """The words after "must be" in the error for a wrong value, if the type and bounds do not say it well."""
    changes_answers: bool = False
    """Whether it can change a model's replies, in which case `fanshot resume` has no flag for it."""
    pinned: bool = False
    """Whether a repeated command that leaves the option out keeps the value that the run folder has."""
    pinned_while: str | None = None
    """The name of another option. This one is pinned for as long as that one has the value that the folder has."""
    secret: bool = False
    """Whether the value must stay out of the run folder and out of every message."""


@dataclass(frozen=True)
class Option:
    """One declared option, which checks values wherever they come from."""

    name: str
    """The keyword in Python."""
    annotation: Any
    """The type, in `Annotated` with any bounds that pydantic checks."""
    default: Any
    flag: Flag

    @property
    def flag_name(self) -> str:
        """The flag as a message names it, such as --max-model-len."""
        if self.flag.name:
            return self.flag.name.partition("/")[0]
        return "--" + self.name.replace("_", "-")

    @property
    def key(self) -> str:
        """The flag's name as a sweep file writes it, such as max_model_len."""
        return self.flag_name.lstrip("-").replace("-", "_")

    @cached_property
    def value_type(self) -> Any:
        """The type of a value that is given: the annotation without its notes and without None."""
        value_type = self.annotation
        if get_origin(value_type) is Annotated:
            value_type = get_args(value_type)[0]
        if get_origin(value_type) in (Union, UnionType):
            members = [member for member in get_args(value_type) if member is not NoneType]
            return members[0]
        return value_type

    def check(self, value: Any, shown_as: str | None = None) -> Any:
        """Return a value from a flag, a sweep file or Python as the option's type.

        Args:
            value: The value itself, or the text of the option's flag.
            shown_as: What an error calls the option. The default is its keyword.

        Raises:
            UsageError: The option does not take this value.
        """
        try:
            prepared = self._prepare(value)
            return self._adapter.validate_python(prepared, strict=self.value_type in _SIMPLE_TYPES)
        except ValidationError as error:
            requirement = self.flag.must_be or self._requirement(error.errors()[0])
        except ValueError as error:
            requirement = str(error)

        message = f"{shown_as or self.name} must be {requirement}"
        if self.flag.secret:
            raise UsageError(f"{message}.")
        raise UsageError(f"{message}, not {value!r:.60}.")

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation, config=None if self._has_own_config else _ANY_CLASS)

    @property
    def _has_own_config(self) -> bool:
        """Whether the type is a class such as a pydantic model, for which pydantic refuses another configuration."""
        return isinstance(self.annotation, type) and issubclass(self.annotation, BaseModel)

    def _prepare(self, value: Any) -> Any:
        """Convert what is natural in Python, in TOML or as a flag's text. A ValueError says what the option takes."""
        if self.annotation is Any:
            return value
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()

        if self.value_type is int and isinstance(value, float) and value.is_integer():  # Such as 1e6.
            return int(value)
        if self.flag.parse:
            return self._parse(self.flag.parse, value)
        if get_origin(self.value_type) is list:
            [entry_type] = get_args(self.value_type)
            return _as_list(value, entry_type)
        if self.value_type is str and isinstance(value, os.PathLike) and not local_path(value).exists():
            raise ValueError("text, or a file that exists")
        return _convert_path(value, self.value_type)

    def _parse(self, parse: Callable[[Any], Any], value: Any) -> Any:
        """Parse a flag's text. Any other value is left for pydantic to check."""
        if isinstance(value, str):
            return parse([value] if self.flag.repeatable else value)
        if self.flag.repeatable and isinstance(value, list) and all(isinstance(entry, str) for entry in value):
            return parse(value)
        return value

    def _requirement(self, error: ErrorDetails) -> str:
        """Return the words that follow "must be" for one of pydantic's errors."""
        bounds = error.get("ctx", {})
        match error["type"]:
            case "greater_than":
                return f"above {bounds['gt']:g}"
            case "greater_than_equal":
                return f"{bounds['ge']:g} or more"
            case "less_than_equal":
                return f"at most {bounds['le']:,}"
            case "finite_number":
                return "a finite number"
            case "float_parsing" | "float_type":
                return _SIMPLE_TYPES[float]
        return _SIMPLE_TYPES.get(self.value_type) or error["msg"].removeprefix("Input should be ")


_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)


def _convert_path(value: Any, wanted_type: Any) -> Any:
    """Return a path as text where text is wanted, and text as a local path where a path is wanted."""
    if wanted_type is Path and isinstance(value, str | os.PathLike):
        return local_path(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _as_list(value: Any, entry_type: Any) -> list[Any]:
    """Return the entries of an option that takes several. One value stands for a list of one."""
    entries = list(value) if isinstance(value, list | tuple) else [value]
    entries = [_convert_path(entry, entry_type) for entry in entries]
    if entry_type is not str:
        return entries

    if not entries or any(type(entry) is not int and not isinstance(entry, str) for entry in entries):
        raise ValueError("text, or a list of one or more")
    return [str(entry) for entry in entries]


def check_options(options: Mapping[str, Option], given: Mapping[str, Any], what: str = "option") -> dict[str, Any]:
    """Return the given values, each checked by its option. A value of None counts as not given.

    Raises:
        UsageError: A name is unknown or a value is wrong. The message calls an unknown name a `what`.
    """
    checked = {}
    for name, value in given.items():
        if name not in options:
            raise unknown(what, name, options)
        if value is not None or options[name].annotation is Any:  # A user's own backend may give None a meaning.
            checked[name] = options[name].check(value)
    return checked


class Options(BaseModel):
    """The base of every set of options. Making one from a wrong or unknown keyword raises UsageError."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, arbitrary_types_allowed=True)

    @classmethod
    def declared(cls) -> Mapping[str, Option]:
        """Return the options of this model, by their keywords."""
        return _declared_options(cls)

    @model_validator(mode="before")
    @classmethod
    def _check(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return check_options(cls.declared(), given)


@cache
def _declared_options(model: type[Options]) -> dict[str, Option]:
    options = {}
    for name, field in model.model_fields.items():
        [flag] = [note for note in field.metadata if isinstance(note, Flag)]
        default = REQUIRED if field.is_required() else field.default
        options[name] = Option(name, field.rebuild_annotation(), default, flag)
    return options


class RunOptions(Options):
    """The options of a whole run. None of them changes an answer. A new one also goes in `RunKeywords`."""

    budget_usd: Annotated[
        float | None,
        Flag("A hard cap on what the run and its resumes spend. inf lifts it.", "USD", HelpGroup.HOSTED, "--budget"),
    ] = None
    wait: Annotated[
        bool,
        Flag("Leave batches running at the provider, and exit.", None, HelpGroup.HOSTED, "--no-wait", negated=True),
    ] = True
    output: Annotated[
        Path | None,
        Flag("Export the results to this file at the end.", "FILE", HelpGroup.RUN, short_name="-o"),
    ] = None
    concurrency: Annotated[
        int | None,
        Field(ge=1),
        Flag("The most requests in flight at once.", "N", HelpGroup.RUN, must_be="a whole number from 1 up"),
    ] = None
    shard: Annotated[
        Shard | None,
        Flag(
            "Do only part I of N, counted from 0. The other parts may run at the same time.",
            "I/N",
            HelpGroup.RUN,
            parse=Shard.parse,
            must_be="text such as 0/4",
        ),
    ] = None
    dry_run: Annotated[bool, Flag("Show the plan; call no model and write nothing.", None, HelpGroup.RUN)] = False
    progress: Annotated[bool, Flag("Show a progress bar in a Python call.", hidden=True)] = True


class RunKeywords(TypedDict, total=False):
    """`RunOptions` as typed keywords. `dry_run` is left out, since it changes what a call returns."""

    budget_usd: float | None
    wait: bool
    output: str | os.PathLike[str] | None
    concurrency: int | None
    shard: str | None
    progress: bool
