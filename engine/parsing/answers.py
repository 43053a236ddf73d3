"""Find the answer in a stored reply: split off its reasoning, and cut it at its stop strings and its limit."""

import math
import re

from ..request import Reply, Request, replace_reply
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
    reply = strip_reasoning(reply)
    if reply.route and request.stop and is_stopped_in_reasoning(reply):
        reply = replace_reply(reply, error=USED_UP)
    if request.choices:
        return replace_reply(matched(reply, request), token_logprobs=None)
    if reply.text:
        return _cut_at_stop(_cut_at_limit(reply, request), request)
    return reply


def strip_reasoning(reply: Reply) -> Reply:
    """The reply with any reasoning moved out of its text."""
    if reply.reasoning is not None:
        return reply
    reasoning, answer = split_reasoning(reply.text, may_be_open=bool(reply.route or reply.unsplit))
    if reasoning is None:
        return reply
    if answer is None:
        return replace_reply(reply, text="", reasoning=reasoning, error=USED_UP)
    return replace_reply(reply, text=answer, reasoning=reasoning)


def is_used_up(reply: Reply) -> bool:
    """Whether a separated reply reached its limit while it was still reasoning."""
    return reply.finish_reason == "length" and _only_reasons(reply)


def is_stopped_in_reasoning(reply: Reply) -> bool:
    """Whether a stop string, if its request had any, may have ended a separated reply before its answer."""
    return reply.finish_reason == "stop" and _only_reasons(reply)


def has_reasoned(reply: Reply) -> bool:
    return reply.reasoning is not None or bool(reply.reasoning_tokens)


def first_stop(text: str, request: Request, start: int = 0) -> int | None:
    """Where the earliest of the request's stop strings begins."""
    return min((at for stop in request.stop or () if (at := text.find(stop, start)) >= 0), default=None)


def _only_reasons(reply: Reply) -> bool:
    return has_reasoned(reply) and not (reply.text.strip() or reply.tool_calls)


def _cut_at_limit(reply: Reply, request: Request) -> Reply:
    limit, written = request.max_tokens, (reply.output_tokens or 0) - (reply.reasoning_tokens or 0)
    if limit is None or limit >= min(written, LEAST_SENT_TOKENS):
        return reply
    text = first_tokens(reply.text, limit)
    if not text.isascii():  # The estimate takes each letter of another script for a token.
        text = max(text, reply.text[: math.ceil(len(reply.text) * limit / written)], key=len)
    return reply if text == reply.text else replace_reply(reply, text=text, finish_reason=_ended(reply, "length"))


def _cut_at_stop(reply: Reply, request: Request) -> Reply:
    """The blank lines that set an answer off from its reasoning are no place to stop."""
    start = len(reply.text) - len(reply.text.lstrip("\r\n")) if has_reasoned(reply) else 0
    end = first_stop(reply.text, request, start)
    return reply if end is None else replace_reply(reply, text=reply.text[:end], finish_reason=_ended(reply, "stop"))


def _ended(reply: Reply, finish_reason: str) -> str:
    """Cutting a refusal short leaves it a refusal."""
    return finish_reason if reply.finish_reason in ("stop", "length") else reply.finish_reason
