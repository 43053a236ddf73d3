"""Scoring choices on an API, which shows only the likeliest first tokens of its reply."""

import re
from collections.abc import Sequence
from itertools import combinations, zip_longest
from typing import Any, TypeGuard

from ...engine.backend import Tokenizer
from ...engine.decoding.choices import alike_message
from ...engine.errors import UsageError
from .documents import at, json_of, text_at

TOP_TOKENS = 20
"""The most that any provider shows."""
_UNSEEN_LOGPROB = -9999
"""OpenAI's stand-in for a figure that it does not have."""
_FIRST_WORD = re.compile(r"\s*([^\W\d_]+|.?)", re.DOTALL)


def require_distinct_openings(choices: Sequence[str], tokenizer: Tokenizer | None) -> None:
    for first, second in combinations(choices, 2):
        if _open_alike(first, second, tokenizer):
            raise UsageError(alike_message(first, second))


def _open_alike(first: str, second: str, tokenizer: Tokenizer | None) -> bool:
    """Without the tokenizer, a first token is taken to be at most the first word, digit or sign."""
    if tokenizer:
        return tokenizer.encode(first)[:1] == tokenizer.encode(second)[:1]
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith(shorter) or _FIRST_WORD.findall(first)[0] == _FIRST_WORD.findall(second)[0]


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
