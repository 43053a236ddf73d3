"""Translate a conversation's images and tool calls, which fanshot holds in OpenAI's form, for other wire formats."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...engine.errors import RequestError
from ...engine.message import SYSTEM_ROLES, Message
from .documents import Document, parse, text_at


@dataclass(frozen=True)
class InlineImage:
    """The image in a `data:` URL."""

    media_type: str
    base64: str


@dataclass(frozen=True)
class ToolCall:
    """A model's call of a function, with its arguments parsed."""

    id: str
    name: str
    arguments: Any
    signature: str | None = None
    """Gemini's record of the reasoning that led to the call."""

    def as_openai(self, position: int) -> Document:
        """Return the call in OpenAI's form. If Gemini gave no id, one is made from the call and its position."""
        arguments = self.arguments
        if arguments is None:
            arguments = {}
        function = {"name": self.name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        call: Document = {"id": self.id or _made_up_id(position, function), "type": "function", "function": function}
        if self.signature:
            call["extra_content"] = {"google": {"thought_signature": self.signature}}
        return call


def calls_in(message: Message) -> list[ToolCall]:
    """Return the tool calls of an earlier assistant message."""
    calls = []
    for call in message.extras.get("tool_calls", ()):
        function = call["function"]
        arguments = parse((function["arguments"] or "{}").encode(errors="replace"))
        signature = text_at(call, "extra_content", "google", "thought_signature")
        calls.append(ToolCall(call["id"], function["name"], arguments, signature))
    return calls


def with_call_ids(messages: Sequence[Message], pattern: str | None) -> Sequence[Message]:
    """Return the conversation with a new id for each tool call whose id breaks the pattern or was used before.

    An id only ties a result to its call. Hosts differ in the ids that they take, and a history may come from any.
    """
    if pattern is None or not any(message.extras_json for message in messages):
        return messages

    ids = _CallIds(pattern)
    renamed = []
    for message in messages:
        extras = message.extras
        if not extras:
            renamed.append(message)
            continue
        ids.rename_calls(extras.get("tool_calls", ()))
        if "tool_call_id" in extras:
            extras["tool_call_id"] = ids.id_for_result(extras["tool_call_id"])
        renamed.append(replace(message, extras_json=json.dumps(extras)))
    return renamed


class _CallIds:
    """Gives the tool calls of one conversation valid and distinct ids, message by message."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._used: set[str] = set()
        self._unanswered: dict[str, list[str]] = {}
        """For each id as it was written, the ids that its calls in the latest message to use it now have."""

    def rename_calls(self, calls: Sequence[Document]) -> None:
        """Change the ids of one message's calls in place, where that is needed."""
        for call in calls:
            self._unanswered[call["id"]] = []
        for call in calls:
            written_id = call["id"]
            if written_id in self._used or not re.fullmatch(self._pattern, written_id):
                call["id"] = _made_up_id(len(self._used), written_id)
            self._used.add(call["id"])
            self._unanswered[written_id].append(call["id"])

    def id_for_result(self, written_id: str) -> str:
        """Return the id of the call that a result answers. Calls that shared an id are answered in their order."""
        waiting = self._unanswered.get(written_id)
        if not waiting:
            return written_id
        if len(waiting) == 1:
            return waiting[0]
        return waiting.pop(0)


def _made_up_id(*sources: Any) -> str:
    """Return nine letters and digits, which is the one form that every host takes."""
    return hashlib.sha256(ascii(sources).encode()).hexdigest()[:9]


def content_blocks(message: Message) -> list[Document]:
    """Return the message's text and images as OpenAI's blocks, less any blank text, which hosts reject."""
    return [block for block in message.blocks() if not block.get("text", "").isspace()]


def inline_image(url: str) -> InlineImage | None:
    """Return the image in a `data:` URL, or None for any other address."""
    match = re.match(r"data:([\w.+/-]+);base64,", url)
    if not match:
        return None
    return InlineImage(media_type=match[1], base64=url[match.end() :])


def append_turn(turns: list[Document], role: str, field: str, parts: list[Document]) -> None:
    """Append a turn that has the parts in this field. If the last turn has the same role, extend that one."""
    if turns and turns[-1]["role"] == role and isinstance(turns[-1][field], list):
        turns[-1][field] += parts
    else:
        turns.append({"role": role, field: parts})


def require_no_names(messages: Sequence[Message], *, except_roles: Collection[str]) -> None:
    """Check that only messages of these roles name their speaker.

    A tool's result is exempt: its name only repeats that of its call, so a host can do without it.
    """
    for message in messages:
        if message.extras_json and message.role not in (*except_roles, "tool") and "name" in message.extras:
            raise RequestError(f"This provider takes no name on a {message.role} message.")


def require_translatable(messages: Sequence[Message]) -> None:
    """Check that the tool calls, results and images stand where a wire format other than OpenAI's has a place."""
    call_ids: set[str] = set()
    for message in messages:
        extras = message.extras
        calls = calls_in(message)
        call_ids.update(call.id for call in calls)

        if calls and message.role != "assistant":
            raise RequestError(f"This provider takes no tool_calls in a {message.role} message.")
        if any(not isinstance(call.arguments, dict) for call in calls):
            raise RequestError("This provider takes only a JSON object as a tool call's arguments.")
        if message.role == "tool" and extras.get("tool_call_id") not in call_ids:
            raise RequestError("A tool message needs the tool_call_id of an earlier call.")
        if message.role != "tool" and "tool_call_id" in extras:
            raise RequestError(f"This provider takes no tool_call_id in a {message.role} message.")
        if message.role in (*SYSTEM_ROLES, "tool") and "images" in extras:
            raise RequestError(f"This provider takes no image in a {message.role} message.")
