"""The `parsed` column: replies as typed values. Its type widens until it holds every reply with nothing lost."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import pyarrow as pa

from .schema_types import JSON

_MAX_UNDECLARED_FIELDS = 100
"""An object with more of them over all replies is a mapping with free keys, and stays JSON text."""
_INT64_DIGITS = 20


class _Digits(NamedTuple):
    """A number that neither an int64 nor a float holds, as it was written."""

    text: str


class _Shape:
    """An Arrow type in a form that is quick to walk, and that can widen."""

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind
        self._holds = _PYTHON_TYPES.get(kind)
        """The Python type of its values. None if they are JSON text."""
        self._fields: dict[str, _Shape] = {}
        self._undeclared_fields = 0
        if pa.types.is_struct(kind):
            self._holds = dict
            self._fields = {field.name: _Shape(field.type) for field in kind}
        elif pa.types.is_list(kind):
            self._holds = list
            self._element = _Shape(kind.value_type)

    @property
    def arrow_type(self) -> pa.DataType:
        if self._holds is dict:
            return pa.struct((name, field.arrow_type) for name, field in self._fields.items())
        if self._holds is list:
            return pa.list_(self._element.arrow_type)
        if self._holds:
            return self._kind
        return JSON

    def widen(self, value: Any) -> None:
        """Change as little as is needed to hold this value."""
        if value is None or self._holds is None:
            return
        if self._holds is list and isinstance(value, list):
            for element in value:
                self._element.widen(element)
        elif self._holds is dict and isinstance(value, dict):
            self._widen_fields(value)
        elif type(value) is not self._holds and not self._holds_number(value):
            self._holds = None

    def typed(self, value: Any) -> Any:
        if value is None:
            return None
        if self._holds is None:
            return _json_text(value)
        if self._holds is dict:
            return {name: field.typed(value.get(name)) for name, field in self._fields.items()}
        if self._holds is list:
            return list(map(self._element.typed, value))
        return self._holds(value)

    def _widen_fields(self, value: dict[str, Any]) -> None:
        for name, inner in value.items():
            if name in self._fields:
                self._fields[name].widen(inner)
            elif self._undeclared_fields < _MAX_UNDECLARED_FIELDS and name.isprintable():
                self._fields[name] = _Shape(JSON)
                self._undeclared_fields += 1
            else:
                self._holds = None
                return

    def _holds_number(self, value: Any) -> bool:
        """Whether it is a number of the other kind that loses nothing, such as 2.0 for an integer."""
        if self._holds is int and type(value) is float:
            return value.is_integer() and abs(value) <= 1 << 53
        return self._holds is float and type(value) is int and float(value) == value


_PYTHON_TYPES: dict[pa.DataType, type] = {pa.string(): str, pa.int64(): int, pa.float64(): float, pa.bool_(): bool}


def widened(kind: pa.DataType, replies: Iterable[str]) -> pa.DataType:
    """The type with a field for each that replies add, and JSON text for each part that some reply does not fit."""
    if kind == JSON:
        return kind
    shape = _Shape(kind)
    for reply in replies:
        shape.widen(_value(reply))
    return shape.arrow_type


def parser(kind: pa.DataType) -> Callable[[str], Any]:
    """What turns a reply into a value of the type that `widened` gave."""
    shape = _Shape(kind)
    return lambda reply: shape.typed(_value(reply))


def _value(reply: str) -> Any:
    """None for a reply that is not JSON. A folder of format 1 may hold one that is `ok`."""
    try:
        return _DECODER.decode(reply)
    except (ValueError, RecursionError):
        return None


def _integer(text: str) -> int | _Digits:
    if len(text) <= _INT64_DIGITS and -(1 << 63) <= int(text) < 1 << 63:
        return int(text)
    return _Digits(text)


def _fraction(text: str) -> float | _Digits:
    number = float(text)
    with suppress(InvalidOperation):
        if repr(number) == text or Decimal(repr(number)) == Decimal(text):
            return number
    return _Digits(text)


_DECODER = json.JSONDecoder(parse_int=_integer, parse_float=_fraction)


def _json_text(value: Any) -> str:
    if isinstance(value, _Digits):
        return value.text
    if isinstance(value, dict):
        fields = [f"{_json_text(name)}: {_json_text(inner)}" for name, inner in value.items()]
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json_text, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
