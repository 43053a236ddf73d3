"""A workbook's cell as a spreadsheet shows it."""

import logging
import math
import re
from datetime import date, time, timedelta
from functools import cache
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import to_excel
from ssf import SSF

from .cells import Shown
from .objects import cell_of

log = logging.getLogger(__name__)

_AS_STORED = {"general", "@", "", BUILTIN_FORMATS[14], BUILTIN_FORMATS[22]}
"""What these show depends on the column's width or, for the two dates, on the reader's country. Dates stay ISO."""
_DATE_DOT = re.compile(r"(?<=[dmyh])\.(?!0)", re.IGNORECASE)
_GENERAL = re.compile(r'general(?=([^"]*"[^"]*")*[^"]*$)', re.IGNORECASE)
"""Outside quotation marks."""
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
"""How a cell holds a character that XML cannot, such as a carriage return."""


def shown_value(cell: Any) -> Any:
    value, stored = cell.value, cell_of(cell.value)
    if isinstance(value, str):
        value = stored = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return Shown.of(str(value).upper(), value)
    if value is None or (form := cell.number_format or "").lower() in _AS_STORED:
        return stored
    if isinstance(value, str) and ("@" not in form or cell.data_type == "e"):
        return stored
    try:
        text = _formatter().format(*_adapted(form, value))
    except Exception:
        _warn_of(form)
        return stored
    # Formats add spaces to align a column.
    if not isinstance(value, str):
        text = " ".join(text.split())
    elif text.strip() == value.strip():
        return stored
    return stored if text == stored else Shown.of(text, stored)


def _adapted(form: str, value: Any) -> tuple[str, Any]:
    """Where the library and a spreadsheet differ."""
    if isinstance(value, date | time | timedelta):
        return _DATE_DOT.sub(r"\\.", form), to_excel(value)
    if isinstance(value, int | float):
        form = _GENERAL.sub("0" if value == int(value) else "0.##########", form)
    if isinstance(value, float) and not value.is_integer():  # To a spreadsheet 1.005 is a tie, and a tie rounds up.
        value += math.copysign(2 * math.ulp(value), value)
    return form, value


@cache
def _formatter() -> SSF:
    """It keeps to US conventions, so that no prompt depends on the machine."""
    return SSF(errors="raise", locale_support=False)


@cache
def _warn_of(form: str) -> None:
    log.warning("The number format %r cannot be applied, so its cells are read as they are stored.", form)
