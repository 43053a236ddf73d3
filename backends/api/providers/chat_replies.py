"""Read a response of Chat Completions, in each of the dialects in which hosts write one."""

import re
from dataclasses import dataclass
from typing import Any

from ....engine.hosted.faults import TransientError
from ....engine.parsing.answers import FILTERED
from ....engine.reply import Reply
from ..documents import (
    Document,
    amount_at,
    as_paragraphs,
    at,
    concatenated,
    count_at,
    json_list,
    list_at,
    of_type,
    text_at,
)
from .reply_parts import MEDIA_ERROR, broken_off, surplus_error, token_logprobs, top_tokens

_FINISH_REASONS = {
    **dict.fromkeys(["", "end_turn", "eos", "eos_token", "stop_sequence"], "stop"),
    "max_tokens": "length",
}
_FAILED = re.compile("error|abort|cancel|time_?out|insufficient_system_resource")
"""The finish reasons by which a server reports a failure inside a response with status 200."""
_USD_PER_TICK = 1e-10
"""xAI states its costs in ticks."""


def read_completion(document: Any) -> Reply:
    """Return the reply in a response of the chat endpoint or of the older completions endpoint.

    Raises:
        TransientError: The response has no message, or reports a failure although its status was 200.
    """
    choice = at(document, "choices", 0)
    usage = at(document, "usage")
    message = at(choice, "message")
    if message is None and text_at(choice, "text") is not None:
        message = {"content": choice["text"]}

    stated_finish = (text_at(choice, "finish_reason") or "").lower()
    refusal = _refusal(message)
    finish_reason = _FINISH_REASONS.get(stated_finish, stated_finish)
    if refusal or FILTERED.search(stated_finish):
        finish_reason = "content_filter"

    billed = _billed_tokens(usage)
    tokens = list_at(choice, "logprobs", "content") or _tokens_in_older_form(at(choice, "logprobs"))
    top_lists = [list_at(token, "top_logprobs") for token in tokens]
    reply = Reply(
        text=_text(at(message, "content")),
        finish_reason=finish_reason,
        prompt_tokens=billed.prompt,
        cached_tokens=_cached_tokens(usage),
        cache_write_tokens=count_at(usage, "prompt_tokens_details", "cache_write_tokens"),
        output_tokens=billed.output,
        reasoning_tokens=billed.reasoning,
        cost_usd=stated_usd(usage),
        reasoning=_reasoning(message),
        refusal=refusal,
        tool_calls=json_list(_tool_calls(message)),
        error=surplus_error(list_at(document, "choices"), "choices") or _media_error(message),
        top_logprobs=top_tokens(list_at(top_lists, 0), "logprob"),
        token_logprobs=token_logprobs(tokens, top_lists, "logprob"),
    )

    error = at(choice, "error") or at(document, "error")
    if error or _FAILED.search(stated_finish):
        raise broken_off(reply, text_at(error, "code") or stated_finish or "error")
    may_lack_content = bool(stated_finish or reply.tool_calls)
    if finish_reason != "content_filter" and not _is_a_message(message, may_lack_content=may_lack_content):
        raise TransientError("The provider's reply held no message.")
    return reply


def _is_a_message(message: Any, *, may_lack_content: bool) -> bool:
    if not isinstance(message, dict):
        return False
    content = message.get("content")
    if content is None:
        return may_lack_content
    return isinstance(content, str | list)


def _text(content: Any) -> str:
    """Return the text of content that is a string or a list of parts."""
    return text_at(content) or concatenated(of_type(list_at(content), "text"), "text")


def _reasoning(message: Any) -> str | None:
    """Return the reasoning from the first place that has it, since some hosts give the same text in two."""
    as_field = text_at(message, "reasoning_content") or text_at(message, "reasoning")
    if as_field:
        return as_field

    details = list_at(message, "reasoning_details")
    as_details = as_paragraphs(text_at(detail, "text") or text_at(detail, "summary") for detail in details)
    if as_details:
        return as_details

    parts = list_at(message, "content")
    texts: list[str | None] = [_text(at(part, "thinking")) for part in of_type(parts, "thinking")]
    texts += [text_at(part, "text") for part in of_type(parts, "reasoning")]
    return as_paragraphs(texts)


def _refusal(message: Any) -> str | None:
    parts = of_type(list_at(message, "content"), "refusal")
    return text_at(message, "refusal") or as_paragraphs(text_at(part, "refusal") for part in parts)


def _media_error(message: Any) -> str | None:
    """Notice speech or pictures. OpenAI gives them as `audio`, OpenRouter as `images`, and Mistral as parts."""
    image_parts = of_type(list_at(message, "content"), "image_url")
    if image_parts or at(message, "audio") or at(message, "images"):
        return MEDIA_ERROR
    return None


def _tool_calls(message: Any) -> list[Any]:
    """Return the calls as they came, however odd. They are checked later, against the request."""
    calls = at(message, "tool_calls")
    if calls and isinstance(calls, list):
        return calls
    if calls:
        return [calls]

    older_form = at(message, "function_call")
    if at(older_form, "name"):
        return [{"type": "function", "function": older_form}]
    return []


def _tokens_in_older_form(logprobs: Any) -> list[Document]:
    """Convert the completions endpoint's log-probabilities, which have a list for each field, to the chat form."""
    top_objects = at(logprobs, "top_logprobs")
    if isinstance(top_objects, dict):  # Together's SDK has one object here, for the first token.
        top_objects = [top_objects]

    entries = []
    for position, token in enumerate(list_at(logprobs, "tokens")):
        top_object = at(top_objects, position)
        likeliest = []
        if isinstance(top_object, dict):
            likeliest = [{"token": text, "logprob": logprob} for text, logprob in top_object.items()]
        entries.append({"token": token, "logprob": at(logprobs, "token_logprobs", position), "top_logprobs": likeliest})
    return entries


@dataclass(frozen=True, slots=True)
class _BilledTokens:
    prompt: int | None
    output: int | None
    """This includes the reasoning."""
    reasoning: int | None


def _billed_tokens(usage: Any) -> _BilledTokens:
    """Read the token counts. Some hosts count reasoning only in the total, so what the total has extra is output."""
    prompt = count_at(usage, "prompt_tokens")
    output = count_at(usage, "completion_tokens")
    total = count_at(usage, "total_tokens") or 0
    detailed_reasoning = count_at(usage, "completion_tokens_details", "reasoning_tokens")
    reasoning = detailed_reasoning or count_at(usage, "reasoning_tokens")

    if not prompt or total <= prompt + (output or 0):
        return _BilledTokens(prompt, output, reasoning or detailed_reasoning)

    whole_output = total - prompt
    if output is not None and not reasoning:
        reasoning = whole_output - output
    return _BilledTokens(prompt, whole_output, reasoning)


def _cached_tokens(usage: Any) -> int | None:
    counts = [count_at(usage, name) for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")]
    counts.append(count_at(usage, "prompt_tokens_details", "cached_tokens"))
    return max((count for count in counts if count is not None), default=None)


def stated_usd(usage: Any) -> float | None:
    """Return the cost that the response states, if it states one."""
    ticks = amount_at(usage, "cost_in_usd_ticks")
    if ticks is not None:
        return ticks * _USD_PER_TICK

    cost_usd = amount_at(usage, "cost", "total_cost") or amount_at(usage, "cost")
    if cost_usd is None or not at(usage, "is_byok"):
        return cost_usd

    # With the user's own key behind it, OpenRouter's `cost` is only its fee.
    upstream_usd = amount_at(usage, "cost_details", "upstream_inference_cost")
    if upstream_usd is None:
        return None
    return cost_usd + upstream_usd
