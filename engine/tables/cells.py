"""Defines the value of a cell, and turns it into text.

Whatever the form of its table, a cell is None, text, a `Number`, a truth value, an `Unreadable`, or a list or dict of
those.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

MAX_DEPTH = 100
"""How deep the lists and dicts of one row may be nested."""
TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep"


class Number(str):
    """A number as it was written, so that 1.10 does not become 1.1."""

    __slots__ = ()


class FormattedCell(str):
    """A workbook's cell as its number format shows it, such as 15% for 0.15."""

    stored: Any
    """The cell without its format."""

    @classmethod
    def of(cls, text: str, stored: Any) -> Self:
        cell = cls(text)
        cell.stored = stored
        return cell


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A cell, or a part of one, that must not reach a model. It costs its row only if the request uses it."""

    reason: str
    shown: str
    """What the results show in its place."""
    is_object: bool = False
    """True for intact data that is not text, such as an image, and False for damaged text."""


def unreadable_parts(value: Any) -> Iterator[Unreadable]:
    """Yield each `Unreadable` in a cell, however deep it lies."""
    if isinstance(value, Unreadable):
        yield value
    elif isinstance(value, dict):
        for inner in value.values():
            yield from unreadable_parts(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from unreadable_parts(inner)


def as_stored(value: Any) -> Any:
    """Return a cell without its workbook's format, for when it is read as a number and not passed on as text."""
    if isinstance(value, FormattedCell):
        return value.stored
    return value


def is_blank(value: Any) -> bool:
    """Return whether a cell is missing, empty, or only white space."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None


def text_of(value: Any) -> str:
    """Return a cell as text for a prompt. A missing cell is empty, and anything other than text is written as JSON.

    Raises:
        ValueError: A part of the cell is unreadable.
    """
    if isinstance(value, str):
        return str(value)
    if value is None:
        return ""
    return json_of(value)


def carried_text(value: Any) -> str:
    """Return a cell as text for the results. Unlike `text_of`, it takes unreadable cells too."""
    if isinstance(value, Unreadable):
        return value.shown
    if isinstance(value, dict | list):
        return json_of(value, for_results=True)
    return text_of(value)


def json_of(value: Any, *, for_results: bool = False) -> str:
    """Write a cell as JSON, with each number as it was written.

    Args:
        value: The cell.
        for_results: Whether to write an unreadable part as the text that is shown for it.

    Raises:
        ValueError: A part of the cell is unreadable, and `for_results` is False.
    """
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, dict):
        fields = [f"{json_of(name)}: {json_of(inner, for_results=for_results)}" for name, inner in value.items()]
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list):
        elements = [json_of(inner, for_results=for_results) for inner in value]
        return "[" + ", ".join(elements) + "]"
    if isinstance(value, Unreadable):
        if not for_results:
            raise ValueError(value.reason)
        value = value.shown
    return json.dumps(value, ensure_ascii=False)


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet would take this text for a formula."""
    return text.lstrip().startswith(("=", "+", "-", "@"))
