"""Reading JSON that may have any shape. What is absent or of the wrong type is None."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

Document = dict[str, Any]
_MOST_TOKENS = 1 << 40


def parse(content: bytes) -> Any:
    try:
        return json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def at(document: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(step, int):
            document = document[step] if isinstance(document, list) and len(document) > step else None
        else:
            document = document.get(step) if isinstance(document, dict) else None
    return document


def text_at(document: Any, *path: str | int) -> str | None:
    value = at(document, *path)
    return value.encode(errors="replace").decode() if isinstance(value, str) else None


def list_at(document: Any, *path: str | int) -> list[Any]:
    value = at(document, *path)
    return value if isinstance(value, list) else []


def count_at(document: Any, *path: str | int) -> int | None:
    value = at(document, *path)
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:  # Google writes 64-bit numbers as text.
        value = int(value)
    is_count = type(value) in (int, float) and 0 <= value < _MOST_TOKENS and value == int(value)
    return int(value) if is_count else None


def amount_at(document: Any, *path: str | int) -> float | None:
    value = at(document, *path)
    return float(value) if type(value) in (int, float) and 0 <= value < _MOST_TOKENS else None


def joined(texts: Iterable[str | None]) -> str | None:
    """The texts as paragraphs, or None if all are empty."""
    return "\n\n".join(filter(None, texts)) or None


def json_of(entries: list[Any]) -> str | None:
    return json.dumps(entries, ensure_ascii=False).encode(errors="replace").decode() if entries else None


def time_at(document: Any, *path: str | int) -> float | None:
    try:
        return count_at(document, *path) or datetime.fromisoformat(text_at(document, *path) or "").timestamp()
    except (ValueError, OverflowError):
        return None


def nested(path: str, value: Any) -> Document:
    """`a.b` and 1 give {"a": {"b": 1}}."""
    name, dot, rest = path.partition(".")
    return {name: nested(rest, value) if dot else value}


def sets_path(document: Any, path: str) -> bool:
    """Whether the document has a field at this dotted path, or something other than an object above it."""
    for name in path.split("."):
        if not isinstance(document, dict):
            return True
        if name not in document:
            return False
        document = document[name]
    return True


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> Document:
    result = dict(first)
    for name, value in second.items():
        both_objects = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = merged(result[name], value) if both_objects else value
    return result


def without(document: Mapping[str, Any], path: str) -> Document:
    """A copy without the field at this dotted path."""
    name, dot, rest = path.partition(".")
    return {
        key: without(value, rest) if key == name else value for key, value in document.items() if key != name or dot
    }
