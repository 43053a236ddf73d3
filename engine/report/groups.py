"""Sorting results into groups."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The values by key, in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def counts(column: pa.ChunkedArray) -> Counter[Any]:
    """How often each value occurs, counted without a Python object for each row."""
    return Counter({entry["values"]: entry["counts"] for entry in pc.value_counts(column).to_pylist()})
