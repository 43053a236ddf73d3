"""Walking a JSON Schema: its subschemas, what a `$ref` points at, and moving it into a larger schema."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_NAMED_SCHEMAS = ("$defs", "definitions", "properties", "patternProperties", "dependentSchemas", "dependencies")
_SCHEMAS = (
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf",
    "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip


def children(schema: dict[str, Any], keywords: tuple[str, ...] = _NAMED_SCHEMAS + _SCHEMAS) -> list[dict[str, Any]]:
    """The subschemas directly under these keywords. Data, such as a `const`, may look like a schema and is none."""
    found = []
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            found += list(value.values())
        elif isinstance(value, list):
            found += value
        else:
            found.append(value)
    return [child for child in found if isinstance(child, dict)]


def all_subschemas(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema itself and every subschema in it, without following references."""
    waiting = [root]
    while waiting:
        schema = waiting.pop()
        yield schema
        waiting += children(schema)


def referred_to(schema: dict[str, Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """The subschema that its `$ref` points at, in a list that is empty if there is none."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or not _is_pointer(reference):
        return []
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        if not isinstance(target, dict):
            return []
        target = target.get(name)
    return [target] if isinstance(target, dict) else []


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
        if _is_pointer(f"#{fragment}"):
            schema["$ref"] = f"#/$defs/{name}{fragment}"
        else:
            schema["$ref"] = f"#{name}.{fragment}"


def _is_pointer(reference: str) -> bool:
    return reference == "#" or reference.startswith("#/")
