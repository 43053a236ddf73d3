"""Give a tool call's arguments their declared types, where the model's markup has them as bare text."""

import ast
import json
from typing import Any

from ..subschemas import children, referred_to

PARSING_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
"""What `json` and `ast` raise for a text that they cannot read."""
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


def typed_argument(name: str, text: str, parameters: dict[str, Any]) -> Any:
    """Return the value that an argument's text stands for.

    Only the tool's schema, `parameters`, tells the number 7 from the text "7".
    """
    try:
        value = _parse_value(text.strip())
    except PARSING_ERRORS:
        return text

    declared_types = _declared_types(name, parameters)
    if "string" not in declared_types:
        return value
    if not isinstance(value, str) and _json_type(value) in declared_types:
        return value
    return text


def python_value(node: ast.expr) -> Any:
    """Return the JSON value of a Python literal, in which `true`, `false` and `null` may stand, or raise ValueError."""
    match node:
        case ast.Name(id=word) if word in _CONSTANTS:
            return _CONSTANTS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [python_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_python_key(key): python_value(value) for key, value in zip(keys, values, strict=True)}

    value = ast.literal_eval(node)
    if value is not None and type(value) not in _JSON_TYPES:
        raise ValueError("a value has no form in JSON")
    return value


def _python_key(node: ast.expr | None) -> str:
    if node is None:  # The entry is `**other`.
        raise ValueError("an object has an entry with no key")
    return str(ast.literal_eval(node))


def _parse_value(text: str) -> Any:
    """Read a value that is written as JSON or as Python prints it. Templates show both, and models write both."""
    if text.lower() in _CONSTANTS and text != "none":  # Python's constant is `None`, and `none` is a common word.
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
    """Return the JSON types that the tool's schema mentions for this argument, with `integer` counted as `number`."""
    types: set[str] = set()
    for schema in _with_alternatives(_schemas_of_argument(name, parameters), parameters):
        for declared in _values_of(schema, "type"):
            types.add(str(declared).replace("integer", "number"))
        for allowed in _values_of(schema, "enum"):
            types.add(_json_type(allowed))
        if "const" in schema:
            types.add(_json_type(schema["const"]))
    return types


def _schemas_of_argument(name: str, parameters: dict[str, Any]) -> list[Any]:
    """Return the schemas of the property of this name, or else those that hold for any further property."""
    objects = _with_alternatives([parameters], parameters)
    schemas = []
    for schema in objects:
        if isinstance(schema.get("properties"), dict) and name in schema["properties"]:
            schemas.append(schema["properties"][name])

    if not schemas:
        for schema in objects:
            schemas += children(schema, ("additionalProperties", "patternProperties"))
    return schemas


def _with_alternatives(schemas: list[Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the schemas, and all others that describe the same value through a reference or a union."""
    found: dict[int, dict[str, Any]] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += referred_to(schema, root)
            waiting += children(schema, ("allOf", "anyOf", "oneOf"))
    return list(found.values())


def _values_of(schema: dict[str, Any], keyword: str) -> list[Any]:
    """Return the values of a keyword that may have one value or a list of them."""
    value = schema.get(keyword, [])
    if isinstance(value, list):
        return value
    return [value]


def _json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "null")
