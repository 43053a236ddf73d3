"""A conversation as the list of dicts that a chat template takes, and marks that show what a template keeps of it."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from ...engine import Message, RequestError
from ...engine.message import SYSTEM_ROLES

Turn = dict[str, Any]
MessageFormat = Callable[[Sequence[Turn]], list[Turn]]
"""Rewrites a conversation for a template. Templates differ in the roles and the content that they accept."""

NONCE = secrets.token_hex(8)


class Outline(NamedTuple):
    """All of a message that decides whether a template shows it. Most rows of a job have the same outlines."""

    role: str
    extras_json: str
    has_text: bool

    @classmethod
    def of(cls, message: Message) -> "Outline":
        return cls(message.role, message.extras_json, not message.extras_json or any(message.parts))


class Marks:
    """Hands out texts that stand for parts of a request, and finds those that a rendered prompt lacks."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._parts: dict[str, str] = {}

    def new(self, part: str) -> str:
        mark = f"{NONCE}x{self._prefix}{len(self._parts)}x"
        self._parts[mark] = part
        return mark

    def missing_from(self, prompt: str) -> list[str]:
        found = set(re.findall(f"{NONCE}x{self._prefix}[0-9]+x", prompt))
        return [part for mark, part in self._parts.items() if mark not in found]


def template_fields(extras_json: str) -> Turn:
    """What a message has beside its text. A template takes a call's arguments as an object, where OpenAI has text."""
    fields: Turn = json.loads(extras_json)
    for call in fields.get("tool_calls", ()):
        call.pop("extra_content", None)  # It is a hosted model's signature.
        try:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
        except ValueError:
            raise RequestError("The arguments of a tool call are not JSON.") from None
    return fields


def marked_turns(outlines: Sequence[Outline], marks: Marks) -> list[Turn]:
    """The conversation with a mark for each text, each speaker's name and each call's arguments."""
    turns = []
    for number, outline in enumerate(outlines, start=1):
        turn: Turn = {"role": outline.role, "content": ""}
        if outline.has_text:
            turn["content"] = marks.new(f"message {number}, whose role is {outline.role}")
        if outline.extras_json:
            turn |= template_fields(outline.extras_json)
        if "name" in turn and outline.role != "tool":  # A result's name only repeats that of its call.
            turn["name"] = marks.new(f"the name in message {number}")
        for position, call in enumerate(turn.get("tool_calls", ()), start=1):
            call["function"]["arguments"] = {"value": marks.new(f"tool call {position} of message {number}")}
        turns.append(turn)
    return turns


def with_results_in_order(turns: Sequence[Turn]) -> list[Turn]:
    """Tools' results in the order of their calls, which is all that pairs them where a template shows no ids."""
    ordered: list[Turn] = []
    for is_result, group in groupby(turns, key=lambda turn: turn["role"] == "tool"):
        run = list(group)
        if is_result and ordered:
            positions = {call["id"]: position for position, call in enumerate(ordered[-1].get("tool_calls", ()))}
            if all(turn.get("tool_call_id") in positions for turn in run):
                run.sort(key=lambda turn: positions[turn["tool_call_id"]])
        ordered += run
    return ordered


def as_given(turns: Sequence[Turn]) -> list[Turn]:
    return list(turns)


def _with_system(turns: Sequence[Turn]) -> list[Turn]:
    renamed = []
    for turn in turns:
        if turn["role"] in SYSTEM_ROLES:
            turn = turn | {"role": "system"}
        renamed.append(turn)
    return renamed


def _with_one_system(turns: Sequence[Turn]) -> list[Turn]:
    leading = list(takewhile(lambda turn: turn["role"] in SYSTEM_ROLES, turns))
    if not leading:
        return _with_system(turns)
    joined = leading[0] | {"content": "\n\n".join(turn["content"] for turn in leading)}
    return _with_system([joined, *turns[len(leading) :]])


def _as_parts(turns: Sequence[Turn]) -> list[Turn]:
    """Content as a list of parts, which is all that the templates of some vision models read."""
    return [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in _with_one_system(turns)]


def _with_arguments_as_text(turns: Sequence[Turn]) -> list[Turn]:
    """Each call's arguments as JSON text, as OpenAI has them, which is all that DeepSeek-V3's template takes."""
    rewritten = deepcopy(_with_one_system(turns))
    for turn in rewritten:
        for call in turn.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return rewritten


FORMATS: list[MessageFormat] = [_with_system, _with_one_system, _as_parts, _with_arguments_as_text]
