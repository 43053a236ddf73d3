"""OpenAI's form of a JSON Schema."""

import json
from collections.abc import Iterator
from typing import Any

from ...engine.errors import UsageError
from ...engine.schemas import ANY_OBJECT
from .documents import Document


def response_format(schema: str) -> Document:
    if schema == ANY_OBJECT:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": json.loads(schema), "strict": True}}


def require_strict(schema: str) -> None:
    """OpenAI enforces no other kind, and a batch would take hours to say so."""
    for part in () if schema == ANY_OBJECT else _objects(json.loads(schema)):
        required = part["required"] if isinstance(part.get("required"), list) else []
        if part.get("additionalProperties") is not False or any(name not in required for name in part["properties"]):
            raise UsageError(
                'OpenAI enforces a JSON Schema only if each object has "additionalProperties": false and lists all its '
                f'properties under "required"; mend the one with {", ".join(part["properties"])[:100]}.'
            )


def _objects(value: Any) -> Iterator[Document]:
    if isinstance(value, dict):
        if value.get("type") == "object" and isinstance(value.get("properties"), dict):
            yield value
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _objects(inner)
