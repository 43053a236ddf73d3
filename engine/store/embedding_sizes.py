"""Find the embeddings whose size differs from that of the same model's other embeddings.

A request that sets no `dimensions` does not say how long its vector must be, so one reply cannot be checked alone. The
rows are compared when the results are derived. The outcome therefore depends neither on the order in which the replies
arrived, nor on how many commands it took to get them.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable

from ..items.table import ItemTable
from ..request import EMBEDDINGS
from ..solving import Record


class EmbeddingSizes:
    """The sizes of the vectors that one hosted model gave for requests with no `dimensions`."""

    def __init__(self, items: ItemTable, read_rows: Callable[[], Iterable[list[Record] | None]]) -> None:
        """Count the sizes. `read_rows` gives each item's stored rows, and is called only if there are embeddings."""
        settings_texts, self._settings_codes = items.settings()
        self._leaves_size_open = [_leaves_size_open(text) for text in settings_texts]
        self._counts: Counter[int] = Counter()
        if not any(self._leaves_size_open):
            return

        for position, rows in enumerate(read_rows()):
            for row in rows or ():
                if not self._is_compared(position, row):
                    continue
                if row.get("route") is None:  # The model is local, and so has only one size.
                    return
                self._counts[_size_of(row)] += 1

    def checked(self, position: int, row: Record) -> Record:
        """Return this item's row, marked `unusable` unless its vector has the one commonest size."""
        if len(self._counts) < 2 or not self._is_compared(position, row):
            return row

        size = _size_of(row)
        other_size = max(self._counts.keys() - {size}, key=self._counts.__getitem__)
        if self._counts[size] > self._counts[other_size]:
            return row
        error = f"The embedding has {size:,} dimensions, but others from this model have {other_size:,}."
        return row | {"status": "unusable", "error": error}

    def _is_compared(self, position: int, row: Record) -> bool:
        return bool(row["status"] == "ok" and self._leaves_size_open[self._settings_codes[position]])


def _leaves_size_open(settings_json: str) -> bool:
    if EMBEDDINGS not in settings_json:  # This spares other runs the parsing of their settings.
        return False
    settings = json.loads(settings_json)
    return settings.get("endpoint") == EMBEDDINGS and not settings.get("dimensions")


def _size_of(row: Record) -> int:
    """Count the numbers without parsing them. The text of an `ok` row is a flat JSON array."""
    return int(row["text"].count(",")) + 1
