"""Reads a cell that holds a list. In a CSV file or a sheet, such a cell is text in one of several spellings."""

import ast
import re
import warnings
from typing import Any

from .cells import Number, text_of
from .json_text import parse_json

_PYTHON_ENTRY = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d[\d.]*+""")
_PYTHON_LIST = re.compile(rf"\[\s*+(?:(?:{_PYTHON_ENTRY.pattern})(?:\s*+,\s*+|\s++|(?=\])))*+\]")
"""A list as pandas writes it to CSV: `['a', 'b']`, or `['a' 'b']` if the cell was one of NumPy's arrays."""


def list_in(cell: Any, name: str) -> list[Any]:
    """Return the list in a cell of the column `name`.

    Raises:
        ValueError: The cell holds no list.
    """
    if isinstance(cell, list):
        return cell

    text = text_of(cell).strip()
    if text.startswith("["):
        try:
            return list(parse_json(text))
        except ValueError:
            if _PYTHON_LIST.fullmatch(text):
                return list(map(_python_value, _PYTHON_ENTRY.findall(text)))
    raise ValueError(f'{name!r} must be a list like ["a", "b"], not {text[:40]!r}')


def _python_value(entry: str) -> str:
    if not entry.startswith(("'", '"')):
        return Number(entry)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of a backslash that begins no escape.
            return str(ast.literal_eval(entry))
    except SyntaxError:
        raise ValueError(f"the list's entry {entry[:40]} has a broken escape") from None
