"""A cell's value: as text for a prompt, and with its column's others as an Arrow array."""

import json
import math
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import pyarrow as pa

MAX_DEPTH = 100
TEXT = pa.large_string()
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


def fitting_types(values: Sequence[Any], candidates: Sequence[pa.DataType]) -> list[pa.DataType]:
    """Those of `CELL_TYPES` that hold each of these cells, and lose no digit."""
    filled = [value for value in _typed(values) if value is not None] if candidates else []
    return [kind for kind in candidates if all(map(_FITS[kind], filled))]


def column_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """As a type that fits them, or as text."""
    if kind == TEXT:
        return pa.array([None if value is None else text_of(value) for value in values], kind)
    convert = {pa.bool_(): bool, pa.int64(): int, pa.float64(): float}[kind]
    return pa.array([None if value is None else convert(value) for value in _typed(values)], kind)


def _typed(values: Sequence[Any]) -> list[Any]:
    return [value.stored if isinstance(value, Shown) and _PLAINLY_SHOWN.fullmatch(value) else value for value in values]


def _fits_an_integer(value: Any) -> bool:
    return isinstance(value, Number) and bool(re.fullmatch(r"-?\d{1,19}", value)) and abs(int(value)) < 1 << 63


def _fits_a_float(value: Any) -> bool:
    try:
        return isinstance(value, Number) and Decimal(repr(float(value))) == Decimal(value)
    except InvalidOperation:
        return False


_FITS: dict[pa.DataType, Callable[[Any], bool]] = {
    pa.bool_(): lambda value: isinstance(value, bool),
    pa.int64(): _fits_an_integer,
    pa.float64(): _fits_a_float,
}
CELL_TYPES = tuple(_FITS)
"""A column takes the first that fits all its cells, and is otherwise text."""


def is_formula(text: str) -> bool:
    """To a spreadsheet."""
    return text.lstrip().startswith(("=", "+", "-", "@"))
