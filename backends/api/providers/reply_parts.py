"""Read the parts of a reply that every wire format has: log-probabilities, embeddings and the service tier."""

import json
from collections.abc import Sequence
from typing import Any

from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Route
from ....engine.reply import Reply
from ..documents import Document, at, json_list, list_at, text_at

MEDIA_ERROR = "The reply has an image or audio, and fanshot keeps only text."

_UNKNOWN_LOGPROB = -9999
"""OpenAI's stand-in for a figure that it does not have."""
_MAX_LOGPROB = 1e-3
"""Rounding can lift the figure of a certain token above 0."""


def top_tokens(
    entries: Sequence[Any], field: str, omitted: float | None = None
) -> tuple[tuple[str, float], ...] | None:
    """Return each readable token of a list of likeliest tokens with its log-probability, or None if there is none.

    Args:
        entries: The provider's list.
        field: The field in which an entry has its log-probability.
        omitted: The value of that field where it is left out, as Google leaves out a 0.
    """
    pairs = []
    for entry in entries:
        pair = _token_and_logprob(entry, field, omitted)
        if pair:
            pairs.append(pair)
    return tuple(pairs) or None


def token_logprobs(
    tokens: Sequence[Any], top_lists: Sequence[Sequence[Any]], field: str, omitted: float | None = None
) -> str | None:
    """Return the log-probabilities of a reply's tokens as JSON, in one form for every provider.

    `top_lists` has the likeliest tokens at each position, and may end early. The rest is as in `top_tokens`.
    """
    entries = []
    for position, token in enumerate(tokens):
        logprob = None
        pair = _token_and_logprob(token, field, omitted)
        if pair:
            logprob = pair[1]

        likeliest = []
        if position < len(top_lists):
            likeliest = _top_entries(top_lists[position], field, omitted)
        entry = {"token": text_at(token, "token"), "logprob": logprob, **_bytes_field(token), "top_logprobs": likeliest}
        entries.append(entry)
    return json_list(entries)


def _top_entries(top_list: Sequence[Any], field: str, omitted: float | None) -> list[Document]:
    entries = []
    for entry in top_list:
        pair = _token_and_logprob(entry, field, omitted)
        if pair:
            entries.append({"token": pair[0], "logprob": pair[1], **_bytes_field(entry)})
    return entries


def _token_and_logprob(entry: Any, field: str, omitted: float | None) -> tuple[str, float] | None:
    token = text_at(entry, "token")
    logprob = at(entry, field)
    if logprob is None:
        logprob = omitted

    if token is None or type(logprob) not in (int, float) or not _UNKNOWN_LOGPROB < logprob < _MAX_LOGPROB:
        return None
    return token, float(logprob)


def _bytes_field(token: Any) -> Document:
    """Return the token's `bytes`, if it has them. Only they identify a token that is part of a character."""
    values = list_at(token, "bytes")
    if values and all(type(value) is int and 0 <= value < 256 for value in values):
        return {"bytes": values}
    return {}


def route_of_tier(tier: str | None) -> str | None:
    """Return the route that a response's service tier stands for, or None if it names no tier."""
    if not tier:
        return None
    if tier == "flex":
        return Route.FLEX.value
    return Route.LIVE.value


def surplus_error(answers: Sequence[Any], plural: str) -> str | None:
    """Return the error of a response with several answers, since nothing tells which belongs to the request."""
    if len(answers) > 1:
        return f"The provider sent {len(answers)} {plural}, where one was asked for."
    return None


def broken_off(reply: Reply, cause: str) -> TransientError:
    """Return the error for an answer that failed part-way. What came so far is still billed."""
    error = TransientError(f"The provider broke its answer off ({cause}).")
    error.billed = reply
    return error


def embedding_reply(entries: Sequence[Any], field: str, prompt_tokens: int | None) -> Reply:
    """Return the reply for a response's list of embeddings, each of which has its vector in this field."""
    vector = at(entries, 0, field)
    if vector in (None, []):  # The server has answered, and would answer this text in the same way again.
        return Reply("[]", "stop", prompt_tokens, output_tokens=0, error="The embedding is empty.")
    if not isinstance(vector, list) or not all(isinstance(number, int | float) for number in vector):
        raise TransientError("The provider's reply held no embedding.")
    error = surplus_error(entries, "embeddings")
    return Reply(json.dumps(vector), "stop", prompt_tokens, output_tokens=0, error=error)
