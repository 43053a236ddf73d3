"""CSV and TSV, with whichever separator the header has."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice, pairwise
from typing import Any

from .carrying import is_result
from .files import MAX_LINE_CHARS, NOT_TEXT, File
from .grid import HEADER_ROWS, Grid, find_header, missing_header
from .records import MissingColumnError, Needs, Record
from .writers import unguarded

log = logging.getLogger(__name__)

_ESCAPED_CELL = re.compile(r'(?:^|\t)"[^"\t]*(?:""[^"\t]*)+"(?:\t|$)')
_SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\udfff"
"""For a single column, in which a spreadsheet leaves other locales' separators unquoted. No text can hold it."""
_MISPLACED_QUOTE = 'a quote is misplaced; close each quoted cell, and write " in one as ""'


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
        lines = _Lines(islice(self._file.marked_lines(), self._above, None))
        reader = _reader(lines, **self._dialect)
        is_ours = is_result(self.spellings)
        for row in count(self._above + 1):
            lines.taken.clear()
            try:
                cells = next(reader, None)
                if cells is None:
                    return
                fault = self._width_fault(cells)
            except csv.Error as error:
                if "limit" in str(error):
                    problem = f"a cell is over {MAX_LINE_CHARS:,} characters long; split it, or close its quote"
                    raise self._file.error(lines.taken[0][0], problem) from None
                # An open quote takes in the rows below it, so only its own line is given up.
                lines.put_back_all_but_first()
                reader = _reader(lines, **self._dialect)
                cells = lines.taken[0][1].split(self._dialect["delimiter"])
                fault = _MISPLACED_QUOTE
            if any(NOT_TEXT in line for _, line in lines.taken):
                cells = [cell.replace(NOT_TEXT, "\N{REPLACEMENT CHARACTER}") for cell in cells]
                fault = self._file.not_text
            if fault:
                cells = cells[: len(self._keys)]
            if is_ours:
                cells = list(map(unguarded, cells))
            self._line = lines.taken[0][0]
            self._row = row
            if row > self._above + 1:
                yield self._record(self._line, cells, fault)

    def _width_fault(self, cells: Sequence[str]) -> str | None:
        if any(map(str.strip, cells[len(self._keys) :])):
            return "it has more cells than the header; quote any text that holds the separator"
        if any(self._keys[len(cells) :]) and any(map(str.strip, cells)) and not self._ragged:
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
        for record in self._records():
            if record.fault == _MISPLACED_QUOTE or any("\n" in cell for cell in record.cells.values() if cell):
                return True
        return False

    def _is_whole_row(self, line: str) -> bool:
        return line.count("\t") == len(self._keys) - 1 and not _ESCAPED_CELL.search(line)


class _Lines:
    """Gives lines to a CSV reader, and remembers those of the row that it is reading."""

    def __init__(self, numbered: Iterator[tuple[int, str]]) -> None:
        self.taken: list[tuple[int, str]] = []
        self._numbered = numbered
        self._put_back: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Iterator[str]:
        while True:
            entry = self._put_back.popleft() if self._put_back else next(self._numbered, None)
            if entry is None:
                return
            self.taken.append(entry)
            yield entry[1]

    def put_back_all_but_first(self) -> None:
        self._put_back.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _likeness(names: Sequence[str], line: int) -> tuple[bool, int, int]:
    """A lone word may be a title. Of wider rows the first is the header, since a cell may hold a column's name too."""
    return sum(bool(name.strip()) for name in names) > 1, -line, len(names)


def _reader(lines: Iterable[str], **dialect: Any) -> Any:
    return csv.reader((f"{line}\n" for line in lines), strict=True, **dialect)


def _first_row(lines: Sequence[str], separator: str) -> list[str]:
    """A title may have any quotes in it, so each line is tried as a fresh start."""
    try:
        return list(next(_reader(lines, delimiter=separator, skipinitialspace=True)))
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
