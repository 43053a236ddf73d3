"""A cell's value: as text for a prompt, and with its column's others as an Arrow array."""

import json
import math
import re
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import pyarrow as pa

MAX_DEPTH = 100
_PLAINLY_SHOWN = re.compile(r"-?(0|[1-9][\d,]*)(\.\d+)?|TRUE|FALSE")
"""Such a format only rounds or groups digits, so the results carry the value itself."""


class Number(str):
    """A number as it was written, so that 1.10 does not become 1.1."""

    __slots__ = ()


class Shown(str):
    """A workbook's cell as its format shows it, such as 15% for 0.15."""

    stored: Any

    @classmethod
    def of(cls, text: str, stored: Any) -> Self:
        shown = cls(text)
        shown.stored = stored
        return shown


def as_stored(value: Any) -> Any:
    """For a cell that is read as a number, and not passed on as text."""
    return value.stored if isinstance(value, Shown) else value


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and (not value or value.isspace()))


def text_of(value: Any) -> str:
    """Nothing for an empty cell, and JSON for anything but text."""
    return "" if value is None else str(value) if isinstance(value, str) else json_of(value)


def json_of(value: Any) -> str:
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json_of(name)}: {json_of(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(json_of, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def cell_of(value: Any) -> Any:
    """From the Python value that a typed format holds."""
    match value:
        case None | bool() | str():
            return value
        case float() if math.isnan(value):
            return None
        case float() if value.is_integer() and abs(value) < 1e15:  # pandas makes floats of integers that have gaps.
            return Number(int(value))
        case int() | float() | Decimal():
            return Number(value)
        case dict():
            return {str(name): cell_of(inner) for name, inner in value.items()}
        case list() | tuple():
            return list(map(cell_of, value))
        case bytes():
            return value.decode(errors="backslashreplace")
        case datetime() if value.time() == time() and value.tzinfo is None:
            return date.isoformat(value)
    return str(value)


def python_values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # Widened directly, 0.7 would read 0.699999988079071.
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):  # Times that Python cannot hold, such as nanoseconds.
        return list(column.cast(pa.string()).to_pylist())


def column_of(values: Sequence[Any]) -> pa.Array:
    """Truth values or numbers if the file had only those and none loses a digit, and else text."""
    typed = [
        value.stored if isinstance(value, Shown) and _PLAINLY_SHOWN.fullmatch(value) else value for value in values
    ]
    filled = [value for value in typed if value is not None]
    if filled and all(isinstance(value, bool) for value in filled):
        return pa.array(typed, pa.bool_())
    if filled and all(isinstance(value, Number) for value in filled):
        if all(re.fullmatch(r"-?\d{1,19}", value) and abs(int(value)) < 1 << 63 for value in filled):
            return pa.array([value and int(value) for value in typed], pa.int64())
        if all(map(_fits_a_float, filled)):
            return pa.array([value and float(value) for value in typed], pa.float64())
    return pa.array([None if value is None else text_of(value) for value in values], pa.large_string())


def _fits_a_float(number: Number) -> bool:
    try:
        return Decimal(repr(float(number))) == Decimal(number)
    except InvalidOperation:
        return False


def is_formula(text: str) -> bool:
    """To a spreadsheet."""
    return text.lstrip().startswith(("=", "+", "-", "@"))
