"""Walk a JSON Schema: find its subschemas and what a `$ref` points at, or move it into a larger schema.

A walk follows only the keywords that hold schemas. A property may be named `type`, and a `default` may look like a
schema, so a walk over every object would change a user's data.
"""

from collections.abc import Iterator
from typing import Any

from ..engine.parsing.subschemas import KEYWORDS_WITH_NAMED_SCHEMAS, KEYWORDS_WITH_SCHEMAS, target_of

_ALL_KEYWORDS = KEYWORDS_WITH_NAMED_SCHEMAS + KEYWORDS_WITH_SCHEMAS


def children(schema: dict[str, Any], keywords: tuple[str, ...] = _ALL_KEYWORDS) -> list[dict[str, Any]]:
    """Return the subschemas directly under these keywords."""
    found = []
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if keyword in KEYWORDS_WITH_NAMED_SCHEMAS and isinstance(value, dict):
            found += list(value.values())
        elif isinstance(value, list):
            found += value
        else:
            found.append(value)
    return [child for child in found if isinstance(child, dict)]


def all_subschemas(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the schema itself and every subschema in it, without following references."""
    waiting = [root]
    while waiting:
        schema = waiting.pop()
        yield schema
        waiting += children(schema)


def referred_to(schema: dict[str, Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the subschema that its `$ref` points at, in a list that is empty if there is none."""
    try:
        target = target_of(root, schema["$ref"])
    except (LookupError, TypeError, ValueError):
        return []
    if isinstance(target, dict):
        return [target]
    return []


def move_to_definition(root: dict[str, Any], name: str) -> None:
    """Rewrite the schema's references in place, so that they still hold once it is `$defs/NAME` of another schema."""
    address = str(root.pop("$id", "")).removesuffix("#")
    root.pop("$schema", None)

    for schema in all_subschemas(root):
        if "$anchor" in schema:
            schema["$anchor"] = f"{name}.{schema['$anchor']}"
        if not isinstance(schema.get("$ref"), str):
            continue

        document, _, fragment = schema["$ref"].partition("#")
        if document not in ("", address):
            continue
        if not fragment or fragment.startswith("/"):
            schema["$ref"] = f"#/$defs/{name}{fragment}"
        else:
            schema["$ref"] = f"#{name}.{fragment}"
