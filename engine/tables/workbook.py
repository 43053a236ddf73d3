"""One sheet of an xlsx workbook."""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from textwrap import shorten
from typing import Any

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from ..errors import UsageError, describe, unknown
from .cells import is_blank, text_of
from .files import File
from .grid import HEADER_ROWS, Grid, find_header, missing_header
from .number_formats import shown_value
from .records import MissingColumnError, Needs, Record, listed

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 2 << 30


class Workbook(Grid):
    unit = "row"

    def __init__(self, file: File, needs: Needs, sheet: str | None) -> None:
        super().__init__(file.name)
        with file.opened() as opened:
            content = opened.read()
        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which are not needed.
                self._load(content, needs, sheet)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{file.name} is damaged or is not an xlsx workbook ({describe(error)}); save it as .xlsx or CSV."
            ) from None

    def _records(self) -> Iterator[Record]:
        return iter(self._kept)

    def _load(self, content: bytes, needs: Needs, wanted: str | None) -> None:
        """Reading is slow, so the rows are kept. A sheet has at most a million."""
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
            raise UsageError(f"{self.name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB; save it as CSV.")
        shown, typed = (openpyxl.load_workbook(io.BytesIO(content), True, data_only=only) for only in (True, False))
        tops = {
            sheet.title: [[text_of(shown_value(cell)) for cell in row] for row in islice(_rows(sheet), HEADER_ROWS)]
            or [[]]
            for sheet in shown.worksheets
            if (sheet.title == wanted if wanted else sheet.sheet_state == "visible")
        }
        if not tops:
            raise unknown(f"sheet of {self.name}", wanted or "", shown.sheetnames)
        title, above = self._choose(tops, needs)
        self.name += f"#{title}" if shown.sheetnames[1:] else ""
        self._take_header(above + 1, tops[title][above], titled=any(map(any, tops[title][:above])))
        self._kept = []
        merges, hidden = _merges(xml := _source(shown[title]), below=above + 1), _hidden_rows(xml)
        spanning: dict[int, tuple[int, Any]] = {}
        """By column: the last row of a merged cell, and its value, which every row that it spans shows."""
        rows = enumerate(zip(_rows(shown[title]), _rows(typed[title]), strict=True), start=1)
        for number, (cells, sources) in islice(rows, above + 1, None):
            for cell, source in zip(cells, sources, strict=True):
                if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise UsageError(
                        f"{self.place(number)}: {source.coordinate} is a formula that was never computed; "
                        "open the file in a spreadsheet and save it, or make the cell text."
                    )
            values = dict(enumerate(map(shown_value, cells)))
            spanning |= {column: (last, values.get(column)) for column, last in merges.get(number, ())}
            if not all(map(is_blank, values.values())):
                values |= {column: value for column, (last, value) in spanning.items() if number <= last}
                self._kept.append(self._record(number, [values.get(column) for column in range(max(values) + 1)]))
        if unseen := [str(record.number) for record in self._kept if record.number in hidden]:
            rows_named = shorten(", ".join(unseen), 100, placeholder=" ...")
            log.warning("%s has hidden rows, which are read like the others: %s.", self.name, rows_named)

    def _choose(self, tops: dict[str, list[list[str]]], needs: Needs) -> tuple[str, int]:
        """The one sheet that has the columns, and how many rows stand above its header."""
        found = {title: at for title, rows in tops.items() if (at := find_header(rows, needs)) is not None}
        if len(found) > 1:
            raise UsageError(
                f"{self.name} has {needs} on the sheets {listed(found)}; name one, like '{self.name}#{min(found)}'."
            )
        if not found:
            number, problem = missing_header([max(tops.values(), key=lambda rows: any(map(any, rows)))], needs)
            raise MissingColumnError(f"{self.place(number)}: {problem}")
        return found.popitem()


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs record too small a size, and rows beyond it would be lost.
    yield from sheet.iter_rows()


def _source(sheet: Any) -> bytes:
    """The sheet's XML, for what openpyxl's streaming mode does not read."""
    with sheet._get_source() as source:
        return bytes(source.read())


def _merges(xml: bytes, below: int) -> dict[int, list[tuple[int, int]]]:
    """By first row: each merged cell's column, from 0, and last row."""
    merges: dict[int, list[tuple[int, int]]] = {}
    for cells in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
        area = CellRange(cells.decode())
        if area.min_row > below:
            merges.setdefault(area.min_row, []).append((area.min_col - 1, area.max_row))
    return merges


def _hidden_rows(xml: bytes) -> set[int]:
    """The rows that are hidden, by hand or by a filter."""
    return set(map(int, re.findall(rb"""<(?:\w+:)?row(?=[^>]*\shidden=["'](?:1|true))[^>]*\sr=["'](\d+)""", xml)))
