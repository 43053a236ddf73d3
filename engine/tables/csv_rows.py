"""Splits the lines of a CSV file into rows. Damage costs only the row that has it, however many lines that spans."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .files import MAX_LINE_CHARS, NOT_TEXT, InputFile

MISPLACED_QUOTE = 'a quote is misplaced; close each quoted cell, and write " in one as ""'
_MAX_DAMAGED_CELL_LINES = 200
"""How far below a misplaced quote to look for the end of its cell."""


@dataclass(slots=True)
class CsvRow:
    """One row of a CSV file, which may span several lines."""

    line: int
    """The number of its first line."""
    cells: list[str]
    fault: str | None
    """Why it is damaged, if it is."""
    ends_in_quote: bool


def strict_reader(lines: Iterable[str], **dialect: Any) -> Iterator[list[str]]:
    """Return a CSV reader that raises `csv.Error` for a misplaced quote. The lines come without their ends."""
    return csv.reader((f"{line}\n" for line in lines), strict=True, **dialect)


def read_csv_rows(file: InputFile, skipped_lines: int, dialect: dict[str, Any]) -> Iterator[CsvRow]:
    """Yield every row below the skipped lines, including blank ones. `dialect` holds the keywords of `csv.reader`."""
    separator = dialect["delimiter"]
    feed = _LineFeed(islice(file.marked_lines(), skipped_lines, None))
    reader = strict_reader(feed, **dialect)
    while True:
        feed.taken.clear()
        fault = None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            number, first_line = feed.taken[0]
            if "limit" in str(error):
                problem = f"a cell is over {MAX_LINE_CHARS:,} characters long; split it, or close its quote"
                raise file.error(number, problem) from None

            # Find where the damaged row ends, and start a new reader below it.
            damaged_lines = _count_damaged_lines(feed.reread_row(), separator)
            feed.put_back_all_but(damaged_lines)
            reader = strict_reader(feed, **dialect)
            cells = first_line.split(separator)
            fault = MISPLACED_QUOTE

        if any(NOT_TEXT in line for _, line in feed.taken):
            cells = [cell.replace(NOT_TEXT, "\N{REPLACEMENT CHARACTER}") for cell in cells]
            fault = file.encoding_fault

        first_number, _ = feed.taken[0]
        _, last_line = feed.taken[-1]
        yield CsvRow(first_number, cells, fault, last_line.endswith('"'))


def _count_damaged_lines(lines: Sequence[str], separator: str) -> int:
    """Return how many of these lines belong to the row that begins them, which has a misplaced quote.

    If the first line leaves a cell open, the row runs to the line that closes that cell. A line that opens a cell of
    its own before then is another row, which shows that the quote was never closed.
    """
    leaves_cell_open = lines[0].count('"') % 2 == 1 and not lines[0].endswith('"')
    if not leaves_cell_open:
        return 1

    mark = re.escape(separator)
    closing_quote = rf'(?<!{mark})"(?:{mark}|$)'
    opening_quote = rf'(?:^|{mark})"'
    edge_of_cell = re.compile(f"(?P<closing>{closing_quote})|{opening_quote}")
    for line_count, line in enumerate(lines[1:], start=2):
        edge = edge_of_cell.search(line)
        if edge is None:
            continue
        if not edge["closing"]:
            return 1
        if line.count('"') % 2 == 1:
            return line_count
    return 1


class _LineFeed:
    """Gives lines to a CSV reader, and remembers those of the current row so that they can be given again."""

    def __init__(self, numbered_lines: Iterator[tuple[int, str]]) -> None:
        self.taken: list[tuple[int, str]] = []
        """The numbered lines that were given since this list was last cleared."""
        self._numbered_lines = numbered_lines
        self._put_back: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Iterator[str]:
        while True:
            numbered_line: tuple[int, str] | None
            if self._put_back:
                numbered_line = self._put_back.popleft()
            else:
                numbered_line = next(self._numbered_lines, None)
            if numbered_line is None:
                return
            self.taken.append(numbered_line)
            yield numbered_line[1]

    def reread_row(self) -> list[str]:
        """Take the lines from the start of the current row again, as many as a damaged row may span."""
        self.put_back_all_but(0)
        return list(islice(self, _MAX_DAMAGED_CELL_LINES))

    def put_back_all_but(self, count: int) -> None:
        """Keep the first `count` of the taken lines. The others will be given again."""
        self._put_back.extendleft(reversed(self.taken[count:]))
        del self.taken[count:]
