"""Turns a Python value into a cell. Bytes, images and other objects that have no text become `Unreadable`."""

import math
import numbers
import re
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

from .cells import MAX_DEPTH, TOO_DEEP, Number, Unreadable, carried_text

_SURROGATE = re.compile("[\ud800-\udfff]")
_BINARY_CONTENT = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f\x7f]|\A(%PDF-|GIF8[79]a)")
"""Shows that bytes are a binary file, although they happen to be valid UTF-8."""
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9A-Fa-f]+")
_MAX_DECIMAL_PLACES = 76
"""The most places that an Arrow decimal has."""
_MAX_INTEGER_IN_FLOAT = 1e15
_PANDAS_MISSING_TYPES = ("NAType", "NaTType")
_MEDIA_FIELDS = ({"bytes", "path"}, {"array", "path", "sampling_rate"})
"""The fields with which Hugging Face datasets hold an image, a sound or a document."""


class _TooDeepError(Exception):
    """A value is nested more than `MAX_DEPTH` deep."""


def cell_of(value: Any) -> Any:
    """Return any Python value as a cell: None, text, a `Number`, a truth value, an `Unreadable`, a list or a dict."""
    try:
        return _convert(value, MAX_DEPTH - 1)  # The row itself is one level.
    except _TooDeepError:  # The whole value is given up at once, because it may hold itself.
        return Unreadable(TOO_DEEP, "")


def escape_surrogates(text: str) -> str:
    """Return the text with each half of a surrogate pair written as an escape, so that it can be stored as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _convert(value: Any, depth_left: int) -> Any:
    if isinstance(value, str):
        if isinstance(value, Enum):  # Its `str` would be its name in the program.
            return _from_text(value.value)
        return _from_text(value)
    if value is None or isinstance(value, (bool, Unreadable)):
        return value
    if isinstance(value, (int, float, Decimal)):
        return _from_number(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return _from_numpy(value, depth_left)
    if isinstance(value, (list, tuple, Mapping)):
        return _from_container(value, depth_left)
    if isinstance(value, set | frozenset):  # A set's own order differs from one process to the next.
        return sorted(_from_container(list(value), depth_left), key=carried_text)
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    if type(value).__name__ in _PANDAS_MISSING_TYPES:
        return None
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return date.isoformat(value)  # Workbooks and pandas hold a plain date as its midnight.
    return _from_object(value)


def _from_text(text: str) -> str | Unreadable:
    if text.isascii():
        return text
    surrogate = _SURROGATE.search(text)
    if surrogate:
        return Unreadable(f"the text holds half a surrogate pair, {surrogate[0]!r}", escape_surrogates(text))
    return text


def _from_number(value: int | float | Decimal) -> Number | None:
    """Return a number as its digits, or None for NaN."""
    if isinstance(value, int):
        return Number(Decimal(value))  # `str` refuses an integer of thousands of digits.

    if isinstance(value, Decimal):
        if value.is_nan():
            return None
        if -_MAX_DECIMAL_PLACES <= value.adjusted() < 0:  # `str` writes a zero of ten places as 0E-10.
            return Number(format(value, "f"))
        return Number(value)

    if math.isnan(value):
        return None
    if value.is_integer() and abs(value) < _MAX_INTEGER_IN_FLOAT:
        return Number(int(value))  # pandas turns a column of integers into floats if some are missing.
    return Number(value)


def _from_numpy(value: Any, depth_left: int) -> Any:
    if value.ndim >= 3 and value.dtype == np.uint8:
        shown = f"<array of shape {value.shape}>"
        return Unreadable("an array of pixels cannot be sent as text", shown, is_object=True)

    is_time = value.dtype.kind in "Mm"
    if is_time and value.ndim > 0:
        return _convert(list(value), depth_left)
    if is_time:  # For a time in nanoseconds, `tolist` would give a bare number.
        value = value.astype(f"{value.dtype.kind}8[us]")
    if value.dtype.kind == "f" and value.dtype != np.float64:
        value = value.astype(str).astype(float)  # Widened directly, a float32 of 0.7 would read 0.699999988079071.
    return _convert(value.tolist(), depth_left)


def _from_container(value: Mapping[Any, Any] | list[Any] | tuple[Any, ...], depth_left: int) -> Any:
    if depth_left == 0:
        raise _TooDeepError
    if not isinstance(value, Mapping):
        return [_convert(inner, depth_left - 1) for inner in value]

    fields = {escape_surrogates(str(name)): _convert(inner, depth_left - 1) for name, inner in value.items()}
    if fields.keys() in _MEDIA_FIELDS:
        reason = "an image, a sound or another file cannot be sent as text"
        return Unreadable(reason, carried_text(fields), is_object=True)
    return fields


def _from_bytes(content: bytes) -> str | Unreadable:
    """Return bytes that are plainly UTF-8 text as text, because some databases write text to Parquet as bytes."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or _BINARY_CONTENT.search(text):
        return Unreadable("bytes cannot be sent as text", b64encode(content).decode(), is_object=True)
    return text


def _from_object(value: object) -> str | Unreadable:
    """Return an object's `str` if that is a value, as for a date or a UUID, and not just a description of it."""
    try:
        text = str(value)
        is_description = text == repr(value) and not isinstance(value, numbers.Number)
    except Exception:  # A user's class may raise anything.
        text = object.__repr__(value)
        is_description = True

    is_pydantic_model = hasattr(type(value), "model_fields")
    if is_description or is_pydantic_model or _MEMORY_ADDRESS.search(text):
        reason = f"an object of the type {type(value).__name__} cannot be sent as text"
        shown = escape_surrogates(_MEMORY_ADDRESS.sub("", text))
        return Unreadable(reason, shown, is_object=True)
    return _from_text(text)
