"""Writes a reply as the body that /v1/responses returns."""

from typing import Any

from ..message_forms.fields import Fields
from ..request import Request
from .answered_rows import AnsweredRow, read_token_logprobs, read_tool_calls

_CALL_ITEM_TYPES = {"function": "function_call", "custom": "custom_tool_call"}


def response_body(row: AnsweredRow, tag: str, created_at: int) -> Fields:
    """Return the response for a row, without its `model`. `tag` is the unique part of each id in it."""
    request: Request = row["item"].request
    status = "completed"
    incomplete_details = _incomplete_details(row)
    if incomplete_details:
        status = "incomplete"

    tools = request.json_setting("tools") or []
    host_fields = request.json_setting("host_fields") or {}
    return {
        "id": f"resp_{tag}",
        "object": "response",
        "created_at": created_at,
        "status": status,
        "error": None,
        "incomplete_details": incomplete_details,
        "output": _output_items(row, tag, status),
        "tools": [flat_tool(tool) for tool in tools],
        "tool_choice": flat_tool(request.json_setting("tool_choice") or "auto"),
        "metadata": host_fields.get("metadata"),
        "parallel_tool_calls": request.parallel_tool_calls is not False,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "max_output_tokens": request.max_tokens,
        "usage": _usage(row),
    }


def flat_tool(given: Any) -> Any:
    """Return a chat's tool, or its choice of tools, as /v1/responses has it: with its fields beside its type."""
    if isinstance(given, str):
        return given

    tool_type = given["type"]
    flat = {"type": tool_type, **given[tool_type]}
    if tool_type == "allowed_tools":
        flat["tools"] = [flat_tool(tool) for tool in flat["tools"]]
    match flat:
        case {"format": {"type": "grammar", "grammar": dict(grammar)}}:
            flat["format"] = {"type": "grammar", **grammar}
    return flat


def _incomplete_details(row: AnsweredRow) -> Fields | None:
    """Return why the reply was cut short, if it was. A refusal in the model's own words is a complete reply."""
    if row["finish_reason"] == "length":
        return {"reason": "max_output_tokens"}
    if row["finish_reason"] == "content_filter" and not row["refusal"]:
        return {"reason": "content_filter"}
    return None


def _output_items(row: AnsweredRow, tag: str, status: str) -> list[Fields]:
    """Return the reply's reasoning, its message and its tool calls, each as an item of its own."""
    items: list[Fields] = []
    if row["reasoning"]:
        reasoning = {"type": "reasoning_text", "text": row["reasoning"]}
        items.append({"type": "reasoning", "id": f"rs_{tag}", "summary": [], "content": [reasoning]})

    calls = read_tool_calls(row)
    if row["text"] or not calls:
        content = [_message_part(row)]
        items.append({"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": status, "content": content})

    for call in calls:
        call_type = call["type"]
        items.append({"type": _CALL_ITEM_TYPES[call_type], "call_id": call["id"], **call[call_type]})
    return items


def _message_part(row: AnsweredRow) -> Fields:
    if row["refusal"]:
        return {"type": "refusal", "refusal": row["refusal"]}
    return {"type": "output_text", "text": row["text"], "annotations": [], "logprobs": read_token_logprobs(row)}


def _usage(row: AnsweredRow) -> Fields | None:
    if row["prompt_tokens"] is None or row["output_tokens"] is None:
        return None
    return {
        "input_tokens": row["prompt_tokens"],
        "input_tokens_details": {
            "cached_tokens": row["cached_tokens"] or 0,
            "cache_write_tokens": row["cache_write_tokens"] or 0,
        },
        "output_tokens": row["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": row["reasoning_tokens"] or 0},
        "total_tokens": row["prompt_tokens"] + row["output_tokens"],
    }
