"""The one place where a reply is checked against its request, whichever backend and route it came by.

A batch's replies are stored with no request at hand, so a reply is checked each time that it is handed out.

Two faults show only in other ways. `backends/api/truncation.py` catches a live call's shortened prompt before its reply
is stored, so that a resume asks it again. `store/embedding_sizes.py` compares a model's vectors with each other.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from ..backend import Backend
from ..errors import ContextOverflowError
from ..reply import Reply, replace_reply
from ..request import EMBEDDINGS, TOKENS, Request
from .answers import FILTERED, LEAST_SENT_TOKENS, USED_UP, is_used_up, with_answer_alone
from .estimates import fewest_tokens
from .json_replies import check_json
from .tool_calls import UnusableReplyError, check_tool_calls

CUT_AT_CEILING = "The reply had not ended when the room for it did; --max-tokens sets another limit."
_ENDED_WELL = re.compile(
    r"(stop|eos|end)_?(sequence|word|token|(of_)?turn)?|length|completed?|finished|done|normal|null|none"
    r"|tool_?(calls?|use)|function_call"
)
"""The finish reasons of a normal ending, in the many spellings that servers have."""
_CODE_FENCE = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL | re.IGNORECASE)
"""A model that is asked for JSON only in words often puts it in Markdown's fence."""
_LARGEST_FLOAT32 = 3.4e38
"""The results hold embeddings in that type."""
_MIN_SHARE_OF_LIMIT = 0.9
"""A provider's count may fall a little short of a limit that the reply did reach."""


def check_reply(reply: Reply, request: Request, backend: Backend) -> Reply:
    """Return the reply with the answer alone as its `text`, and an `error` if it is no answer to the request.

    Args:
        reply: The reply as it is stored.
        request: What was asked.
        backend: The model that was asked.

    Raises:
        ContextOverflowError: The server did not read the whole prompt.
    """
    if reply.route == "batch" and backend.was_shortened(request, reply):
        raise shortened_prompt_error(reply)
    if request.unsent:
        reply = _with_dropped(reply, request.unsent)
    if request.endpoint not in (EMBEDDINGS, TOKENS):
        reply = with_answer_alone(reply, request)
    if reply.error is not None:
        return reply
    try:
        if request.endpoint == EMBEDDINGS:
            _check_embedding(reply, request)
            return reply
        _check_ending(reply, request)
        if request.choices:
            _check_scores(reply, request.choices)
            return reply
        _check_length(reply, request)
        _check_token_logprobs(reply, request)
        return _check_content(reply, request, backend.identity.get("extra_body") or {})
    except UnusableReplyError as fault:
        return replace_reply(reply, error=str(fault))


def shortened_prompt_error(reply: Reply) -> ContextOverflowError:
    """Return the error for a reply whose server read only a part of the prompt."""
    message = f"The server shortened the prompt to {reply.prompt_tokens:,} tokens; raise its context length."
    return ContextOverflowError(message, key=reply.key)


def _with_dropped(reply: Reply, names: tuple[str, ...]) -> Reply:
    """Return the reply with these names added to the settings that were not sent."""
    dropped = set(names)
    if reply.dropped_settings:
        dropped.update(reply.dropped_settings.split(","))
    return replace_reply(reply, dropped_settings=",".join(sorted(dropped)))


def _check_embedding(reply: Reply, request: Request) -> None:
    """Check that the reply is a vector of finite numbers, of the size that was asked for."""
    try:
        vector = from_json(reply.text)
        is_vector = isinstance(vector, list) and len(vector) > 0 and math.hypot(*vector) < _LARGEST_FLOAT32
    except (ValueError, TypeError, OverflowError):
        is_vector = False
    if not is_vector:
        raise UnusableReplyError("The reply is not a vector of finite numbers.")
    if reply.route and not any(vector):  # Some servers send zeros when they fail.
        raise UnusableReplyError("The embedding is all zeros.")
    if request.dimensions and len(vector) != request.dimensions:
        raise UnusableReplyError(f"The embedding has {len(vector):,} dimensions, not {request.dimensions:,} as asked.")


def _check_ending(reply: Reply, request: Request) -> None:
    """Check that the model finished its reply, or reached a limit that the request itself set."""
    finish_reason = reply.finish_reason
    if FILTERED.search(finish_reason):
        if reply.refusal:
            raise UnusableReplyError("The model refused.")
        raise UnusableReplyError("The provider filtered the reply.")

    is_empty = not (reply.text or reply.tool_calls)
    if is_used_up(reply) or (is_empty and reply.reasoning and not request.stop):
        raise UnusableReplyError(USED_UP)

    is_hosted = reply.route is not None
    is_unknown_ending = is_hosted and not _ENDED_WELL.fullmatch(finish_reason)
    is_empty_without_cause = is_empty and finish_reason not in ("stop", "length")
    if is_unknown_ending or is_empty_without_cause:
        raise UnusableReplyError(f"The provider ended the reply with {finish_reason!r}.")

    if finish_reason != "length":
        return
    if request.max_tokens is None:
        raise UnusableReplyError(CUT_AT_CEILING)
    min_tokens_at_limit = _MIN_SHARE_OF_LIMIT * request.max_tokens - LEAST_SENT_TOKENS
    if is_hosted and 0 < (reply.output_tokens or 0) < min_tokens_at_limit:
        raise UnusableReplyError(f"The server's own limit cut the reply, after {reply.output_tokens:,} tokens.")


def _check_scores(reply: Reply, choices: tuple[str, ...]) -> None:
    """Check that the reply has one log-probability for each choice."""
    logprobs = reply.logprobs or ()
    if len(logprobs) != len(choices):
        raise UnusableReplyError(f"The reply scores {len(logprobs)} choices, not {len(choices)} as asked.")
    if any(map(math.isnan, logprobs)):
        raise UnusableReplyError("The reply has a score that is not a number.")


def _check_length(reply: Reply, request: Request) -> None:
    """Check that the server kept to `max_tokens`.

    Hidden reasoning can also raise the server's count above the limit, so the text itself must be too long as well.
    """
    if request.max_tokens is None or reply.output_tokens is None:
        return
    limit = max(request.max_tokens, LEAST_SENT_TOKENS)
    if reply.output_tokens > limit and fewest_tokens(reply.text) > limit:
        raise UnusableReplyError(
            f"The server ignored max_tokens: the reply has {reply.output_tokens:,} tokens, "
            f"and the limit is {request.max_tokens:,}."
        )


def _check_token_logprobs(reply: Reply, request: Request) -> None:
    """Check that the reply has the log-probabilities of its tokens, if they were asked for."""
    if request.top_logprobs is None or not reply.text:
        return
    if "top_logprobs" in (reply.dropped_settings or "").split(","):
        return
    if not reply.token_logprobs:
        raise UnusableReplyError("The reply has no log-probabilities, although they were asked for.")
    if request.top_logprobs and not any(token["top_logprobs"] for token in from_json(reply.token_logprobs)):
        raise UnusableReplyError("The reply lists no likeliest tokens, although top_logprobs asks for them.")


def _check_content(reply: Reply, request: Request, extra_body: Mapping[str, Any]) -> Reply:
    """Check the tool calls, and the text against the schema. A reply that calls a tool need not follow the schema."""
    try:
        if request.tools or reply.tool_calls or reply.finish_reason == "tool_calls" or extra_body:
            checked = check_tool_calls(reply, request, extra_body)
            reply = checked.reply
            if checked.awaits_caller:
                return reply
        if request.json_schema:
            reply = _check_schema(reply, request.json_schema, _begun_reply(request))
    except UnusableReplyError as fault:
        if reply.finish_reason == "length":
            raise UnusableReplyError(f"The reply was cut off at --max-tokens. {fault}") from None
        raise
    return reply


def _begun_reply(request: Request) -> str:
    """Return the text of a final assistant message, which the model continues."""
    last = request.messages[-1]
    if last.role == "assistant":
        return last.text
    return ""


def _unfenced(text: str) -> str:
    fenced = _CODE_FENCE.fullmatch(text)
    if fenced:
        return fenced[1].strip()
    return text


def _check_schema(reply: Reply, schema: str, begun: str) -> Reply:
    """Return the reply with JSON that fits the schema as its text.

    Where the request has begun the JSON, some hosts give the whole value, and others only the rest of it.
    """
    checked = check_json(schema, _unfenced(reply.text))
    if checked.violation and begun:
        whole = check_json(schema, _unfenced(begun + reply.text))
        if not whole.violation:
            checked = whole
    if checked.violation:
        raise UnusableReplyError(f"The reply {checked.violation}.")
    if checked.text is reply.text:
        return reply
    return replace_reply(reply, text=checked.text)
