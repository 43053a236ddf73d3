"""Writes a report's table as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import groupby

from ..tables.cells import is_formula
from ..wording import printable
from .blocks import BLANK, Entry, Table, Value

_MAX_ROWS_ON_ONE_PAGE = 40
_MAX_UNWRAPPED_CHARACTERS = 80
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After a row's closing \\, a bare [ or * would be read as its argument.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
        "→": r"$\to$",
        "\N{EN DASH}": "--",
    }
)
_INSIDE_A_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=[!?])(?=`)")

_CsvCell = str | float | None


def column_groups(table: Table) -> list[tuple[str, int]]:
    """Return the upper header row as (name, number of columns), or an empty list if no column has a group."""
    group_names = [column.group for column in table.columns]
    if not any(group_names):
        return []
    return [(name, len(list(members))) for name, members in groupby(group_names)]


# CSV


def to_csv(table: Table) -> str:
    """Return the table as CSV. Numbers have their full precision, and intervals and notes get columns of their own."""
    csv_columns = []
    for index, column in enumerate(table.columns):
        entries = [row[index] for row in table.rows]
        csv_columns += _csv_columns(column.title, entries)

    output = io.StringIO()
    writer = csv.writer(output)
    for row in zip(*csv_columns, strict=True):
        writer.writerow([_safe_cell(cell) for cell in row])
    return output.getvalue()


def _csv_columns(title: str, entries: Iterable[Entry]) -> list[list[_CsvCell]]:
    """Return the CSV columns that one column of a table becomes. Each begins with its header."""
    main: list[_CsvCell] = [title]
    lows: list[_CsvCell] = []
    highs: list[_CsvCell] = []
    notes: list[_CsvCell] = []
    for entry in entries:
        value = Value(entry) if isinstance(entry, str) else entry
        if value.number is None and value.text != BLANK.text:
            main.append(value.text)
        else:
            main.append(value.number)
        low, high = value.interval or (None, None)
        lows.append(low)
        highs.append(high)
        notes.append(value.note)

    csv_columns = [main]
    if any(low is not None for low in lows):
        csv_columns.append([f"{title} low", *lows])
        csv_columns.append([f"{title} high", *highs])
    if any(notes):
        csv_columns.append([f"{title} note", *notes])
    return csv_columns


def _safe_cell(cell: _CsvCell) -> _CsvCell:
    """Escape control characters, and put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    if is_formula(cell):
        return "'" + printable(cell)
    return printable(cell)


# LaTeX


def to_latex(table: Table) -> str:
    """Return the table as a float that shrinks to the line's width or, if it would not fit a page, as a longtable."""
    alignments = "".join(_alignment(table, index) for index in range(len(table.columns)))
    caption = rf"\caption{{{_escape(table.title)}. {_escape(table.caption)}}}\label{{tab:{table.name}}}"
    header = _latex_header(table)
    body = [_latex_row(map(_latex_cell, row)) for row in table.rows]

    lines = [r"% \usepackage{booktabs,graphicx,longtable}"]
    if len(table.rows) > _MAX_ROWS_ON_ONE_PAGE:
        lines += [r"{\scriptsize\setlength{\tabcolsep}{3pt}", rf"\begin{{longtable}}{{{alignments}}}", caption + r" \\"]
        lines += [*header, r"\endfirsthead", *header, r"\endhead"]
        lines += [*body, r"\bottomrule", r"\end{longtable}}"]
    else:
        shrink_to_fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        lines += [r"\begin{table}", r"\centering", caption, shrink_to_fit, rf"\begin{{tabular}}{{{alignments}}}"]
        lines += header
        lines += [*body, r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _alignment(table: Table, index: int) -> str:
    if not table.is_text(index):
        return "r"
    if any(len(str(row[index])) > _MAX_UNWRAPPED_CHARACTERS for row in table.rows):
        return r"p{0.55\linewidth}"
    return "l"


def _latex_header(table: Table) -> list[str]:
    lines = [r"\toprule"]
    groups = column_groups(table)
    if groups:
        lines.append(_latex_row(rf"\multicolumn{{{width}}}{{c}}{{{_escape(name)}}}" for name, width in groups))
    lines.append(_latex_row(_escape(column.name) for column in table.columns))
    lines.append(r"\midrule")
    return lines


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(entry: Entry) -> str:
    if isinstance(entry, str):
        return _escape(entry)

    cell = _escape(entry.text)
    if entry.strong:
        cell = rf"\textbf{{{cell}}}"
    small_print = f"{entry.interval_text} {entry.note}".strip()
    if small_print:
        cell += rf" {{\scriptsize {_escape(small_print)}}}"
    return cell


def _escape(text: str) -> str:
    """Return LaTeX that prints the text as it is. An empty group keeps `--` and the like from becoming one sign."""
    escaped = printable(text).translate(_LATEX_ESCAPES)
    return _INSIDE_A_LIGATURE.sub("{}", escaped)
