"""`Message`, read from OpenAI's form and written in it, and the spans into which prefixes cut a conversation."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

from .message_forms.reader import ConversationReader, Turn

SYSTEM_ROLES = ("system", "developer")
_PLAIN_ROLES = (*SYSTEM_ROLES, "user", "assistant")
_json_text = json.JSONEncoder(ensure_ascii=False).encode
_BEFORE_EXTRAS = "\x1f"


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation.

    Args:
        role: Who speaks, such as "system", "user" or "assistant".
        content: The text. It may be a tuple of parts, and a shared prefix then ends after each part but the last.

    Raises:
        ValueError: The role or the content is not text.

    Example:
        Message("user", (examples, question))
    """

    role: str
    content: str | tuple[str, ...]
    extras_json: str = ""
    """JSON: what it has beside its text, such as tool calls or images. `Message.of` fills it in."""
    unsent: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The names of the fields that it was written with, and that no model reads."""

    def __post_init__(self) -> None:
        parts = self.parts
        if not parts:
            raise ValueError("a message's role and content must be text")
        for text in (self.role, *parts):
            if not isinstance(text, str):
                raise ValueError("a message's role and content must be text")
            if not text.isascii():
                require_unicode(text)
        if _BEFORE_EXTRAS in self.role:
            raise ValueError("a message's role must be a word")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Message":
        """Return the message that is written in OpenAI's form, or in another that `read_conversation` takes."""
        message, *others = read_conversation([given])
        if others:
            raise ValueError("this holds several messages; give it to Request with the rest of its conversation")
        return message

    @classmethod
    def from_header(cls, header: str, text: str) -> Self:
        """Return the message that has this `header` and text."""
        role, _, extras_json = header.partition(_BEFORE_EXTRAS)
        return cls(role, text, extras_json)

    @property
    def header(self) -> str:
        """Everything but its text, as one string. Spans and keys hold a message in that form."""
        if self.extras_json:
            return f"{self.role}{_BEFORE_EXTRAS}{self.extras_json}"
        return self.role

    @property
    def extras(self) -> dict[str, Any]:
        """Its `name`, `tool_call_id`, `tool_calls`, `reasoning_content`, and `images` with their text offsets."""
        if self.extras_json:
            return dict(json.loads(self.extras_json))
        return {}

    @property
    def parts(self) -> tuple[str, ...]:
        if isinstance(self.content, tuple):
            return self.content
        return (self.content,)

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def after(self, prefix: str) -> "Message":
        """Return this message with a shared prefix put before its text."""
        extras = self.extras
        if extras.get("images"):
            extras["images"] = [(offset + len(prefix), image) for offset, image in extras["images"]]
        return Message(self.role, (prefix, self.text), _extras_json(extras), self.unsent)

    def blocks(self) -> list[dict[str, Any]]:
        """Return its text and images in order, as OpenAI's content parts."""
        text = self.text
        blocks: list[dict[str, Any]] = []
        start = 0
        for offset, image in self.extras.get("images", []):
            if start < offset:
                blocks.append({"type": "text", "text": text[start:offset]})
            blocks.append({"type": "image_url", "image_url": image})
            start = offset
        if start < len(text):
            blocks.append({"type": "text", "text": text[start:]})
        return blocks

    def as_openai(self) -> dict[str, Any]:
        """Return it as a message of OpenAI's Chat Completions."""
        extras = self.extras
        content: object = self.text
        if extras.pop("images", None):
            content = self.blocks()
        elif not content and "tool_calls" in extras:
            content = None
        return {"role": self.role, "content": content, **extras}


class Piece(NamedTuple):
    """Text that opens a message, or that continues the one before if it has no role."""

    role: str | None
    """The message's `header`."""
    text: str


Span = tuple[Piece, ...]
"""The part of a conversation between the ends of two nested prefixes."""


@lru_cache(maxsize=64)  # A prefix comes with every request.
def require_unicode(text: str) -> None:
    """Raise ValueError for text that cannot be written as UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the text holds half a surrogate pair, {text[error.start]!r}") from None


def read_conversation(given: Iterable[Any], json_text: Callable[[Any], str] = _json_text) -> list[Message]:
    """Read messages in OpenAI's form, or in another of `message_forms/`. A ValueError names the message at fault."""
    reader = None
    messages = []
    for number, message in enumerate(given, start=1):
        try:
            if isinstance(message, Message):
                messages.append(message)
            elif _is_plain(message):
                messages.append(Message(message["role"], message["content"]))
            else:
                reader = reader or ConversationReader(json_text)
                messages.extend(map(_message_of, reader.read(message)))
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
    return messages


def _is_plain(message: Any) -> bool:
    """Return whether it is only a usual role and text. Most messages are, and they need no reader."""
    if not isinstance(message, dict) or len(message) != 2:
        return False
    return message.get("role") in _PLAIN_ROLES and type(message.get("content")) is str


def _message_of(turn: Turn) -> Message:
    return Message(turn.role, turn.text, _extras_json(turn.extras()), turn.unsent)


def _extras_json(extras: Mapping[str, Any]) -> str:
    if not extras:
        return ""
    return json.dumps(extras, sort_keys=True)
