"""From a stream of items to their table, in which prefixes, settings and data that many have are held once."""

import json
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import pyarrow as pa

from .errors import UsageError
from .keys import digest
from .prefixes import PrefixFinder
from .request import Request, Span
from .study import Item

_REPEATED = pa.dictionary(pa.int32(), pa.large_string())
# A row is an item or, if it has no id, a prefix. `prefix` is the number of the earlier row that this one continues.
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
_BATCH_ROWS = 1024


def collect(source: Callable[[], Iterable[Item]], *, search: bool) -> pa.Table:
    """`source` is read a second time only if its items turn out to share more than they mark."""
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
            rows.add(item, finder.mark(item.request))
    return rows.table()


class _Rows:
    def __init__(self) -> None:
        self._prefix_rows: dict[tuple[int | None, Span], int] = {}
        self._ids: dict[int | None, set[str]] = {}
        """By sample number, since repeated draws share their id."""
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
