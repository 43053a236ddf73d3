"""The settings that a row may give for itself, and the schema file."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...items.draws import MAX_SAMPLES
from ...sampling import SETTINGS
from ...schemas import canonical_schema
from ...tables.cells import as_stored, is_blank, text_of
from ...tables.documents import parse_json
from ...tables.files import File
from .messages import read_text


def row_settings(cells: Mapping[str, Any]) -> dict[str, Any]:
    """An empty cell leaves the command's own setting standing."""
    return {name: read(cells[name], name) for name, read in READERS.items() if not _is_unset(name, cells.get(name))}


def read_schema(given: str) -> str:
    """From JSON, or from the file that holds it."""
    inline = given.lstrip().startswith("{")
    try:
        return _schema(given if inline else File(Path(given)).text(), "it")
    except ValueError as error:
        raise UsageError(f"{'--json-schema' if inline else given}: {error}.") from None


def _is_unset(name: str, value: Any) -> bool:
    return value in (None, "") if name == "stop" else is_blank(value)  # A line break is a common stop.


def _whole(value: Any, name: str) -> int:
    if not (match := re.fullmatch(r"\s*([-+]?[0-9]{1,19})([.,]00?)?\s*", text_of(as_stored(value)))):
        raise ValueError(f"{name} must be a whole number, not {text_of(value)[:40]!r}")
    return int(match[1])


def _samples(value: Any, name: str) -> int:
    if not 1 <= (count := _whole(value, name)) <= MAX_SAMPLES:
        raise ValueError(f"{name} must be from 1 to {MAX_SAMPLES:,}, not {count}")
    return count


def _fraction(value: Any, name: str) -> float:
    """These are all small, so a comma can only be a decimal one."""
    try:
        number = float(text_of(as_stored(value)).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a number, not {text_of(value)[:40]!r}")
    return number


def _texts(value: Any, name: str) -> list[str]:
    if isinstance(value, str) and re.fullmatch(r'\s*\[\s*".*"\s*\]\s*', value, re.DOTALL):
        value = parse_json(value)
    return [read_text(text, name) for text in (value if isinstance(value, list) else [value])]


def _schema(value: Any, name: str) -> str:
    schema = parse_json(value) if isinstance(value, str) else value
    if not isinstance(schema, dict):
        raise ValueError(f'{name} must be a JSON object, like {{"type": "object"}}')
    if isinstance(inner := schema.get("json_schema", schema), dict) and isinstance(inner.get("schema"), dict):
        schema = inner["schema"]  # OpenAI's wrappers, which as schemas would allow anything.
    return canonical_schema(text_of(schema))


READERS: dict[str, Callable[[Any, str], Any]] = {
    **{name: {int: _whole, float: _fraction, tuple: _texts}[setting.kind] for name, setting in SETTINGS.items()},
    "samples": _samples,
    "json_schema": _schema,
    "system": read_text,
}
