"""Changes the plain values of an Arrow column, however deep they lie in its lists and structs."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

FieldPath = tuple[str, ...]
"""The names that lead to a field of a nested struct. A list adds no name."""
LeafChange = Callable[[pa.Array, FieldPath], pa.Array]
"""Takes an array of plain values and its path, and returns the array to put in its place."""


def map_leaves(column: pa.Array, change: LeafChange, path: FieldPath = ()) -> pa.Array:
    """Apply `change` to each array of plain values in the column.

    Args:
        column: An array or a chunked array of any type.
        change: It leaves an array unchanged by returning the same object.
        path: The path of the column itself, with which every leaf's path begins.

    Returns:
        The changed column. An array in which nothing changed is returned as the same object.
    """
    if isinstance(column, pa.ChunkedArray):
        if not column.num_chunks:
            return column
        return pa.chunked_array([map_leaves(chunk, change, path) for chunk in column.chunks])
    if pa.types.is_struct(column.type):
        return _map_struct(column, change, path)
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _map_list(column, change, path)
    return change(column, path)


def _map_struct(column: pa.StructArray, change: LeafChange, path: FieldPath) -> pa.Array:
    names = [field.name for field in column.type]
    new_fields = []
    has_changed = False
    for position, name in enumerate(names):
        field = column.field(position)
        new_field = map_leaves(field, change, (*path, name))
        new_fields.append(new_field)
        if new_field is not field:
            has_changed = True

    if not has_changed:
        return column
    return pa.StructArray.from_arrays(new_fields, names, mask=column.is_null())


def _map_list(column: pa.Array, change: LeafChange, path: FieldPath) -> pa.Array:
    elements = column.flatten()
    new_elements = map_leaves(elements, change, path)
    if new_elements is elements:
        return column

    lengths = column.value_lengths().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, new_elements, mask=column.is_null())
