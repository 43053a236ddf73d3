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
from .cells import Unreadable, carried_text, is_blank
from .files import File
from .grid import HEADER_ROWS, Grid, find_header, missing_header
from .number_formats import shown_value
from .records import MissingColumnError, Needs, Record, listed

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 2 << 30


class Workbook(Grid):
    unit = "row"

    def __init__(self, file: File, needs: Needs, sheet: str | None, *, include_hidden: bool = False) -> None:
        super().__init__(file.name, needs)
        self._include_hidden = include_hidden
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
            sheet.title: [
                [carried_text(shown_value(cell)) for cell in row] for row in islice(_rows(sheet), HEADER_ROWS)
            ]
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
        xml = _source(shown[title])
        merges = _merges(xml, below=above + 1)
        spanning: dict[int, tuple[int, Any]] = {}
        """By column: the last row of a merged cell, and its value, which every row that it spans shows."""
        rows = enumerate(zip(_rows(shown[title]), _rows(typed[title]), strict=True), start=1)
        for number, (cells, sources) in islice(rows, above + 1, None):
            values = dict(enumerate(map(_cell_value, cells, sources)))
            spanning |= {column: (last, values.get(column)) for column, last in merges.get(number, ())}
            if not all(map(is_blank, values.values())):
                values |= {column: value for column, (last, value) in spanning.items() if number <= last}
                self._kept.append(self._record(number, [values.get(column) for column in range(max(values) + 1)]))
        if not self._include_hidden:
            self._leave_out_hidden(xml)

    def _leave_out_hidden(self, xml: bytes) -> None:
        spans = _hidden_columns(xml)
        self.hidden_columns = {
            key for number, key in enumerate(self._keys, start=1) if any(number in span for span in spans)
        }
        hidden = _hidden_rows(xml)
        self.hidden_rows = [record.number for record in self._kept if record.number in hidden]
        self._kept = [record for record in self._kept if record.number not in hidden]
        if self.hidden_rows and not self._kept:
            raise UsageError(f"Every row of {self.name} is hidden; show some, or give --include-hidden.")
        if self.hidden_rows:
            named = shorten(", ".join(map(str, self.hidden_rows)), 100, placeholder=" ...")
            log.warning("%s has hidden rows, which are read only with --include-hidden: %s.", self.name, named)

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


def _cell_value(cell: Any, source: Any) -> Any:
    """`source` is the same cell as it was typed."""
    if source.data_type == "f" and cell.value is None and cell.data_type == "n":
        reason = (
            f"{source.coordinate} is a formula that was never computed; "
            "open the file in a spreadsheet and save it, or make the cell text"
        )
        return Unreadable(reason, str(getattr(source.value, "text", source.value)))
    return shown_value(cell)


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
    """The rows that are hidden: by hand, by a filter, in a closed group, or by having no height."""
    hidden = set()
    number = 0
    for row in _tags(xml, b"row"):
        number = int(float(row.get(b"r", number + 1)))
        if _is_hidden(row, size=b"ht"):
            hidden.add(number)
    return hidden


def _hidden_columns(xml: bytes) -> list[range]:
    """Their numbers, from 1."""
    hidden = (columns for columns in _tags(xml, b"col") if _is_hidden(columns, size=b"width"))
    return [range(int(columns[b"min"]), int(columns[b"max"]) + 1) for columns in hidden]


def _tags(xml: bytes, name: bytes) -> Iterator[dict[bytes, bytes]]:
    """The attributes of each tag of this name."""
    for tag in re.finditer(rb"<(?:\w+:)?%b\b([^>]*)>" % name, xml):
        yield dict(re.findall(rb"""([\w:]+)\s*=\s*["']([^"']*)""", tag[1]))


def _is_hidden(attributes: dict[bytes, bytes], size: bytes) -> bool:
    return attributes.get(b"hidden") in (b"1", b"true") or float(attributes.get(size, 1)) == 0
