"""A study's items as one Arrow table that holds each shared prefix once."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import UsageError
from ..keys import Keys, digest, keys_in
from ..request import Piece, Request, Span
from ..study import Item
from .prefixes import PrefixFinder

Positions = NDArray[np.intp] | Sequence[int]
_CARRIED = "carried"
"""An optional struct: the columns of a user's table that go on into the results."""
_BATCH_ROWS = 1024
_REPEATED = pa.dictionary(pa.int32(), pa.large_string())
SCHEMA = pa.schema(
    [
        ("id", pa.large_string()),
        ("prefix", pa.int64()),
        ("span", pa.large_list(pa.struct([("role", pa.string()), ("text", pa.large_string())]))),
        ("settings", _REPEATED),
        ("data", _REPEATED),
        ("digest", pa.binary(32)),
    ]
)
_CODED = [pa.int32() if kind == _REPEATED else kind for kind in SCHEMA.types]


class ItemTable:
    """Items by position in the input. They become Python objects only a batch at a time.

    A prefix's rank is its pre-order index in the tree of prefixes. Rank 0 is the empty prefix.
    """

    def __init__(self, table: pa.Table, stored_at: Path | None = None) -> None:
        schema = pa.schema([*SCHEMA, *(field for field in table.schema if field.name == _CARRIED)])
        self.table = table.cast(schema).combine_chunks()  # Parquet renames list fields, which would change its hash.
        self.stored_at = stored_at
        is_item = self.table["id"].is_valid().to_numpy(zero_copy_only=False)
        self._item_rows, prefix_rows = np.flatnonzero(is_item), np.flatnonzero(~is_item)
        self._chains: dict[int | None, tuple[Span, ...]] = {None: ()}
        paths: dict[int | None, tuple[int, ...]] = {None: ()}
        prefixes = self._take_rows(prefix_rows, ["prefix", "span"])
        for number, (parent, pieces) in zip(prefix_rows.tolist(), prefixes, strict=True):
            self._chains[number] = (*self._chains[parent], _span(pieces))
            paths[number] = (*paths[parent], number)
        self._ranked = sorted(paths, key=paths.__getitem__)

    @classmethod
    def build(cls, source: Callable[[], Iterable[Item]], *, search: bool = False) -> Self:
        """With `search`, or if the first item declares none, prefixes are sought, and `source` may be read twice."""
        return cls(collect(source, search=search))

    def carrying(self, columns: pa.Table) -> Self:
        """This table with a row of these carried columns for each item."""
        if not columns.num_columns:
            return self
        places = np.full(len(self.table), -1)
        places[self._item_rows] = np.arange(len(columns))
        carried = columns.take(pa.array(places, mask=places < 0)).to_struct_array()
        return type(self)(self.table.append_column(_CARRIED, carried))

    def carried(self, positions: Positions) -> pa.Table:
        if _CARRIED not in self.table.column_names:
            return pa.table({})
        return pa.Table.from_struct_array(self.table[_CARRIED].take(self._item_rows[np.asarray(positions, np.intp)]))

    def schemas(self) -> set[str]:
        """The JSON Schemas of the items' requests."""
        return {json.loads(text)["json_schema"] for text in self.settings()[0] if '"json_schema":' in text}

    def has_choices(self) -> bool:
        return any('"choices":' in text and "choices" in json.loads(text) for text in self.settings()[0])

    def __len__(self) -> int:
        return len(self._item_rows)

    def ids(self) -> pa.Array:
        return self._column("id")

    def digests(self) -> Keys:
        """What each item is, as a hash of its id, request and data."""
        return keys_in(self._column("digest"))

    def tails(self) -> pa.Array:
        """The text that follows each item's last prefix."""
        spans = self.table["span"].chunk(0)
        pieces = pa.LargeListArray.from_arrays(spans.offsets, spans.values.field("text"))
        return pc.binary_join(pieces, pa.scalar("", pa.large_string())).take(self._item_rows)

    def settings(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct settings as JSON, and which each item has."""
        column = self._column("settings")
        return column.dictionary.to_pylist(), column.indices.to_numpy()

    def ranks(self) -> NDArray[np.intp]:
        """The rank of each item's last prefix."""
        return self._ranks_of(self._column("prefix"))

    def parents(self) -> NDArray[np.intp]:
        """By rank, the rank of the prefix that this one continues."""
        return self._ranks_of(self.table["prefix"].take(pa.array(self._ranked, pa.int64())))

    def prefix_texts(self) -> list[str]:
        """By rank, what each adds to the one that it continues."""
        return ["".join(text for span in self._chains[row][-1:] for _, text in span) for row in self._ranked]

    def grouped(self) -> NDArray[np.intp]:
        """Positions in an order that keeps the items of a prefix together, and nested prefixes inside theirs."""
        return self.ranks().argsort(kind="stable")

    def read(self, positions: Positions) -> Iterator[Item]:
        @lru_cache(maxsize=256)
        def opening(prefix: int, settings: str) -> Request:
            return Request.from_spans(self._chains[prefix], json.loads(settings))

        for name, prefix, pieces, settings, data in self._take(positions, ["id", "prefix", "span", "settings", "data"]):
            if prefix is None:
                request = Request.from_spans([_span(pieces)], json.loads(settings))
            else:
                request = opening(prefix, settings).continued(_span(pieces))
            yield Item(name, request, {} if data == "{}" else json.loads(data))

    def read_data(self, positions: Positions) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each item's id and data, without the cost of rebuilding its request. Equal data is one object."""
        parsed = lru_cache(maxsize=1024)(json.loads)
        return ((name, parsed(data)) for name, data in self._take(positions, ["id", "data"]))

    def _column(self, name: str) -> pa.Array:
        return self.table[name].chunk(0).take(self._item_rows)

    def _ranks_of(self, prefixes: pa.Array) -> NDArray[np.intp]:
        ranks: NDArray[np.intp] = pc.index_in(prefixes, pa.array(self._ranked, pa.int64())).to_numpy().astype(np.intp)
        return ranks

    def _take(self, positions: Positions, columns: list[str]) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(positions), _BATCH_ROWS):
            yield from self._take_rows(self._item_rows[np.asarray(positions[start : start + _BATCH_ROWS])], columns)

    def _take_rows(self, rows: NDArray[np.intp], columns: list[str]) -> Iterator[tuple[Any, ...]]:
        return zip(*(_values(self.table[name].chunk(0).take(rows)) for name in columns), strict=True)


def _values(column: pa.Array) -> Iterable[Any]:
    if pa.types.is_dictionary(column.type):
        return map(cache(lambda code: column.dictionary[code].as_py()), column.indices.to_pylist())
    return list(column.to_pylist())


def _span(pieces: list[dict[str, Any]]) -> Span:
    return tuple([Piece(piece["role"], piece["text"]) for piece in pieces])


# A row is an item or, if it has no id, a prefix. `prefix` is the number of the earlier row that this one continues.


def collect(source: Callable[[], Iterable[Item]], *, search: bool) -> pa.Table:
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
    return rows.table()


class _Rows:
    def __init__(self) -> None:
        self._prefix_rows: dict[tuple[int | None, Span], int] = {}
        self._ids: dict[int | None, set[str]] = {}
        """The ids seen, by sample number, since repeated draws share their id."""
        self._settings: dict[str, int] = {}
        self._data: dict[str, int] = {}
        self._count = 0
        self._loose: list[tuple[Any, ...]] = []
        self._chunks: list[list[pa.Array]] = []

    def add(self, item: Item, request: Request) -> None:
        if item.id in (ids := self._ids.setdefault(request.sample, set())):
            raise UsageError(f"Two items have the id {item.id!r}; give each its own.")
        ids.add(item.id)
        *spans, tail = request.spans
        prefix = None
        for span in spans:
            parent, prefix = prefix, self._prefix_rows.setdefault((prefix, span), self._count)
            if prefix == self._count:
                self._append((None, parent, span, None, None, None))
        settings = self._settings.setdefault(request.settings_json, len(self._settings))
        data = self._data.setdefault(json.dumps(item.data), len(self._data))
        self._append((item.id, prefix, tail, settings, data, digest({"id": item.id, "data": item.data}, request)))

    def table(self) -> pa.Table:
        self._pack()
        self._ids.clear()
        columns = dict(zip(SCHEMA.names, map(pa.concat_arrays, zip(*self._chunks, strict=True)), strict=True))
        for name, texts in (("settings", self._settings), ("data", self._data)):
            columns[name] = pa.DictionaryArray.from_arrays(columns[name], pa.array(list(texts), pa.large_string()))
        return pa.table(columns, SCHEMA)

    def _append(self, row: tuple[Any, ...]) -> None:
        if len(self._loose) == _BATCH_ROWS:
            self._pack()
        self._loose.append(row)
        self._count += 1

    def _pack(self) -> None:
        self._chunks.append(list(map(pa.array, zip(*self._loose, strict=True), _CODED)))
        self._loose = []
