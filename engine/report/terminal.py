"""The lines of a task's summary in the terminal. No text in them is read as markup."""

from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from ..wording import printable

Line = str | Text | Table


def note(text: str) -> Text:
    return Text(printable(text), "dim")


def warning(text: str) -> Text:
    return Text(printable(text), "yellow")


def compact_table(**options: Any) -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)
