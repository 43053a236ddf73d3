"""Find the answer in a stored reply: split off its reasoning, and cut it at its stop strings and its limit."""

import math
import re

from ..reply import Reply, replace_reply
from ..request import Request
from .choices import matched
from .estimates import first_tokens
from .reasoning import split_reasoning

LEAST_SENT_TOKENS = 16
"""Some providers take no lower limit. A reply that passes a lower one is cut to it here."""
USED_UP = "The reply was used up by reasoning, and has no answer."
FILTERED = re.compile("armor|block|filter|guardrail|moderat|policy|prohibit|recitation|refus|safety|sensitive|spii")
"""Matches the finish reason of a refusal, in the many spellings that servers have."""


def with_answer_alone(reply: Reply, request: Request) -> Reply:
    """Return the reply with nothing but its answer as its `text`."""
    if request.choices and reply.logprobs is not None:  # Its text is one of the choices, whatever that looks like.
        return reply
    reply = strip_reasoning(reply)
    if reply.route and request.stop and is_stopped_in_reasoning(reply):
        reply = replace_reply(reply, error=USED_UP)
    if request.choices:
        return replace_reply(matched(reply, request), token_logprobs=None)
    if reply.text:
        return _cut_at_stop(_cut_at_limit(reply, request), request)
    return reply


def strip_reasoning(reply: Reply) -> Reply:
    """Return the reply with any reasoning moved out of its text."""
    if reply.reasoning is not None:
        return reply
    reasoning, answer = split_reasoning(reply.text, may_be_open=bool(reply.route or reply.unsplit))
    if reasoning is None:
        return reply
    if answer is None:
        return replace_reply(reply, text="", reasoning=reasoning, error=USED_UP)
    return replace_reply(reply, text=answer, reasoning=reasoning)


def is_used_up(reply: Reply) -> bool:
    """Say whether a reply reached its limit while it was still reasoning. Its reasoning must be split off first."""
    return reply.finish_reason == "length" and _only_reasons(reply)


def is_stopped_in_reasoning(reply: Reply) -> bool:
    """Say whether a stop string may have ended a reply before its answer. Its reasoning must be split off first."""
    return reply.finish_reason == "stop" and _only_reasons(reply)


def has_reasoned(reply: Reply) -> bool:
    """Say whether the model reasoned, in text that we can see or in hidden tokens."""
    return reply.reasoning is not None or bool(reply.reasoning_tokens)


def first_stop(text: str, request: Request, start: int = 0) -> int | None:
    """Return the position of the earliest of the request's stop strings, from `start` on, or None."""
    positions = [text.find(stop, start) for stop in request.stop or ()]
    found = [position for position in positions if position >= 0]
    return min(found, default=None)


def _only_reasons(reply: Reply) -> bool:
    return has_reasoned(reply) and not (reply.text.strip() or reply.tool_calls)


def _cut_at_limit(reply: Reply, request: Request) -> Reply:
    """Cut the text to a `max_tokens` that was too low to be sent to the provider."""
    limit_tokens = request.max_tokens
    written_tokens = (reply.output_tokens or 0) - (reply.reasoning_tokens or 0)
    if limit_tokens is None or limit_tokens >= min(written_tokens, LEAST_SENT_TOKENS):
        return reply

    text = first_tokens(reply.text, limit_tokens)
    if not text.isascii():  # The estimate takes each letter of another script for a token, and so cuts too much.
        proportional_characters = math.ceil(len(reply.text) * limit_tokens / written_tokens)
        text = max(text, reply.text[:proportional_characters], key=len)
    if text == reply.text:
        return reply
    return _shortened(reply, text, "length")


def _cut_at_stop(reply: Reply, request: Request) -> Reply:
    """Cut the text at its first stop string. The blank lines between reasoning and answer are no place to stop."""
    start = 0
    if has_reasoned(reply):
        start = len(reply.text) - len(reply.text.lstrip("\r\n"))
    end = first_stop(reply.text, request, start)
    if end is None:
        return reply
    return _shortened(reply, reply.text[:end], "stop")


def _shortened(reply: Reply, text: str, finish_reason: str) -> Reply:
    """Return the reply with a shorter text and its new finish reason. A refusal that is cut stays a refusal."""
    if reply.finish_reason not in ("stop", "length"):
        finish_reason = reply.finish_reason
    return replace_reply(reply, text=text, finish_reason=finish_reason)
