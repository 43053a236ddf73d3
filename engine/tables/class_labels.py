"""Gives back the names of a Hugging Face dataset's classes.

Such a dataset stores a `ClassLabel` as a number, and keeps the names in the metadata of its table or Parquet file.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ..streaming.leaves import FieldPath, map_leaves

_NO_LABEL = -1


class ClassLabels:
    """The names of the classes in each field of a table, as its schema's metadata gives them. It may give none."""

    def __init__(self, schema: pa.Schema) -> None:
        metadata = schema.metadata or {}
        try:
            features = json.loads(metadata[b"huggingface"])["info"]["features"]
        except (KeyError, TypeError, ValueError):
            features = {}
        self._names_by_path = dict(_find_class_names(features, ()))

    def with_names(self, column_name: str, column: pa.Array) -> pa.Array:
        """Return the column with each class's name in place of its number."""
        has_classes = any(path[:1] == (column_name,) for path in self._names_by_path)
        if not has_classes:
            return column
        return map_leaves(column, self._name_classes, (column_name,))

    def schema_with_names(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema that a table has after `with_names` is applied to each column."""
        if not self._names_by_path:
            return schema
        fields = []
        for field in schema:
            empty_column = self.with_names(field.name, pa.nulls(0, field.type))
            fields.append(field.with_type(empty_column.type))
        return pa.schema(fields)

    def _name_classes(self, numbers: pa.Array, path: FieldPath) -> pa.Array:
        if path not in self._names_by_path or not pa.types.is_integer(numbers.type):
            return numbers
        names: dict[int | None, str | None] = {None: None, _NO_LABEL: None}
        names.update(enumerate(self._names_by_path[path]))
        return pa.array([names.get(number, str(number)) for number in numbers.to_pylist()], pa.string())


def _find_class_names(feature: Any, path: FieldPath) -> Iterator[tuple[FieldPath, list[str]]]:
    """Yield the path and the names of each `ClassLabel` in a dataset's description of its features."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            yield path, [str(name) for name in names]
        case {"_type": str(), "feature": element} | [element]:  # The two ways of describing a list.
            yield from _find_class_names(element, path)
        case dict():
            for name, inner in feature.items():
                yield from _find_class_names(inner, (*path, name))
