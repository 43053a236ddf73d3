"""Packs prompts and replies for the report's reply browser. `assets/browser.js` shows them.

The content is cut into gzipped pieces, which the page unpacks only when the reader opens them:

- A cell holds one model's rows that have the same value on every axis, such as one language and one prompt.
- A shelf holds the distinct spans of the prompts that begin with the same prefix. A row points to its spans, so a
  prefix that many rows share is stored once.
"""

import gzip
import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..items.table import ItemTable
from ..message import Message, Span
from .blocks import Browser
from .runs import RunData

_REPLY_CHARACTERS_PER_MODEL = 6_000_000
_REPLY_LIMITS = (8000, 4000, 2000, 1000, 500, 250)
"""Each reply is cut to the first of these numbers of characters that keeps its model within the total above."""
_MAX_PREFIX_CHARACTERS = 200_000
_MAX_TAIL_CHARACTERS = 40_000
_SHOWN_COLUMNS = ("id", "text", "status", "error", "predicted", "correct", "turn", "question")

_ShownSpan = tuple[tuple[str | None, str], ...]
"""A span of a prompt as (role, text) pieces. A piece with no role continues the message before it."""


def reply_browser(
    runs: Sequence[RunData], axes: Sequence[str], facts: Sequence[str], rows: int | None = None
) -> Browser:
    """Return a block in which the reader can look through prompts and replies.

    The rows of a conversation need two columns. `question` is the text that was asked in that row, and `turn` is how
    many of the item's first rows came before it in the prompt. The question of turn 0 continues the item's request.

    Args:
        runs: The runs on the page.
        axes: The columns by which the reader chooses rows, besides the model.
        facts: The columns to show beside each reply.
        rows: The number of each model's rows to include. By default, all.

    Example:
        >>> def page(runs):
        ...     browser = reply_browser(runs, ["language"], ["gold", "predicted"])
        ...     return Page("Sums", "", [], [], [Section("Replies", [browser])])
    """
    shelves = _Shelves()
    cells = []
    reply_limits = []
    for run in runs:
        for model in run.models:
            shown_rows = model.rows.slice(0, rows)
            reply_limit = _reply_limit(shown_rows["text"])
            reply_limits.append(reply_limit)

            items = run.folder.read_items(model.job.items, shown_rows["id"].to_pylist())
            prompts = shelves.add_prompts(items, shown_rows["id"])
            cells += _pack_cells(model.label, shown_rows, prompts, axes, facts, reply_limit)

    caption = (
        f"A reply of over {min(reply_limits):,} characters may lose its middle here, and so may a very long prompt; "
        "each cut is marked. results.parquet has every reply whole."
    )
    if rows:
        caption = f"The first {rows:,} rows of each model. {caption}"
    return Browser(caption, {"axes": ["model", *axes], "facts": facts, "cells": cells, "shelves": shelves.packed()})


# Prompts


@dataclass
class _Shelf:
    """The distinct spans of the prompts that begin with one prefix. They are much alike, and so compress well."""

    number: int
    position_by_span: dict[_ShownSpan, int] = field(default_factory=dict)

    def add(self, span: _ShownSpan) -> int:
        """Add a span unless it is here already, and return its position."""
        return self.position_by_span.setdefault(span, len(self.position_by_span))


class _Shelves:
    """All the prompts of a page."""

    def __init__(self) -> None:
        self._shelf_by_first_prefix: dict[_ShownSpan | None, _Shelf] = {}

    def add_prompts(self, items: ItemTable, ids: pa.ChunkedArray) -> list[list[int]]:
        """Add these items' prompts. Return, for each, the number of its shelf and then the positions of its spans."""
        shorten_prefix = lru_cache(maxsize=256)(partial(_shorten_span, max_characters=_MAX_PREFIX_CHARACTERS))
        item_positions = pc.index_in(ids.cast(pa.large_string()), items.ids()).to_numpy()

        prompts = []
        for prefixes, tail in items.read_spans(item_positions):
            spans = [shorten_prefix(prefix) for prefix in prefixes]
            shelf = self._shelf_for(spans)
            spans.append(_shorten_span(tail, _MAX_TAIL_CHARACTERS))
            prompts.append([shelf.number, *map(shelf.add, spans)])
        return prompts

    def _shelf_for(self, prefixes: Sequence[_ShownSpan]) -> _Shelf:
        first_prefix = prefixes[0] if prefixes else None
        if first_prefix not in self._shelf_by_first_prefix:
            self._shelf_by_first_prefix[first_prefix] = _Shelf(number=len(self._shelf_by_first_prefix))
        return self._shelf_by_first_prefix[first_prefix]

    def packed(self) -> list[str]:
        return [_pack(list(shelf.position_by_span)) for shelf in self._shelf_by_first_prefix.values()]


def _shorten_span(span: Span, max_characters: int) -> _ShownSpan:
    pieces = []
    for header, text in span:
        role = None
        if header:
            role = Message.from_header(header, "").role
        pieces.append((role, _shorten(text, max_characters)))
    return tuple(pieces)


# Replies


def _reply_limit(texts: pa.ChunkedArray) -> int:
    """Return the number of characters to which one model's replies are cut."""
    lengths = pc.utf8_length(texts).fill_null(0).to_numpy()
    for limit in _REPLY_LIMITS:
        if lengths.clip(max=limit).sum() <= _REPLY_CHARACTERS_PER_MODEL:
            return limit
    return _REPLY_LIMITS[-1]


def _pack_cells(
    model: str, rows: pa.Table, prompts: list[list[int]], axes: Sequence[str], facts: Sequence[str], reply_limit: int
) -> list[dict[str, Any]]:
    """Group one model's rows into cells, and pack each cell."""
    needed_columns = {*_SHOWN_COLUMNS, *axes, *facts}.intersection(rows.column_names)
    entries_by_cell: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row, prompt in zip(rows.select(list(needed_columns)).to_pylist(), prompts, strict=True):
        axis_values = [_axis_text(row[axis]) for axis in axes]
        entries = entries_by_cell.setdefault((model, *axis_values), [])
        entries.append(_entry(row, prompt, facts, reply_limit))
    return [{"values": values, "rows": _pack(entries)} for values, entries in entries_by_cell.items()]


def _entry(row: Mapping[str, Any], prompt: list[int], facts: Sequence[str], reply_limit: int) -> dict[str, Any]:
    """Return one row as the browser's script reads it."""
    paragraphs = []
    if row["text"]:
        paragraphs.append(row["text"])
    if row["error"]:
        paragraphs.append(f"[{row['error']}]")

    entry = {
        "id": row["id"],
        "outcome": _outcome(row),
        "text": _shorten("\n\n".join(paragraphs), reply_limit),
        "facts": [_shown_fact(row[name]) for name in facts],
        "prompt": prompt,
    }
    # Columns of the user's own may have these names too, so the question's type is checked.
    has_question = "question" in row and isinstance(row["question"], str | None)
    if has_question and row.get("turn") is not None:
        entry["turn"] = row["turn"]
        entry["question"] = _shorten(row["question"] or "", _MAX_TAIL_CHARACTERS)
    return entry


def _outcome(row: Mapping[str, Any]) -> str:
    if row["status"] != "ok":
        return str(row["status"]).removeprefix("context_")
    if row.get("correct") is None:
        return "answered"
    if "predicted" in row and row["predicted"] is None:
        return "unintelligible"
    if row["correct"]:
        return "correct"
    return "wrong"


def _axis_text(value: object) -> str:
    if value is None:
        return "none"
    return str(value)


def _shown_fact(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value


def _shorten(text: str, max_characters: int) -> str:
    """Cut out the middle of a text that is too long. The end is kept because the answer usually stands there."""
    if len(text) <= max_characters:
        return text
    half = max_characters // 2
    return f"{text[:half]}\n[… {len(text) - max_characters:,} characters left out …]\n{text[-half:]}"


def _pack(value: object) -> str:
    """Return a value as gzipped JSON in Base64. The same value always gives the same text."""
    as_json = json.dumps(value, separators=(",", ":"))
    compressed = gzip.compress(as_json.encode(), compresslevel=5, mtime=0)
    return b64encode(compressed).decode()
