"""Convert a JSON Schema to the subset that a host enforces, as the host's official SDK does.

A converted schema may allow more than the original, because a bound can only be described to the model. The reply is
checked against the original.
"""

import json
from collections.abc import Callable
from typing import Any

from ..subschemas import all_subschemas
from .documents import Document, at, list_at
from .schema_parts import (
    DEFINITIONS,
    UNIONS,
    UnenforceableError,
    has_type,
    is_free_form,
    is_recursive,
    map_subschemas,
    require_listed_keys,
    resolve,
    with_constraints_described,
    without_keywords,
)

Conversion = Callable[[Document], Document]
"""Turns a schema into one that a host enforces. It raises `UnenforceableError` if there is none."""

_OPENAI_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_CLAUDE_FORMATS = (*_OPENAI_FORMATS, "uri")
_NOT_AT_OPENAI = (
    "not", "if", "then", "else", "dependentRequired", "dependentSchemas", "uniqueItems", "contains", "minContains",
    "maxContains", "minProperties", "maxProperties", "propertyNames", "patternProperties", "unevaluatedItems",
    "unevaluatedProperties",
)  # fmt: skip
_MAX_INLINED_CHARACTERS = 20_000
"""How much a schema may grow as references are written out. Definitions that share others would grow exponentially."""
_MAX_INLINED_DEPTH = 8


def for_openai(schema: Document) -> Document:
    """Convert a schema for OpenAI's strict mode.

    There, every object forbids other keys and requires all its properties, and a `$ref` has no keyword beside it.
    """
    root = schema
    if "$ref" in root:
        root = resolve(schema, schema["$ref"]) | without_keywords(schema, "$ref")
    strict = _OpenAIConversion(schema).convert(root, inlining=())
    if strict.get("type") != "object":
        raise UnenforceableError("its top level is not an object")
    return strict


def has_omissible_values(schema: Document) -> bool:
    """Return whether requiring every property would make a model invent a value that it may otherwise leave out."""
    for part in all_subschemas(schema):
        properties = part.get("properties")
        if not isinstance(properties, dict):
            continue
        for name, inner in properties.items():
            if name not in list_at(part, "required") and not _allows_empty_value(inner):
                return True
    return False


def _allows_empty_value(schema: Any) -> bool:
    """Return whether the model could write a default, null or an empty list where it has no value."""
    if not isinstance(schema, dict):
        return False
    if "default" in schema or has_type(schema, "null") or has_type(schema, "array"):
        return True
    return any(at(branch, "type") == "null" for branch in list_at(schema, "anyOf"))


class _OpenAIConversion:
    """Converts the parts of one schema, and limits how much it grows as its references are written out."""

    def __init__(self, root: Document) -> None:
        self._root = root
        self._characters_left = _MAX_INLINED_CHARACTERS

    def convert(self, schema: Document, inlining: tuple[str, ...]) -> Document:
        """Convert one subschema. `inlining` has the references that are being written out around it."""
        schema = _without_prefix_items(_without_lone_all_of(schema))
        if "default" in schema and schema["default"] is None:
            schema = without_keywords(schema, "default")
        if "$ref" in schema and len(schema) > 1:
            return self._without_reference(schema, inlining)
        require_listed_keys(schema)

        described = [keyword for keyword in schema if _openai_lacks(schema, keyword)]
        strict = map_subschemas(without_keywords(schema, *described), lambda inner: self.convert(inner, inlining))
        if "oneOf" in strict:
            strict["anyOf"] = strict.pop("oneOf")
        if "anyOf" not in strict and (has_type(strict, "object") or "properties" in strict):
            strict.setdefault("type", "object")
            strict["additionalProperties"] = False
        if isinstance(strict.get("properties"), dict):
            strict["required"] = list(strict["properties"])
        return with_constraints_described(strict, {keyword: schema[keyword] for keyword in described})

    def _without_reference(self, schema: Document, inlining: tuple[str, ...]) -> Document:
        """Convert a `$ref` with keywords beside it, by writing its definition out.

        Where that would not end or would be too long, the reference becomes the one branch of a union.
        """
        reference = schema["$ref"]
        own = without_keywords(schema, "$ref")
        may_inline = reference not in inlining and len(inlining) < _MAX_INLINED_DEPTH
        if may_inline and self._characters_left > 0:
            definition = without_keywords(resolve(self._root, reference), *DEFINITIONS)
            self._characters_left -= len(json.dumps(definition))
            return self.convert(definition | own, (*inlining, reference))
        return self.convert(own | {"anyOf": [{"$ref": reference}]}, inlining)


def _openai_lacks(schema: Document, keyword: str) -> bool:
    if keyword == "format":
        return schema["format"] not in _OPENAI_FORMATS
    if keyword in UNIONS and "properties" in schema:
        return True
    return keyword in _NOT_AT_OPENAI or (keyword == "oneOf" and "anyOf" in schema)


def _without_lone_all_of(schema: Document) -> Document:
    """Merge an `allOf` with a single branch into the schema. No host enforces one with several."""
    match schema.get("allOf"):
        case None:
            return schema
        case [dict(only)] if not ("properties" in only and "properties" in schema):
            return without_keywords(schema, "allOf") | _without_lone_all_of(only)
    raise UnenforceableError("it joins several schemas with allOf")


def _without_prefix_items(schema: Document) -> Document:
    """Turn a tuple, which OpenAI rejects, into an array of any of its members. The description gives their order."""
    members = list_at(schema, "prefixItems")
    if not members:
        return schema

    kinds = []
    for member in [*members, schema.get("items")]:
        if isinstance(member, dict) and member not in kinds:
            kinds.append(member)

    array = without_keywords(schema, "prefixItems")
    if len(kinds) == 1:
        return array | {"items": kinds[0]}
    return with_constraints_described(array | {"items": {"anyOf": kinds}}, {"prefixItems": members})


def for_claude(schema: Document) -> Document:
    """Convert a schema for Claude.

    Every object forbids other keys, and each constraint that Claude lacks, such as `minimum`, goes in the description.
    """
    if is_recursive(schema):
        raise UnenforceableError("it is recursive")
    return _claude_schema(schema)


def _claude_schema(schema: Any) -> Document:
    """Move the keywords that Claude takes from `rest` to `strict`, and describe those that are left."""
    if not isinstance(schema, dict):
        raise UnenforceableError("it has a value of any type")
    schema = _without_lone_all_of(schema)
    require_listed_keys(schema)

    rest = dict(schema)
    strict: Document = {}
    for keyword in DEFINITIONS:
        if keyword in rest:
            strict[keyword] = {name: _claude_schema(inner) for name, inner in rest.pop(keyword).items()}
    if "$ref" in rest:
        strict["$ref"] = rest.pop("$ref")
        rest = without_keywords(rest, "type", "title", "default")
    else:
        strict |= _take_claude_structure(rest)
        _move(rest, strict, "title")
    _move(rest, strict, "description")
    return with_constraints_described(strict, rest)


def _take_claude_structure(rest: Document) -> Document:
    """Remove from `rest` the keywords that say what kind of value it is, and return them as Claude takes them."""
    alternatives = _take_claude_alternatives(rest)
    if alternatives:
        rest.pop("type", None)
        return alternatives
    return _take_claude_type(rest)


def _take_claude_alternatives(rest: Document) -> Document:
    """Remove and return an `enum` or a `const` of plain values, and a union."""
    strict: Document = {}
    if isinstance(rest.get("enum"), list) and not any(isinstance(value, dict | list) for value in rest["enum"]):
        _move(rest, strict, "enum")
    if not isinstance(rest.get("const"), dict | list):
        _move(rest, strict, "const")
    unions = [keyword for keyword in UNIONS if keyword in rest]
    if unions and "properties" not in rest:
        strict["anyOf"] = [_claude_schema(branch) for branch in rest.pop(unions[0])]
    return strict


def _take_claude_type(rest: Document) -> Document:
    """Remove and return the `type`, with those of its constraints that Claude enforces."""
    if "properties" in rest:
        rest.setdefault("type", "object")
    if "type" not in rest:
        raise UnenforceableError("it has a value of any type")

    strict: Document = {}
    _move(rest, strict, "type")
    if has_type(strict, "object"):
        strict["properties"] = {name: _claude_schema(inner) for name, inner in rest.pop("properties", {}).items()}
        strict["additionalProperties"] = False
        rest.pop("additionalProperties", None)
        _move(rest, strict, "required")
    if has_type(strict, "string") and rest.get("format") in _CLAUDE_FORMATS:
        _move(rest, strict, "format")
    if has_type(strict, "array"):
        if isinstance(rest.get("items"), dict):
            strict["items"] = _claude_schema(rest.pop("items"))
        if rest.get("minItems") in (0, 1):
            _move(rest, strict, "minItems")
    return strict


def _move(source: Document, target: Document, keyword: str) -> None:
    if keyword in source:
        target[keyword] = source.pop(keyword)


def for_gemini(schema: Document) -> Document:
    """Convert a schema for Gemini.

    Gemini takes any schema. But it ignores `const`, and leaves a free-form object empty unless other keys are allowed.
    """
    converted = map_subschemas(schema, for_gemini)
    if type(converted.get("const")) in (str, int, float):
        converted["enum"] = [converted.pop("const")]
    if is_free_form(converted):
        converted.setdefault("additionalProperties", True)
    return converted


def as_written(schema: Document) -> Document:
    return schema


MAKERS_CONVERSIONS: dict[str, Conversion] = {"openai": for_openai, "anthropic": for_claude, "google": for_gemini}
