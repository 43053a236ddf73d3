"""From a Python value to a cell. Bytes, images and other objects that have no text become `Unreadable`."""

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
_ADDRESS = re.compile(r" at 0x[0-9A-Fa-f]+")
_MAX_DECIMAL_PLACES = 76
"""The most that an Arrow decimal has."""
_PANDAS_MISSING = ("NAType", "NaTType")
_MEDIA_FIELDS = ({"bytes", "path"}, {"array", "path", "sampling_rate"})
"""How Hugging Face datasets hold an image, a sound or a document."""


class _TooDeepError(Exception):
    pass


def cell_of(value: Any) -> Any:
    """None, text, a `Number`, a truth value, an `Unreadable`, or a list or dict of those."""
    try:
        return _cell(value, MAX_DEPTH - 1)  # The row itself is a level.
    except _TooDeepError:  # It is given up whole and at once, since it may hold itself.
        return Unreadable(TOO_DEEP, "")


def _cell(value: Any, depth_left: int) -> Any:
    if isinstance(value, str):
        if isinstance(value, Enum):  # Its `str` is its name in the program.
            return _of_text(value.value)
        return _of_text(value)
    if value is None or isinstance(value, (bool, Unreadable)):
        return value
    if isinstance(value, (int, float, Decimal)):
        return _of_number(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return _of_numpy(value, depth_left)
    if isinstance(value, (list, tuple, Mapping)):
        return _of_container(value, depth_left)
    if isinstance(value, set | frozenset):  # Its own order differs from one process to the next.
        return sorted(_of_container(list(value), depth_left), key=carried_text)
    if isinstance(value, bytes | bytearray | memoryview):
        return _of_bytes(bytes(value))
    if type(value).__name__ in _PANDAS_MISSING:
        return None
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return date.isoformat(value)
    return _of_object(value)


def escaped(text: str) -> str:
    """The text with each half of a surrogate pair as an escape, so that it can be stored."""
    return text.encode(errors="backslashreplace").decode()


def _of_text(text: str) -> str | Unreadable:
    if text.isascii():
        return text
    half = _SURROGATE.search(text)
    if half:
        return Unreadable(f"the text holds half a surrogate pair, {half[0]!r}", escaped(text))
    return text


def _of_number(value: int | float | Decimal) -> Number | None:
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
    if value.is_integer() and abs(value) < 1e15:
        return Number(int(value))  # pandas makes floats of integers that have gaps.
    return Number(value)


def _of_numpy(value: Any, depth_left: int) -> Any:
    if value.ndim >= 3 and value.dtype == np.uint8:
        return Unreadable("an array of pixels cannot be sent as text", f"<array of shape {value.shape}>", True)
    if value.dtype.kind in "Mm" and value.ndim:
        return _cell(list(value), depth_left)
    if value.dtype.kind in "Mm":  # In nanoseconds, `tolist` would give a bare number.
        value = value.astype(f"{value.dtype.kind}8[us]")
    if value.dtype.kind == "f" and value.dtype != np.float64:
        value = value.astype(str).astype(float)  # Widened directly, a float32 of 0.7 would read 0.699999988079071.
    return _cell(value.tolist(), depth_left)


def _of_container(value: Mapping[Any, Any] | list[Any] | tuple[Any, ...], depth_left: int) -> Any:
    if not depth_left:
        raise _TooDeepError
    if not isinstance(value, Mapping):
        return [_cell(inner, depth_left - 1) for inner in value]
    fields = {escaped(str(name)): _cell(inner, depth_left - 1) for name, inner in value.items()}
    if fields.keys() in _MEDIA_FIELDS:
        return Unreadable("an image, a sound or another file cannot be sent as text", carried_text(fields), True)
    return fields


def _of_bytes(content: bytes) -> str | Unreadable:
    """Some databases write their text columns to Parquet as bytes, so bytes that are plainly UTF-8 text are text."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or _BINARY_CONTENT.search(text):
        return Unreadable("bytes cannot be sent as text", b64encode(content).decode(), True)
    return text


def _of_object(value: object) -> str | Unreadable:
    """An object has text if its `str` is more than a description of it, as that of a date or a UUID is."""
    try:
        text = str(value)
        is_description = text == repr(value) and not isinstance(value, numbers.Number)
    except Exception:  # A user's class may raise anything.
        text = object.__repr__(value)
        is_description = True
    is_pydantic = hasattr(type(value), "model_fields")
    if is_description or is_pydantic or _ADDRESS.search(text):
        reason = f"an object of the type {type(value).__name__} cannot be sent as text"
        return Unreadable(reason, escaped(_ADDRESS.sub("", text)), True)
    return _of_text(text)
