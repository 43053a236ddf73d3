"""Finds the header of a CSV file or a sheet, which may have a title above it, and puts cells under its names."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .cells import is_blank
from .records import InputRecord, InputTable, NeededColumns

log = logging.getLogger(__name__)

HEADER_ROWS = 30
"""How far down a header may stand."""


def count_filled(row: Iterable[Any]) -> int:
    """Return the number of cells that are not blank."""
    return len([cell for cell in row if not is_blank(cell)])


def find_header(rows: Sequence[Sequence[str]], needs: NeededColumns, prose_rows: Collection[int] = ()) -> int | None:
    """Return the index of the header among a table's first rows, or None if no row can be the header.

    A row with the needed names is not the header if it stands right under a row that is as wide as itself. It is then
    a row of data that happens to hold a column's name.

    Args:
        rows: The first rows.
        needs: The columns that the header must have.
        prose_rows: The indexes of the rows that look wide only because they are prose, such as a title with commas.
    """
    widths = [count_filled(row) for row in rows]
    candidates = []
    for index, row in enumerate(rows):
        is_under_wide_row = index > 0 and widths[index - 1] >= max(2, widths[index]) and index - 1 not in prose_rows
        if needs.met_by(row) and not is_under_wide_row:
            candidates.append(index)

    if not candidates:
        return None
    if len(candidates) > 1 and _is_title_of(candidates[0], candidates[1], widths):
        return candidates[1]
    return candidates[0]


def _is_title_of(upper: int, lower: int, widths: Sequence[int]) -> bool:
    """Return whether the upper row is a lone cell, with only blank rows between it and the wider lower row."""
    return widths[upper] == 1 and widths[lower] > 1 and not any(widths[upper + 1 : lower])


def explain_missing_header(readings: Iterable[Sequence[Sequence[str]]], needs: NeededColumns) -> tuple[int, str]:
    """Return the number of the row that was most likely meant as the header, and what it lacks.

    Args:
        readings: The table's first rows, in each way that they can be read, such as with each separator.
        needs: The columns that the header must have.
    """
    numbered_rows: list[tuple[int, Sequence[str]]] = []
    for rows in readings:
        numbered_rows.extend(enumerate(rows, start=1))

    def unlikeliness(numbered_row: tuple[int, Sequence[str]]) -> tuple[int, int, int]:
        number, row = numbered_row
        return needs.fewest_missing(row), -min(count_filled(row), 2), number

    numbered_rows.sort(key=unlikeliness)
    incomplete_rows = [(number, row) for number, row in numbered_rows if not needs.met_by(row)]
    number, names = incomplete_rows[0]

    problem = needs.describe_missing(names)
    if len(incomplete_rows) < len(numbered_rows):  # Some row has the names, but was taken for data.
        problem += ", and a header further down needs a blank row above it"
    return number, problem


class GridTable(InputTable):
    """A table whose rows are lists of cells under a header."""

    keeps_blank_rows = False

    def _set_header(self, number: int, names: Sequence[str], *, has_title: bool) -> None:
        """Take these names, from the row or line with this number, as the columns."""
        if has_title:
            log.info("%s has its header on %s %d; what stands above is not read.", self.name, self.unit, number)
        with self.at(number):
            self._keys = self._register_columns(names)

    def _make_record(self, number: int, values: Sequence[Any], fault: str | None = None) -> InputRecord:
        """Put a row's values under the header's keys. A filled cell under no name gets a column of its own."""
        cells = dict.fromkeys(filter(None, self._keys))
        for position, value in enumerate(values):
            if position < len(self._keys) and self._keys[position]:
                cells[self._keys[position]] = value
            elif not is_blank(value):
                cells[self._register_unnamed_column(position, self._keys)] = value
        return InputRecord(number, cells, fault)
