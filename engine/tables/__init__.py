"""Reads a user's table in whichever form it was saved, and exports results as a table.

A cell reaches the model as it was written or, in a workbook, as it is shown. A damaged row costs only that row. Read
the modules in this order:

1. `records`: what every form of table has in common. `cells` and `objects` define the value of a cell.
2. `files` and `archives`: opening a file that may be packed, piped, or in another encoding.
3. The forms, among which `open_table` chooses:
   - CSV and TSV: `delimited` and `csv_rows`, with `grid` to find the header.
   - Workbooks: `workbook` and `number_formats`.
   - JSON: `json_rows` and `json_text`.
   - Parquet and data frames: `columnar`, `parquet`, `frames` and `class_labels`.
4. From rows to items: `template`, `ids`, `unaskable`, and `run_results` for a table that an earlier run wrote.
5. From the input's columns to the results: `carrying` and `columns`.
6. `export` and `writers`: writing the results as one file.
"""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from .archives import ZIP_MAGIC
from .delimited import DelimitedTable
from .files import InputFile
from .frames import Frame, FrameTable
from .json_rows import TELLING_LINES, JsonTable, is_json_lines
from .parquet import PARQUET_MAGIC, ParquetTable, find_parts
from .records import InputTable, NeededColumns

Source = Path | Frame
"""Where a table comes from: a file, a folder, a pattern of file names, or a program's data frame."""

_UNREADABLE_FORMS = {
    b"\xd0\xcf\x11\xe0": "an old or a locked workbook; save it as .xlsx with no password, or as CSV",
    b"BZh9": "packed with bzip2; unpack it first",
    b"\xfd7zX": "packed with xz; unpack it first",
    b"\xff\xff\xff\xff": "an Arrow stream; save it as Parquet",
}
"""The forms that are not read, by their first four bytes. They would otherwise be taken for text in a code page."""


def open_table(
    source: Source,
    *alternatives: Sequence[str],
    encoding: str | None = None,
    ragged: bool = False,
    include_hidden: bool = False,
) -> InputTable:
    """Open a table, telling its form mainly from its content.

    Args:
        source: Where the table comes from. `book.xlsx#Name` names one sheet of a workbook.
        alternatives: The sets of columns that would do. The header is the row that has all the columns of one set.
        encoding: The encoding of a text file. The default is UTF-8, and a byte-order mark overrules it.
        ragged: Whether a row of a CSV file may leave out its last cells.
        include_hidden: Whether to read the rows and columns that a workbook hides.

    Returns:
        The table, whose rows can be read any number of times.

    Raises:
        UsageError: The whole file cannot be read. It is a `MissingColumnError` if the needed columns are not there.
    """
    needs = NeededColumns(alternatives)
    if isinstance(source, Frame):
        return FrameTable(source, needs)

    parts = find_parts(source)
    if parts is not None:
        files = [InputFile(path) for path in parts.paths]
        return ParquetTable(str(source), files, needs, parts.root)

    path, sheet = split_sheet(source)
    file = InputFile(path, encoding or "utf-8")
    magic = file.magic()
    if magic == ZIP_MAGIC:
        from .workbook import WorkbookTable

        return WorkbookTable(file, needs, sheet, include_hidden=include_hidden)
    if magic == PARQUET_MAGIC:
        return ParquetTable(file.name, [file], needs)
    if magic in _UNREADABLE_FORMS:
        raise UsageError(f"{file.name} is {_UNREADABLE_FORMS[magic]}.")
    return _open_text_table(file, needs, ragged=ragged)


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """Split a path like `book.xlsx#Name` into the file and the sheet's name. Any other path has None as its sheet."""
    book, hash_mark, sheet = path.name.partition("#")
    if hash_mark and book.lower().endswith((".xlsx", ".xlsm")):
        return path.with_name(book), sheet
    return path, None


def recorded_name(source: Source) -> str:
    """Return the name under which run.json records a table."""
    if isinstance(source, Frame):
        return "a data frame"
    return str(source.absolute())


def _open_text_table(file: InputFile, needs: NeededColumns, *, ragged: bool) -> InputTable:
    first_lines = _first_filled_lines(file)
    if not first_lines:
        raise UsageError(f"{file.name} has no rows; it needs {needs}.")

    if file.suffix in (".csv", ".tsv"):
        return DelimitedTable(file, needs, ragged=ragged)
    if file.suffix in (".json", ".jsonl", ".ndjson") or first_lines[0].lstrip().startswith(("[", "{")):
        return JsonTable(file, needs, first_lines)

    try:
        return DelimitedTable(file, needs, ragged=ragged)
    except UsageError:
        if is_json_lines(first_lines):  # Only its first line is damaged.
            return JsonTable(file, needs, first_lines)
        raise


def _first_filled_lines(file: InputFile) -> list[str]:
    lines = []
    for _, line in file.marked_lines():
        if line.strip():
            lines.append(line.rstrip())
        if len(lines) == TELLING_LINES:
            break
    return lines
