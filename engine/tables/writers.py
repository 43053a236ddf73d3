"""Writes rows as CSV, TSV, JSON Lines or xlsx. No text in them becomes a formula when a spreadsheet opens the file."""

import codecs
import csv
import json
import logging
import math
import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from ..errors import UsageError
from ..store.disk import temporary_file
from ..streaming.tables import python_values
from .cells import is_formula

log = logging.getLogger(__name__)

Batches = Iterator[pa.RecordBatch]
"""The rows to write. There is always at least one batch."""

# Excel's limits.
SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
CELL_CHARACTERS = 32_767
_EXACT_DIGITS = 15
_LARGEST_NUMBER = 1e308

_CUT_NOTICE = " [… cut to fit a cell]"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_AFTER_SEPARATOR = r"(?<=[;,\t\r\n])"
_BEFORE_FORMULA = r'(?="*(?:=|[-+@][\w.]{1,40}[(|]))'
_INNER_FORMULA = re.compile(_AFTER_SEPARATOR + _BEFORE_FORMULA)
"""A place inside a cell at which a formula would begin if the file were opened with another separator."""
_INNER_GUARD = re.compile(_AFTER_SEPARATOR + "'" + _BEFORE_FORMULA)
_NEEDS_XML_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
"""A character that XML cannot hold, or an underscore that would be read as the start of an escape."""
_NEEDS_JSON_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029]")
"""A character that could drive a terminal, or that some readers take for the end of a line."""


def write_delimited(batches: Batches, file: BinaryIO, separator: str) -> None:
    """Write CSV or TSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    writer = csv.writer(codecs.getwriter("utf-8")(file), delimiter=separator)
    guarded_count = 0
    for row in _flat_rows(batches):
        for position, cell in enumerate(row):
            if isinstance(cell, str):
                row[position] = _add_formula_guard(cell)
                if row[position] != cell:
                    guarded_count += 1
        writer.writerow(row)

    if guarded_count:
        count_text = f"{guarded_count:,}"
        log.info("Cells that could run as a formula have an apostrophe added: %s. xlsx needs none.", count_text)


def _add_formula_guard(text: str) -> str:
    """Put an apostrophe wherever a formula could begin. A number such as -1 needs none."""
    guarded = _INNER_FORMULA.sub("'", text)
    if is_formula(text) and not _NUMBER.fullmatch(text):
        return "'" + guarded
    return guarded


def remove_formula_guard(text: str) -> str:
    """Return a cell of a CSV file that `write_delimited` wrote, without the apostrophes that it added."""
    original = _INNER_GUARD.sub("", text)
    if original.startswith("'") and is_formula(original[1:]):
        original = original[1:]
    if _add_formula_guard(original) == text:
        return original
    return text


def write_json_lines(batches: Batches, file: BinaryIO) -> None:
    for batch in batches:
        names = batch.schema.names
        for row in _python_rows(batch):
            file.write(json_line(dict(zip(names, row, strict=True))))


def json_line(value: Any) -> bytes:
    """Return a value as one line of JSON, with its line end."""
    return (_json_text(value) + "\n").encode()


def _json_text(value: Any) -> str:
    text = json.dumps(_json_compatible(value), ensure_ascii=False, default=str)
    return _NEEDS_JSON_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _json_compatible(value: Any) -> Any:
    """Replace what JSON lacks: bytes become base64, and NaN and infinity become null."""
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, dict):
        return {name: _json_compatible(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_json_compatible(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def write_workbook(batches: Batches, file: BinaryIO) -> None:
    """Write an xlsx workbook with one sheet. A text that is too long for a cell is cut, with a warning.

    Raises:
        UsageError: There are more rows or columns than a sheet holds.
    """
    from openpyxl import Workbook

    rows = _flat_rows(batches)
    header = next(rows)
    if len(header) > SHEET_COLUMNS:
        raise UsageError(f"A sheet holds {SHEET_COLUMNS:,} columns, and the results have more; export CSV.")

    book = Workbook(write_only=True)
    sheet = book.create_sheet("results")
    sheet.freeze_panes = "A2"
    cut_count = _append_row(sheet, header)

    # openpyxl keeps the rows in a named file until the book is saved, and has no public way to get that name.
    with temporary_file(Path(sheet._writer.out)):
        try:
            for number, row in enumerate(rows, start=2):
                if number > SHEET_ROWS:
                    raise UsageError(f"A sheet holds {SHEET_ROWS:,} rows, and the results have more; export CSV.")
                cut_count += _append_row(sheet, row)
        finally:
            sheet.close()
        book.save(file)

    if cut_count:
        limit_text = f"{CELL_CHARACTERS:,}"
        log.warning("Texts over a cell's %s characters are cut: %s. CSV has them whole.", limit_text, f"{cut_count:,}")


def _append_row(sheet: Any, values: Sequence[Any]) -> int:
    """Add a row to the sheet, and return how many of its texts had to be cut."""
    from openpyxl.cell import WriteOnlyCell

    cells = []
    cut_count = 0
    for value in values:
        if _fits_a_typed_cell(value):
            cells.append(value)
            continue

        text = _NEEDS_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
        fitting_text = _cut_to_fit(text)
        if fitting_text != text:
            cut_count += 1
        cell = WriteOnlyCell(sheet, fitting_text)
        cell.data_type = "s"  # Otherwise =1+1 would be a formula, and #N/A an error.
        cells.append(cell)
    sheet.append(cells)
    return cut_count


def _fits_a_typed_cell(value: Any) -> bool:
    """Return whether a sheet can hold the value as a number, a date or an empty cell, and lose nothing."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _EXACT_DIGITS
    if isinstance(value, float):
        return abs(value) < _LARGEST_NUMBER
    if isinstance(value, datetime) and value.tzinfo:
        return False
    if isinstance(value, date):
        return 1900 < value.year < 9999
    return value is None


def _cut_to_fit(text: str) -> str:
    """Return as much of the text as fits a cell. Excel counts UTF-16 units, which take two bytes each."""
    encoded = text.encode("utf-16-le")
    if len(encoded) <= 2 * CELL_CHARACTERS:
        return text
    kept_bytes = 2 * (CELL_CHARACTERS - len(_CUT_NOTICE))
    return encoded[:kept_bytes].decode("utf-16-le", errors="ignore") + _CUT_NOTICE


def _flat_rows(batches: Batches) -> Iterator[list[Any]]:
    """Yield the header and then the rows, with each list or dict as JSON text."""
    first = next(batches)
    yield first.schema.names
    for batch in chain([first], batches):
        for row in _python_rows(batch):
            cells = []
            for value in row:
                if isinstance(value, list | dict):
                    cells.append(_json_text(value))
                else:
                    cells.append(_json_compatible(value))
            yield cells


def _python_rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    columns = [python_values(column) for column in batch.columns]
    return zip(*columns, strict=True)
