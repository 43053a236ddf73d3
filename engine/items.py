"""A study's items as one Arrow table that holds each shared prefix once."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .errors import UsageError
from .keys import digest
from .prefixes import PrefixFinder
from .request import Piece, Request, Span
from .study import Item

# A row is an item or, if it has no id, a prefix. `prefix` is the number of the earlier row that this one continues.
SCHEMA = pa.schema(
    [
        ("id", pa.large_string()),
        ("prefix", pa.int64()),
        ("span", pa.large_list(pa.struct([("role", pa.string()), ("text", pa.large_string())]))),
        ("settings", pa.large_string()),
        ("data", pa.large_string()),
        ("digest", pa.binary(32)),
    ]
)
_CARRIED = "carried"
"""An optional struct: the columns of a user's table that go on into the results."""
_BATCH_ROWS = 1024


class ItemTable:
    """Items by position in the input. They become Python objects only a batch at a time."""

    def __init__(self, table: pa.Table) -> None:
        schema = pa.schema([*SCHEMA, *(field for field in table.schema if field.name == _CARRIED)])
        self.table = table.cast(schema).combine_chunks()  # Parquet renames list fields, which would change its hash.
        is_item = self.table["id"].is_valid().to_numpy(zero_copy_only=False)
        self._item_rows = np.flatnonzero(is_item)
        self._chains: dict[int | None, tuple[Span, ...]] = {None: ()}
        self._paths: dict[int | None, tuple[int, ...]] = {None: ()}
        prefix_rows = np.flatnonzero(~is_item)
        prefixes = self._take_rows(prefix_rows, ["prefix", "span"])
        for number, (parent, pieces) in zip(prefix_rows.tolist(), prefixes, strict=True):
            self._chains[number] = (*self._chains[parent], _span(pieces))
            self._paths[number] = (*self._paths[parent], number)

    @classmethod
    def build(cls, source: Callable[[], Iterable[Item]], *, search: bool = False) -> Self:
        """Collect items. With `search`, or if the first marks none, `source` is read twice, to find prefixes."""
        rest = iter(source())
        first = next(rest, None)
        if first is None:
            raise UsageError("There is nothing to ask: the input has no items.")
        items: Iterable[Item] = chain([first], rest)
        if search or len(first.request.spans) == 1:
            finder = PrefixFinder(item.request for item in items)
            items = (replace(item, request=finder.mark(item.request)) for item in source())
        rows = _rows(items)
        batches = iter(lambda: list(islice(rows, _BATCH_ROWS)), [])
        return cls(pa.Table.from_batches(pa.RecordBatch.from_pylist(batch, SCHEMA) for batch in batches))

    def carrying(self, columns: pa.Table) -> Self:
        """With a row of these columns for each item."""
        if not columns.num_columns:
            return self
        places = np.full(len(self.table), -1)
        places[self._item_rows] = np.arange(len(columns))
        carried = columns.take(pa.array(places, mask=places < 0)).to_struct_array()
        return type(self)(self.table.append_column(_CARRIED, carried))

    def carried(self, positions: Sequence[int]) -> pa.Table:
        if _CARRIED not in self.table.column_names:
            return pa.table({})
        return pa.Table.from_struct_array(self.table[_CARRIED].take(self._item_rows[list(positions)]))

    def schemas(self) -> set[str]:
        """The JSON Schemas of the items' requests."""
        settings = self.table["settings"].filter(pc.match_substring(self.table["settings"], '"json_schema":'))
        return {schema for text in settings.unique().to_pylist() if (schema := json.loads(text).get("json_schema"))}

    def __len__(self) -> int:
        return len(self._item_rows)

    def digests(self) -> list[bytes]:
        """What each item is, as a hash of its id, request and data."""
        return list(self.table["digest"].take(self._item_rows).to_pylist())

    def count_missing_from(self, other: Self) -> int:
        """How many of these items have an id that the other table lacks."""
        return int(pc.is_in(self.table["id"].drop_null(), other.table["id"]).combine_chunks().false_count)

    def grouped(self) -> list[int]:
        """Positions in an order that keeps the items of a prefix together, and nested prefixes inside theirs."""
        rank = {row: rank for rank, row in enumerate(sorted(self._paths, key=self._paths.__getitem__))}
        ranks = [rank[row] for row in self.table["prefix"].take(self._item_rows).to_pylist()]
        return list(np.argsort(ranks, kind="stable").tolist())

    def read(self, positions: Sequence[int]) -> Iterator[Item]:
        @lru_cache(maxsize=256)
        def opening(prefix: int, settings: str) -> Request:
            return Request.from_spans(self._chains[prefix], json.loads(settings))

        for name, prefix, pieces, settings, data in self._take(positions, ["id", "prefix", "span", "settings", "data"]):
            if prefix is None:
                request = Request.from_spans([_span(pieces)], json.loads(settings))
            else:
                request = opening(prefix, settings).continued(_span(pieces))
            yield Item(name, request, _data(data))

    def read_data(self, positions: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Each item's data and id, without the cost of rebuilding its request."""
        for name, data in self._take(positions, ["id", "data"]):
            yield {**_data(data), "id": name}

    def _take(self, positions: Sequence[int], columns: list[str]) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(positions), _BATCH_ROWS):
            yield from self._take_rows(self._item_rows[list(positions[start : start + _BATCH_ROWS])], columns)

    def _take_rows(self, rows: NDArray[np.intp], columns: list[str]) -> Iterator[tuple[Any, ...]]:
        return zip(*(column.to_pylist() for column in self.table.select(columns).take(rows).columns), strict=True)


def _span(pieces: list[dict[str, Any]]) -> Span:
    return tuple([Piece(piece["role"], piece["text"]) for piece in pieces])


def _data(text: str) -> Any:
    return {} if text == "{}" else json.loads(text)


def _rows(items: Iterable[Item]) -> Iterator[dict[str, Any]]:
    prefix_rows: dict[tuple[int | None, Span], int] = {}
    ids: set[tuple[str, int | None]] = set()  # Repeated draws share their id.
    for item in items:
        if (item.id, item.request.sample) in ids:
            raise UsageError(f"Two items have the id {item.id!r}; give each its own.")
        *prefixes, tail = item.request.spans
        prefix = None
        for span in prefixes:
            if (prefix, span) not in prefix_rows:
                prefix_rows[prefix, span] = len(prefix_rows) + len(ids)
                yield {"prefix": prefix, "span": span}
            prefix = prefix_rows[prefix, span]
        ids.add((item.id, item.request.sample))
        yield {
            "id": item.id,
            "prefix": prefix,
            "span": tail,
            "settings": item.request.settings_json,
            "data": json.dumps(item.data),
            "digest": digest({"id": item.id, "data": item.data}, item.request),
        }
