"""CSV and TSV, with whichever separator the header has."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

from .carrying import is_result
from .csv_rows import MISPLACED_QUOTE, CsvRow, read_rows, strict_reader
from .files import MAX_LINE_CHARS, NOT_TEXT, File
from .grid import HEADER_ROWS, Grid, find_header, missing_header
from .records import MissingColumnError, Needs, Record
from .writers import unguarded

log = logging.getLogger(__name__)

_ESCAPED_CELL = re.compile(r'(?:^|\t)"[^"\t]*(?:""[^"\t]*)+"(?:\t|$)')
_SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\udfff"
"""For a single column, in which a spreadsheet leaves other locales' separators unquoted. No text can hold it."""
_UNQUOTED_BREAK = "its last cell seems to go on in line {}; quote any text that holds a line break"
_DIGIT = re.compile(r"\d")


class Delimited(Grid):
    def __init__(self, file: File, needs: Needs, *, ragged: bool = False) -> None:
        """`ragged` lets a row leave out its last cells."""
        super().__init__(file.name, needs)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
        self._file, self._ragged = file, ragged
        self._line = self._row = 0
        """Where the row that is being read begins, as an editor and as a spreadsheet count."""
        top = [line for _, line in islice(file.marked_lines(), HEADER_ROWS)] or [""]
        views = {mark: [_first_row(top[start:], mark) for start in range(len(top))] for mark in _SEPARATORS}
        headers = ((mark, find_header(rows, needs, _prose(top, mark))) for mark, rows in views.items())
        if not (found := [(mark, at) for mark, at in headers if at is not None]):
            line, problem = missing_header(views.values(), needs)
            self._require_text(line, top)
            raise MissingColumnError(f"{self.place(line)}: {problem}")
        mark, self._above = max(found, key=lambda header: _likeness(views[header[0]][header[1]], header[1]))
        names = views[mark][self._above]
        self._require_text(self._above + 1, top)
        self._take_header(self._above + 1, names, titled=any(re.search(r"\w", line) for line in top[: self._above]))
        self._dialect: dict[str, Any] = {
            "delimiter": mark if names[1:] else _NO_SEPARATOR,
            "skipinitialspace": _is_spaced(top[self._above :], names, mark),
        }
        if self._dialect["delimiter"] == "\t" and self._has_bare_quotes():
            log.info("%s has one row on each line and does not quote its cells, so its quotes are text.", self.name)
            self._dialect["quoting"] = csv.QUOTE_NONE

    def place(self, number: int) -> str:
        return super().place(number) + (f" (row {self._row})" if number == self._line != self._row else "")

    def _require_text(self, header_line: int, top: Sequence[str]) -> None:
        if NOT_TEXT in top[header_line - 1]:
            raise self._file.error(header_line, self._file.not_text)

    def _records(self) -> Iterator[Record]:
        is_ours = is_result(self.spellings)
        for count, row in self._checked_rows():
            cells = row.cells
            if row.fault:
                cells = cells[: len(self._keys)]
            if is_ours:
                cells = list(map(unguarded, cells))
            self._line = row.line
            self._row = count
            yield self._record(row.line, cells, row.fault)

    def _checked_rows(self) -> Iterator[tuple[int, CsvRow]]:
        """The rows that hold data, as a spreadsheet counts them. Each waits for the next, which may be its end."""
        rows = enumerate(read_rows(self._file, self._above, self._dialect), start=self._above + 1)
        _, header = next(rows)
        waiting: tuple[int, CsvRow] | None = None
        for count, row in rows:
            repeats_header = len(row.cells) > 1 and row.cells == header.cells  # As in files that were joined.
            if repeats_header or not (row.fault or any(map(str.strip, row.cells))):
                continue
            row.fault = row.fault or self._width_fault(row.cells)
            if waiting:
                above = waiting[1]
                if row.fault and self._continues(above, row):
                    above.fault = _UNQUOTED_BREAK.format(row.line)
                yield waiting
            waiting = (count, row)
        if waiting:
            yield waiting

    def _continues(self, above: CsvRow, damaged: CsvRow) -> bool:
        """Whether the damaged row seems to be the rest of a cell that is needed, after a line break with no quotes.

        A row that only lacks some cells begins as the row above does, such as with an id.
        """
        if above.fault or above.ends_in_quote or len(damaged.cells) >= len(self._keys):
            return False
        needed = self.needs.keys_among(self._keys)
        if self._keys[-1] not in needed or self._keys[0] in needed:  # A first column of prose has no one look.
            return False
        return _look(above.cells[0]) != _look(damaged.cells[0])

    def _width_fault(self, cells: Sequence[str]) -> str | None:
        if any(map(str.strip, cells[len(self._keys) :])):
            return "it has more cells than the header; quote any text that holds the separator"
        if any(self._keys[len(cells) :]) and not self._ragged:
            return (
                f"it has {len(cells)} of the header's {len(self._keys)} cells; "
                "quote any text that holds a line break, and give empty cells their separators"
            )
        return None

    def _has_bare_quotes(self) -> bool:
        """Scripts write TSV with no quoting at all. Then each line with a quote is one whole row, and that is text."""
        below = islice(self._file.marked_lines(), self._above, None)
        if not all(self._is_whole_row(line) for _, line in below if '"' in line):
            return False
        for row in read_rows(self._file, self._above, self._dialect):
            if row.fault == MISPLACED_QUOTE or any("\n" in cell for cell in row.cells):
                return True
        return False

    def _is_whole_row(self, line: str) -> bool:
        return line.count("\t") == len(self._keys) - 1 and not _ESCAPED_CELL.search(line)


def _look(cell: str) -> tuple[bool, bool]:
    """Whether it has a digit, and whether it has several words. That tells most ids and dates from prose."""
    return bool(_DIGIT.search(cell)), " " in cell.strip()


def _likeness(names: Sequence[str], line: int) -> tuple[bool, int, int]:
    """A lone word may be a title. Of wider rows the first is the header, since a cell may hold a column's name too."""
    return sum(bool(name.strip()) for name in names) > 1, -line, len(names)


def _first_row(lines: Sequence[str], separator: str) -> list[str]:
    """A title may have any quotes in it, so each line is tried as a fresh start."""
    try:
        return list(next(strict_reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return lines[0].split(separator)


def _is_spaced(lines: Sequence[str], names: Sequence[str], separator: str) -> bool:
    """Whether it was typed with a space after every separator, which then belongs to no cell."""
    gap = f"{separator} "
    typed = len(names) > 1 and lines[0].replace('"', "") == gap.join(map(str.strip, names))
    return typed and all(gap in line for line in lines if separator in line)


def _prose(lines: Sequence[str], separator: str) -> set[int]:
    """The lines like `Tickets, week 3`, whose separators have a space after them where the next line's have none."""
    spaced = [line.count(separator) == line.count(f"{separator} ") for line in lines]
    return {number for number, (this, below) in enumerate(pairwise(spaced)) if this and not below}
