"""Making a typer command from a function and its options. This is the only place where flags are built and read."""

import copy
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ..engine.errors import UsageError
from ..engine.options import REQUIRED, Option
from ..engine.store.paths import local_path
from ..engine.tasks.options import TyperFlag
from .escapes import with_escapes_read
from .help import GroupedCommand

Handler = Callable[[dict[str, Any]], None]
"""Carries out a command. It is given the checked values of the options that the user gave, by their keywords."""


def add_command(app: typer.Typer, name: str, handler: Handler, options: Mapping[str, Option], text: str | None) -> None:
    """Add a command that has a flag for each option which is not hidden. `text` is its help."""
    shown = {keyword: option for keyword, option in options.items() if not option.flag.hidden}

    def command(**typed: Any) -> None:
        handler(_read_flags(shown, typed))

    parameters = [_typer_parameter(option) for option in shown.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=StrictCommand, help=text)(command)


def _typer_parameter(option: Option) -> inspect.Parameter:
    """Return the parameter from which typer makes an option's flag. A flag that is not given arrives as None."""
    flag = option.flag
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    if isinstance(flag, TyperFlag) and flag.parameter:
        return flag.parameter.replace(kind=keyword_only)

    if flag.positional:
        declaration = typer.Argument(metavar=flag.metavar, help=flag.help, show_default=False)
    else:
        names = [flag.name or option.flag_name]
        if flag.short_name:
            names.append(flag.short_name)
        declaration = typer.Option(
            *names, metavar=flag.metavar, help=flag.help, show_default=False, rich_help_panel=flag.group
        )

    annotation = Annotated[_typed_as(option) | None, declaration]  # type: ignore[valid-type]
    default = REQUIRED if option.default is REQUIRED else None
    return inspect.Parameter(option.name, keyword_only, default=default, annotation=annotation)


def _typed_as(option: Option) -> Any:
    """Return the type to which typer converts the flag's text. An option that parses its own text gets it as it is."""
    if option.flag.repeatable:
        return list[str]
    if option.flag.parse:
        return str
    return option.value_type


def _read_flags(options: Mapping[str, Option], typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checked values of the flags that were given."""
    values = {}
    for keyword, value in typed.items():
        option = options[keyword]
        if isinstance(option.flag, TyperFlag):  # typer has checked it, and has filled in the default.
            values[keyword] = with_escapes_read(option, _with_local_paths(value))
        elif option.flag.negated and value:
            values[keyword] = False
        elif value is not None:
            values[keyword] = with_escapes_read(option, option.check(value, option.flag_name))
    return values


def _with_local_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_local_paths(entry) for entry in value]
    if isinstance(value, Path):
        return local_path(value)
    return value


class StrictCommand(GroupedCommand):
    """A command that refuses two different values for a flag that takes one, where typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single_valued = [param for param in self.params if param.param_type_name == "option" and not param.multiple]

        # A first pass collects every value of these flags, as if each could be repeated.
        parser = self.make_parser(ctx)
        for param in single_valued:
            collecting = copy.copy(param)
            collecting.multiple = True
            collecting.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]

        for param in single_valued:
            values = given.get(param.name or "")
            if isinstance(values, list) and len(set(values)) > 1:
                flags = " or ".join([*param.opts, *param.secondary_opts])
                raise UsageError(f"{flags} is given more than once, with different values; keep one.")
        return super().parse_args(ctx, args)
