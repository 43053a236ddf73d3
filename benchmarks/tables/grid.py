"""Tables that are rows of cells under a header, which may have a title above it."""

import logging
from collections.abc import Sequence
from typing import Any

from .cells import is_blank
from .records import Needs, Record, Table

log = logging.getLogger(__name__)

HEADER_ROWS = 30
"""How far down a header may stand."""


def find_header(rows: Sequence[Sequence[str]], needs: Needs) -> int | None:
    widths = [sum(not is_blank(cell) for cell in row) for row in rows]
    found = [
        number
        for number, row in enumerate(rows)
        # Under two rows as wide as itself, it is data that happens to hold a column's name.
        if needs.met_by(row) and not (widths[number] > 1 and widths[:number][-2:] == [widths[number]] * 2)
    ]
    if found[1:] and widths[found[0]] == 1 < widths[found[1]] and not any(widths[found[0] + 1 : found[1]]):
        return found[1]  # The title is a column's name.
    return found[0] if found else None


def likeliest_header(rows: Sequence[Sequence[str]], needs: Needs) -> int:
    """For an error: the row with most of the needed columns, or else the first that is no title."""
    titles = [sum(not is_blank(cell) for cell in row) < 2 for row in rows]
    lacking = (number for number, row in enumerate(rows) if not needs.met_by(row))
    return min(lacking, key=lambda n: (needs.fewest_missing(rows[n]), titles[n], not any(rows[n])))


class Grid(Table):
    def _take_header(self, number: int, names: Sequence[str], *, titled: bool) -> None:
        if titled:
            log.info("%s has its header on %s %d; what stands above is not read.", self.name, self.unit, number)
        with self.at(number):
            self._keys = self._name_columns(names)

    def _record(self, number: int, values: Sequence[Any]) -> Record:
        cells = dict.fromkeys(filter(None, self._keys))
        for position, value in enumerate(values):
            if position < len(self._keys) and self._keys[position]:
                cells[self._keys[position]] = value
            elif not is_blank(value):
                cells[self._unnamed(position)] = value
        return Record(number, cells)

    def _unnamed(self, position: int) -> str:
        """Such as the index that pandas writes."""
        name = f"column_{position + 1}"
        while name in self._keys:
            name += "_"
        return self.spellings.setdefault(name, name)
