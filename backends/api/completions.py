"""Reading a Chat Completions reply, as OpenAI and the servers that imitate it write one."""

import re
from typing import Any

from ...engine.decoding.answers import FILTERED
from ...engine.hosted.faults import TransientError
from ...engine.request import Reply
from .documents import amount_at, at, count_at, joined, json_of, list_at, text_at
from .scoring import token_logprobs, top_tokens

_FINISH_REASONS = {
    **dict.fromkeys(["", "end_turn", "eos", "eos_token", "stop_sequence"], "stop"),
    "max_tokens": "length",
}
_FAILED = re.compile("error|abort|cancel|time_?out|insufficient_system_resource")
_USD_A_TICK = 1e-10


def read_completion(document: Any) -> Reply:
    """A failure that came with status 200 raises TransientError."""
    choice, usage = at(document, "choices", 0), at(document, "usage")
    message, finish = at(choice, "message"), (text_at(choice, "finish_reason") or "").lower()
    content, refusal = at(message, "content"), _refusal(message)
    is_filtered = refusal or FILTERED.search(finish)
    prompt_tokens, output_tokens, reasoning_tokens = _billed_tokens(usage)
    tokens = list_at(choice, "logprobs", "content")
    reply = Reply(
        text=text_at(content) or "".join(_parts(content, "text", "text")),
        finish_reason="content_filter" if is_filtered else _FINISH_REASONS.get(finish, finish),
        prompt_tokens=prompt_tokens,
        cached_tokens=_cached_tokens(usage),
        cache_write_tokens=count_at(usage, "prompt_tokens_details", "cache_write_tokens"),
        output_tokens=output_tokens,
        reasoning_tokens=reasoning_tokens,
        cost_usd=_stated_usd(usage),
        reasoning=_reasoning(message),
        refusal=refusal,
        tool_calls=json_of(list_at(message, "tool_calls") or _function_call(message)),
        top_logprobs=top_tokens(list_at(tokens, 0, "top_logprobs"), "logprob"),
        token_logprobs=token_logprobs(tokens, [list_at(token, "top_logprobs") for token in tokens], "logprob"),
    )
    if (error := at(choice, "error") or at(document, "error")) or has_failed(finish):
        failure = TransientError(f"The provider broke its answer off ({text_at(error, 'code') or finish or 'error'}).")
        failure.billed = reply
        raise failure
    is_whole = content is not None or finish or reply.tool_calls
    if not (is_filtered or (isinstance(message, dict) and isinstance(content, str | list | None) and is_whole)):
        raise TransientError("The provider's reply held no message.")
    return reply


def has_failed(finish_reason: str) -> bool:
    return bool(_FAILED.search(finish_reason))


def _parts(content: Any, kind: str, field: str) -> list[str]:
    return [text_at(part, field) or "" for part in list_at(content) if at(part, "type") == kind]


def _reasoning(message: Any) -> str | None:
    """Some hosts give the same text in two of these forms."""
    content, details = at(message, "content"), at(message, "reasoning_details")
    thoughts = [
        text_at(part, "thinking") or "".join(_parts(at(part, "thinking"), "text", "text"))
        for part in list_at(content)
        if at(part, "type") == "thinking"
    ]
    return (
        text_at(message, "reasoning_content")
        or text_at(message, "reasoning")
        or joined(text_at(detail, "text") or text_at(detail, "summary") for detail in list_at(details))
        or joined([*thoughts, *_parts(content, "reasoning", "text")])
    )


def _refusal(message: Any) -> str | None:
    return text_at(message, "refusal") or joined(_parts(at(message, "content"), "refusal", "refusal"))


def _function_call(message: Any) -> list[Any]:
    call = at(message, "function_call")
    return [{"type": "function", "function": call}] if at(call, "name") else []


def _billed_tokens(usage: Any) -> tuple[int | None, int | None, int | None]:
    """Of the prompt, the output and its reasoning. Some hosts count reasoning only in the total."""
    prompt, output = count_at(usage, "prompt_tokens"), count_at(usage, "completion_tokens")
    reasoning = count_at(usage, "completion_tokens_details", "reasoning_tokens") or count_at(usage, "reasoning_tokens")
    if prompt and (beyond := (count_at(usage, "total_tokens") or 0) - prompt - (output or 0)) > 0:
        return prompt, (output or 0) + beyond, reasoning if output is None else reasoning or beyond
    return prompt, output, reasoning or count_at(usage, "completion_tokens_details", "reasoning_tokens")


def _cached_tokens(usage: Any) -> int | None:
    paths = [("prompt_cache_hit_tokens",), ("prompt_tokens_details", "cached_tokens"), ("num_cached_tokens",)]
    return max((count for path in paths if (count := count_at(usage, *path)) is not None), default=None)


def _stated_usd(usage: Any) -> float | None:
    """With the user's own key behind it, OpenRouter states only its fee as the cost."""
    if (ticks := amount_at(usage, "cost_in_usd_ticks")) is not None:
        return ticks * _USD_A_TICK
    cost = amount_at(usage, "cost", "total_cost") or amount_at(usage, "cost")
    upstream = amount_at(usage, "cost_details", "upstream_inference_cost") if at(usage, "is_byok") else 0
    return None if cost is None or upstream is None else cost + upstream
