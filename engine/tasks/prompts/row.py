"""Reads one row of a table of prompts: its conversation, and its own settings.

A function here raises ValueError for a row that cannot be asked. The message completes a sentence about that row.
"""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...items.draws import MAX_SAMPLES
from ...items.prefixes import MIN_PREFIX_CHARS
from ...message import SYSTEM_ROLES, Message, read_conversation
from ...message_forms import fields
from ...request import unwrapped_schema
from ...sampling import SETTINGS, Json, refuse_data_frame
from ...schemas import canonical_schema
from ...tables.cells import as_stored, is_blank, json_of, text_of
from ...tables.files import InputFile
from ...tables.json_text import parse_json
from ...tables.objects import cell_of

PROMPT_COLUMNS = ("prompt", "messages", "conversations")
"""The columns that can hold a row's conversation."""
_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_SHAREGPT_ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "assistant", "model", "ai", "bard", "bing", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "tool", "function", "function_response", "ipython"], "tool"),
}
"""The role of each speaker that data sets in ShareGPT's form name."""
_WHOLE_NUMBER = re.compile(r"\s*(?P<digits>[-+]?[0-9]{1,19})([.,]00?)?\s*")
"""A spreadsheet may write 7 as 7.0 or 7,00."""
_JSON_LIST_OF_TEXTS = re.compile(r'\s*\[\s*".*"\s*\]\s*', re.DOTALL)


@dataclass(frozen=True)
class SharedPart:
    """The text that a command puts before every row's own."""

    system: str | None = None
    prefix: str = ""
    """It begins the first user message."""

    def before(self, messages: Sequence[Message], own_system: str | None = None) -> list[Message]:
        """Return a row's messages with the shared text added. The row's own system prompt replaces the shared one.

        The shared text is declared as a prefix, so that the item table holds it once.
        """
        system = own_system or self.system
        messages = list(messages)
        if system and messages[0].role in SYSTEM_ROLES:
            raise ValueError("it has a system message, and --system or a system column gives another; keep one")

        user_index = _first_user_message(messages)
        if self.prefix:
            if user_index is None:
                raise ValueError("it has no user message for --prefix-file to begin")
            messages[user_index] = messages[user_index].after(self.prefix)
        elif user_index == 0 and system and len(system) >= MIN_PREFIX_CHARS:
            messages[0] = messages[0].after("")  # This ends a declared prefix just after the system prompt.

        if system:
            messages.insert(0, Message("system", system))
        return messages


def _first_user_message(messages: Sequence[Message]) -> int | None:
    for index, message in enumerate(messages):
        if message.role == "user":
            return index
    return None


# The conversation


def row_messages(cells: Mapping[str, Any]) -> list[Message]:
    """Return the conversation in whichever of the `PROMPT_COLUMNS` the row fills."""
    prompt = cells.get("prompt")
    messages = cells.get("messages")
    has_prompt = not is_blank(prompt)
    if has_prompt and not is_blank(messages):
        raise ValueError('it has both "prompt" and "messages"; keep one')

    if isinstance(prompt, list) and any(isinstance(turn, dict) for turn in prompt):  # As in trl's data sets.
        return _read_messages(prompt)
    if has_prompt:
        return [Message("user", _read_text(prompt, '"prompt"'))]
    if not is_blank(messages):
        return _read_messages(messages)
    if not is_blank(cells.get("conversations")):
        return _read_sharegpt(cells["conversations"])

    if cells.keys() & PROMPT_COLUMNS:
        raise ValueError("its prompt is empty; fill it in, or remove the row")
    raise ValueError('it has no "prompt" or "messages"')


def read_listed_messages(given: Iterable[Any]) -> list[Message]:
    """Read a list of messages that a program gave, by the same rules as a list in a table's cell."""
    refuse_data_frame("messages", given)
    with_roles = map(_with_lower_case_role, given)
    messages = read_conversation(map(_with_number_as_text, with_roles))
    _check_roles(messages)
    return messages


def _read_messages(cell: Any) -> list[Message]:
    """Read a cell that is a list of messages, or holds one as JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        cell = parse_json(cell)
    if not isinstance(cell, list) or not cell:
        raise ValueError('"messages" must be a list of one or more messages')

    messages = read_conversation(map(_with_lower_case_role, cell), json_of)
    _check_roles(messages)
    return messages


def _with_lower_case_role(message: Any) -> Any:
    """Return the message with its role in lower case, because people type roles in any case."""
    if not isinstance(message, dict):
        return message
    role = message.get("role")
    if not isinstance(role, str) or role in _ROLES:
        return message
    return message | {"role": role.strip().lower()}


def _with_number_as_text(message: Any) -> Any:
    """Return a message whose content is a number with that number as text, which is how a table's cell holds it."""
    if not isinstance(message, dict) or message.get("role") == "tool":  # A tool's result may be any value.
        return message
    if not isinstance(message.get("content"), numbers.Number):
        return message
    return message | {"content": cell_of(message["content"])}


def _check_roles(messages: Sequence[Message]) -> None:
    for number, message in enumerate(messages, start=1):
        if message.role not in _ROLES:
            raise ValueError(f"message {number} has the role {message.role[:40]!r}; choose from {', '.join(_ROLES)}")


def _read_sharegpt(cell: Any) -> list[Message]:
    """Read a conversation in ShareGPT's form. The model's turns at its end are removed, since they are the answer."""
    turns = parse_if_text(cell)
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError('"conversations" must be a list like [{"from": "human", "value": "Hello"}]')

    unsent_fields: set[str] = set()
    messages = read_conversation([_from_sharegpt(turn, unsent_fields) for turn in turns], json_of)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    if _first_user_message(messages) is None:
        raise ValueError("it has no turn from a person")

    if unsent_fields:
        messages[0] = replace(messages[0], unsent=(*messages[0].unsent, *unsent_fields))
    return messages


def _from_sharegpt(turn: Mapping[str, Any], unsent_fields: set[str]) -> dict[str, Any]:
    """Return a turn as a message. The names of a data set's own fields, such as a rating, go into `unsent_fields`."""
    speaker = str(turn.get("from") or turn.get("role")).strip().lower()
    if speaker not in _SHAREGPT_ROLES:
        raise ValueError(f"it has a turn from {speaker[:40]!r}, who is not a person, the model or a tool")
    content = turn.get("value")
    if content is None:
        content = turn.get("content")
    if content is None and not turn.get("tool_calls"):
        raise ValueError("one of its turns is empty")

    message = {"role": _SHAREGPT_ROLES[speaker], "content": content}
    for name, value in turn.items():
        if name in ("from", "value", "role", "content") or value is None:
            continue
        if name in fields.MESSAGE.fates:
            message[name] = value
        else:
            unsent_fields.add(fields.MESSAGE.prefix + name)

    if speaker == "function_call":  # LLaMA-Factory writes one call, or a list of calls, as the turn's value.
        calls = parse_if_text(content)
        if not isinstance(calls, list):
            calls = [calls]
        message["tool_calls"] = calls
        message["content"] = None
    return message


def parse_if_text(cell: Any) -> Any:
    """Return the value of a cell that should hold a list or an object. In CSV, such a cell is JSON text."""
    if isinstance(cell, str):
        return parse_json(cell)
    return cell


# The settings. Each reader takes a cell, and the name of its column for the error.


def row_settings(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the row's cells give. An empty cell gives none, so the command's setting applies."""
    settings: dict[str, Any] = {}
    if SETTING_READERS.keys().isdisjoint(cells):  # Most tables have no such column.
        return settings

    for name, read in SETTING_READERS.items():
        cell = cells.get(name)
        if cell is None or cell == "":
            continue
        if name == "stop" or not is_blank(cell):  # A line break is a common stop string.
            settings[name] = read(cell, name)
    return settings


def read_schema(given: str) -> str:
    """Return the JSON Schema that --json-schema gives, either as JSON or as the name of a file.

    Raises:
        UsageError: The file cannot be read, or what it holds is not a schema that can be sent.
    """
    origin = "--json-schema"
    text = given
    try:
        if not given.lstrip().startswith("{"):
            origin = given
            text = InputFile(Path(given)).text()
        return _read_schema(text, "it")
    except ValueError as error:
        raise UsageError(f"{origin}: {error}.") from None


def _read_text(cell: Any, name: str) -> str:
    if not isinstance(cell, str):
        raise ValueError(f"{name} must be text")
    return str(cell)


def _read_texts(cell: Any, name: str) -> list[str]:
    """Read one text, a list of texts, or such a list as JSON."""
    if isinstance(cell, str) and _JSON_LIST_OF_TEXTS.fullmatch(cell):
        cell = parse_json(cell)
    if isinstance(cell, list):
        return [_read_text(text, name) for text in cell]
    return [_read_text(cell, name)]


def _read_whole_number(cell: Any, name: str) -> int:
    match = _WHOLE_NUMBER.fullmatch(text_of(as_stored(cell)))
    if not match:
        raise ValueError(f"{name} must be a whole number, not {text_of(cell)[:40]!r}")
    return int(match["digits"])


def _read_sample_count(cell: Any, name: str) -> int:
    count = _read_whole_number(cell, name)
    if not 1 <= count <= MAX_SAMPLES:
        raise ValueError(f"{name} must be from 1 to {MAX_SAMPLES:,}, not {count}")
    return count


def _read_number(cell: Any, name: str) -> float:
    """Read a number. Every such setting is small, so a comma in it can only be a decimal comma."""
    try:
        number = float(text_of(as_stored(cell)).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} must be a number, not {text_of(cell)[:40]!r}")
    return number


def _read_truth_value(cell: Any, name: str) -> bool:
    word = text_of(cell).strip().lower()
    if word not in ("true", "false"):
        raise ValueError(f"{name} must be true or false, not {word[:40]!r}")
    return word == "true"


def _read_json(cell: Any, _name: str) -> str:
    """Return the cell as JSON text, which `Request` checks."""
    return text_of(cell).strip()


def _read_schema(cell: Any, name: str) -> str:
    """Read a JSON Schema. It stays in OpenAI's wrapper if it has one, so that it replaces the command's as a whole."""
    schema = parse_if_text(cell)
    if not isinstance(schema, dict):
        raise ValueError(f'{name} must be a JSON object, like {{"type": "object"}}')
    text = canonical_schema(text_of(schema))
    unwrapped_schema(text)  # It raises ValueError for a wrapper that cannot be sent.
    return text


_CellReader = Callable[[Any, str], Any]
_READERS_BY_TYPE: dict[Any, _CellReader] = {
    int: _read_whole_number,
    float: _read_number,
    tuple: _read_texts,
    bool: _read_truth_value,
    str: _read_text,
    Json: _read_json,
}
SETTING_READERS: dict[str, _CellReader] = {
    **{name: _READERS_BY_TYPE[setting.kind] for name, setting in SETTINGS.items()},
    "samples": _read_sample_count,
    "json_schema": _read_schema,
    "system": _read_text,
}
"""The columns that set something for their row, each with the function that reads its cells."""
