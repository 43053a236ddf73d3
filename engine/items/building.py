"""Collects items into the rows of an item table, with a row for each distinct prefix."""

import json
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import pyarrow as pa

from ..errors import UsageError
from ..keys import digest
from ..message import Span
from ..request import Request
from ..study import SETUP, Item
from .prefixes import PrefixFinder
from .spans import SpanList, span_digest

_REPEATED_TEXT = pa.dictionary(pa.int32(), pa.large_string())
INDEX_SCHEMA = pa.schema(
    [
        ("id", pa.large_string()),  # Null in the row of a prefix.
        ("prefix", pa.int64()),  # The number of the earlier row that this one continues, if any.
        ("settings", _REPEATED_TEXT),  # The request's settings, as JSON.
        ("data", _REPEATED_TEXT),  # The item's data, as JSON.
        ("digest", pa.binary(32)),  # A hash of the item's id, request and data.
    ]
)
"""The columns of an item table that are held in memory."""
_TYPES_WHILE_BUILDING = [pa.large_string(), pa.int64(), pa.int32(), pa.int32(), pa.binary(32)]
"""The types of those columns until the end, when the codes of settings and data are joined to their dictionaries."""
_ROWS_PER_CHUNK = 1024


def collect_rows(source: Callable[[], Iterable[Item]], *, search: bool) -> tuple[pa.Table, SpanList]:
    """Read the items, and return the index of their table with the text of each of its rows.

    `source` is called a second time only if its items turn out to share more than they declare. `ItemTable.build`
    describes the arguments.
    """
    items = iter(source())
    first = next(items, None)
    if first is None:
        raise UsageError("There is nothing to ask: the input has no items.")
    if len(first.request.spans) == 1:
        search = True

    finder = PrefixFinder()
    builder = _RowBuilder()
    for item in chain([first], items):
        if search:
            finder.add(item.request)
        if not finder.has_found:
            builder.add(item, item.request)

    if finder.has_found:
        builder = _RowBuilder()
        for item in source():
            builder.add(item, finder.split(item.request))
    return builder.finish()


class _RowBuilder:
    """Appends the rows of items and their prefixes, and packs them into Arrow arrays as it goes."""

    def __init__(self) -> None:
        self._spans = SpanList()
        self._prefix_rows: dict[tuple[int | None, bytes], int] = {}
        """The row of each prefix, by the row that it continues and the digest of its text."""
        self._ids_by_sample: dict[tuple[int | None, str], set[str]] = {}
        """The ids seen so far. They are kept by sample and set-up, because the items of one row share their id."""
        self._settings_codes: dict[str, int] = {}
        self._data_codes: dict[str, int] = {}
        self._unpacked_rows: list[tuple[Any, ...]] = []
        self._column_chunks: list[list[pa.Array]] = [[] for _ in INDEX_SCHEMA]

    def add(self, item: Item, request: Request) -> None:
        """Add an item. `request` is the item's own, or the same request cut at more prefixes."""
        self._claim_id(item, request)

        *prefixes, tail = request.spans
        prefix_row = None
        for span in prefixes:
            prefix_row = self._row_of_prefix(span, parent_row=prefix_row)

        settings_code = self._settings_codes.setdefault(request.settings_json, len(self._settings_codes))
        data_code = self._data_codes.setdefault(json.dumps(item.data), len(self._data_codes))
        item_digest = digest({"id": item.id, "data": item.data}, request)
        self._append(tail, (item.id, prefix_row, settings_code, data_code, item_digest))

    def finish(self) -> tuple[pa.Table, SpanList]:
        """Return the index, and the text of each of its rows."""
        self._pack()
        self._ids_by_sample.clear()

        columns = {}
        for name, chunks in zip(INDEX_SCHEMA.names, self._column_chunks, strict=True):
            columns[name] = pa.concat_arrays(chunks)
        columns["settings"] = _with_dictionary(columns["settings"], self._settings_codes)
        columns["data"] = _with_dictionary(columns["data"], self._data_codes)
        return pa.table(columns, INDEX_SCHEMA), self._spans

    def _claim_id(self, item: Item, request: Request) -> None:
        sample = (request.sample, repr((item.data.get("sample"), item.data.get(SETUP))))
        ids = self._ids_by_sample.setdefault(sample, set())
        if item.id in ids:
            raise UsageError(f"Two items have the id {item.id!r}; give each its own.")
        ids.add(item.id)

    def _row_of_prefix(self, span: Span, parent_row: int | None) -> int:
        """Return the row of this prefix, and append one if the prefix is new."""
        key = (parent_row, span_digest(span))
        row = self._prefix_rows.get(key)
        if row is None:
            row = self._append(span, (None, parent_row, None, None, None))
            self._prefix_rows[key] = row
        return row

    def _append(self, span: Span, index_row: tuple[Any, ...]) -> int:
        """Append a row, whose values are in the order of `INDEX_SCHEMA`, and return its number."""
        if len(self._unpacked_rows) == _ROWS_PER_CHUNK:
            self._pack()
        self._unpacked_rows.append(index_row)
        return self._spans.append(span)

    def _pack(self) -> None:
        columns = zip(*self._unpacked_rows, strict=True)
        for chunks, values, arrow_type in zip(self._column_chunks, columns, _TYPES_WHILE_BUILDING, strict=True):
            chunks.append(pa.array(values, arrow_type))
        self._unpacked_rows = []


def _with_dictionary(codes: pa.Array, code_by_text: dict[str, int]) -> pa.DictionaryArray:
    texts = pa.array(list(code_by_text), pa.large_string())
    return pa.DictionaryArray.from_arrays(codes, texts)
