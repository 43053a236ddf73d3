"""Read and edit the JSON documents that are exchanged with providers.

A response may have any shape, so the readers never raise. They return None for a value that is absent or has the
wrong type. The editors take a dotted path such as `generationConfig.topP`, and never change their argument.
"""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

Document = dict[str, Any]

_MAX_NUMBER = 1 << 40
"""No real count or amount is this large."""
_MAX_DIGITS = 19


def parse(content: bytes) -> Any:
    """Return the JSON value, or None if the content is not JSON."""
    try:
        return json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def at(document: Any, *path: str | int) -> Any:
    """Return the value that these keys and indexes lead to."""
    for step in path:
        if isinstance(step, int):
            if not isinstance(document, list) or step >= len(document):
                return None
            document = document[step]
        elif isinstance(document, dict):
            document = document.get(step)
        else:
            return None
    return document


def text_at(document: Any, *path: str | int) -> str | None:
    """Return the string at this path, with any lone surrogate replaced so that it can be stored."""
    value = at(document, *path)
    if not isinstance(value, str):
        return None
    return value.encode(errors="replace").decode()


def list_at(document: Any, *path: str | int) -> list[Any]:
    """Return the list at this path, or an empty one."""
    value = at(document, *path)
    if not isinstance(value, list):
        return []
    return value


def count_at(document: Any, *path: str | int) -> int | None:
    """Return the whole number of 0 or more at this path. It may be text, as Google's 64-bit numbers are."""
    value = at(document, *path)
    if isinstance(value, str) and value.isdecimal() and len(value) <= _MAX_DIGITS:
        value = int(value)
    if not _is_amount(value) or value != int(value):
        return None
    return int(value)


def amount_at(document: Any, *path: str | int) -> float | None:
    """Return the number of 0 or more at this path."""
    value = at(document, *path)
    if not _is_amount(value):
        return None
    return float(value)


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_NUMBER


def time_at(document: Any, *path: str | int) -> float | None:
    """Return the Unix time at this path, which may be a number of seconds or an ISO 8601 date."""
    seconds = count_at(document, *path)
    if seconds:
        return seconds
    try:
        return datetime.fromisoformat(text_at(document, *path) or "").timestamp()
    except (ValueError, OverflowError):
        return None


def of_type(entries: Iterable[Any], *types: str) -> list[Any]:
    """Return the entries whose `type` field is one of these."""
    return [entry for entry in entries if at(entry, "type") in types]


def concatenated(entries: Iterable[Any], field: str) -> str:
    """Return the texts in this field of the entries, with nothing between them."""
    return "".join(text_at(entry, field) or "" for entry in entries)


def as_paragraphs(texts: Iterable[str | None]) -> str | None:
    """Return the texts with blank lines between them, or None if all are empty."""
    return "\n\n".join(filter(None, texts)) or None


def json_list(entries: list[Any]) -> str | None:
    """Return the entries as JSON text that can be stored, or None if there are none."""
    if not entries:
        return None
    return json.dumps(entries, ensure_ascii=False).encode(errors="replace").decode()


def at_path(document: Any, path: str) -> Any:
    """Return the value at this dotted path."""
    return at(document, *path.split("."))


def sets_path(document: Any, path: str) -> bool:
    """Return whether the document has a field at this dotted path, or something other than an object above it."""
    for name in path.split("."):
        if not isinstance(document, dict):
            return True
        if name not in document:
            return False
        document = document[name]
    return True


def nested(path: str, value: Any) -> Document:
    """Return a document with only this value at this dotted path: `a.b` and 1 give {"a": {"b": 1}}."""
    name, dot, rest = path.partition(".")
    if dot:
        return {name: nested(rest, value)}
    return {name: value}


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> Document:
    """Return the fields of both. Objects are merged at every depth, and otherwise the second value wins."""
    result = dict(first)
    for name, value in second.items():
        if isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def without(document: Mapping[str, Any], path: str) -> Document:
    """Return a copy without the field at this dotted path."""
    name, dot, rest = path.partition(".")
    result = dict(document)
    if not dot:
        result.pop(name, None)
    elif name in result:
        result[name] = without(result[name], rest)
    return result
