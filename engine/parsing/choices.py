"""Scoring a request's choices: the likeliest one becomes the text of the reply."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..errors import RequestError
from ..reply import Reply
from ..request import Request

NO_SCORES = "The model answered without log-probabilities."


def scored(reply: Reply, choices: Sequence[str], logprobs: Iterable[float]) -> Reply:
    """Return the reply with these log-probabilities, and the likeliest choice as its text.

    A tie goes to the earlier choice. If no choice is possible, the text is empty.
    """
    logprobs = tuple(logprobs)
    best = max(logprobs)
    text = ""
    if best > -math.inf:
        text = choices[logprobs.index(best)]
    return replace(reply, text=text, logprobs=logprobs)


def matched(reply: Reply, request: Request) -> Reply:
    """Return the reply with its choices scored by the likeliest first tokens that the provider listed.

    This is done when a reply is handed out, since a batch's replies are stored with no request at hand.

    Raises:
        RequestError: The likeliest token begins several of the choices.
    """
    if request.choices is None or reply.logprobs is not None:
        return reply
    is_refused = reply.finish_reason == "content_filter"
    has_ended_at_once = reply.finish_reason == "stop" and not reply.text
    if not (reply.top_logprobs or is_refused or has_ended_at_once):
        return replace(reply, error=NO_SCORES)

    logprobs = _logprobs_by_first_token(request.choices, reply)
    if not is_refused:
        reply = replace(reply, finish_reason="stop")
    return scored(reply, request.choices, logprobs)


def alike_message(first: str, second: str) -> str:
    """Return the error message for two choices that begin with the same token."""
    return (
        f"An API scores only the first token, which cannot tell the choices {first!r} and {second!r} apart; "
        "use choices that begin differently, or a local model."
    )


def _logprobs_by_first_token(choices: Sequence[str], reply: Reply) -> list[float]:
    """Return each choice's log-probability.

    That is the one of the choice's own token, if it is listed. Otherwise it is that of the likeliest token that begins
    this choice and no other.
    """
    by_whole_token: dict[str, float] = {}
    by_beginning: dict[str, float] = {}
    likeliest_first = sorted(reply.top_logprobs or (), key=lambda entry: -entry[1])
    for token, logprob in likeliest_first:
        begun_choices = [choice for choice in dict.fromkeys(choices) if token and choice.startswith(token)]
        if token in choices:
            by_whole_token.setdefault(token, logprob)
        elif len(begun_choices) == 1:
            by_beginning.setdefault(begun_choices[0], logprob)
        elif begun_choices and not (by_whole_token or by_beginning):
            # The likeliest answer is one of several, and nothing says which.
            raise RequestError(alike_message(*begun_choices[:2]), key=reply.key)

    logprobs = by_beginning | by_whole_token
    return [logprobs.get(choice, -math.inf) for choice in choices]
