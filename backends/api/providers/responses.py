"""OpenAI's Responses endpoint. A request is that of Chat Completions under other names, and a reply a list of items."""

from typing import Any

from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Route
from ....engine.request import Reply
from ..documents import Document, at, count_at, joined, json_of, list_at, merged, nested, text_at
from .chat_completions import TOOL_SETTINGS, same_names
from .wire import token_logprobs, top_tokens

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
_CALL_TYPES = {"function": "function_call", "custom": "custom_tool_call"}
_FINISH_REASONS = {"max_output_tokens": "length"}


def body_from(chat: Document) -> Document:
    body = {name: value for name, value in chat.items() if name != "messages"}
    call_types: dict[str, str] = {}
    body["input"] = []
    for message in chat["messages"]:
        body["input"] += _items(message, call_types)
    return body


def _items(message: Document, call_types: dict[str, str]) -> list[Document]:
    """`call_types` has the type of each earlier call by its id, and gains those of this message."""
    content = message["content"] if isinstance(message["content"], str | None) else list(map(_part, message["content"]))
    if message["role"] == "tool":
        call_id = message.get("tool_call_id", "")
        call_type = call_types.get(call_id, _CALL_TYPES["function"])
        return [{"type": f"{call_type}_output", "call_id": call_id, "output": content}]
    calls = []
    for call in message.get("tool_calls", ()):
        call_types[call["id"]] = _CALL_TYPES[call["type"]]
        calls.append({"type": call_types[call["id"]], "call_id": call["id"], **call[call["type"]]})
    turn = {name: value for name, value in message.items() if name != "tool_calls"} | {"content": content}
    return [turn, *calls] if content or not calls else calls


def _part(part: Document) -> Document:
    if image := part.get("image_url"):
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return part | {"type": "input_text"}


def flattened(name: str, value: Any) -> Any:
    """The value of a setting in this endpoint's form, where a tool's fields stand beside its type."""
    if name == "tools":
        return [_tool(tool) for tool in value]
    if name != "tool_choice" or not isinstance(value, dict):
        return value
    choice = _flat(value)
    if "tools" in choice:
        choice["tools"] = [_flat(tool) for tool in choice["tools"]]
    return choice


def _tool(tool: Document) -> Document:
    flat = _flat(tool)
    if tool["type"] == "function":
        return {"strict": False, "parameters": None} | flat  # Here a function is strict unless it says otherwise.
    if at(flat, "format", "grammar"):
        flat["format"] = _flat(flat["format"])
    return flat


def _flat(nested_form: Document) -> Document:
    """`{"type": "a", "a": {"b": 1}}` gives `{"type": "a", "b": 1}`."""
    kind = nested_form["type"]
    beside = {name: value for name, value in nested_form.items() if name != kind}
    return beside | dict(nested_form[kind])


def with_nested_settings(fields: Document) -> Document:
    """The fields, with any that has its Chat Completions name moved to where this endpoint has it."""
    moved = {name: value for name, value in fields.items() if name not in _NESTED_SETTINGS}
    for name, path in _NESTED_SETTINGS.items():
        if name in fields:
            moved = merged(nested(path, fields[name]), moved)
    return moved


def _call(item: Document) -> Document:
    if item["type"] == "custom_tool_call":
        custom = {"name": item.get("name"), "input": item.get("input")}
        return {"id": text_at(item, "call_id"), "type": "custom", "custom": custom}
    if item["type"] != "function_call":
        return item
    function = {"name": item.get("name"), "arguments": item.get("arguments")}
    return {"id": text_at(item, "call_id"), "type": "function", "function": function}


def reasoning_from(levels: dict[str, Document]) -> dict[str, Document]:
    return {name: {"reasoning": {"effort": fields["reasoning_effort"]}} for name, fields in levels.items()}


def scoring_fields(top_tokens: int) -> Document:
    return {"top_logprobs": top_tokens, "include": ["message.output_text.logprobs"]}


def schema_fields_from(chat: Document) -> Document:
    form = chat["response_format"]
    return {"text": {"format": {"type": form["type"], **form.get("json_schema", {})}}}


def read(document: Any) -> Reply:
    """What the model says on its way to the answer, as `commentary`, counts as reasoning."""
    status, usage, items = text_at(document, "status"), at(document, "usage"), list_at(document, "output")
    messages = [item for item in items if at(item, "type") == "message"]
    parts = [part for item in messages if at(item, "phase") != "commentary" for part in list_at(item, "content")]
    asides = [item for item in items if at(item, "type") == "reasoning" or at(item, "phase") == "commentary"]
    calls = [_call(item) for item in items if (text_at(item, "type") or "").endswith("_call")]
    tokens = [token for part in parts for token in list_at(part, "logprobs")]
    refusal, tier = joined(text_at(part, "refusal") for part in parts), text_at(document, "service_tier")
    finish = text_at(document, "incomplete_details", "reason") or ("incomplete" if status == "incomplete" else "stop")
    if finish == "stop" and any(call["type"] in ("function", "custom") for call in calls):
        finish = "tool_calls"
    reply = Reply(
        text="".join(text_at(part, "text") or "" for part in parts),
        finish_reason="content_filter" if refusal else _FINISH_REASONS.get(finish, finish),
        prompt_tokens=count_at(usage, "input_tokens"),
        cached_tokens=count_at(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count_at(usage, "input_tokens_details", "cache_write_tokens"),
        output_tokens=count_at(usage, "output_tokens"),
        reasoning_tokens=count_at(usage, "output_tokens_details", "reasoning_tokens"),
        route=(Route.FLEX if tier == "flex" else Route.LIVE).value if tier else None,
        reasoning=joined(
            text_at(part, "text") for item in asides for part in list_at(item, "content") or list_at(item, "summary")
        ),
        refusal=refusal,
        tool_calls=json_of(calls),
        top_logprobs=top_tokens(list_at(tokens, 0, "top_logprobs"), "logprob"),
        token_logprobs=token_logprobs(tokens, [list_at(token, "top_logprobs") for token in tokens], "logprob"),
    )
    if status not in ("completed", "complete", "incomplete") or not isinstance(at(document, "output"), list):
        failure = TransientError(f"The provider broke its answer off ({status or 'no status'}).")
        failure.billed = reply
        raise failure
    return reply
