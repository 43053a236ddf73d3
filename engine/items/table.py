"""A study's items as one table that holds each shared prefix once.

A row is an item or, if it has no id, a prefix. `prefix` is the number of the earlier row that this one continues.
Memory holds the index, which is every column but the text and the carried columns. Those two are read as needed.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import UsageError
from ..keys import Keys, digest, keys_in
from ..message import Span
from ..request import Request
from ..streaming.tables import NO_COLUMNS, Cursor, StreamedTable, chunked
from ..study import SUPPORTING, UNASKABLE, Item
from .prefixes import PrefixFinder
from .spans import Spans, span_digest

Positions = NDArray[np.intp] | Sequence[int]
CARRIED = "carried"
"""An optional struct: the columns of a user's table that go on into the results.

One named `id` has the input's ids in their own type. The results show it in place of the items' ids, which are text.
"""
_BATCH_ROWS = 1024
_REPEATED = pa.dictionary(pa.int32(), pa.large_string())
_SPAN = pa.field("span", pa.large_list(pa.struct([("role", pa.string()), ("text", pa.large_string())])))
INDEX = pa.schema(
    [
        ("id", pa.large_string()),
        ("prefix", pa.int64()),
        ("settings", _REPEATED),
        ("data", _REPEATED),
        ("digest", pa.binary(32)),
    ]
)
_SCHEMA = INDEX.insert(2, _SPAN)
_CODED = [pa.int32() if kind == _REPEATED else kind for kind in INDEX.types]


class ItemTable:
    """Items by position in the input. They become Python objects only as they are read.

    A prefix's rank is its pre-order index in the tree of prefixes. Rank 0 is the empty prefix.
    """

    def __init__(
        self,
        index: pa.Table,
        load_spans: Callable[[], Spans],
        carried: StreamedTable = NO_COLUMNS,
        stored_at: Path | None = None,
    ) -> None:
        """`load_spans` gives each row's text, and is not called until some is needed. `carried` has a row an item."""
        self._index, self._load_spans = index.cast(INDEX).combine_chunks(), load_spans
        self.carried, self.stored_at = carried, stored_at
        is_item = self._index["id"].is_valid().to_numpy(zero_copy_only=False)
        self._item_rows, prefix_rows = np.flatnonzero(is_item), np.flatnonzero(~is_item)
        self._paths: dict[int | None, tuple[int, ...]] = {None: ()}
        """By a prefix's row, the rows of the prefixes that it continues and then its own."""
        for row, parent in zip(prefix_rows.tolist(), self._index["prefix"].take(prefix_rows).to_pylist(), strict=True):
            self._paths[row] = (*self._paths[parent], row)
        self._ranked = sorted(self._paths, key=self._paths.__getitem__)

    @classmethod
    def build(cls, source: Callable[[], Iterable[Item]], *, search: bool = False) -> Self:
        """With `search`, or if the first item declares none, prefixes are sought, and `source` may be read twice."""
        index, spans = _collect(source, search=search).finish()
        return cls(index, lambda: spans)

    def carrying(self, columns: StreamedTable) -> Self:
        """This table with a row of these carried columns for each item."""
        spans = self._spans
        return type(self)(self._index, lambda: spans, columns) if columns.schema.names else self

    def values_of(self, setting: str) -> list[Any]:
        """A setting's value, or None, in each of the distinct settings of the items that can be asked."""
        texts, codes = self.settings()
        data = self._column("data")
        is_unaskable = pc.match_substring(data.dictionary, json.dumps(UNASKABLE)).take(data.indices)
        asked_codes = codes[~is_unaskable.to_numpy(zero_copy_only=False)]
        if len(asked_codes):
            texts = [texts[code] for code in np.unique(asked_codes)]
        return [json.loads(text).get(setting) if f'"{setting}":' in text else None for text in texts]

    def settings_differ(self) -> bool:
        """Apart from the numbers of their samples."""
        return len({repr(sorted((json.loads(text) | {"sample": 0}).items())) for text in self.settings()[0]}) > 1

    def __len__(self) -> int:
        return len(self._item_rows)

    def ids(self) -> pa.Array:
        return self._column("id")

    def count_supporting(self) -> int:
        """How many of the first items only support the others, and have no row in the results."""
        for position, (_, data) in enumerate(self.read_data(range(len(self)))):
            if SUPPORTING not in data:
                return position
        return len(self)

    def digests(self) -> Keys:
        """What each item is, as a hash of its id, request and data."""
        return keys_in(self._column("digest"))

    def tail(self, position: int) -> str:
        """The text that follows an item's last prefix."""
        return _text(self._spans[self._item_rows.item(position)])

    def settings(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct settings as JSON, and which each item has."""
        column = self._column("settings")
        return column.dictionary.to_pylist(), column.indices.to_numpy()

    def ranks(self) -> NDArray[np.intp]:
        """The rank of each item's last prefix."""
        return self._ranks_of(self._column("prefix"))

    def parents(self) -> NDArray[np.intp]:
        """By rank, the rank of the prefix that this one continues."""
        return self._ranks_of(self._index["prefix"].take(pa.array(self._ranked, pa.int64())))

    def prefix_text(self, rank: int) -> str:
        """What a prefix adds to the one that it continues."""
        row = self._ranked[rank]
        return "" if row is None else _text(self._spans[row])

    def grouped(self) -> NDArray[np.intp]:
        """Positions in an order that keeps the items of a prefix together, and nested prefixes inside theirs."""
        return self.ranks().argsort(kind="stable")

    def read(self, positions: Positions) -> Iterator[Item]:
        @lru_cache(maxsize=256)
        def opening(prefix: int, settings: str) -> Request:
            return Request.from_spans(self._chain(prefix), json.loads(settings))

        for row, name, prefix, settings, data in self._take(positions, ["id", "prefix", "settings", "data"]):
            if prefix is None:
                request = Request.from_spans([self._spans[row]], json.loads(settings))
            else:
                request = opening(prefix, settings).continued(self._spans[row])
            yield Item(name, request, {} if data == "{}" else json.loads(data))

    def read_spans(self, positions: Positions) -> Iterator[tuple[list[Span], Span]]:
        """Each item's prefixes and its tail."""
        return ((self._chain(prefix), self._spans[row]) for row, prefix in self._take(positions, ["prefix"]))

    def read_data(self, positions: Positions) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each item's id and data, without the cost of rebuilding its request. Equal data is one object."""
        parsed = lru_cache(maxsize=1024)(json.loads)
        return ((name, parsed(data)) for _, name, data in self._take(positions, ["id", "data"]))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every row with all its columns, as it is stored."""
        carried = Cursor(self.carried)
        for rows in chunked(range(len(self._index)), self._spans.size_bytes):
            columns = [compacted(column.chunk(0).slice(rows[0], len(rows))) for column in self._index.columns]
            columns.insert(
                _SCHEMA.get_field_index(_SPAN.name), pa.array([self._spans[row] for row in rows], _SPAN.type)
            )
            batch = pa.record_batch(columns, schema=_SCHEMA)
            if not self.carried.schema.names:
                yield batch
                continue
            for cells in carried.take(self._item_rows.searchsorted(rows)):  # A prefix takes its next item's, masked.
                part, batch = batch[: len(cells)], batch[len(cells) :]
                struct = pa.StructArray.from_arrays(cells.columns, fields=list(cells.schema), mask=part["id"].is_null())
                yield part.append_column(CARRIED, struct)

    @cached_property
    def _spans(self) -> Spans:
        return self._load_spans()

    def _chain(self, prefix: int | None) -> list[Span]:
        return list(map(self._spans.shared, self._paths[prefix]))

    def _column(self, name: str) -> pa.Array:
        return self._index[name].chunk(0).take(self._item_rows)

    def _ranks_of(self, prefixes: pa.Array) -> NDArray[np.intp]:
        ranks: NDArray[np.intp] = pc.index_in(prefixes, pa.array(self._ranked, pa.int64())).to_numpy().astype(np.intp)
        return ranks

    def _take(self, positions: Positions, columns: list[str]) -> Iterator[tuple[Any, ...]]:
        """Each item's row number, and then its values in these columns."""
        for start in range(0, len(positions), _BATCH_ROWS):
            rows = self._item_rows[np.asarray(positions[start : start + _BATCH_ROWS])]
            values = (_values(self._index[name].chunk(0).take(rows)) for name in columns)
            yield from zip(rows.tolist(), *values, strict=True)


def _values(column: pa.Array) -> Iterable[Any]:
    if pa.types.is_dictionary(column.type):
        return map(cache(lambda code: column.dictionary[code].as_py()), column.indices.to_pylist())
    return list(column.to_pylist())


def compacted(column: pa.Array) -> pa.Array:
    """A dictionary with only the values in use, since Parquet writes it whole in every row group."""
    if not pa.types.is_dictionary(column.type):
        return column
    codes = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(codes.indices, column.dictionary.take(codes.dictionary))


def _text(span: Span) -> str:
    return "".join([text for _, text in span])


def _collect(source: Callable[[], Iterable[Item]], *, search: bool) -> "_Rows":
    """`source` is read a second time only if its items turn out to share more than they declare."""
    rest = iter(source())
    if (first := next(rest, None)) is None:
        raise UsageError("There is nothing to ask: the input has no items.")
    finder, rows = PrefixFinder(), _Rows()
    search = search or len(first.request.spans) == 1
    for item in chain([first], rest):
        if search:
            finder.add(item.request)
        if not finder.has_found:
            rows.add(item, item.request)
    if finder.has_found:
        rows = _Rows()
        for item in source():
            rows.add(item, finder.split(item.request))
    return rows


class _Rows:
    def __init__(self) -> None:
        self._prefix_rows: dict[tuple[int | None, bytes], int] = {}
        self._ids: dict[tuple[int | None, str], set[str]] = {}
        """The ids seen, by sample number, since repeated draws share their id."""
        self._settings: dict[str, int] = {}
        self._data: dict[str, int] = {}
        self._spans, self._count = Spans(), 0
        self._loose: list[tuple[Any, ...]] = []
        self._chunks: list[list[pa.Array]] = []

    def add(self, item: Item, request: Request) -> None:
        if item.id in (ids := self._ids.setdefault((request.sample, repr(item.data.get("sample"))), set())):
            raise UsageError(f"Two items have the id {item.id!r}; give each its own.")
        ids.add(item.id)
        *spans, tail = request.spans
        prefix = None
        for span in spans:
            parent, prefix = prefix, self._prefix_rows.setdefault((prefix, span_digest(span)), self._count)
            if prefix == self._count:
                self._append(span, (None, parent, None, None, None))
        settings = self._settings.setdefault(request.settings_json, len(self._settings))
        data = self._data.setdefault(json.dumps(item.data), len(self._data))
        self._append(tail, (item.id, prefix, settings, data, digest({"id": item.id, "data": item.data}, request)))

    def finish(self) -> tuple[pa.Table, Spans]:
        """The index, and each row's text."""
        self._pack()
        self._ids.clear()
        columns = dict(zip(INDEX.names, map(pa.concat_arrays, zip(*self._chunks, strict=True)), strict=True))
        for name, texts in (("settings", self._settings), ("data", self._data)):
            columns[name] = pa.DictionaryArray.from_arrays(columns[name], pa.array(list(texts), pa.large_string()))
        return pa.table(columns, INDEX), self._spans

    def _append(self, span: Span, row: tuple[Any, ...]) -> None:
        if len(self._loose) == _BATCH_ROWS:
            self._pack()
        self._spans.append(span)
        self._loose.append(row)
        self._count += 1

    def _pack(self) -> None:
        self._chunks.append(list(map(pa.array, zip(*self._loose, strict=True), _CODED)))
        self._loose = []
