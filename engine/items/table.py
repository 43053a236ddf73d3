"""Holds a study's items as one table, in which each shared prefix is stored once.

Three kinds of number are used:

- A row of the table is an item or, if it has no id, a prefix. Its `prefix` is the earlier row that it continues.
- A position counts only the items, in the order of the input.
- A rank counts only the prefixes, in the pre-order of their tree. Rank 0 is the empty prefix.

Memory holds the index, which is every column but the text and the carried columns. Those two are read as needed.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..keys import Keys, keys_in
from ..message import Span
from ..request import Request
from ..streaming.tables import NO_COLUMNS, Cursor, StreamedTable, chunked
from ..study import SUPPORTING, UNASKABLE, Item
from .building import INDEX_SCHEMA, collect_rows
from .spans import SpanList

Positions = NDArray[np.intp] | Sequence[int]
CARRIED = "carried"
"""The name of an optional struct column, which holds the columns of a user's table that are repeated in the results.

A carried column named `id` has the input's ids in their own type. The results show it in place of the items' ids,
which are text.
"""
_ROWS_PER_READ = 1024
_SPAN_FIELD = pa.field("span", pa.large_list(pa.struct([("role", pa.string()), ("text", pa.large_string())])))
_SPAN_POSITION = 2
_STORED_SCHEMA = INDEX_SCHEMA.insert(_SPAN_POSITION, _SPAN_FIELD)


class ItemTable:
    """The items of a job, by position. They become Python objects only as they are read.

    Make one with `build`, or read a stored one with `store.items.read_items`.

    Args:
        index: The columns of `INDEX_SCHEMA`, with a row for each prefix and each item.
        load_spans: Returns the text of each row. It is not called until some text is needed.
        carried: The input's columns that the results repeat, with a row for each item.
        stored_at: The file that holds this table, if it has been stored.
    """

    def __init__(
        self,
        index: pa.Table,
        load_spans: Callable[[], SpanList],
        carried: StreamedTable = NO_COLUMNS,
        stored_at: Path | None = None,
    ) -> None:
        self.carried = carried
        self.stored_at = stored_at
        self._index = index.cast(INDEX_SCHEMA).combine_chunks()
        self._load_spans = load_spans

        is_item = self._index["id"].is_valid().to_numpy(zero_copy_only=False)
        self._item_rows = np.flatnonzero(is_item)
        """The row of each item, by position."""
        self._chains = self._find_chains(prefix_rows=np.flatnonzero(~is_item))
        """By a prefix's row, the rows of the prefixes that it continues and then its own. None is the empty prefix."""
        self._prefix_rows = sorted(self._chains, key=lambda row: self._chains[row])
        """The row of each prefix, by rank."""

    @classmethod
    def build(cls, source: Callable[[], Iterable[Item]], *, search: bool = False) -> Self:
        """Make a table of items.

        Args:
            source: Returns the items from the first one on. It may be called twice.
            search: Whether to look for shared prefixes beyond those that the items declare. They are always looked
                for if the first item declares none.

        Raises:
            UsageError: There are no items, or two have the same id.
        """
        index, spans = collect_rows(source, search=search)
        return cls(index, lambda: spans)

    def carrying(self, columns: StreamedTable) -> Self:
        """Return this table with these carried columns, which have a row for each item."""
        spans = self._spans
        if not columns.schema.names:
            return self
        return type(self)(self._index, lambda: spans, columns)

    # Facts about all the items

    def __len__(self) -> int:
        return len(self._item_rows)

    def ids(self) -> pa.Array:
        return self._item_column("id")

    def digests(self) -> Keys:
        """Return a hash of each item's id, request and data."""
        return keys_in(self._item_column("digest"))

    def settings(self) -> tuple[list[str], NDArray[np.int32]]:
        """Return the distinct settings as JSON texts, and for each item the index of its own among them."""
        column = self._item_column("settings")
        return column.dictionary.to_pylist(), column.indices.to_numpy()

    def values_of(self, setting: str) -> list[Any]:
        """Return one setting's value, or None, from each of the distinct settings.

        Items that cannot be asked are left out, unless there are no others.
        """
        texts, codes = self.settings()
        askable_codes = codes[~self._is_unaskable()]
        if len(askable_codes):
            texts = [texts[code] for code in np.unique(askable_codes)]

        values = []
        for text in texts:
            if f'"{setting}":' in text:  # Most texts lack the setting, and need not be parsed.
                values.append(json.loads(text).get(setting))
            else:
                values.append(None)
        return values

    def settings_differ(self) -> bool:
        """Return whether some items differ in a setting other than the number of their sample."""
        texts, _ = self.settings()
        distinct = set()
        for text in texts:
            settings = json.loads(text)
            settings.pop("sample", None)
            distinct.add(json.dumps(settings, sort_keys=True))
        return len(distinct) > 1

    def count_supporting(self) -> int:
        """Return how many of the first items only support the others, and so have no row in the results."""
        for position, (_, data) in enumerate(self.read_data(range(len(self)))):
            if SUPPORTING not in data:
                return position
        return len(self)

    # The tree of prefixes

    def ranks(self) -> NDArray[np.intp]:
        """Return the rank of each item's last prefix."""
        return self._ranks_of(self._item_column("prefix"))

    def parents(self) -> NDArray[np.intp]:
        """Return, for each rank, the rank of the prefix that this one continues."""
        parent_rows = self._index["prefix"].take(pa.array(self._prefix_rows, pa.int64()))
        return self._ranks_of(parent_rows)

    def grouped(self) -> NDArray[np.intp]:
        """Return the positions in an order that keeps a prefix's items together, with those of longer ones inside."""
        return self.ranks().argsort(kind="stable")

    def prefix_text(self, rank: int) -> str:
        """Return the text that a prefix adds to the one that it continues."""
        row = self._prefix_rows[rank]
        if row is None:
            return ""
        return _text_of(self._spans[row])

    def tail(self, position: int) -> str:
        """Return the text that follows an item's last prefix."""
        return _text_of(self._spans[self._item_rows.item(position)])

    # Reading items

    def read(self, positions: Positions) -> Iterator[Item]:
        """Yield the items at these positions."""

        @lru_cache(maxsize=256)
        def prefix_request(prefix_row: int, settings_json: str) -> Request:
            return Request.from_spans(self._prefix_spans(prefix_row), json.loads(settings_json))

        rows = self._read_index(positions, ["id", "prefix", "settings", "data"])
        for row, item_id, prefix_row, settings_json, data_json in rows:
            tail = self._spans[row]
            if prefix_row is None:
                request = Request.from_spans([tail], json.loads(settings_json))
            else:
                request = prefix_request(prefix_row, settings_json).continued(tail)

            data = {}
            if data_json != "{}":
                data = json.loads(data_json)
            yield Item(item_id, request, data)

    def read_spans(self, positions: Positions) -> Iterator[tuple[list[Span], Span]]:
        """Yield each item's prefixes and its tail."""
        for row, prefix_row in self._read_index(positions, ["prefix"]):
            yield self._prefix_spans(prefix_row), self._spans[row]

    def read_data(self, positions: Positions) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each item's id and data, without the cost of rebuilding its request. Equal data may be one object."""
        parse = lru_cache(maxsize=1024)(json.loads)
        for _, item_id, data_json in self._read_index(positions, ["id", "data"]):
            yield item_id, parse(data_json)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield every row with all its columns, in the form in which the table is stored."""
        carried_cursor = Cursor(self.carried)
        for rows in chunked(range(len(self._index)), size=self._spans.size_bytes):
            batch = self._stored_batch(rows)
            if self.carried.schema.names:
                # A prefix has no carried cells. It takes those of the next item, which are then masked.
                positions = self._item_rows.searchsorted(rows)
                yield from _with_carried(batch, carried_cursor.take(positions))
            else:
                yield batch

    @cached_property
    def _spans(self) -> SpanList:
        return self._load_spans()

    def _find_chains(self, prefix_rows: NDArray[np.intp]) -> dict[int | None, tuple[int, ...]]:
        chains: dict[int | None, tuple[int, ...]] = {None: ()}
        parent_rows = self._index["prefix"].take(prefix_rows).to_pylist()
        for row, parent_row in zip(prefix_rows.tolist(), parent_rows, strict=True):
            chains[row] = (*chains[parent_row], row)
        return chains

    def _prefix_spans(self, prefix_row: int | None) -> list[Span]:
        """Return the spans from the start of the conversation to the end of this prefix."""
        return [self._spans.prefix(row) for row in self._chains[prefix_row]]

    def _item_column(self, name: str) -> pa.Array:
        """Return a column of the index without the rows of prefixes."""
        return self._index[name].chunk(0).take(self._item_rows)

    def _is_unaskable(self) -> NDArray[np.bool_]:
        data = self._item_column("data")
        has_mark = pc.match_substring(data.dictionary, json.dumps(UNASKABLE))
        is_unaskable: NDArray[np.bool_] = has_mark.take(data.indices).to_numpy(zero_copy_only=False)
        return is_unaskable

    def _ranks_of(self, prefix_rows: pa.Array) -> NDArray[np.intp]:
        rows_by_rank = pa.array(self._prefix_rows, pa.int64())
        ranks: NDArray[np.intp] = pc.index_in(prefix_rows, rows_by_rank).to_numpy().astype(np.intp)
        return ranks

    def _read_index(self, positions: Positions, columns: list[str]) -> Iterator[tuple[Any, ...]]:
        """Yield, for each position, the item's row number and then its values in these columns."""
        for start in range(0, len(positions), _ROWS_PER_READ):
            rows = self._item_rows[np.asarray(positions[start : start + _ROWS_PER_READ])]
            values = [_values_in(self._index[name].chunk(0).take(rows)) for name in columns]
            yield from zip(rows.tolist(), *values, strict=True)

    def _stored_batch(self, rows: list[int]) -> pa.RecordBatch:
        """Return these consecutive rows of the index, with their text."""
        columns = []
        for column in self._index.columns:
            columns.append(trim_dictionary(column.chunk(0).slice(rows[0], len(rows))))
        spans = pa.array([self._spans[row] for row in rows], _SPAN_FIELD.type)
        columns.insert(_SPAN_POSITION, spans)
        return pa.record_batch(columns, schema=_STORED_SCHEMA)


def trim_dictionary(column: pa.Array) -> pa.Array:
    """Drop the unused values of a dictionary column, because Parquet writes the whole dictionary in each row group."""
    if not pa.types.is_dictionary(column.type):
        return column
    codes = column.indices.dictionary_encode()
    used_values = column.dictionary.take(codes.dictionary)
    return pa.DictionaryArray.from_arrays(codes.indices, used_values)


def _with_carried(batch: pa.RecordBatch, carried_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the batch in parts, each with the next of the carried batches as its `CARRIED` column."""
    start = 0
    for carried in carried_batches:
        part = batch.slice(start, len(carried))
        start += len(carried)
        is_prefix = part["id"].is_null()
        struct = pa.StructArray.from_arrays(carried.columns, fields=list(carried.schema), mask=is_prefix)
        yield part.append_column(CARRIED, struct)


def _values_in(column: pa.Array) -> Iterable[Any]:
    """Return a column's Python values. Each value of a dictionary is converted only once."""
    if not pa.types.is_dictionary(column.type):
        return list(column.to_pylist())

    @cache
    def value_of(code: int) -> Any:
        return column.dictionary[code].as_py()

    return map(value_of, column.indices.to_pylist())


def _text_of(span: Span) -> str:
    return "".join([piece.text for piece in span])
