"""Translates the body of a request to /v1/responses into one for Chat Completions."""

from typing import Any

from ..message_forms import fields
from ..message_forms.fields import FieldRules, Fields, FieldSorter
from . import body_fields

_INCLUDE_LOGPROBS = "message.output_text.logprobs"


def to_chat_body(given: Fields, sorter: FieldSorter) -> Fields:
    """Return the chat body that asks the same.

    Args:
        given: The body, whose own fields the sorter has already read.
        sorter: It reads the objects inside the body too, and collects what is not sent.

    Raises:
        ValueError: Something in the body cannot be sent.
    """
    body = dict(given)
    body["messages"] = _messages(body.pop("instructions", None), body.pop("input"), sorter)
    if "max_output_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_output_tokens")
    if "tools" in body:
        body["tools"] = [_chat_tool(tool, sorter) for tool in _require_list(body["tools"], "tools")]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _chat_tool_choice(body["tool_choice"], sorter)

    _translate_include(body, sorter)
    _translate_reasoning(body, sorter)
    _translate_text(body, sorter)
    return body


# Settings


def _translate_include(body: Fields, sorter: FieldSorter) -> None:
    """Replace `include`. Log-probabilities are the only thing in it that a chat can give."""
    included = _require_list(body.pop("include", []), "include")
    if _INCLUDE_LOGPROBS in included or sorter.plain(body.get("top_logprobs")):
        body["logprobs"] = True
    for name in included:
        if name != _INCLUDE_LOGPROBS:
            sorter.unsent.add(f"include.{name}")


def _translate_reasoning(body: Fields, sorter: FieldSorter) -> None:
    reasoning = _pop_object(body, "reasoning", body_fields.REASONING, sorter)
    if "effort" in reasoning:
        body["reasoning_effort"] = reasoning["effort"]
    summary = reasoning.get("summary", reasoning.get("generate_summary"))
    if summary is not None:
        sorter.host_fields["reasoning_summary"] = summary


def _translate_text(body: Fields, sorter: FieldSorter) -> None:
    text = _pop_object(body, "text", body_fields.TEXT, sorter)
    if "verbosity" in text:
        body["verbosity"] = text["verbosity"]
    match text:
        case {"format": {"type": "json_schema"} as wrapper}:
            body["response_format"] = {"type": "json_schema", "json_schema": wrapper}
        case {"format": response_format}:
            body["response_format"] = response_format


def _pop_object(body: Fields, name: str, rules: FieldRules, sorter: FieldSorter) -> Fields:
    """Remove this object from the body, and return its fields that are sent or translated."""
    inner = body.pop(name, {})
    if not isinstance(inner, dict):
        raise ValueError(f'"{name}" must be an object')
    return sorter.read(rules, inner)


def _require_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f'"{name}" must be a list')
    return value


# The conversation


def _messages(instructions: Any, given_input: Any, sorter: FieldSorter) -> list[Fields]:
    messages: list[Fields] = []
    if instructions:
        messages.append({"role": "system", "content": instructions})

    if isinstance(given_input, list):
        for item in given_input:
            _add_item(messages, item, sorter)
    else:
        messages.append({"role": "user", "content": given_input})
    return messages


def _add_item(messages: list[Fields], item: Any, sorter: FieldSorter) -> None:
    """Add one item of `input`. The model's reasoning, text and calls are separate items, and one message in a chat."""
    match item:
        case {"type": "function_call" | "custom_tool_call"}:
            _add_call(messages, sorter.read(body_fields.CALL_ITEM, item))
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            result = sorter.read(body_fields.RESULT_ITEM, item)
            content = _chat_content(result.get("output"), sorter)
            messages.append(
                {"role": "tool", "tool_call_id": result.get("call_id"), "name": result.get("name"), "content": content}
            )
        case {"type": "reasoning"}:
            reasoning = _reasoning_text(sorter.read(body_fields.REASONING_ITEM, item), sorter)
            if reasoning:
                messages.append({"role": "assistant", "reasoning_content": reasoning})
        case {"role": role} if item.get("type") in (None, "message"):
            message = sorter.read(body_fields.MESSAGE_ITEM, item)
            _add_message(messages, role, _chat_content(message.get("content"), sorter))
        case {"type": str(item_type)} if item_type != "message":
            raise ValueError(f'an item of the type {item_type[:40]!r} in "input" cannot be sent')
        case _:
            raise ValueError('an item of "input" must be like {"role": "user", "content": "Hello"}')


def _add_message(messages: list[Fields], role: Any, content: Any) -> None:
    follows_bare_reasoning = bool(messages) and messages[-1].keys() == {"role", "reasoning_content"}
    if role == "assistant" and follows_bare_reasoning:
        messages[-1]["content"] = content
    else:
        messages.append({"role": role, "content": content})


def _add_call(messages: list[Fields], item: Fields) -> None:
    """Add a tool call to the last message, or to a new one if the last is not the assistant's."""
    call: Fields = {"id": item.get("call_id")}
    if item["type"] == "custom_tool_call":
        call["custom"] = {"name": item.get("name"), "input": item.get("input")}
    else:
        call["function"] = {"name": item.get("name"), "arguments": item.get("arguments")}

    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant"})
    messages[-1].setdefault("tool_calls", []).append(call)


def _reasoning_text(item: Fields, sorter: FieldSorter) -> str:
    """Return the reasoning itself if the item has it, and otherwise its summary."""
    if item.get("content") and item.get("summary"):
        sorter.unsent.add("input.summary")

    parts = item.get("content") or item.get("summary", [])
    texts = []
    for part in _require_list(parts, "summary"):
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise ValueError('each part of a reasoning item needs "text"')
        texts.append(sorter.read(fields.TEXT_PART, part)["text"])
    return "\n\n".join(texts)


def _chat_content(content: Any, sorter: FieldSorter) -> Any:
    if not isinstance(content, list):
        return content
    return [_chat_part(part, sorter) for part in content]


def _chat_part(part: Any, sorter: FieldSorter) -> Any:
    """Return a part of a message as a chat has it. Only an image differs."""
    if not isinstance(part, dict) or part.get("type") != "input_image":
        return part
    image = sorter.read(body_fields.INPUT_IMAGE, part)
    if not isinstance(image.get("image_url"), str):
        raise ValueError('an input_image needs an "image_url"')
    return {"type": "image_url", "image_url": {"url": image["image_url"], "detail": image.get("detail")}}


# Tools. /v1/responses has a tool's fields beside its type, and a chat has them in an object named by that type.


def _chat_tool(tool: Any, sorter: FieldSorter) -> Fields:
    tool_type = _tool_type(tool, "tools")
    definition = sorter.read(body_fields.FLAT_TOOL, tool)
    del definition["type"]
    match definition:
        case {"format": {"type": "grammar", **grammar}}:
            definition["format"] = {"type": "grammar", "grammar": grammar}
    return {"type": tool_type, tool_type: definition}


def _chat_tool_choice(given: Any, sorter: FieldSorter) -> Fields:
    if isinstance(given, dict) and given.get("type") == "allowed_tools":
        choice = sorter.read(body_fields.FLAT_TOOL_CHOICE, given)
        tools = [_chat_tool_choice(tool, sorter) for tool in _require_list(choice.get("tools"), "tool_choice.tools")]
        return {"type": "allowed_tools", "allowed_tools": {"mode": choice.get("mode"), "tools": tools}}

    tool_type = _tool_type(given, "tool_choice")
    choice = sorter.read(body_fields.FLAT_TOOL_CHOICE, given)
    return {"type": tool_type, tool_type: {"name": choice.get("name")}}


def _tool_type(tool: Any, field: str) -> str:
    """Return `function` or `custom`, and refuse any other type of tool. `field` is where the tool stands."""
    match tool:
        case {"type": "function" | "custom" as tool_type}:
            return str(tool_type)
        case {"type": str(other)}:
            raise ValueError(f'the provider\'s own tool {other[:40]!r} in "{field}" cannot be sent; only functions can')
    raise ValueError(f'"{field}" must have objects like {{"type": "function", "name": "f"}}')
