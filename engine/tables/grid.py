"""Tables that are rows of cells under a header, which may have a title above it."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .cells import is_blank
from .records import Needs, Record, Table

log = logging.getLogger(__name__)

HEADER_ROWS = 30
"""How far down a header may stand."""


def find_header(rows: Sequence[Sequence[str]], needs: Needs, prose: Collection[int] = ()) -> int | None:
    """Right under a row as wide as itself, a row is data that holds a column's name, unless that row is `prose`."""
    widths = [sum(not is_blank(cell) for cell in row) for row in rows]
    found = [
        number
        for number, row in enumerate(rows)
        if needs.met_by(row)
        and not (number and widths[number - 1] >= max(2, widths[number]) and number - 1 not in prose)
    ]
    if found[1:] and widths[found[0]] == 1 < widths[found[1]] and not any(widths[found[0] + 1 : found[1]]):
        return found[1]  # The title is a column's name.
    return found[0] if found else None


def missing_header(views: Iterable[Sequence[Sequence[str]]], needs: Needs) -> tuple[int, str]:
    """For an error: the likeliest header in any of these readings of the first rows, by number, and what it lacks."""

    def rank(entry: tuple[int, Sequence[str]]) -> tuple[object, ...]:
        filled = sum(not is_blank(cell) for cell in entry[1])
        return needs.fewest_missing(entry[1]), filled < 2, filled < 1, entry[0]

    rows = sorted((entry for view in views for entry in enumerate(view, start=1)), key=rank)
    number, names = next(entry for entry in rows if not needs.met_by(entry[1]))
    hint = ", and a header further down needs a blank row above it" if needs.met_by(rows[0][1]) else ""
    return number, needs.lacking(names) + hint


class Grid(Table):
    keeps_blank_rows = False

    def _take_header(self, number: int, names: Sequence[str], *, titled: bool) -> None:
        if titled:
            log.info("%s has its header on %s %d; what stands above is not read.", self.name, self.unit, number)
        with self.at(number):
            self._keys = self._name_columns(names)

    def _record(self, number: int, values: Sequence[Any], fault: str | None = None) -> Record:
        cells = dict.fromkeys(filter(None, self._keys))
        for position, value in enumerate(values):
            if position < len(self._keys) and self._keys[position]:
                cells[self._keys[position]] = value
            elif not is_blank(value):
                cells[self._unnamed(position, self._keys)] = value
        return Record(number, cells, fault)
