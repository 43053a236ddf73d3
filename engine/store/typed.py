"""Turns JSON replies into the typed values of the `parsed` column.

The column's type begins as the one that the schema suggests, and widens until it holds every reply with nothing lost.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import pyarrow as pa

from .schema_types import JSON

_MAX_UNDECLARED_FIELDS = 100
"""An object that has more undeclared fields over all replies is a mapping with free keys, and stays JSON text."""
_MAX_INT64_CHARS = 20
_MAX_EXACT_INTEGER_IN_FLOAT = 1 << 53
_PYTHON_TYPES: dict[pa.DataType, type] = {pa.string(): str, pa.int64(): int, pa.float64(): float, pa.bool_(): bool}


def widened_type(kind: pa.DataType, replies: Iterable[str]) -> pa.DataType:
    """Return a type like `kind` that holds all these replies.

    It gains a field for each one that the replies add, and each part that some reply does not fit becomes JSON text.
    """
    if kind == JSON:
        return kind
    shape = _Shape(kind)
    for reply in replies:
        shape.widen(_parse(reply))
    return shape.arrow_type


def value_parser(kind: pa.DataType) -> Callable[[str], Any]:
    """Return a function that turns a reply into a value of this type, which must already hold that reply."""
    shape = _Shape(kind)
    return lambda reply: shape.convert(_parse(reply))


class _LongNumber(NamedTuple):
    """A number that neither an int64 nor a float holds, as it was written."""

    text: str


class _Shape:
    """An Arrow type in a form that is quick to walk, and that can be widened in place."""

    def __init__(self, arrow_type: pa.DataType) -> None:
        self._declared_type = arrow_type
        self._python_type = _PYTHON_TYPES.get(arrow_type)
        """The Python type of its values, or None if they are kept as JSON text."""
        self._fields: dict[str, _Shape] = {}
        self._undeclared_fields = 0

        if pa.types.is_struct(arrow_type):
            self._python_type = dict
            self._fields = {field.name: _Shape(field.type) for field in arrow_type}
        elif pa.types.is_list(arrow_type):
            self._python_type = list
            self._element = _Shape(arrow_type.value_type)

    @property
    def arrow_type(self) -> pa.DataType:
        if self._python_type is None:
            return JSON
        if self._python_type is dict:
            return pa.struct((name, field.arrow_type) for name, field in self._fields.items())
        if self._python_type is list:
            return pa.list_(self._element.arrow_type)
        return self._declared_type

    def widen(self, value: Any) -> None:
        """Change as little as is needed to hold this value."""
        if value is None or self._python_type is None:
            return
        if self._python_type is list and isinstance(value, list):
            for element in value:
                self._element.widen(element)
        elif self._python_type is dict and isinstance(value, dict):
            self._widen_fields(value)
        elif type(value) is not self._python_type and not self._holds_exactly(value):
            self._python_type = None

    def convert(self, value: Any) -> Any:
        """Return the value in the form that Arrow takes for this type."""
        if value is None:
            return None
        if self._python_type is None:
            return _json_text(value)
        if self._python_type is dict:
            return {name: field.convert(value.get(name)) for name, field in self._fields.items()}
        if self._python_type is list:
            return [self._element.convert(element) for element in value]
        return self._python_type(value)

    def _widen_fields(self, value: dict[str, Any]) -> None:
        for name, inner in value.items():
            if name in self._fields:
                self._fields[name].widen(inner)
            elif self._undeclared_fields < _MAX_UNDECLARED_FIELDS and name.isprintable():
                self._fields[name] = _Shape(JSON)
                self._undeclared_fields += 1
            else:
                self._python_type = None
                return

    def _holds_exactly(self, value: Any) -> bool:
        """Return whether the value is a number of the other type that converts without loss, such as 2.0 for an int."""
        if self._python_type is int and type(value) is float:
            return value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER_IN_FLOAT
        if self._python_type is float and type(value) is int:
            return float(value) == value
        return False


def _parse_integer(text: str) -> int | _LongNumber:
    if len(text) <= _MAX_INT64_CHARS and -(1 << 63) <= int(text) < 1 << 63:
        return int(text)
    return _LongNumber(text)


def _parse_float(text: str) -> float | _LongNumber:
    number = float(text)
    with suppress(InvalidOperation):
        if repr(number) == text or Decimal(repr(number)) == Decimal(text):
            return number
    return _LongNumber(text)


_DECODER = json.JSONDecoder(parse_int=_parse_integer, parse_float=_parse_float)


def _parse(reply: str) -> Any:
    """Return the reply's JSON value, or None if it is not JSON. An earlier release may have stored such a reply."""
    try:
        return _DECODER.decode(reply)
    except (ValueError, RecursionError):
        return None


def _json_text(value: Any) -> str:
    """Write a value as JSON, with each long number as it was written."""
    if isinstance(value, _LongNumber):
        return value.text
    if isinstance(value, dict):
        fields = [f"{_json_text(name)}: {_json_text(inner)}" for name, inner in value.items()]
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json_text, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
