"""Applies a cell's number format, so that the model reads what the spreadsheet shows."""

import logging
import math
import re
from datetime import date, time, timedelta
from functools import cache
from typing import Any

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import to_excel
from ssf import SSF

from .cells import FormattedCell
from .objects import cell_of

log = logging.getLogger(__name__)

_LOCAL_DATE = BUILTIN_FORMATS[14]
_LOCAL_DATE_AND_TIME = BUILTIN_FORMATS[22]
_IGNORED_FORMATS = {"general", "@", "", _LOCAL_DATE, _LOCAL_DATE_AND_TIME}
"""What these show depends on the column's width or the reader's country. So the stored value is read, a date as ISO."""
_DOT_IN_DATE = re.compile(r"(?<=[dmyh])\.(?!0)", re.IGNORECASE)
_UNQUOTED_GENERAL = re.compile(r'general(?=([^"]*"[^"]*")*[^"]*$)', re.IGNORECASE)
_ESCAPED_CHARACTER = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
"""How a cell holds a character that XML cannot, such as a carriage return."""


def shown_value(cell: Any) -> Any:
    """Return an openpyxl cell as one of ours. It is a `FormattedCell` if its format changes how it reads."""
    value = cell.value
    if value is None:
        return None
    if isinstance(value, bool):
        return FormattedCell.of(str(value).upper(), value)
    if isinstance(value, str):
        return _shown_text(cell)

    stored = cell_of(value)
    text = _apply_format(cell.number_format or "", value)
    if text is None:
        return stored

    text = " ".join(text.split())  # Formats add spaces to align a column.
    if text == stored:
        return stored
    return FormattedCell.of(text, stored)


def _shown_text(cell: Any) -> str:
    stored = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), cell.value)
    number_format = cell.number_format or ""
    is_error = cell.data_type == "e"
    if "@" not in number_format or is_error:  # Only a format with @ applies to text.
        return stored

    text = _apply_format(number_format, stored)
    if text is None or text.strip() == stored.strip():
        return stored
    return FormattedCell.of(text, stored)


def _apply_format(number_format: str, value: Any) -> str | None:
    """Return the value as this format shows it, or None if the format is ignored or cannot be applied."""
    if number_format.lower() in _IGNORED_FORMATS:
        return None
    try:
        adapted_format, adapted_value = _adapt_for_library(number_format, value)
        text: str = _formatter().format(adapted_format, adapted_value)
    except Exception:  # The library raises errors of many kinds for a format that it cannot read.
        _warn_once(number_format)
        return None
    return text


def _adapt_for_library(number_format: str, value: Any) -> tuple[str, Any]:
    """Change a format and a value wherever the library would otherwise differ from a spreadsheet."""
    if isinstance(value, date | time | timedelta):
        return _DOT_IN_DATE.sub(r"\\.", number_format), to_excel(value)
    if not isinstance(value, int | float):
        return number_format, value
    if value == int(value):
        return _UNQUOTED_GENERAL.sub("0", number_format), value

    # The float for 1.005 lies just below it. To a spreadsheet it is a tie, which rounds away from zero.
    nudged = value + math.copysign(2 * math.ulp(value), value)
    return _UNQUOTED_GENERAL.sub("0.##########", number_format), nudged


@cache
def _formatter() -> SSF:
    """Return a formatter that keeps to US conventions, so that no prompt depends on the machine's locale."""
    return SSF(errors="raise", locale_support=False)


@cache
def _warn_once(number_format: str) -> None:
    log.warning("The number format %r cannot be applied, so its cells are read as they are stored.", number_format)
