"""From log-probabilities to the reply of a request that has choices."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..errors import RequestError
from ..request import Reply, Request

NO_SCORES = "The model answered without log-probabilities."


def scored(reply: Reply, choices: Sequence[str], logprobs: Iterable[float]) -> Reply:
    """The reply with these log-probabilities, and the likeliest choice as its text. A tie goes to the earlier."""
    logprobs = tuple(logprobs)
    best = max(logprobs)
    return replace(reply, text=choices[logprobs.index(best)] if best > -math.inf else "", logprobs=logprobs)


def matched(reply: Reply, request: Request) -> Reply:
    """Score the choices by a provider's top tokens. A batch is stored with no request at hand, so this comes after."""
    if request.choices is None or reply.logprobs is not None:
        return reply
    refused = reply.finish_reason == "content_filter"
    ended_at_once = reply.finish_reason == "stop" and not reply.text
    if not (reply.top_logprobs or refused or ended_at_once):
        return replace(reply, error=NO_SCORES)
    logprobs = _by_first_token(request.choices, reply)
    return scored(reply if refused else replace(reply, finish_reason="stop"), request.choices, logprobs)


def alike_message(first: str, second: str) -> str:
    return (
        f"An API scores only the first token, which cannot tell the choices {first!r} and {second!r} apart; "
        "use choices that begin differently, or a local model."
    )


def _by_first_token(choices: Sequence[str], reply: Reply) -> list[float]:
    """Each choice's own token if that is listed, else the likeliest that begins it and no other choice."""
    whole: dict[str, float] = {}
    begun: dict[str, float] = {}
    for token, logprob in sorted(reply.top_logprobs or (), key=lambda entry: -entry[1]):
        owners = [choice for choice in choices if token and choice.startswith(token)]
        if token in choices:
            whole.setdefault(token, logprob)
        elif len(owners) == 1:
            begun.setdefault(owners[0], logprob)
        elif owners and not (whole or begun):  # The likeliest answer is one of several, and nothing says which.
            raise RequestError(alike_message(*owners[:2]), key=reply.key)
    return [whole.get(choice, begun.get(choice, -math.inf)) for choice in choices]
