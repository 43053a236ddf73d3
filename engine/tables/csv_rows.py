"""From the lines of a CSV file to its rows. Damage is kept to the row that has it, however many lines that takes."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .files import MAX_LINE_CHARS, NOT_TEXT, File

MISPLACED_QUOTE = 'a quote is misplaced; close each quoted cell, and write " in one as ""'
_MAX_DAMAGED_CELL_LINES = 200
"""How far below a misplaced quote the end of its cell is looked for."""


@dataclass(slots=True)
class CsvRow:
    line: int
    """The number of its first line."""
    cells: list[str]
    fault: str | None
    ends_in_quote: bool


def strict_reader(lines: Iterable[str], **dialect: Any) -> Any:
    return csv.reader((f"{line}\n" for line in lines), strict=True, **dialect)


def read_rows(file: File, skipped_lines: int, dialect: dict[str, Any]) -> Iterator[CsvRow]:
    """Every row below the skipped lines, blank ones included."""
    lines = _Lines(islice(file.marked_lines(), skipped_lines, None))
    reader = strict_reader(lines, **dialect)
    while True:
        lines.taken.clear()
        fault = None
        try:
            cells = next(reader, None)
        except csv.Error as error:
            number, first_line = lines.taken[0]
            if "limit" in str(error):
                problem = f"a cell is over {MAX_LINE_CHARS:,} characters long; split it, or close its quote"
                raise file.error(number, problem) from None
            lines.keep_first(_lines_of_damaged_row(lines.from_start_of_row(), dialect["delimiter"]))
            reader = strict_reader(lines, **dialect)
            cells = first_line.split(dialect["delimiter"])
            fault = MISPLACED_QUOTE
        if cells is None:
            return
        if any(NOT_TEXT in line for _, line in lines.taken):
            cells = [cell.replace(NOT_TEXT, "\N{REPLACEMENT CHARACTER}") for cell in cells]
            fault = file.not_text
        yield CsvRow(lines.taken[0][0], cells, fault, lines.taken[-1][1].endswith('"'))


def _lines_of_damaged_row(lines: Sequence[str], separator: str) -> int:
    """How many of these lines belong to a row that has a misplaced quote.

    If the first line leaves a cell open, the row runs to the line that closes it. A line that opens a cell of its own
    before that is another row, and so shows that the quote was never closed.
    """
    first = lines[0]
    if first.count('"') % 2 == 0 or first.endswith('"'):
        return 1
    mark = re.escape(separator)
    edge_of_cell = re.compile(rf'(?P<closing>(?<!{mark})"(?:{mark}|$))|(?:^|{mark})"')
    for count, line in enumerate(lines[1:], start=2):
        edge = edge_of_cell.search(line)
        if edge and not edge["closing"]:
            return 1
        if edge and line.count('"') % 2 == 1:
            return count
    return 1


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

    def from_start_of_row(self) -> list[str]:
        """The lines that a damaged row may span."""
        self.keep_first(0)
        return list(islice(self, _MAX_DAMAGED_CELL_LINES))

    def keep_first(self, count: int) -> None:
        """The other lines that were taken will be given again."""
        self._put_back.extendleft(reversed(self.taken[count:]))
        del self.taken[count:]
