"""Images and tool calls, which fanshot holds in OpenAI's form, for the providers that have another."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...engine.errors import RequestError
from ...engine.message import SYSTEM_ROLES, Message
from .documents import Document, parse, text_at


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    signature: str | None = None
    """Gemini's record of the reasoning that led to the call."""

    def as_openai(self, position: int) -> Document:
        """Gemini may give no id. One is then made from the call and its position in the reply."""
        arguments = {} if self.arguments is None else self.arguments
        function = {"name": self.name, "arguments": json.dumps(arguments, ensure_ascii=False)}
        call: Document = {"id": self.id or _made_up_id(position, function), "type": "function", "function": function}
        if self.signature:
            call["extra_content"] = {"google": {"thought_signature": self.signature}}
        return call


def calls_in(message: Message) -> list[ToolCall]:
    calls = []
    for call in message.extras.get("tool_calls", ()):
        function = call["function"]
        arguments = parse((function["arguments"] or "{}").encode(errors="replace"))
        signature = text_at(call, "extra_content", "google", "thought_signature")
        calls.append(ToolCall(call["id"], function["name"], arguments, signature))
    return calls


def with_call_ids(messages: Sequence[Message], pattern: str | None) -> Sequence[Message]:
    """The conversation with a new id for each tool call whose own does not match the pattern or was used before.

    An id only ties a result to its call. Hosts differ in the ids that they take, and a history may come from any.
    """
    if pattern is None or not any(message.extras_json for message in messages):
        return messages
    used: set[str] = set()
    unanswered: dict[str, list[str]] = {}
    renamed = []
    for message in messages:
        extras = message.extras
        calls = extras.get("tool_calls", ())
        unanswered.update((call["id"], []) for call in calls)
        for call in calls:
            given = call["id"]
            if given in used or not re.fullmatch(pattern, given):
                call["id"] = _made_up_id(len(used), given)
            used.add(call["id"])
            unanswered[given].append(call["id"])
        if waiting := unanswered.get(extras.get("tool_call_id", "")):
            extras["tool_call_id"] = waiting[0]
            if len(waiting) > 1:
                del waiting[0]
        renamed.append(replace(message, extras_json=json.dumps(extras)) if extras else message)
    return renamed


def _made_up_id(*sources: Any) -> str:
    """Nine letters and digits, which is the one form that every host takes."""
    return hashlib.sha256(ascii(sources).encode()).hexdigest()[:9]


def content_blocks(message: Message) -> list[Document]:
    """Its text and images in OpenAI's form. Blank text beside an image or a call is left out, as hosts reject it."""
    return [block for block in message.blocks() if not block.get("text", "").isspace()]


def inline_image(url: str) -> tuple[str, str] | None:
    """The media type and the base64 of a data URL."""
    match = re.match(r"data:([\w.+/-]+);base64,", url)
    return match and (match[1], url[match.end() :])


def with_turn(turns: list[Document], role: str, field: str, parts: list[Document]) -> None:
    """Add the parts as a turn, or to the last one if that has the same role."""
    if turns and turns[-1]["role"] == role and isinstance(turns[-1][field], list):
        turns[-1][field] += parts
    else:
        turns.append({"role": role, field: parts})


def require_no_names(messages: Sequence[Message], *, except_roles: Collection[str]) -> None:
    """A tool's result is exempt: its name only repeats that of its call, so a host can do without it."""
    for message in messages:
        if message.extras_json and message.role not in (*except_roles, "tool") and "name" in message.extras:
            raise RequestError(f"This provider takes no name on a {message.role} message.")


def require_translatable(messages: Sequence[Message]) -> None:
    called = set[str]()
    for message in messages:
        extras, calls = message.extras, calls_in(message)
        called.update(call.id for call in calls)
        if calls and message.role != "assistant":
            raise RequestError(f"This provider takes no tool_calls in a {message.role} message.")
        if any(not isinstance(call.arguments, dict) for call in calls):
            raise RequestError("This provider takes only a JSON object as a tool call's arguments.")
        if message.role == "tool" and extras.get("tool_call_id") not in called:
            raise RequestError("A tool message needs the tool_call_id of an earlier call.")
        if message.role != "tool" and "tool_call_id" in extras:
            raise RequestError(f"This provider takes no tool_call_id in a {message.role} message.")
        if message.role in (*SYSTEM_ROLES, "tool") and "images" in extras:
            raise RequestError(f"This provider takes no image in a {message.role} message.")
