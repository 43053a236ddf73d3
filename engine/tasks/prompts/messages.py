"""A row's conversation, and the part that all rows share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...items.prefixes import MIN_PREFIX_CHARS
from ...request import SYSTEM_ROLES, Message
from ...tables.documents import parse_json

_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")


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
            messages[first] = Message("user", (self.prefix, messages[first].text))
        return [Message("system", system), *messages] if system else messages


def read_messages(value: Any) -> list[Message]:
    """From a list, or from a cell that holds one as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = parse_json(value)
    if not isinstance(value, list) or not value:
        raise ValueError('"messages" must be a list of one or more messages')
    return [_message(message, f"message {number}") for number, message in enumerate(value, start=1)]


def read_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be text")
    return str(value)


def _message(message: Any, where: str) -> Message:
    given = {name for name, value in message.items() if value not in (None, [])} if isinstance(message, dict) else None
    if given != {"role", "content"}:
        raise ValueError(f'{where} must have "role" and "content", and nothing else')
    role = str(message["role"]).strip().lower()
    if role not in _ROLES:
        raise ValueError(f"{where} has the role {role[:40]!r}; choose from {', '.join(_ROLES)}")
    return Message(role, _content(message["content"], f"the content of {where}"))


def _content(value: Any, what: str) -> str:
    """Text parts are joined by line breaks, as vLLM joins them."""
    if not isinstance(value, list):
        return read_text(value, what)
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in value):
        raise ValueError(f"{what} has a part that is not text, and only text can be asked")
    return "\n".join(read_text(part.get("text"), what) for part in value)
