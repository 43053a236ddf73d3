"""The JSON Schema that constrains a reply: its canonical text, from which request keys are made, and its validator."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime, time
from functools import lru_cache, partial
from typing import Any

import jsonschema_rs

ANY_OBJECT = '{"type":"object"}'


def canonical_schema(schema: str | Mapping[str, Any] | type) -> str:
    """Return the schema as JSON text that is the same however the schema was written.

    Args:
        schema: JSON text, a mapping, or a pydantic model. A model stands for its schema, with every field required and
            no others allowed.

    Raises:
        ValueError: The schema is not a JSON object.
    """
    try:
        if not isinstance(schema, str):
            schema = json.dumps(schema, default=_as_dict)
        return _canonical_text(schema)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"json_schema must be a JSON object ({error})") from None


@lru_cache(maxsize=256)
def validator(schema: str) -> "jsonschema_rs.Validator":
    """Return the schema's validator, which follows no `$ref` to another file or address.

    Raises:
        ValueError: The schema is invalid.
    """
    return jsonschema_rs.validator_for(json.loads(schema), _LENIENT_FORMATS, validate_formats=True, offline=True)


def _can_be_parsed(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


_LENIENT_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": partial(_can_be_parsed, datetime.fromisoformat),
    "time": partial(_can_be_parsed, time.fromisoformat),
    "duration": lambda text: re.fullmatch(r"-?P[\d.,YMWDTHS]+", text) is not None,
    "uri": lambda text: ":" in text,
}
"""Checks that are looser than the standard's, because pydantic's types for these formats are looser too.

They take a time with no zone, a duration of 1.5 seconds, and an address in any script.
"""


def _as_dict(value: Any) -> Any:
    """Convert what `json.dumps` cannot write. A model may stand inside OpenAI's wrapper: `{"schema": Model}`."""
    if isinstance(value, type):
        from pydantic import TypeAdapter

        return _made_strict(TypeAdapter(value).json_schema())
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r:.40} is not JSON")


@lru_cache(maxsize=256)
def _canonical_text(text: str) -> str:
    schema = json.loads(text)
    if not isinstance(schema, dict):
        raise ValueError(f"it is {text[:40]}")
    return json.dumps(_with_sorted_keys(schema), separators=(",", ":"), allow_nan=False)


def _made_strict(value: Any) -> Any:
    """Return the schema as OpenAI's strict mode needs it. The model then also fills in the fields with a default."""
    if isinstance(value, list):
        return [_made_strict(element) for element in value]
    if not isinstance(value, dict):
        return value

    schema = {name: _made_strict(inner) for name, inner in value.items()}
    fields = schema.get("properties")
    if schema.get("type") == "object" and isinstance(fields, dict):
        for field in fields.values():
            field.pop("default", None)
        schema["required"] = list(fields)
        schema["additionalProperties"] = False
    return schema


def _with_sorted_keys(value: Any, *, is_properties: bool = False) -> Any:
    """Return the schema with its keywords sorted. The properties keep their order, since a reply follows it."""
    if isinstance(value, list):
        return [_with_sorted_keys(element) for element in value]
    if not isinstance(value, dict):
        return value
    if is_properties:
        return {name: _with_sorted_keys(field) for name, field in value.items()}
    return {name: _with_sorted_keys(value[name], is_properties=name == "properties") for name in sorted(value)}
