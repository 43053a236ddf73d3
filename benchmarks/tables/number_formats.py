"""A workbook's cell as a spreadsheet shows it."""

import logging
import re
from datetime import date, time, timedelta
from functools import cache
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import to_excel
from ssf import SSF

from .cells import Shown, cell_of

log = logging.getLogger(__name__)

_AS_STORED = {"general", "@", "", BUILTIN_FORMATS[14], BUILTIN_FORMATS[22]}
"""What these show depends on the column's width or, for the two dates, on the reader's country. Dates stay ISO."""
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
        text = _formatter().format(form, to_excel(value) if isinstance(value, date | time | timedelta) else value)
    except Exception:
        _warn_of(form)
        return stored
    # Formats add spaces to align a column.
    if not isinstance(value, str):
        text = " ".join(text.split())
    elif text.strip() == value.strip():
        return stored
    return stored if text == stored else Shown.of(text, stored)


@cache
def _formatter() -> SSF:
    """It keeps to US conventions, so that no prompt depends on the machine."""
    return SSF(errors="raise", locale_support=False)


@cache
def _warn_of(form: str) -> None:
    log.warning("The number format %r cannot be applied, so its cells are read as they are stored.", form)
