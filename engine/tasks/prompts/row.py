"""What one row of a table says: its messages and its own settings."""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ... import fields
from ...errors import UsageError
from ...items.draws import MAX_SAMPLES
from ...items.prefixes import MIN_PREFIX_CHARS
from ...message import SYSTEM_ROLES, Message, read_conversation
from ...request import unwrapped_schema
from ...sampling import SETTINGS, Json, refuse_data_frame
from ...schemas import canonical_schema
from ...tables.cells import as_stored, is_blank, json_of, text_of
from ...tables.documents import parse_json
from ...tables.files import File
from ...tables.objects import cell_of

_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_SPEAKERS = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "assistant", "model", "ai", "bard", "bing", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "tool", "function", "function_response", "ipython"], "tool"),
}


@dataclass(frozen=True)
class SharedPart:
    """What comes before every row's own text."""

    system: str | None = None
    prefix: str = ""

    def before(self, messages: Sequence[Message], own_system: str | None = None) -> list[Message]:
        """The prefix begins the first user message. It is declared as shared, so that it is held once."""
        system, messages = own_system or self.system, list(messages)
        if system and messages[0].role in SYSTEM_ROLES:
            raise ValueError("it has a system message, and --system or a system column gives another; keep one")
        first = next((number for number, message in enumerate(messages) if message.role == "user"), None)
        if self.prefix and first is None:
            raise ValueError("it has no user message for --prefix-file to begin")
        if first is not None and (self.prefix or (first == 0 and len(system or "") >= MIN_PREFIX_CHARS)):
            messages[first] = messages[first].after(self.prefix)
        return [Message("system", system), *messages] if system else messages


def read_messages(value: Any) -> list[Message]:
    """From a list, or from a cell that holds one as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = parse_json(value)
    if not isinstance(value, list) or not value:
        raise ValueError('"messages" must be a list of one or more messages')
    messages = read_conversation(map(_with_folded_role, value), json_of)
    _check_roles(messages)
    return messages


def read_listed_messages(given: Iterable[Any]) -> list[Message]:
    """Read a list of messages that a program gave, by the same rules as one in a table's cell."""
    refuse_data_frame("messages", given)
    messages = read_conversation(_with_number_as_text(_with_folded_role(message)) for message in given)
    _check_roles(messages)
    return messages


def _with_number_as_text(message: Any) -> Any:
    if not isinstance(message, dict) or message.get("role") == "tool":  # A tool's result may be any value.
        return message
    if not isinstance(message.get("content"), numbers.Number):
        return message
    return message | {"content": cell_of(message["content"])}


def _check_roles(messages: Sequence[Message]) -> None:
    for number, message in enumerate(messages, start=1):
        if message.role not in _ROLES:
            raise ValueError(f"message {number} has the role {message.role[:40]!r}; choose from {', '.join(_ROLES)}")


def read_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be text")
    return str(value)


def read_sharegpt(value: Any) -> list[Message]:
    """The last turn, if it is the model's, is the answer that someone else gave. It is asked for, and not shown."""
    turns = parse_json(value) if isinstance(value, str) else value
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError('"conversations" must be a list like [{"from": "human", "value": "Hello"}]')
    notes: set[str] = set()
    messages = read_conversation([_from_sharegpt(turn, notes) for turn in turns], json_of)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    if not any(message.role == "user" for message in messages):
        raise ValueError("it has no turn from a person")
    if notes:
        messages[0] = replace(messages[0], unsent=(*messages[0].unsent, *notes))
    return messages


def _from_sharegpt(turn: Mapping[str, Any], notes: set[str]) -> dict[str, Any]:
    """The turn as a message. The names of a data set's own notes on it, such as a rating, are added to `notes`."""
    speaker = str(turn.get("from") or turn.get("role")).strip().lower()
    if speaker not in _SPEAKERS:
        raise ValueError(f"it has a turn from {speaker[:40]!r}, who is not a person, the model or a tool")
    value = turn.get("value")
    if value is None:
        value = turn.get("content")
    if value is None and not turn.get("tool_calls"):
        raise ValueError("one of its turns is empty")

    message = {"role": _SPEAKERS[speaker], "content": value}
    for name, cell in turn.items():
        if name in ("from", "value", "role", "content") or cell is None:
            continue
        if name in fields.MESSAGE.fates:
            message[name] = cell
        else:
            notes.add(fields.MESSAGE.prefix + name)
    if speaker == "function_call":  # LLaMA-Factory writes one call, or a list of them, as the turn's value.
        calls = parse_json(value) if isinstance(value, str) else value
        message["tool_calls"] = calls if isinstance(calls, list) else [calls]
        message["content"] = None
    return message


def _with_folded_role(message: Any) -> Any:
    """People type roles in any case."""
    if not isinstance(message, dict) or not isinstance(message.get("role"), str) or message["role"] in _ROLES:
        return message
    return message | {"role": message["role"].strip().lower()}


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
    """A schema stays in OpenAI's wrapper, if it has one, so that a row's own replaces the command's whole."""
    schema = parse_json(value) if isinstance(value, str) else value
    if not isinstance(schema, dict):
        raise ValueError(f'{name} must be a JSON object, like {{"type": "object"}}')
    text = canonical_schema(text_of(schema))
    unwrapped_schema(text)  # It raises ValueError for a wrapper that cannot be sent.
    return text


def _truth(value: Any, name: str) -> bool:
    if (word := text_of(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"{name} must be true or false, not {word[:40]!r}")
    return word == "true"


_READ_AS: dict[Any, Callable[[Any, str], Any]] = {
    int: _whole,
    float: _fraction,
    tuple: _texts,
    bool: _truth,
    str: read_text,
    Json: lambda value, name: text_of(value).strip(),
}
READERS: dict[str, Callable[[Any, str], Any]] = {
    **{name: _READ_AS[setting.kind] for name, setting in SETTINGS.items()},
    "samples": _samples,
    "json_schema": _schema,
    "system": read_text,
}
