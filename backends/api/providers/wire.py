"""Parts of the wire format that providers share: log-probabilities and cache breakpoints."""

from collections.abc import Collection, Sequence
from itertools import pairwise, zip_longest
from typing import Any, TypeGuard

from ....engine.hosted.provider import HostedCall
from ..documents import Document, at, json_of, text_at

TOP_TOKENS = 20
"""The most that any provider shows."""
_UNSEEN_LOGPROB = -9999
"""OpenAI's stand-in for a figure that it does not have."""


def top_tokens(
    entries: Sequence[Any], field: str, omitted: float | None = None
) -> tuple[tuple[str, float], ...] | None:
    """The readable entries of a top list. `omitted` is the value of a field that is left out."""
    pairs = ((text_at(entry, "token"), omitted if at(entry, field) is None else at(entry, field)) for entry in entries)
    return tuple((token, float(value)) for token, value in pairs if token is not None and _is_logprob(value)) or None


def token_logprobs(
    tokens: Sequence[Any], rivals: Sequence[Sequence[Any]], field: str, omitted: float | None = None
) -> str | None:
    """As JSON, in one form for every provider. `rivals` has each token's top list, if there are any."""
    entries = []
    for token, top in zip_longest(tokens, rivals[: len(tokens)], fillvalue=()):
        [(_, logprob)] = top_tokens([token], field, omitted) or [("", None)]
        others = [{"token": text, "logprob": value} for text, value in top_tokens(top, field, omitted) or ()]
        entries.append({"token": text_at(token, "token"), "logprob": logprob, "top_logprobs": others})
    return json_of(entries)


def _is_logprob(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and _UNSEEN_LOGPROB < value < 1e-3  # Rounding can lift a certain token above 0.


def with_breakpoints(
    call: HostedCall, fields: Document, *, excluded_roles: Collection[str] = ()
) -> list[str | list[Document]]:
    """Each message's content: its unchanged text, cut into blocks with `fields` added at each cache breakpoint."""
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
