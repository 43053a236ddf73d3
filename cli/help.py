"""A command's help, with its flags under headings, and with no word or path broken across lines."""

import inspect
import textwrap
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from ..engine.options import HelpGroup

_FLAG_COLUMN_WIDTH = 28
_MIN_FLAGS_FOR_GROUPS = 16
"""A command with fewer flags lists them all under one heading."""
_ARGUMENTS = "Arguments"
_VERBATIM_MARK = "\b"
"""Begins a paragraph of a command's docstring that must not be wrapped, such as an example."""


class GroupedCommand(TyperCommand):
    """A command whose help lists each flag under the heading that its option names."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        for paragraph in inspect.cleandoc(self.help or "").split("\n\n"):
            if paragraph.startswith(_VERBATIM_MARK):
                lines = paragraph.splitlines()[1:]
            else:
                lines = _wrap(paragraph, formatter.width - 2)
            formatter.write("\n" + "".join(f"  {line}\n" for line in lines))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        params = [param for param in self.get_params(ctx) if param.get_help_record(ctx)]
        has_groups = len(params) >= _MIN_FLAGS_FOR_GROUPS

        entries: dict[str, list[str]] = defaultdict(list)
        for param in params:
            flag, text = param.get_help_record(ctx) or ("", "")
            entries[_heading(param, has_groups)].append(_entry(flag, text, formatter.width))

        for heading in (_ARGUMENTS, *HelpGroup):
            if heading in entries:
                formatter.write(f"\n{heading}:\n" + "".join(entries[heading]))


def _heading(param: Any, has_groups: bool) -> str:
    if param.param_type_name == "argument":
        return _ARGUMENTS
    if not has_groups:
        return HelpGroup.COMMAND
    if param.name == "help":
        return HelpGroup.RUN
    if isinstance(param.rich_help_panel, HelpGroup):
        return param.rich_help_panel
    return HelpGroup.COMMAND


def _entry(flag: str, text: str, width: int) -> str:
    """Return the lines for one flag. Its text begins on the next line if the flag is too long for its column."""
    margin = " " * _FLAG_COLUMN_WIDTH
    start = f"  {flag}  ".ljust(_FLAG_COLUMN_WIDTH)
    if len(start) > _FLAG_COLUMN_WIDTH:
        start = f"  {flag}\n{margin}"

    lines = _wrap(text, width - _FLAG_COLUMN_WIDTH)
    return (start + f"\n{margin}".join(lines)).rstrip() + "\n"


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), width, break_long_words=False, break_on_hyphens=False)
