"""A cell's value: as text for a prompt, and with its column's others as an Arrow array."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import pyarrow as pa

MAX_DEPTH = 100
TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep"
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


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A cell, or a part of one, that must not reach a model. It costs its row only if the request uses it."""

    reason: str
    shown: str
    """What the results carry in its place."""
    is_object: bool = False
    """Whether it is sound data of another kind than text, such as an image, and not damaged text."""


def unreadable_parts(value: Any) -> Iterator[Unreadable]:
    if isinstance(value, Unreadable):
        yield value
    elif isinstance(value, dict):
        yield from unreadable_parts(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
            yield from unreadable_parts(inner)


def as_stored(value: Any) -> Any:
    """For a cell that is read as a number, and not passed on as text."""
    if isinstance(value, Shown):
        return value.stored
    return value


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and (not value or value.isspace()))


def text_of(value: Any) -> str:
    """Nothing for an empty cell, and JSON for anything but text. A cell that is unreadable raises ValueError."""
    if isinstance(value, str):
        return str(value)
    if value is None:
        return ""
    return json_of(value)


def carried_text(value: Any) -> str:
    """A cell as text for the results. Unlike `text_of`, it takes any cell."""
    if isinstance(value, Unreadable):
        return value.shown
    if isinstance(value, dict | list):
        return json_of(value, for_results=True)
    return text_of(value)


def json_of(value: Any, *, for_results: bool = False) -> str:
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


def fitting_types(values: Sequence[Any], candidates: Sequence[pa.DataType]) -> list[pa.DataType]:
    """Those of `CELL_TYPES` that hold each of these cells, and lose no digit."""
    filled = [value for value in _typed(values) if value is not None] if candidates else []
    return [kind for kind in candidates if all(map(_FITS[kind], filled))]


def column_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """As a type that fits them, or as text."""
    if kind == TEXT:
        return pa.array([None if value is None else carried_text(value) for value in values], kind)
    convert = {pa.bool_(): bool, pa.int64(): int, pa.float64(): float}[kind]
    return pa.array([None if value is None else convert(value) for value in _typed(values)], kind)


def _typed(values: Sequence[Any]) -> list[Any]:
    return [value.stored if isinstance(value, Shown) and _PLAINLY_SHOWN.fullmatch(value) else value for value in values]


def _fits_an_integer(value: Any) -> bool:
    return isinstance(value, Number) and bool(re.fullmatch(r"-?\d{1,19}", value)) and abs(int(value)) < 1 << 63


def _fits_a_float(value: Any) -> bool:
    if not isinstance(value, Number):
        return False
    if value.isdigit() and len(value) <= sys.float_info.dig:  # Most ids, for which the full check is slow.
        return True
    try:
        return Decimal(repr(float(value))) == Decimal(value)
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
