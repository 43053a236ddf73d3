"""The kinds of line that a task's summary can print in the terminal. No text in them is read as markup."""

from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from ..wording import printable

Line = str | Text | Table
"""One thing to print: plain text, styled text or a table."""


def note(text: str) -> Text:
    """Return a dim line, for a detail."""
    return Text(printable(text), "dim")


def warning(text: str) -> Text:
    """Return a yellow line, for something that the user should not miss."""
    return Text(printable(text), "yellow")


def compact_table(**options: Any) -> Table:
    """Return an empty table with no borders but a line under its header. `options` go to Rich's `Table`."""
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)
