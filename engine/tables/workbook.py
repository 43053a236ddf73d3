"""Reads one sheet of an xlsx workbook, as a spreadsheet shows it."""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from textwrap import shorten
from typing import Any, NamedTuple

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from ..errors import UsageError, describe, unknown
from .cells import Unreadable, carried_text, is_blank
from .files import InputFile
from .grid import HEADER_ROWS, GridTable, explain_missing_header, find_header
from .number_formats import shown_value
from .records import InputRecord, MissingColumnError, NeededColumns, quote_names

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 2 << 30
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_XML_ATTRIBUTE = re.compile(rb"""([\w:]+)\s*=\s*["']([^"']*)""")
_TextRows = list[list[str]]


class _MergedCell(NamedTuple):
    """A cell that spans several rows, each of which shows its value."""

    last_row: int
    value: Any


class WorkbookTable(GridTable):
    """One sheet of a workbook. Reading is slow and a sheet has at most a million rows, so they are kept in memory.

    Args:
        file: The workbook.
        needs: The columns that the sheet must have.
        sheet: The sheet's name. By default it is the one visible sheet that has those columns.
        include_hidden: Whether to read hidden rows and columns like any others.
    """

    unit = "row"

    def __init__(
        self, file: InputFile, needs: NeededColumns, sheet: str | None, *, include_hidden: bool = False
    ) -> None:
        super().__init__(file.name, needs)
        with file.open_seekable() as opened:
            content = opened.read()

        try:
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions that it skips.
                self._load(content, sheet, include_hidden=include_hidden)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{file.name} is damaged or is not an xlsx workbook ({describe(error)}); save it as .xlsx or CSV."
            ) from None

    def _read_rows(self) -> Iterator[InputRecord]:
        return iter(self._records)

    def _load(self, content: bytes, wanted_sheet: str | None, *, include_hidden: bool) -> None:
        self._check_unpacked_size(content)
        # openpyxl gives either the results of formulas or the formulas themselves, and both are needed.
        values_book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        formulas_book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=False)

        first_rows_by_sheet = self._read_first_rows(values_book, wanted_sheet)
        title, header_index = self._choose_sheet(first_rows_by_sheet)
        if len(values_book.sheetnames) > 1:
            self.name += f"#{title}"
        first_rows = first_rows_by_sheet[title]
        header_row = header_index + 1
        self._set_header(header_row, first_rows[header_index], has_title=_has_text(first_rows[:header_index]))

        xml = _sheet_xml(values_book[title])
        self._records = list(self._records_below(header_row, values_book[title], formulas_book[title], xml))
        if not include_hidden:
            self._leave_out_hidden(xml)

    def _check_unpacked_size(self, content: bytes) -> None:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise UsageError(f"{self.name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB; save it as CSV.")

    def _read_first_rows(self, book: Any, wanted_sheet: str | None) -> dict[str, _TextRows]:
        """Return the rows in which a header may stand, for the wanted sheet or else for each visible one."""
        if wanted_sheet:
            sheets = [sheet for sheet in book.worksheets if sheet.title == wanted_sheet]
        else:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if not sheets:
            raise unknown(f"sheet of {self.name}", wanted_sheet or "", book.sheetnames)

        first_rows_by_sheet = {}
        for sheet in sheets:
            rows = []
            for cells in islice(_all_rows(sheet), HEADER_ROWS):
                rows.append([carried_text(shown_value(cell)) for cell in cells])
            first_rows_by_sheet[sheet.title] = rows or [[]]
        return first_rows_by_sheet

    def _choose_sheet(self, first_rows_by_sheet: dict[str, _TextRows]) -> tuple[str, int]:
        """Return the title of the one sheet that has the needed columns, and the index of its header."""
        header_by_sheet = {}
        for title, rows in first_rows_by_sheet.items():
            header_index = find_header(rows, self.needs)
            if header_index is not None:
                header_by_sheet[title] = header_index

        if len(header_by_sheet) > 1:
            raise UsageError(
                f"{self.name} has {self.needs} on the sheets {quote_names(header_by_sheet)}; "
                f"name one, like '{self.name}#{min(header_by_sheet)}'."
            )
        if not header_by_sheet:
            first_filled_sheet = max(first_rows_by_sheet.values(), key=_has_text)
            number, problem = explain_missing_header([first_filled_sheet], self.needs)
            raise MissingColumnError(f"{self.place(number)}: {problem}")
        return header_by_sheet.popitem()

    def _records_below(
        self, header_row: int, values_sheet: Any, formulas_sheet: Any, xml: bytes
    ) -> Iterator[InputRecord]:
        """Yield the rows below the header that are not blank. A merged cell's value fills each row that it spans."""
        merged_ranges = _merged_ranges_by_first_row(xml)
        merged_by_column: dict[int, _MergedCell] = {}
        rows = enumerate(zip(_all_rows(values_sheet), _all_rows(formulas_sheet), strict=True), start=1)
        for number, (value_cells, formula_cells) in islice(rows, header_row, None):
            values = dict(enumerate(map(_read_cell, value_cells, formula_cells)))
            for merged_range in merged_ranges.get(number, ()):
                column = merged_range.min_col - 1
                merged_by_column[column] = _MergedCell(merged_range.max_row, values.get(column))
            if all(map(is_blank, values.values())):
                continue

            for column, merged in merged_by_column.items():
                if number <= merged.last_row:
                    values[column] = merged.value
            row = [values.get(column) for column in range(max(values) + 1)]
            yield self._make_record(number, row)

    def _leave_out_hidden(self, xml: bytes) -> None:
        column_ranges = _hidden_column_ranges(xml)
        hidden_keys = set()
        for number, key in enumerate(self._keys, start=1):
            if any(number in column_range for column_range in column_ranges):
                hidden_keys.add(key)
        self.hidden_columns = hidden_keys

        hidden_numbers = _hidden_row_numbers(xml)
        self.hidden_rows = [record.number for record in self._records if record.number in hidden_numbers]
        self._records = [record for record in self._records if record.number not in hidden_numbers]
        if not self.hidden_rows:
            return
        if not self._records:
            raise UsageError(f"Every row of {self.name} is hidden; show some, or give --include-hidden.")
        numbers_text = shorten(", ".join(map(str, self.hidden_rows)), 100, placeholder=" ...")
        log.warning("%s has hidden rows, which are read only with --include-hidden: %s.", self.name, numbers_text)


def _has_text(rows: _TextRows) -> bool:
    return any(map(any, rows))


def _read_cell(value_cell: Any, formula_cell: Any) -> Any:
    """Return a cell as it is shown. The two arguments are that cell with its formula's result, and as it was typed."""
    is_uncomputed = formula_cell.data_type == "f" and value_cell.value is None and value_cell.data_type == "n"
    if not is_uncomputed:
        return shown_value(value_cell)

    reason = (
        f"{formula_cell.coordinate} is a formula that was never computed; "
        "open the file in a spreadsheet and save it, or make the cell text"
    )
    formula = getattr(formula_cell.value, "text", formula_cell.value)  # An array formula is an object.
    return Unreadable(reason, str(formula))


def _all_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs record too small a size, and the rows beyond it would be lost.
    yield from sheet.iter_rows()


def _sheet_xml(sheet: Any) -> bytes:
    """Return the sheet's XML. In read-only mode, openpyxl does not tell which cells are merged or hidden."""
    with sheet._get_source() as source:
        return bytes(source.read())


def _merged_ranges_by_first_row(xml: bytes) -> dict[int, list[CellRange]]:
    ranges: dict[int, list[CellRange]] = {}
    for reference in _MERGED_RANGE.findall(xml):
        merged_range = CellRange(reference.decode())
        ranges.setdefault(merged_range.min_row, []).append(merged_range)
    return ranges


def _hidden_row_numbers(xml: bytes) -> set[int]:
    """Return the numbers of the rows that are hidden: by hand, by a filter, in a closed group, or by a height of 0."""
    hidden_numbers = set()
    number = 0
    for attributes in _attributes_of_tags(xml, b"row"):
        number = int(float(attributes.get(b"r", number + 1)))  # A row with no number follows the one before.
        if _is_hidden(attributes, size_attribute=b"ht"):
            hidden_numbers.add(number)
    return hidden_numbers


def _hidden_column_ranges(xml: bytes) -> list[range]:
    """Return the numbers of the hidden columns, counted from 1."""
    ranges = []
    for attributes in _attributes_of_tags(xml, b"col"):
        if _is_hidden(attributes, size_attribute=b"width"):
            ranges.append(range(int(attributes[b"min"]), int(attributes[b"max"]) + 1))
    return ranges


def _attributes_of_tags(xml: bytes, tag_name: bytes) -> Iterator[dict[bytes, bytes]]:
    for tag in re.finditer(rb"<(?:\w+:)?%b\b([^>]*)>" % tag_name, xml):
        yield dict(_XML_ATTRIBUTE.findall(tag[1]))


def _is_hidden(attributes: dict[bytes, bytes], size_attribute: bytes) -> bool:
    if attributes.get(b"hidden") in (b"1", b"true"):
        return True
    return float(attributes.get(size_attribute, 1)) == 0
