"""A Hugging Face dataset stores a `ClassLabel` as a number. The names are in the metadata of its table or file."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ..streaming.leaves import FieldPath, map_leaves

_NO_LABEL = -1


class ClassLabels:
    def __init__(self, schema: pa.Schema) -> None:
        try:
            features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        except (KeyError, TypeError, ValueError):
            features = {}
        self._names = dict(_names_by_path(features, ()))

    def named(self, name: str, column: pa.Array) -> pa.Array:
        """The column with each class's name in place of its number."""
        if not any(path[:1] == (name,) for path in self._names):
            return column
        return map_leaves(column, self._named_leaf, (name,))

    def named_schema(self, schema: pa.Schema) -> pa.Schema:
        if not self._names:
            return schema
        return pa.schema(field.with_type(self.named(field.name, pa.nulls(0, field.type)).type) for field in schema)

    def _named_leaf(self, numbers: pa.Array, path: FieldPath) -> pa.Array:
        if path not in self._names or not pa.types.is_integer(numbers.type):
            return numbers
        names: dict[int | None, str | None] = {None: None, _NO_LABEL: None}
        names.update(enumerate(self._names[path]))
        return pa.array([names.get(number, str(number)) for number in numbers.to_pylist()], pa.string())


def _names_by_path(feature: Any, path: FieldPath) -> Iterator[tuple[FieldPath, list[str]]]:
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            yield path, list(map(str, names))
        case {"_type": str(), "feature": element} | [element]:
            yield from _names_by_path(element, path)
        case dict():
            for name, inner in feature.items():
                yield from _names_by_path(inner, (*path, name))
