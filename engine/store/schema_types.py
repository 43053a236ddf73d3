"""Derives the Arrow type of the `parsed` column from a JSON Schema.

A part of the schema that has no single type becomes JSON text. The result is only a first guess, which `typed.py`
changes wherever a reply would not fit.
"""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..parsing.subschemas import target_of

JSON = pa.large_string()
"""The type of JSON text. A plain string is `pa.string()`, so the type tells the two apart."""
_ARROW_TYPES = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_JSON_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DEPTH_LIMITS = (24, 4, 2, 1)
"""How deep a type may be nested, for each attempt in turn. Parquet cannot store much more than the first.

Definitions that refer to each other multiply with each level, so a schema that takes more than `_MAX_STEPS` is tried
again with the next limit.
"""
_MAX_STEPS = 10_000


def arrow_type(schema: Any) -> pa.DataType:
    """Return the Arrow type for the values that this JSON Schema allows."""
    for depth_limit in _DEPTH_LIMITS:
        with suppress(_TooLargeError, RecursionError):
            return _SchemaWalk(schema).type_of([schema], depth_limit, refs=())
    return JSON


class _TooLargeError(Exception):
    """The walk took more than `_MAX_STEPS`."""


class _SchemaWalk:
    """One attempt to derive a type from a schema. It counts its steps, and gives up after too many."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def type_of(self, schemas: list[Any], depth_left: int, refs: tuple[str, ...]) -> pa.DataType:
        """Return the type of a value that meets all these schemas.

        Args:
            schemas: The schemas that apply to the value.
            depth_left: How many more levels of structs and lists the type may have.
            refs: The references that led here. Meeting one again means that the schema holds itself.
        """
        parts = self._expand(schemas)
        own_refs = [part["$ref"] for part in parts if isinstance(part.get("$ref"), str)]
        if not set(refs).isdisjoint(own_refs):
            return JSON
        refs = (*refs, *own_refs)

        type_names = _common_type_names(parts)
        alternatives = _alternatives_in(parts)
        has_fields = any(part.get("properties") for part in parts)

        if type_names in ({"object"}, set()) and has_fields:
            return self._struct_type([*parts, *self._expand(alternatives)], depth_left, refs)
        if type_names == {"array"}:
            return self._list_type(parts, depth_left, refs)
        if type_names == {"integer", "number"}:
            return pa.float64()
        if len(type_names) == 1 and type_names <= _ARROW_TYPES.keys():
            return _ARROW_TYPES[type_names.pop()]
        return self._union_type(alternatives, depth_left, refs)

    def _expand(self, schemas: list[Any]) -> list[dict[str, Any]]:
        """Return the schemas, together with all those that they include by `$ref` or `allOf`."""
        parts = []
        seen = set()
        waiting = list(schemas)
        for schema in waiting:  # The list grows during the loop.
            self._steps += 1
            if self._steps > _MAX_STEPS:
                raise _TooLargeError
            if not isinstance(schema, dict) or id(schema) in seen:
                continue

            seen.add(id(schema))
            parts.append(schema)
            waiting += _list_under(schema, "allOf")
            if isinstance(schema.get("$ref"), str):
                waiting.append(self._resolve(schema["$ref"]))
        return parts

    def _struct_type(self, parts: list[dict[str, Any]], depth_left: int, refs: tuple[str, ...]) -> pa.DataType:
        """Return a struct that has the fields of all the parts."""
        if not depth_left:
            return JSON
        schemas_by_name: dict[str, list[Any]] = {}
        for part in parts:
            if isinstance(part.get("properties"), dict):
                for name, schema in part["properties"].items():
                    schemas_by_name.setdefault(name, []).append(schema)
        if not schemas_by_name:
            return JSON

        fields = []
        for name, schemas in schemas_by_name.items():
            fields.append((name, self.type_of(schemas, depth_left - 1, refs)))
        return pa.struct(fields)

    def _list_type(self, parts: list[dict[str, Any]], depth_left: int, refs: tuple[str, ...]) -> pa.DataType:
        if not depth_left or any("prefixItems" in part for part in parts):
            return JSON
        element_schemas = [part.get("items") for part in parts]
        return pa.list_(self.type_of(element_schemas, depth_left - 1, refs))

    def _union_type(self, alternatives: list[Any], depth_left: int, refs: tuple[str, ...]) -> pa.DataType:
        """Return the one type that holds every alternative other than null, or else JSON text."""
        types = set()
        for alternative in alternatives:
            if _type_names(alternative) != {"null"}:
                types.add(self.type_of([alternative], depth_left, refs))
        if types == {pa.int64(), pa.float64()}:
            return pa.float64()
        if len(types) == 1:
            return types.pop()
        return JSON

    def _resolve(self, ref: str) -> Any:
        try:
            return target_of(self._root, ref)
        except (LookupError, ValueError, TypeError):
            return None


def _alternatives_in(parts: list[dict[str, Any]]) -> list[Any]:
    alternatives = []
    for part in parts:
        alternatives += _list_under(part, "anyOf") + _list_under(part, "oneOf")
    return alternatives


def _common_type_names(parts: list[dict[str, Any]]) -> set[str]:
    """Return the JSON types, other than null, that all the parts allow. The set is empty if they name none."""
    named = [type_names for type_names in map(_type_names, parts) if type_names]
    if not named:
        return set()
    return set.intersection(*named) - {"null"}


def _type_names(schema: Any) -> set[str]:
    """Return the JSON types that a schema names, or that its `enum` or `const` implies."""
    if not isinstance(schema, dict):
        return set()
    if isinstance(schema.get("type"), str):
        return {schema["type"]}
    if _list_under(schema, "type"):
        return set(map(str, schema["type"]))
    values = _list_under(schema, "enum")
    if "const" in schema:
        values = [schema["const"]]
    return {_JSON_TYPE_NAMES.get(type(value), "") for value in values}


def _list_under(schema: dict[str, Any], keyword: str) -> list[Any]:
    """Return the keyword's value if that is a list, and otherwise an empty one."""
    value = schema.get(keyword)
    if isinstance(value, list):
        return value
    return []
