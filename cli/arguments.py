"""What every command does with its arguments before it acts on them."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..engine.errors import UsageError
from ..engine.store.paths import local_path
from ..engine.tasks.options import options_of, with_options
from .escapes import as_meant
from .help import GroupedCommand


class StrictCommand(GroupedCommand):
    """A command that refuses two different values for an option that takes one. typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parser = self.make_parser(ctx)
        single_valued = [param for param in self.params if param.param_type_name == "option" and not param.multiple]
        for param in single_valued:
            collecting = copy.copy(param)
            collecting.multiple = True
            collecting.add_to_parser(parser, ctx)
        given, _, _ = parser.parse_args(list(args))
        for param in single_valued:
            values = given.get(param.name or "")
            if isinstance(values, list) and len(set(values)) > 1:
                flags = " or ".join([*param.opts, *param.secondary_opts])
                raise UsageError(f"{flags} is given more than once, with different values; keep one.")
        return super().parse_args(ctx, args)


def with_checked_values(function: Callable[..., None]) -> Callable[..., None]:
    """The same command, which gets only local paths, and text whose escapes are read."""
    options = options_of(function)

    def command(**values: Any) -> None:
        function(**{name: as_meant(options[name], _with_local_paths(value)) for name, value in values.items()})

    command.__doc__ = function.__doc__
    return with_options(command, options)


def _with_local_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_local_paths(entry) for entry in value]
    if isinstance(value, Path):
        return local_path(value)
    return value
