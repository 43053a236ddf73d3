"""Parses JSON into cells. Numbers stay as they were written, and a field that appears twice is unreadable."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from .cells import MAX_DEPTH, TOO_DEEP, Number, Unreadable, unreadable_parts
from .objects import cell_of

_NOT_SPACE = re.compile(r"\S")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_Pairs = list[tuple[str, Any]]


class Decoded(NamedTuple):
    """A JSON value that was read from a longer text."""

    value: Any
    end: int
    """The offset just after it."""
    needs_check: bool
    """Whether some part may be unreadable, which `cell_of` can tell. Most values are known to have no such part."""


def parse_json(text: str) -> Any:
    """Parse a text that holds exactly one JSON value.

    Raises:
        ValueError: It is not valid JSON, or a part of it is unreadable. The message says which.
    """
    decoded = decode_at(text, skip_space(text, 0))
    check_nothing_follows(text, decoded.end)
    if decoded.needs_check:
        for part in unreadable_parts(cell_of(decoded.value)):
            raise ValueError(part.reason)
    return decoded.value


def decode_at(text: str, start: int) -> Decoded:
    """Parse the JSON value that begins at this offset, whatever follows it.

    Raises:
        ValueError: No valid value begins there. The message says where the fault is.
    """
    try:
        value, end = _raw_decode(_STRICT_DECODER, text, start)
    except _RepeatedFieldError:
        value, end = _raw_decode(_MARKING_DECODER, text, start)
        return Decoded(value, end, needs_check=True)

    bracket_count = text.count("[", start, end) + text.count("{", start, end)
    may_be_too_deep = bracket_count > MAX_DEPTH
    may_have_lone_surrogate = _SURROGATE_ESCAPE.search(text, start, end) is not None
    return Decoded(value, end, may_be_too_deep or may_have_lone_surrogate)


def skip_space(text: str, start: int) -> int:
    """Return the offset of the first character from `start` on that is not white space, or the end of the text."""
    character = _NOT_SPACE.search(text, start)
    if character is None:
        return len(text)
    return character.start()


def check_nothing_follows(text: str, end: int) -> None:
    """Raise ValueError unless only white space follows the value that ends at this offset."""
    if skip_space(text, end) < len(text):
        raise ValueError(f"not valid JSON (there is more after column {end}); write one whole object a line")


def _raw_decode(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        place = f"column {error.colno}"
        if error.lineno > 1:
            place = f"line {error.lineno}, {place}"
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')}, at {place})") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


class _RepeatedFieldError(Exception):
    """An object has a field twice, so the value must be parsed again by the slower decoder that marks such fields."""


def _refuse_repeats(pairs: _Pairs) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise _RepeatedFieldError
    return fields


def _mark_repeats(pairs: _Pairs) -> dict[str, Any]:
    """Make each repeated field unreadable, because nobody can tell which of its values was meant."""
    fields = dict(pairs)
    name_counts = Counter(name for name, _ in pairs)
    for name, count in name_counts.items():
        if count > 1:
            fields[name] = Unreadable(f"the field {name[:40]!r} appears twice; keep one", "")
    return fields


def _parse_constant(name: str) -> Number | None:
    """Read NaN, which Python writes for a missing value, as null. Infinity stays a number."""
    if name == "NaN":
        return None
    return Number(name)


def _new_decoder(make_object: Callable[[_Pairs], Any]) -> json.JSONDecoder:
    return json.JSONDecoder(
        parse_int=Number, parse_float=Number, parse_constant=_parse_constant, object_pairs_hook=make_object
    )


_STRICT_DECODER = _new_decoder(_refuse_repeats)
_MARKING_DECODER = _new_decoder(_mark_repeats)
