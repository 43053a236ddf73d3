"""The JSON Schema that constrains a reply: the one spelling from which a key is made, and its validator."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime, time
from functools import lru_cache, partial
from typing import Any

import jsonschema_rs

ANY_OBJECT = '{"type":"object"}'


def canonical_schema(schema: str | Mapping[str, Any] | type) -> str:
    """A pydantic model stands for its schema, with every field required and no others allowed."""
    try:
        return _canonical(schema if isinstance(schema, str) else json.dumps(schema, default=_as_dict))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"json_schema must be a JSON object ({error})") from None


def _as_dict(value: Any) -> Any:
    """A model may also stand inside OpenAI's wrapper, as in `{"schema": Model, "strict": False}`."""
    if isinstance(value, type):
        from pydantic import TypeAdapter

        return _strict(TypeAdapter(value).json_schema())
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r:.40} is not JSON")


@lru_cache(maxsize=256)
def validator(schema: str) -> "jsonschema_rs.Validator":
    """A validator that follows no `$ref` to another file or address. An invalid schema raises ValueError."""
    return jsonschema_rs.validator_for(json.loads(schema), _LENIENT_FORMATS, validate_formats=True, offline=True)


def _is_read_by(read: Callable[[str], object], text: str) -> bool:
    try:
        read(text)
    except ValueError:
        return False
    return True


_LENIENT_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": partial(_is_read_by, datetime.fromisoformat),
    "time": partial(_is_read_by, time.fromisoformat),
    "duration": lambda text: re.fullmatch(r"-?P[\d.,YMWDTHS]+", text) is not None,
    "uri": lambda text: ":" in text,
}
"""pydantic writes these formats for types that also take a time with no zone, 1.5 seconds, and any script."""


@lru_cache(maxsize=256)
def _canonical(text: str) -> str:
    if not isinstance(schema := json.loads(text), dict):
        raise ValueError(f"it is {text[:40]}")
    return json.dumps(_sorted(schema), separators=(",", ":"), allow_nan=False)


def _strict(value: Any) -> Any:
    """As OpenAI needs it. A field with a default is then one that the model fills in too."""
    if isinstance(value, list):
        return list(map(_strict, value))
    if not isinstance(value, dict):
        return value
    schema = {name: _strict(inner) for name, inner in value.items()}
    if schema.get("type") == "object" and isinstance(fields := schema.get("properties"), dict):
        properties = {name: {k: v for k, v in field.items() if k != "default"} for name, field in fields.items()}
        schema |= {"properties": properties, "required": list(fields), "additionalProperties": False}
    return schema


def _sorted(value: Any, *, properties: bool = False) -> Any:
    """A reply follows the order of the properties, so that order stays."""
    if isinstance(value, list):
        return list(map(_sorted, value))
    if not isinstance(value, dict):
        return value
    names = list(value) if properties else sorted(value)
    return {name: _sorted(value[name], properties=name == "properties" and not properties) for name in names}
