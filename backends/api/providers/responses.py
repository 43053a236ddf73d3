"""OpenAI's Responses endpoint.

A request is built as for Chat Completions, and then translated here. A response is a list of items.
"""

from typing import Any

from ....engine.reply import Reply
from ..documents import (
    Document,
    as_paragraphs,
    at,
    concatenated,
    count_at,
    json_list,
    list_at,
    merged,
    nested,
    of_type,
    text_at,
)
from .chat_completions import TOOL_SETTINGS, same_names
from .reply_parts import broken_off, route_of_tier, token_logprobs, top_tokens

ENDPOINT = "responses"
_NESTED_SETTINGS = {"reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"}
PROVIDER_FIELDS: Document = {
    "path": f"/{ENDPOINT}",
    "sampling_fields": same_names("temperature", "top_p", "top_logprobs", *TOOL_SETTINGS) | _NESTED_SETTINGS,
    "named_roles": (),
    "reserved_fields": (
        "model", "input", "instructions", "max_output_tokens", "stream", "background", "service_tier",
        "previous_response_id", "conversation", "prompt", "truncation",
    ),
    "limit_fields": ("max_output_tokens", "max_completion_tokens"),
    "reasoning_fields": ("reasoning.effort", "reasoning_effort"),
}  # fmt: skip
"""The fields of `Provider` that differ at this endpoint."""
_CALL_TYPES = {"function": "function_call", "custom": "custom_tool_call"}
_FINISH_REASONS = {"max_output_tokens": "length"}


# Requests


def body_from(chat_body: Document) -> Document:
    """Translate a Chat Completions body, whose messages become the items of `input`."""
    body = dict(chat_body)
    messages = body.pop("messages")
    call_types: dict[str, str] = {}
    body["input"] = []
    for message in messages:
        body["input"] += _items(message, call_types)
    return body


def _items(message: Document, call_types: dict[str, str]) -> list[Document]:
    """Return one message's items. `call_types` has each earlier call's type by its id, and gains this message's."""
    content = message["content"]
    if isinstance(content, list):
        content = [_part(part) for part in content]

    if message["role"] == "tool":
        call_id = message.get("tool_call_id", "")
        call_type = call_types.get(call_id, _CALL_TYPES["function"])
        return [{"type": f"{call_type}_output", "call_id": call_id, "output": content}]

    turn = message | {"content": content}
    calls = []
    for call in turn.pop("tool_calls", ()):
        call_type = _CALL_TYPES[call["type"]]
        call_types[call["id"]] = call_type
        calls.append({"type": call_type, "call_id": call["id"], **call[call["type"]]})

    if calls and not content:
        return calls
    return [turn, *calls]


def _part(part: Document) -> Document:
    image = part.get("image_url")
    if image:
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return part | {"type": "input_text"}


def setting_value(name: str, value: Any) -> Any:
    """Return a setting's value in this endpoint's form, where a tool's fields stand beside its type."""
    if name == "tools":
        return [_tool(tool) for tool in value]
    if name != "tool_choice" or not isinstance(value, dict):
        return value

    choice = _flattened(value)
    if "tools" in choice:
        choice["tools"] = [_flattened(tool) for tool in choice["tools"]]
    return choice


def _tool(tool: Document) -> Document:
    flat = _flattened(tool)
    if tool["type"] == "function":
        return {"strict": False, "parameters": None} | flat  # Here a function is strict unless it says otherwise.
    if at(flat, "format", "grammar"):
        flat["format"] = _flattened(flat["format"])
    return flat


def _flattened(document: Document) -> Document:
    """Turn `{"type": "a", "a": {"b": 1}}` into `{"type": "a", "b": 1}`."""
    outer = dict(document)
    inner = outer.pop(document["type"])
    return outer | dict(inner)


def with_nested_settings(fields: Document) -> Document:
    """Return the fields, with any that has its Chat Completions name moved to where this endpoint has it."""
    moved = {name: value for name, value in fields.items() if name not in _NESTED_SETTINGS}
    for name, path in _NESTED_SETTINGS.items():
        if name in fields:
            moved = merged(nested(path, fields[name]), moved)
    return moved


def reasoning_level_from(chat_level: dict[str, Document]) -> dict[str, Document]:
    return {name: {"reasoning": {"effort": fields["reasoning_effort"]}} for name, fields in chat_level.items()}


def scoring_fields(top_tokens: int) -> Document:
    return {"top_logprobs": top_tokens, "include": ["message.output_text.logprobs"]}


def schema_fields_from(chat_fields: Document) -> Document:
    response_format = chat_fields["response_format"]
    return {"text": {"format": {"type": response_format["type"], **response_format.get("json_schema", {})}}}


# Responses


def read_response(document: Any) -> Reply:
    """Return the reply in a response. Raise TransientError if the response failed or has not finished."""
    usage = at(document, "usage")
    items = list_at(document, "output")
    parts = _answer_parts(items)
    calls = [_chat_call(item) for item in items if (text_at(item, "type") or "").endswith("_call")]
    refusal = as_paragraphs(text_at(part, "refusal") for part in parts)

    tokens = []
    for part in parts:
        tokens += list_at(part, "logprobs")
    top_lists = [list_at(token, "top_logprobs") for token in tokens]

    reply = Reply(
        text=concatenated(parts, "text"),
        finish_reason=_finish_reason(document, calls, refusal),
        prompt_tokens=count_at(usage, "input_tokens"),
        cached_tokens=count_at(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count_at(usage, "input_tokens_details", "cache_write_tokens"),
        output_tokens=count_at(usage, "output_tokens"),
        reasoning_tokens=count_at(usage, "output_tokens_details", "reasoning_tokens"),
        route=route_of_tier(text_at(document, "service_tier")),
        reasoning=_reasoning(items),
        refusal=refusal,
        tool_calls=json_list(calls),
        top_logprobs=top_tokens(list_at(top_lists, 0), "logprob"),
        token_logprobs=token_logprobs(tokens, top_lists, "logprob"),
    )

    status = text_at(document, "status")
    if status not in ("completed", "complete", "incomplete") or not isinstance(at(document, "output"), list):
        raise broken_off(reply, status or "no status")
    return reply


def _answer_parts(items: list[Any]) -> list[Any]:
    parts = []
    for message in of_type(items, "message"):
        if at(message, "phase") != "commentary":
            parts += list_at(message, "content")
    return parts


def _reasoning(items: list[Any]) -> str | None:
    """Return the reasoning. What the model says on its way to the answer, as `commentary`, counts as that too."""
    parts = []
    for item in items:
        if at(item, "type") == "reasoning" or at(item, "phase") == "commentary":
            parts += list_at(item, "content") or list_at(item, "summary")
    return as_paragraphs(text_at(part, "text") for part in parts)


def _finish_reason(document: Any, calls: list[Document], refusal: str | None) -> str:
    if refusal:
        return "content_filter"
    reason = text_at(document, "incomplete_details", "reason")
    if reason:
        return _FINISH_REASONS.get(reason, reason)
    if text_at(document, "status") == "incomplete":
        return "incomplete"
    if of_type(calls, "function", "custom"):
        return "tool_calls"
    return "stop"


def _chat_call(item: Document) -> Document:
    """Return a call in the form of Chat Completions. A call of one of OpenAI's own tools stays as it is."""
    call_id = text_at(item, "call_id")
    if item["type"] == "custom_tool_call":
        custom = {"name": item.get("name"), "input": item.get("input")}
        return {"id": call_id, "type": "custom", "custom": custom}
    if item["type"] == "function_call":
        function = {"name": item.get("name"), "arguments": item.get("arguments")}
        return {"id": call_id, "type": "function", "function": function}
    return item
