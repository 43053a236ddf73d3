"""The Arrow type that a JSON Schema suggests for the `parsed` column. What has no one type is JSON text.

This is only a suggestion: `typed.widened` changes it wherever a reply would not fit.
"""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..parsing.subschemas import target_of

JSON = pa.large_string()
"""Told from a string by its type."""
_PLAIN = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_KINDS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DEPTHS = (24, 4, 2, 1)
"""Parquet cannot store much more than the first. Definitions that refer to each other multiply with each level, so
a schema that takes too many steps is tried again with the next."""
_MAX_STEPS = 10_000


def arrow_type(schema: Any) -> pa.DataType:
    for depth in _DEPTHS:
        with suppress(_TooLargeError, RecursionError):
            return _Walk(schema).type_of([schema], depth, ())
    return JSON


class _TooLargeError(Exception):
    pass


class _Walk:
    """One attempt at a schema, which counts its steps."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def type_of(self, schemas: list[Any], depth: int, refs: tuple[str, ...]) -> pa.DataType:
        """The type of a value that meets all these schemas. `refs` are those being followed, as one may hold itself."""
        parts = self._parts(schemas)
        own_refs = [part["$ref"] for part in parts if isinstance(part.get("$ref"), str)]
        if not set(refs).isdisjoint(own_refs):
            return JSON
        refs = (*refs, *own_refs)
        kinds = _common_kinds(parts)
        options = _options(parts)
        has_fields = any(part.get("properties") for part in parts)
        if kinds in ({"object"}, set()) and has_fields:
            return self._struct([*parts, *self._parts(options)], depth, refs)
        if kinds == {"array"}:
            return self._list(parts, depth, refs)
        if kinds == {"integer", "number"}:
            return pa.float64()
        if len(kinds) == 1 and kinds <= _PLAIN.keys():
            return _PLAIN[kinds.pop()]
        return self._union(options, depth, refs)

    def _parts(self, schemas: list[Any]) -> list[dict[str, Any]]:
        """The schemas, and those that they take in by `$ref` or `allOf`."""
        parts = []
        seen = set()
        waiting = list(schemas)
        for schema in waiting:
            self._steps += 1
            if self._steps > _MAX_STEPS:
                raise _TooLargeError
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            parts.append(schema)
            waiting += _listed(schema, "allOf")
            if isinstance(schema.get("$ref"), str):
                waiting.append(self._referred(schema["$ref"]))
        return parts

    def _struct(self, parts: list[dict[str, Any]], depth: int, refs: tuple[str, ...]) -> pa.DataType:
        """With the fields of every part."""
        if not depth:
            return JSON
        schemas_by_name: dict[str, list[Any]] = {}
        for part in parts:
            if isinstance(part.get("properties"), dict):
                for name, schema in part["properties"].items():
                    schemas_by_name.setdefault(name, []).append(schema)
        fields = [(name, self.type_of(schemas, depth - 1, refs)) for name, schemas in schemas_by_name.items()]
        if fields:
            return pa.struct(fields)
        return JSON

    def _list(self, parts: list[dict[str, Any]], depth: int, refs: tuple[str, ...]) -> pa.DataType:
        if not depth or any("prefixItems" in part for part in parts):
            return JSON
        return pa.list_(self.type_of([part.get("items") for part in parts], depth - 1, refs))

    def _union(self, options: list[Any], depth: int, refs: tuple[str, ...]) -> pa.DataType:
        types = set()
        for option in options:
            if _kinds(option) != {"null"}:
                types.add(self.type_of([option], depth, refs))
        if types == {pa.int64(), pa.float64()}:
            return pa.float64()
        if len(types) == 1:
            return types.pop()
        return JSON

    def _referred(self, ref: str) -> Any:
        try:
            return target_of(self._root, ref)
        except (LookupError, ValueError, TypeError):
            return None


def _options(parts: list[dict[str, Any]]) -> list[Any]:
    options = []
    for part in parts:
        options += _listed(part, "anyOf") + _listed(part, "oneOf")
    return options


def _common_kinds(parts: list[dict[str, Any]]) -> set[str]:
    """The JSON types, other than null, that the parts allow. Empty if they name none."""
    named = [kinds for kinds in map(_kinds, parts) if kinds]
    if not named:
        return set()
    return set.intersection(*named) - {"null"}


def _kinds(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    if isinstance(schema.get("type"), str):
        return {schema["type"]}
    if _listed(schema, "type"):
        return set(map(str, schema["type"]))
    values = _listed(schema, "enum")
    if "const" in schema:
        values = [schema["const"]]
    return {_KINDS.get(type(value), "") for value in values}


def _listed(schema: dict[str, Any], keyword: str) -> list[Any]:
    value = schema.get(keyword)
    if isinstance(value, list):
        return value
    return []
