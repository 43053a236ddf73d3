"""Inspect and edit the parts of a JSON Schema, for the conversions in `strict_schemas.py`."""

from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ...engine.parsing.subschemas import KEYWORDS_WITH_NAMED_SCHEMAS
from ..subschemas import all_subschemas, referred_to
from .documents import Document, at

DEFINITIONS = ("$defs", "definitions")
UNIONS = ("anyOf", "oneOf")
_CONVERTED_KEYWORDS = {
    *DEFINITIONS, *UNIONS, "allOf", "properties", "patternProperties", "additionalProperties", "items", "prefixItems",
}  # fmt: skip
"""The keywords whose subschemas are converted. Under any other, such as `not`, a schema is sent as it is written."""


class UnenforceableError(ValueError):
    """A host cannot hold a model to this schema. The message gives the reason, as in "it is recursive"."""


def map_subschemas(schema: Document, convert: Callable[[Document], Document]) -> Document:
    """Return a copy of the schema in which each schema directly inside it has been converted."""

    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return convert(value)
        return value

    result = dict(schema)
    for keyword, value in schema.items():
        if keyword not in _CONVERTED_KEYWORDS:
            continue
        if keyword in KEYWORDS_WITH_NAMED_SCHEMAS and isinstance(value, dict):
            result[keyword] = {name: converted(inner) for name, inner in value.items()}
        elif isinstance(value, list) and keyword != "items":  # A list under `items` is an old draft's tuple.
            result[keyword] = [converted(inner) for inner in value]
        else:
            result[keyword] = converted(value)
    return result


def resolve(root: Document, reference: Any) -> Document:
    """Return the schema that a `$ref` points to."""
    match referred_to({"$ref": str(reference)}, root):
        case [dict(target)]:
            return target
    raise UnenforceableError(f"its $ref {reference!r:.60} is not a path to a schema inside it")


def is_recursive(root: Document) -> bool:
    """Return whether a chain of references leads back to its start. Each reference is followed once."""
    leads_to = {}
    for reference in _references_in(root):
        target = without_keywords(resolve(root, reference), *DEFINITIONS)
        leads_to[reference] = _references_in(target)
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        return True
    return False


def has_type(schema: Document, name: str) -> bool:
    types = schema.get("type")
    return types == name or (isinstance(types, list) and name in types)


def is_free_form(schema: Document) -> bool:
    """Return whether this is an object whose keys the model chooses. Forbidding other keys would leave only `{}`."""
    if not has_type(schema, "object") or schema.get("properties"):
        return False
    if schema.keys() & {"$ref", "allOf", *UNIONS}:
        return False
    if schema.get("patternProperties"):
        return True
    lists_no_keys = "properties" not in schema
    return schema.get("additionalProperties", lists_no_keys) is not False


def require_listed_keys(schema: Document) -> None:
    """Check that this object lists all its keys in its own `properties`.

    A strict host forbids every other key. The model could then only leave the object empty, or never complete it.
    """
    if is_free_form(schema):
        raise UnenforceableError("it has an object with free keys, which lists no properties")
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return

    for name in schema.get("required") or ():
        if name not in properties:
            raise UnenforceableError(f"it requires {name!r:.40}, which is not among the properties")
    for keyword in (*UNIONS, "allOf"):
        for branch in schema.get(keyword) or ():
            branch_keys = set(at(branch, "properties") or ())
            if at(branch, "$ref") or not branch_keys <= properties.keys():
                raise UnenforceableError(f"it has properties both in {keyword} and beside it")


def without_keywords(schema: Document, *keywords: str) -> Document:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def with_description(schema: Document, text: str | None) -> Document:
    """Return the schema with this text after its own description."""
    if not text:
        return schema
    if "description" in schema:
        text = f"{schema['description']}\n\n{text}"
    return schema | {"description": text}


def with_constraints_described(schema: Document, constraints: Mapping[str, Any]) -> Document:
    """Tell the model of constraints that the host cannot enforce, in the form that Anthropic's SDK uses."""
    if not constraints:
        return schema
    listed = ", ".join(f"{keyword}: {value}" for keyword, value in constraints.items())
    return with_description(schema, f"{{{listed}}}")


def _references_in(schema: Document) -> set[str]:
    return {part["$ref"] for part in all_subschemas(schema) if isinstance(part.get("$ref"), str)}
