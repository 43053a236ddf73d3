"""Rows as CSV, TSV, JSON Lines or xlsx. No text becomes a formula in a spreadsheet."""

import codecs
import csv
import json
import logging
import math
import re
from base64 import b64encode
from collections.abc import Iterator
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
SHEET_ROWS, CELL_CHARACTERS = 1_048_576, 32_767
SHEET_COLUMNS = 16_384
_LARGEST_NUMBER = 1e308
_CUT = " [… cut to fit a cell]"
_EXACT_DIGITS = 15
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_FORMULA_START = r'"*(?:=|[-+@][\w.]{1,40}[(|])'
_INNER_FORMULA = re.compile(rf"(?<=[;,\t\r\n])(?={_FORMULA_START})")
"""Where a cell would begin, and with a formula, if the file were opened with another separator."""
_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_delimited(batches: Batches, file: BinaryIO, separator: str) -> None:
    """Text that a spreadsheet would run gets a leading apostrophe. Numbers such as -1 need none."""
    writer, guarded = csv.writer(codecs.getwriter("utf-8")(file), delimiter=separator), 0
    for row in _grid(batches):
        inert = [_inert(cell) if isinstance(cell, str) else cell for cell in row]
        writer.writerow(inert)
        guarded += sum(isinstance(cell, str) and cell != safe for cell, safe in zip(row, inert, strict=True))
    if guarded:
        log.info("Cells that could run as a formula have an apostrophe added: %s. xlsx needs none.", f"{guarded:,}")


def write_json_lines(batches: Batches, file: BinaryIO) -> None:
    for batch in batches:
        for row in _rows(batch):
            file.write(json_line(dict(zip(batch.schema.names, row, strict=True))))


def write_workbook(batches: Batches, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, cut = Workbook(write_only=True), 0
    sheet = book.create_sheet("results")
    sheet.freeze_panes = "A2"

    def cell_of(value: Any) -> Any:
        nonlocal cut
        if _is_native(value):
            return value
        text = _escaped(str(value))
        cut += len(text.encode("utf-16-le")) > 2 * CELL_CHARACTERS
        cell = WriteOnlyCell(sheet, _fitted(text))
        cell.data_type = "s"  # Else =1+1 would be a formula, and #N/A an error.
        return cell

    rows = _grid(batches)
    header = next(rows)
    if len(header) > SHEET_COLUMNS:
        raise UsageError(f"A sheet holds {SHEET_COLUMNS:,} columns, and the results have more; export CSV.")
    sheet.append(list(map(cell_of, header)))
    # openpyxl keeps the rows in a named file until the book is saved, and has no public way to its name.
    with temporary_file(Path(sheet._writer.out)):
        try:
            for number, row in enumerate(rows, start=2):
                if number > SHEET_ROWS:
                    raise UsageError(f"A sheet holds {SHEET_ROWS:,} rows, and the results have more; export CSV.")
                sheet.append(list(map(cell_of, row)))
        finally:
            sheet.close()
        book.save(file)
    if cut:
        log.warning(
            "Texts over a cell's %s characters are cut: %s. CSV has them whole.", f"{CELL_CHARACTERS:,}", f"{cut:,}"
        )


def json_line(value: Any) -> bytes:
    """What some readers take for a line's end is escaped, and so is what could drive a terminal."""
    text = json.dumps(_writable(value), ensure_ascii=False, default=str)
    return (re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n").encode()


def _inert(text: str) -> str:
    return ("'" if is_formula(text) and not _NUMBER.fullmatch(text) else "") + _INNER_FORMULA.sub("'", text)


def unguarded(text: str) -> str:
    """A cell of our own CSV, as it was before `_inert`."""
    bare = re.sub(rf"(?<=[;,\t\r\n])'(?={_FORMULA_START})", "", text)
    bare = bare[1:] if bare.startswith("'") and is_formula(bare[1:]) else bare
    return bare if _inert(bare) == text else text


def _grid(batches: Batches) -> Iterator[list[Any]]:
    """The header and the rows, with nested values as JSON."""
    first = next(batches)
    yield first.schema.names
    for batch in chain([first], batches):
        for row in _rows(batch):
            yield [json_line(cell).decode()[:-1] if isinstance(cell, list | dict) else _writable(cell) for cell in row]


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(python_values, batch.columns), strict=True)


def _writable(value: Any) -> Any:
    """Bytes are base64, and NaN and infinity, which JSON lacks, are null."""
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, dict):
        return {name: _writable(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_writable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_native(value: Any) -> bool:
    """Whether a cell can hold it as other than text, and lose nothing."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _EXACT_DIGITS
    if isinstance(value, date):
        return 1900 < value.year < 9999 and not (isinstance(value, datetime) and value.tzinfo)
    return value is None or (isinstance(value, float) and abs(value) < _LARGEST_NUMBER)


def _escaped(text: str) -> str:
    return _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _fitted(text: str) -> str:
    """Excel counts in UTF-16."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * CELL_CHARACTERS:
        return text
    return units[: 2 * (CELL_CHARACTERS - len(_CUT))].decode("utf-16-le", errors="ignore") + _CUT
