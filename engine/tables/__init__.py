"""A user's table, in whichever form it was saved. Cells come as they were written or, in a workbook, shown."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ..errors import UsageError
from .archives import ZIP
from .delimited import Delimited
from .documents import TELLING_LINES, Documents, is_json_lines
from .files import File
from .frames import Frame, FrameTable
from .parquet import Parquet, parts_of
from .records import Needs, Table

Source = Path | Frame
_OTHER_FORMS = {
    b"\xd0\xcf\x11\xe0": "an old or a locked workbook; save it as .xlsx with no password, or as CSV",
    b"BZh9": "packed with bzip2; unpack it first",
    b"\xfd7zX": "packed with xz; unpack it first",
    b"\xff\xff\xff\xff": "an Arrow stream; save it as Parquet",
}
"""By their first four bytes, the forms that are not read, and would otherwise be taken for text in a code page."""


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx#Name` is one sheet of a file."""
    book, hash_mark, sheet = path.name.partition("#")
    return (path.with_name(book), sheet) if hash_mark and book.lower().endswith((".xlsx", ".xlsm")) else (path, None)


def recorded_name(source: Source) -> str:
    return "a data frame" if isinstance(source, Frame) else str(source.absolute())


def open_table(
    source: Source,
    *alternatives: Sequence[str],
    encoding: str | None = None,
    ragged: bool = False,
    include_hidden: bool = False,
) -> Table:
    """The header is the row that has all the columns of one alternative."""
    needs = Needs(alternatives)
    if isinstance(source, Frame):
        return FrameTable(source, needs)
    if found := parts_of(source):
        return Parquet(str(source), list(map(File, found[1])), needs, found[0])
    path, sheet = split_sheet(source)
    file = File(path, encoding or "utf-8")
    magic = file.magic()
    if magic == ZIP:
        from .workbook import Workbook

        return Workbook(file, needs, sheet, include_hidden=include_hidden)
    if magic in _OTHER_FORMS:
        raise UsageError(f"{file.name} is {_OTHER_FORMS[magic]}.")
    if magic == b"PAR1":
        return Parquet(file.name, [file], needs)
    return _open_text(file, needs, ragged=ragged)


def _open_text(file: File, needs: Needs, *, ragged: bool) -> Table:
    filled = (line.rstrip() for _, line in file.marked_lines() if line.strip())
    top = list(islice(filled, TELLING_LINES))
    if not top:
        raise UsageError(f"{file.name} has no rows; it needs {needs}.")
    if file.suffix in (".csv", ".tsv"):
        return Delimited(file, needs, ragged=ragged)
    if file.suffix in (".json", ".jsonl", ".ndjson") or top[0].lstrip().startswith(("[", "{")):
        return Documents(file, needs, top)
    try:
        return Delimited(file, needs, ragged=ragged)
    except UsageError:
        if is_json_lines(top):  # Its first line is damaged.
            return Documents(file, needs, top)
        raise
