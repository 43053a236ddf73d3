"""Giving a tool call's arguments their declared types, where the model's markup has them as bare text."""

import ast
import json
from typing import Any

from ..subschemas import children, referred_to

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


def typed_argument(name: str, text: str, parameters: dict[str, Any]) -> Any:
    """The value that the text stands for. Only the tool's schema tells the number 7 from the text "7"."""
    try:
        value = _value_of(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    declared = _declared_types(name, parameters)
    if "string" not in declared:
        return value
    if not isinstance(value, str) and _type_of(value) in declared:
        return value
    return text


def python_value(node: ast.expr) -> Any:
    """The JSON value of a Python literal, in which `true`, `false` and `null` may stand. Else a ValueError."""
    match node:
        case ast.Name(id=word) if word in _CONSTANTS:
            return _CONSTANTS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [python_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {str(ast.literal_eval(key or "**")): python_value(value) for key, value in pairs}
    value = ast.literal_eval(node)
    if value is not None and type(value) not in _JSON_TYPES:
        raise ValueError("a value has no form in JSON")
    return value


def _value_of(text: str) -> Any:
    """Templates show a value as JSON or as Python prints it, and models write it the same way."""
    if text.lower() in _CONSTANTS and text != "none":
        return _CONSTANTS[text.lower()]
    try:
        value = json.loads(text)
    except ValueError:
        if not text.startswith(("[", "{")):
            raise
        value = python_value(ast.parse(text, mode="eval").body)
    json.dumps(value, allow_nan=False)  # It raises for NaN and Infinity, which are words here.
    return value


def _declared_types(name: str, parameters: dict[str, Any]) -> set[str]:
    """The JSON types that the schema mentions for this argument, with `integer` counted as `number`."""
    objects = _alternatives([parameters], parameters)
    schemas = []
    for schema in objects:
        if isinstance(schema.get("properties"), dict) and name in schema["properties"]:
            schemas.append(schema["properties"][name])
    if not schemas:
        for schema in objects:
            schemas += children(schema, ("additionalProperties", "patternProperties"))
    types: set[str] = set()
    for schema in _alternatives(schemas, parameters):
        types.update(str(kind).replace("integer", "number") for kind in _listed(schema, "type"))
        types.update(map(_type_of, _listed(schema, "enum")))
        if "const" in schema:
            types.add(_type_of(schema["const"]))
    return types


def _alternatives(schemas: list[Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """The schemas, and all that describe the same value through a reference or a union."""
    found: dict[int, dict[str, Any]] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += referred_to(schema, root) + children(schema, ("allOf", "anyOf", "oneOf"))
    return list(found.values())


def _listed(schema: dict[str, Any], keyword: str) -> list[Any]:
    value = schema.get(keyword, [])
    if isinstance(value, list):
        return value
    return [value]


def _type_of(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "null")
