"""Cutting messages into text blocks that end at cache marks. Joined again, they are the same text."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from ...engine.errors import RequestError
from ...engine.hosted.provider import HostedCall
from ...engine.request import SYSTEM_ROLES, Request
from .documents import Document


def contents(call: HostedCall, mark: Document, *, unmarkable: Collection[str] = ()) -> list[str | list[Document]]:
    """Each message's content: its text, or blocks with `mark` added to those that end a prefix."""
    result: list[Any] = []
    for message, cuts in zip(call.request.messages, _cuts(call, unmarkable), strict=True):
        text = message.text
        blocks = [{"type": "text", "text": text[start:end], **mark} for start, end in pairwise([0, *cuts])]
        if cuts and cuts[-1] < len(text):
            blocks.append({"type": "text", "text": text[cuts[-1] :]})
        result.append(blocks or text)
    return result


def _cuts(call: HostedCall, unmarkable: Collection[str]) -> list[list[int]]:
    """A blank block is an error, so a mark that would make one moves back to the message before, or is left out."""
    messages, spans = call.request.messages, 0
    cuts: list[list[int]] = [[] for _ in messages]
    last_whole: int | None = None
    for number, message in enumerate(messages):
        text, offset, markable = message.text, 0, message.role not in unmarkable
        for part in message.parts[:-1]:
            spans, offset = spans + 1, offset + len(part)
            if spans not in call.breakpoints:
                continue
            start = max(cuts[number], default=0)
            if markable and text[start:offset].strip() and not text[offset:].isspace():
                cuts[number].append(offset)
            elif last_whole is not None and len(messages[last_whole].text) not in cuts[last_whole]:
                cuts[last_whole].append(len(messages[last_whole].text))
        if markable and text.strip():
            last_whole = number
    return cuts


def require_leading_system(request: Request) -> None:
    """For providers that take the system prompt apart from the turns. Moving one would change what the model reads."""
    roles = [message.role for message in request.messages]
    turns = roles[sum(role in SYSTEM_ROLES for role in roles) :]
    if not turns or set(turns) - {"user", "assistant"}:
        raise RequestError("This provider takes system messages first, then one or more user and assistant messages.")
