"""Changing the plain values of an Arrow column, however deep they lie in its lists and structs."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

FieldPath = tuple[str, ...]
"""The names that lead to a struct's field. A list adds none."""


def with_leaves(column: pa.Array, change: Callable[[pa.Array, FieldPath], pa.Array], path: FieldPath = ()) -> pa.Array:
    """The column with each array of plain values as `change` returns it. If none changes, it is the same object."""
    if isinstance(column, pa.ChunkedArray):
        if not column.num_chunks:
            return column
        return pa.chunked_array([with_leaves(chunk, change, path) for chunk in column.chunks])

    if pa.types.is_struct(column.type):
        names = [field.name for field in column.type]
        fields = [column.field(position) for position in range(len(names))]
        changed = [with_leaves(field, change, (*path, name)) for name, field in zip(names, fields, strict=True)]
        if all(after is before for before, after in zip(fields, changed, strict=True)):
            return column
        return pa.StructArray.from_arrays(changed, names, mask=column.is_null())

    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        elements = column.flatten()
        changed_elements = with_leaves(elements, change, path)
        if changed_elements is elements:
            return column
        lengths = column.value_lengths().fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return pa.LargeListArray.from_arrays(offsets, changed_elements, mask=column.is_null())

    return change(column, path)
