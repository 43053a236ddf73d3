"""Cache breakpoints: cutting messages into text blocks that end where a cached prefix does. The text is unchanged."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from ....engine.hosted.provider import HostedCall
from ..documents import Document


def with_breakpoints(
    call: HostedCall, fields: Document, *, excluded_roles: Collection[str] = ()
) -> list[str | list[Document]]:
    """Each message's content: its text, or blocks with `fields` added to those that end a prefix."""
    result: list[Any] = []
    for message, cuts in zip(call.request.messages, _cuts(call, excluded_roles), strict=True):
        text = message.text
        blocks = [{"type": "text", "text": text[start:end], **fields} for start, end in pairwise([0, *cuts])]
        if cuts and cuts[-1] < len(text):
            blocks.append({"type": "text", "text": text[cuts[-1] :]})
        result.append(blocks or text)
    return result


def _cuts(call: HostedCall, excluded_roles: Collection[str]) -> list[list[int]]:
    """The offsets of each message's breakpoints.

    A blank block is an error, so a breakpoint that would make one moves back to the message before, or is left out.
    """
    messages, spans = call.request.messages, 0
    cuts: list[list[int]] = [[] for _ in messages]
    last_whole: int | None = None
    for number, message in enumerate(messages):
        text, offset, is_allowed = message.text, 0, message.role not in excluded_roles
        for part in message.parts[:-1]:
            spans, offset = spans + 1, offset + len(part)
            if spans not in call.breakpoints:
                continue
            start = max(cuts[number], default=0)
            if is_allowed and text[start:offset].strip() and not text[offset:].isspace():
                cuts[number].append(offset)
            elif last_whole is not None and len(messages[last_whole].text) not in cuts[last_whole]:
                cuts[last_whole].append(len(messages[last_whole].text))
        if is_allowed and text.strip():
            last_whole = number
    return cuts
