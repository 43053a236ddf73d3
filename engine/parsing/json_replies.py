"""Check JSON that a model wrote against its schema, and mend enum values that are wrong only in letter case."""

import json
import re
from collections.abc import Iterator, Mapping
from textwrap import shorten
from typing import Any, NamedTuple

from pydantic_core import from_json

from ..schemas import validator
from .subschemas import Place, SchemaWalk

_MAX_STEPS_TO_EXPLAIN = 20_000
"""The validator says yes or no quickly, but to say where a value fails it tries every alternative at every level."""
_STRING_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*+"')


class CheckedJson(NamedTuple):
    """The result of checking a JSON text.

    Attributes:
        text: The JSON as it was written, except that enum values are spelt as the schema spells them.
        violation: What is wrong with it, worded to follow "The reply", or None if it is valid.
    """

    text: str
    violation: str | None = None


def check_json(schema: str, text: str) -> CheckedJson:
    """Check a JSON text against a schema, in bounded time."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        return CheckedJson(text, f"is not valid JSON ({error})")
    if validator(schema).is_valid(value):
        return CheckedJson(text)

    walk = SchemaWalk(json.loads(schema), value)
    respelt = _with_enums_respelt(schema, text, value, walk.fixed_texts)
    if respelt is not None:
        return CheckedJson(respelt)
    if walk.steps > _MAX_STEPS_TO_EXPLAIN:
        return CheckedJson(text, "breaks the JSON Schema")

    violation = next(iter(validator(schema).iter_errors(value)))
    place = "".join(f"/{step}" for step in violation.instance_path) or "its top"
    reason = shorten(violation.message, 200, placeholder=" ...")
    return CheckedJson(text, f"breaks the JSON Schema at {place}: {reason}")


def _with_enums_respelt(schema: str, text: str, value: Any, fixed_texts: Mapping[Place, set[str]]) -> str | None:
    """Return the text with the case of its enum values mended, or None if that does not make it valid.

    Claude does not keep their case. Only those literals change, so that every number stays as it was written.
    """
    literals = list(_STRING_LITERAL.finditer(text))
    places = list(_places_of_strings(value, ()))
    if len(literals) != len(places):  # An object repeats a key.
        return None

    spellings: dict[re.Match[str], str] = {}
    for literal, place in zip(literals, places, strict=True):
        if place is None:
            continue
        written = json.loads(literal[0])
        fitting = [allowed for allowed in fixed_texts.get(place, ()) if allowed.casefold() == written.casefold()]
        if len(fitting) == 1 and fitting[0] != written:
            spellings[literal] = fitting[0]

    def is_valid_with(changes: Mapping[re.Match[str], str]) -> bool:
        return validator(schema).is_valid(from_json(_replaced(text, changes)))

    if not is_valid_with(spellings):
        return None
    # Where one alternative has an enum and another takes free text, what the model wrote may be right as it stands.
    for literal in list(spellings):
        others = dict(spellings)
        del others[literal]
        if is_valid_with(others):
            spellings = others
    return _replaced(text, spellings)


def _places_of_strings(value: Any, place: Place) -> Iterator[Place | None]:
    """Yield the place of each string literal, in the order of writing. An object's key has None as its place."""
    if isinstance(value, str):
        yield place
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from _places_of_strings(element, (*place, index))
    elif isinstance(value, dict):
        for name, field in value.items():
            yield None
            yield from _places_of_strings(field, (*place, name))


def _replaced(text: str, spellings: Mapping[re.Match[str], str]) -> str:
    """Return the JSON text with each of these string literals replaced by its new spelling."""
    pieces = []
    end = 0
    for literal, spelling in spellings.items():
        pieces.append(text[end : literal.start()])
        pieces.append(json.dumps(spelling, ensure_ascii=False))
        end = literal.end()
    pieces.append(text[end:])
    return "".join(pieces)
