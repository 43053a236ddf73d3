"""Reads CSV and TSV files. The separator is the one with which the header has the needed columns."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .csv_rows import MISPLACED_QUOTE, CsvRow, read_csv_rows, strict_reader
from .files import MAX_LINE_CHARS, NOT_TEXT, InputFile
from .grid import HEADER_ROWS, GridTable, count_filled, explain_missing_header, find_header
from .records import InputRecord, MissingColumnError, NeededColumns
from .run_results import is_result
from .writers import remove_formula_guard

log = logging.getLogger(__name__)

_SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\udfff"
"""The separator of a file with one column, in which a spreadsheet may leave commas unquoted. No text can hold it."""
_QUOTED_TSV_CELL = re.compile(r'(?:^|\t)"[^"\t]*(?:""[^"\t]*)+"(?:\t|$)')
"""A quoted cell with a doubled quote inside. Only a program that quotes its cells writes one."""
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class _Header:
    """A line that has the needed columns when it is read with one of the separators."""

    separator: str
    lines_above: int
    names: list[str]

    def likelihood(self) -> tuple[bool, int, int]:
        """Return a key that is highest for the true header.

        A lone word may be a title, so wider rows come first. Among those the highest wins, because a cell further down
        may hold a column's name too.
        """
        return count_filled(self.names) > 1, -self.lines_above, len(self.names)


class DelimitedTable(GridTable):
    """A CSV or TSV file.

    Args:
        file: The file.
        needs: The columns that its header must have.
        ragged: Whether a row may leave out its last cells.
    """

    def __init__(self, file: InputFile, needs: NeededColumns, *, ragged: bool = False) -> None:
        super().__init__(file.name, needs)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
        self._file = file
        self._is_ragged = ragged
        self._current_line = 0
        """The line on which the row that is being read begins, as an editor counts."""
        self._current_row = 0
        """The number of the same row, as a spreadsheet counts."""

        first_lines = [line for _, line in islice(file.marked_lines(), HEADER_ROWS)] or [""]
        header = self._find_header(first_lines)
        self._lines_above = header.lines_above
        has_title = any(re.search(r"\w", line) for line in first_lines[: header.lines_above])
        self._set_header(header.lines_above + 1, header.names, has_title=has_title)

        self._dialect = _dialect_for(header, first_lines)
        if self._dialect["delimiter"] == "\t" and self._has_unquoted_cells():
            log.info("%s has one row on each line and does not quote its cells, so its quotes are text.", self.name)
            self._dialect["quoting"] = csv.QUOTE_NONE

    def place(self, number: int) -> str:
        """Name a line, and also its row if a spreadsheet would show another number."""
        place = super().place(number)
        if number == self._current_line and number != self._current_row:
            return f"{place} (row {self._current_row})"
        return place

    def _find_header(self, first_lines: Sequence[str]) -> _Header:
        """Read the first lines with each separator, and return the likeliest header."""
        readings = []
        headers = []
        for separator in _SEPARATORS:
            rows = [_first_row(first_lines[start:], separator) for start in range(len(first_lines))]
            readings.append(rows)
            index = find_header(rows, self.needs, _find_prose(first_lines, separator))
            if index is not None:
                headers.append(_Header(separator, index, rows[index]))

        if not headers:
            line_number, problem = explain_missing_header(readings, self.needs)
            self._check_is_text(line_number, first_lines)
            raise MissingColumnError(f"{self.place(line_number)}: {problem}")

        header = max(headers, key=_Header.likelihood)
        self._check_is_text(header.lines_above + 1, first_lines)
        return header

    def _check_is_text(self, line_number: int, first_lines: Sequence[str]) -> None:
        if NOT_TEXT in first_lines[line_number - 1]:
            raise self._file.error(line_number, self._file.encoding_fault)

    def _has_unquoted_cells(self) -> bool:
        """Return whether this is TSV as scripts write it, with no quoting at all.

        In such a file every line that has a quote is one whole row, and reading the quotes as CSV's would break a row.
        """
        for _, line in islice(self._file.marked_lines(), self._lines_above, None):
            if '"' in line and not self._is_whole_unquoted_row(line):
                return False

        for row in read_csv_rows(self._file, self._lines_above, self._dialect):
            if row.fault == MISPLACED_QUOTE or any("\n" in cell for cell in row.cells):
                return True
        return False

    def _is_whole_unquoted_row(self, line: str) -> bool:
        return line.count("\t") == len(self._keys) - 1 and not _QUOTED_TSV_CELL.search(line)

    def _read_rows(self) -> Iterator[InputRecord]:
        is_exported_run = is_result(self.spellings)
        for row_number, row in self._checked_rows():
            cells = row.cells
            if row.fault:
                cells = cells[: len(self._keys)]
            if is_exported_run:
                cells = [remove_formula_guard(cell) for cell in cells]

            self._current_line = row.line
            self._current_row = row_number
            yield self._make_record(row.line, cells, row.fault)

    def _checked_rows(self) -> Iterator[tuple[int, CsvRow]]:
        """Yield the rows that hold data, with their faults, each with its number as a spreadsheet counts.

        A row is held back until the next one has been read, because that may turn out to be the rest of its last cell.
        """
        rows = enumerate(read_csv_rows(self._file, self._lines_above, self._dialect), start=self._lines_above + 1)
        _, header = next(rows)

        held_row = None
        held_number = 0
        for row_number, row in rows:
            repeats_header = len(row.cells) > 1 and row.cells == header.cells  # As in files that were joined.
            is_empty = not row.fault and not any(map(str.strip, row.cells))
            if repeats_header or is_empty:
                continue

            row.fault = row.fault or self._width_fault(row.cells)
            if held_row is not None:
                if row.fault and self._is_continuation(held_row, row):
                    held_row.fault = (
                        f"its last cell seems to go on in line {row.line}; quote any text that holds a line break"
                    )
                yield held_number, held_row
            held_row = row
            held_number = row_number

        if held_row is not None:
            yield held_number, held_row

    def _width_fault(self, cells: Sequence[str]) -> str | None:
        """Return what is wrong with the number of a row's cells, if anything."""
        extra_cells = cells[len(self._keys) :]
        if any(map(str.strip, extra_cells)):
            return "it has more cells than the header; quote any text that holds the separator"

        missing_keys = self._keys[len(cells) :]
        if any(missing_keys) and not self._is_ragged:
            return (
                f"it has {len(cells)} of the header's {len(self._keys)} cells; "
                "quote any text that holds a line break, and give empty cells their separators"
            )
        return None

    def _is_continuation(self, above: CsvRow, damaged: CsvRow) -> bool:
        """Return whether the damaged row seems to be the rest of a needed cell that has an unquoted line break.

        A row that only lacks some cells begins like the row above it, such as with an id. The rest of a cell does not.
        """
        if above.fault or above.ends_in_quote or len(damaged.cells) >= len(self._keys):
            return False

        needed_keys = self.needs.keys_among(self._keys)
        if self._keys[-1] not in needed_keys:
            return False
        if self._keys[0] in needed_keys:  # The first column is then prose, whose cells need not look alike.
            return False
        return not _look_alike(above.cells[0], damaged.cells[0])


def _look_alike(first: str, second: str) -> bool:
    """Return whether two cells agree in having a digit and in having several words, which tells most ids from prose."""
    agree_in_digits = bool(_DIGIT.search(first)) == bool(_DIGIT.search(second))
    agree_in_words = (" " in first.strip()) == (" " in second.strip())
    return agree_in_digits and agree_in_words


def _first_row(lines: Sequence[str], separator: str) -> list[str]:
    """Return the cells of the row that begins these lines. It may be a title, and so its quotes need not be valid."""
    try:
        return next(strict_reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return lines[0].split(separator)


def _find_prose(lines: Sequence[str], separator: str) -> set[int]:
    """Return the indexes of lines like `Tickets, week 3`: a space follows each separator, unlike in the next line."""
    is_spaced = [line.count(separator) == line.count(f"{separator} ") for line in lines]
    return {index for index in range(len(lines) - 1) if is_spaced[index] and not is_spaced[index + 1]}


def _dialect_for(header: _Header, first_lines: Sequence[str]) -> dict[str, Any]:
    """Return the keywords of `csv.reader` for a file with this header."""
    if len(header.names) < 2:
        return {"delimiter": _NO_SEPARATOR, "skipinitialspace": False}
    return {"delimiter": header.separator, "skipinitialspace": _has_spaced_separators(header, first_lines)}


def _has_spaced_separators(header: _Header, first_lines: Sequence[str]) -> bool:
    """Return whether the file was typed with a space after every separator. Such a space belongs to no cell."""
    lines = first_lines[header.lines_above :]
    spaced_separator = f"{header.separator} "
    spaced_header = spaced_separator.join(name.strip() for name in header.names)
    if lines[0].replace('"', "") != spaced_header:
        return False
    return all(spaced_separator in line for line in lines if header.separator in line)
