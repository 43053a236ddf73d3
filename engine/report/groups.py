"""Groups and counts values."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the values grouped by their key. Groups and their members stay in the order of first appearance."""
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def counts(column: pa.ChunkedArray) -> Counter[Any]:
    """Return how often each value occurs in a column, without making a Python object for each row."""
    return Counter({entry["values"]: entry["counts"] for entry in pc.value_counts(column).to_pylist()})
