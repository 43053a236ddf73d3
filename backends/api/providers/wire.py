"""Parts of the wire format that providers share: log-probabilities, and cache breakpoints with their rules."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import Any, TypeGuard

from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import HostedCall
from ....engine.request import Reply
from ..documents import Document, at, json_of, list_at, text_at
from ..model_facts import ModelFacts

TYPICAL_CACHING = Caching(min_tokens=128, lifetime_seconds=300, block_tokens=16)
"""What is assumed of a server whose prefix cache is not documented."""
OPENAI_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
MEDIA_ERROR = "The reply has an image or audio, and fanshot keeps only text."
_UNWARMED_HIT_RATE = 0.3
"""No hit rate is published for batches. This is the lowest that Anthropic gives for its own."""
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
        others = []
        for rival in top:
            for text, value in top_tokens([rival], field, omitted) or ():
                others.append({"token": text, "logprob": value, **_bytes_of(rival)})
        entry = {"token": text_at(token, "token"), "logprob": logprob, **_bytes_of(token)}
        entries.append(entry | {"top_logprobs": others})
    return json_of(entries)


def _bytes_of(token: Any) -> Document:
    """A token that is part of a character has no true text, so only its bytes say what it is."""
    values = list_at(token, "bytes")
    if values and all(type(value) is int and 0 <= value < 256 for value in values):
        return {"bytes": values}
    return {}


def _is_logprob(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and _UNSEEN_LOGPROB < value < 1e-3  # Rounding can lift a certain token above 0.


def makers_caching(facts: ModelFacts) -> tuple[Caching, Caching | None]:
    """The rules of a model's cache for live calls and in batches, which are the same wherever it is resold."""
    least = facts.min_cached_tokens
    if facts.maker == "anthropic":
        # It reports 30% to 98% in batches, and the upper end for those that are warmed as ours are.
        batch = Caching(least, lifetime_seconds=3600, write_factor=2, hit_rate=0.9, step_tokens=256)
        return Caching(least, lifetime_seconds=300, write_factor=1.25, settle_seconds=1), batch
    if facts.maker == "openai" and facts.needs_breakpoints:
        live = Caching(least, lifetime_seconds=1800, write_factor=1.25, settle_seconds=1)
    elif facts.maker == "openai":
        live = Caching(least, lifetime_seconds=300, block_tokens=128, settle_seconds=1)
    elif facts.maker == "google":
        live = Caching(least, lifetime_seconds=180, settle_seconds=1)
    else:
        live = TYPICAL_CACHING
    return live, unwarmed(live) if facts.caches_in_batches else None


def unwarmed(live: Caching) -> Caching:
    """A live cache as it is assumed to work in a batch."""
    return replace(live, hit_rate=_UNWARMED_HIT_RATE, warmups=0)


def anthropic_mark(call: HostedCall) -> Document:
    """A batch can wait for longer than the usual five minutes."""
    return {"cache_control": {"type": "ephemeral", **({"ttl": "1h"} if call.route is Route.BATCH else {})}}


def with_breakpoints(
    call: HostedCall, fields: Document, *, excluded_roles: Collection[str] = ()
) -> list[str | list[Document]]:
    """Each message's content: its unchanged text, cut into blocks with `fields` added at each cache breakpoint.

    One with images is in OpenAI's blocks, and has no breakpoint.
    """
    result: list[Any] = []
    for message, cuts in zip(call.request.messages, _cuts(call, excluded_roles), strict=True):
        text = message.text
        blocks = [{"type": "text", "text": text[start:end], **fields} for start, end in pairwise([0, *cuts])]
        if cuts and cuts[-1] < len(text):
            blocks.append({"type": "text", "text": text[cuts[-1] :]})
        result.append(message.blocks() if "images" in message.extras else blocks or text)
    return result


def _cuts(call: HostedCall, excluded_roles: Collection[str]) -> list[list[int]]:
    """The offsets of each message's breakpoints.

    A blank block is an error, so a breakpoint that would make one moves back to the message before, or is left out.
    """
    messages, spans = call.request.messages, 0
    cuts: list[list[int]] = [[] for _ in messages]
    last_whole: int | None = None
    for number, message in enumerate(messages):
        text, offset, is_allowed = message.text, 0, not (message.role in excluded_roles or message.extras_json)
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


def surplus_error(found: Sequence[Any], plural: str) -> str | None:
    """Why a response with several answers is unusable: nothing tells which of them belongs to the request."""
    if len(found) > 1:
        return f"The provider sent {len(found)} {plural}, where one was asked for."
    return None


def embedding_reply(entries: Sequence[Any], field: str, prompt_tokens: int | None) -> Reply:
    """`field` is where an entry has its vector."""
    vector = at(entries, 0, field)
    if vector in (None, []):  # The server has answered, and would answer this text in the same way again.
        return Reply("[]", "stop", prompt_tokens, output_tokens=0, error="The embedding is empty.")
    if not list_at(vector) or not all(isinstance(number, int | float) for number in vector):
        raise TransientError("The provider's reply held no embedding.")
    return Reply(json.dumps(vector), "stop", prompt_tokens, output_tokens=0, error=surplus_error(entries, "embeddings"))
