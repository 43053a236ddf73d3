"""Find the parts of a JSON Schema that bear on each part of a value, in time that grows only with their sizes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

Place = tuple[str | int, ...]
"""Where a part stands in a JSON value: the keys and indexes that lead to it."""

_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ON_THE_SAME_VALUE_BY_FIELD = ("dependentSchemas", "dependencies")
_ON_ANY_FIELD = ("additionalProperties", "unevaluatedProperties")
_ON_ANY_ELEMENT = ("items", "additionalItems", "unevaluatedItems", "contains")
_REFERENCES_NOT_FOLLOWED = ("$dynamicRef", "$recursiveRef")

KEYWORDS_WITH_SCHEMAS = (*_ON_THE_SAME_VALUE, *_ON_ANY_FIELD, *_ON_ANY_ELEMENT, "prefixItems", "propertyNames")
"""Each of these keywords holds a schema, or a list of schemas."""
KEYWORDS_WITH_NAMED_SCHEMAS = ("$defs", "definitions", "properties", "patternProperties", *_ON_THE_SAME_VALUE_BY_FIELD)
"""Each of these keywords holds an object whose values are schemas."""


class SchemaWalk:
    """A walk over the pairs of a part of a value and a subschema that may apply to it. No pair is visited twice.

    Attributes:
        steps: How many pairs a validator visits if it tries every alternative and remembers nothing. That can grow
            exponentially under a recursive schema. It is infinite where a reference cannot be followed.
        fixed_texts: For each text in the value, the texts that an `enum` or a `const` allows in its place.
    """

    def __init__(self, schema: dict[str, Any], value: Any) -> None:
        self._root = schema
        self._steps_by_pair: dict[tuple[int, Place], float] = {}
        self.fixed_texts: defaultdict[Place, set[str]] = defaultdict(set)
        try:
            self.steps = self._visit(schema, value, ())
        except (RecursionError, LookupError, TypeError, ValueError):
            self.steps = math.inf

    def _visit(self, schema: Any, value: Any, place: Place) -> float:
        """Return the number of steps that a validator takes for this subschema and this part of the value."""
        if not isinstance(schema, dict):
            return 1
        pair = (id(schema), place)
        if pair in self._steps_by_pair:
            return self._steps_by_pair[pair]
        self._steps_by_pair[pair] = 1  # A schema that refers to itself ends here.

        if isinstance(value, str):
            allowed = [*schema.get("enum", []), schema.get("const")]
            self.fixed_texts[place].update(text for text in allowed if isinstance(text, str))

        steps = 1.0
        for subschema in self._on_the_same_value(schema):
            steps += self._visit(subschema, value, place)
        for step, subschema in _on_the_parts(schema, value):
            steps += self._visit(subschema, value[step], (*place, step))
        self._steps_by_pair[pair] = steps
        return steps

    def _on_the_same_value(self, schema: dict[str, Any]) -> Iterator[Any]:
        """Yield the subschemas that apply to the same value as the schema does, such as those of `anyOf`."""
        if any(keyword in schema for keyword in _REFERENCES_NOT_FOLLOWED):
            raise LookupError("The reference is dynamic.")
        if "$ref" in schema:
            yield target_of(self._root, schema["$ref"])
        for keyword in _ON_THE_SAME_VALUE:
            subschemas = schema.get(keyword, [])
            if isinstance(subschemas, list):
                yield from subschemas
            else:
                yield subschemas
        for keyword in _ON_THE_SAME_VALUE_BY_FIELD:
            yield from schema.get(keyword, {}).values()


def target_of(root: Any, reference: str) -> Any:
    """Return the part of a schema that a `$ref` points to.

    Raises:
        LookupError, ValueError, TypeError: The schema has no such part.
    """
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise LookupError("The reference is no JSON pointer into this schema.")
    target = root
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        key: str | int = name
        if isinstance(target, list):
            key = int(name)
        target = target[key]
    return target


def _on_the_parts(schema: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each key or index of the value, with each subschema that may apply to what stands there."""
    if isinstance(value, dict):
        yield from _on_the_fields(schema, value)
    elif isinstance(value, list):
        yield from _on_the_elements(schema, len(value))


def _on_the_fields(schema: dict[str, Any], names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    declared = schema.get("properties", {})
    for_undeclared = [schema[keyword] for keyword in _ON_ANY_FIELD if keyword in schema]
    for name in names:
        if name in declared:
            yield name, declared[name]
        else:
            for subschema in for_undeclared:
                yield name, subschema
        for subschema in schema.get("patternProperties", {}).values():
            yield name, subschema


def _on_the_elements(schema: dict[str, Any], length: int) -> Iterator[tuple[int, Any]]:
    by_position = schema.get("prefixItems", schema.get("items"))
    if isinstance(by_position, list):
        yield from enumerate(by_position[:length])
    for keyword in _ON_ANY_ELEMENT:
        if isinstance(schema.get(keyword), dict):
            for index in range(length):
                yield index, schema[keyword]
