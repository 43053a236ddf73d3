"""The studies that score given texts: a row's options, or the one text whose perplexity is wanted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from ....study import ONE_REPLY, Completer, Item, Row
from ..scoring import SCORED

UNITS = ("token", "word", "byte")
_MAX_EXPONENT = 700
"""A float cannot hold e to a much higher power."""


async def _choose(item: Item, model: Completer) -> list[Row]:
    """Pick the likeliest option, and the one that is likeliest for its length in characters, as lm-eval's acc_norm."""
    reply = await model.complete(item.request)
    options = [choice.strip() for choice in item.request.choices or ()]
    logprobs = reply.logprobs or ()
    if reply.error:
        logprobs = ()

    scores = {"": logprobs}
    if not reply.route:  # A provider scores only an option's first token, which says nothing of its length.
        scores["_normalized"] = tuple(map(float.__truediv__, logprobs, item.data["lengths"]))

    columns: dict[str, object] = {}
    right_texts = {options[index] for index in item.data["right"]}
    for suffix, option_scores in scores.items():
        predicted = _likeliest(options, option_scores)
        columns[f"predicted{suffix}"] = predicted
        if right_texts:
            columns[f"correct{suffix}"] = predicted in right_texts
    return [Row(reply, columns)]


def _likeliest(options: Sequence[str], scores: Sequence[float]) -> str | None:
    """Return the option with the highest score, or None if none is possible. A tie goes to the earlier one."""
    best = max(scores, default=-math.inf)
    if best == -math.inf:
        return None
    return options[scores.index(best)]


async def _score(item: Item, model: Completer) -> list[Row]:
    reply = await model.complete(item.request)
    if reply.error or not reply.logprobs:
        return [Row(reply)]

    [log_likelihood] = reply.logprobs
    counts = {"token": reply.output_tokens, "word": item.data["scored_words"], "byte": item.data["scored_bytes"]}
    columns = {f"{unit}_perplexity": perplexity(log_likelihood, counts[unit] or 0) for unit in UNITS}
    return [Row(reply, {"log_likelihood": log_likelihood, "scored_tokens": reply.output_tokens, **columns})]


def perplexity(log_likelihood: float, count: int) -> float | None:
    """Return the perplexity for each of `count` units, or None if there are none or it is too large for a float."""
    if not count or -log_likelihood / count > _MAX_EXPONENT:
        return None
    return math.exp(-log_likelihood / count)


CHOOSING = replace(
    SCORED,
    solve=_choose,
    columns=[
        *SCORED.columns,
        pa.field("predicted_normalized", pa.string()),
        pa.field("correct_normalized", pa.bool_()),
    ],
)
LIKELIHOOD = replace(
    ONE_REPLY,
    solve=_score,
    columns=[
        *ONE_REPLY.columns,
        pa.field("log_likelihood", pa.float64()),
        *(pa.field(f"scored_{unit}s", pa.int64()) for unit in UNITS),
        *(pa.field(f"{unit}_perplexity", pa.float64()) for unit in UNITS),
    ],
)
