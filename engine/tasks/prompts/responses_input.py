"""A body for OpenAI's /v1/responses, as one for Chat Completions. `fields.py` says what becomes of each field."""

from typing import Any

from ... import fields
from ...fields import Entry, Fields, FieldSorter

_LOGPROBS = "message.output_text.logprobs"


def as_chat(given: Fields, sorter: FieldSorter) -> Fields:
    """`given` has been through the sorter, which also sorts the objects inside it."""
    body = dict(given)
    body["messages"] = _messages(body.pop("instructions", None), body.pop("input"), sorter)
    if "max_output_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_output_tokens")
    if "tools" in body:
        body["tools"] = [_tool(tool, sorter) for tool in _listed(body["tools"], "tools")]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _tool_choice(body["tool_choice"], sorter)

    included = _listed(body.pop("include", []), "include")
    if _LOGPROBS in included or sorter.plain(body.get("top_logprobs")):
        body["logprobs"] = True
    for name in included:
        if name != _LOGPROBS:
            sorter.unsent.add(f"include.{name}")

    reasoning = _nested(body, "reasoning", fields.REASONING, sorter)
    if "effort" in reasoning:
        body["reasoning_effort"] = reasoning["effort"]
    summary = reasoning.get("summary", reasoning.get("generate_summary"))
    if summary is not None:
        sorter.host_fields["reasoning_summary"] = summary

    text = _nested(body, "text", fields.TEXT, sorter)
    if "verbosity" in text:
        body["verbosity"] = text["verbosity"]
    if "format" in text:
        body["response_format"] = _response_format(text["format"])
    return body


def _nested(body: Fields, name: str, entry: Entry, sorter: FieldSorter) -> Fields:
    """Take this object out of the body."""
    inner = body.pop(name, {})
    if not isinstance(inner, dict):
        raise ValueError(f'"{name}" must be an object')
    return sorter.read(entry, inner)


def _listed(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f'"{name}" must be a list')
    return value


def _response_format(form: Any) -> Any:
    match form:
        case {"type": "json_schema"}:
            return {"type": "json_schema", "json_schema": form}
    return form


def _messages(instructions: Any, given: Any, sorter: FieldSorter) -> list[Fields]:
    messages: list[Fields] = []
    if instructions:
        messages.append({"role": "system", "content": instructions})
    if not isinstance(given, list):
        return [*messages, {"role": "user", "content": given}]
    for item in given:
        _add_item(messages, item, sorter)
    return messages


def _add_item(messages: list[Fields], item: Any, sorter: FieldSorter) -> None:
    """The model's reasoning, text and calls are items of their own here, and one message in a chat."""
    match item:
        case {"type": "function_call" | "custom_tool_call"}:
            call = _call(sorter.read(fields.CALL_ITEM, item))
            _assistant_turn(messages).setdefault("tool_calls", []).append(call)
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            result = sorter.read(fields.RESULT_ITEM, item)
            content = _content(result.get("output"), sorter)
            messages.append(
                {"role": "tool", "tool_call_id": result.get("call_id"), "name": result.get("name"), "content": content}
            )
        case {"type": "reasoning"}:
            thought = _thought(sorter.read(fields.REASONING_ITEM, item), sorter)
            if thought:
                messages.append({"role": "assistant", "reasoning_content": thought})
        case {"role": role} if item.get("type") in (None, "message"):
            content = _content(sorter.read(fields.MESSAGE_ITEM, item).get("content"), sorter)
            if role == "assistant" and messages and messages[-1].keys() == {"role", "reasoning_content"}:
                messages[-1]["content"] = content
            else:
                messages.append({"role": role, "content": content})
        case {"type": str(kind)} if kind != "message":
            raise ValueError(f'an item of the type {kind[:40]!r} in "input" cannot be sent')
        case _:
            raise ValueError('an item of "input" must be like {"role": "user", "content": "Hello"}')


def _assistant_turn(messages: list[Fields]) -> Fields:
    """The last message, after adding one if that is not the assistant's."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant"})
    return messages[-1]


def _call(item: Fields) -> Fields:
    if item["type"] == "custom_tool_call":
        return {"id": item.get("call_id"), "custom": {"name": item.get("name"), "input": item.get("input")}}
    return {"id": item.get("call_id"), "function": {"name": item.get("name"), "arguments": item.get("arguments")}}


def _thought(item: Fields, sorter: FieldSorter) -> str:
    """The reasoning itself if the item has it, and otherwise its summary."""
    if item.get("content") and item.get("summary"):
        sorter.unsent.add("input.summary")
    texts = []
    for part in _listed(item.get("content") or item.get("summary", []), "summary"):
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise ValueError('each part of a reasoning item needs "text"')
        texts.append(sorter.read(fields.TEXT_PART, part)["text"])
    return "\n\n".join(texts)


def _content(content: Any, sorter: FieldSorter) -> Any:
    if not isinstance(content, list):
        return content
    return [_part(part, sorter) for part in content]


def _part(part: Any, sorter: FieldSorter) -> Any:
    """Only an image has another shape in a chat."""
    if not isinstance(part, dict) or part.get("type") != "input_image":
        return part
    image = sorter.read(fields.INPUT_IMAGE, part)
    if not isinstance(image.get("image_url"), str):
        raise ValueError('an input_image needs an "image_url"')
    return {"type": "image_url", "image_url": {"url": image["image_url"], "detail": image.get("detail")}}


def _tool(tool: Any, sorter: FieldSorter) -> Fields:
    kind = _kind_of_tool(tool, "tools")
    definition = sorter.read(fields.FLAT_TOOL, tool)
    del definition["type"]
    match definition:
        case {"format": {"type": "grammar", **grammar}}:
            definition["format"] = {"type": "grammar", "grammar": grammar}
    return {"type": kind, kind: definition}


def _tool_choice(given: Any, sorter: FieldSorter) -> Fields:
    if isinstance(given, dict) and given.get("type") == "allowed_tools":
        choice = sorter.read(fields.FLAT_TOOL_CHOICE, given)
        tools = [_tool_choice(tool, sorter) for tool in _listed(choice.get("tools"), "tool_choice.tools")]
        return {"type": "allowed_tools", "allowed_tools": {"mode": choice.get("mode"), "tools": tools}}
    kind = _kind_of_tool(given, "tool_choice")
    return {"type": kind, kind: {"name": sorter.read(fields.FLAT_TOOL_CHOICE, given).get("name")}}


def _kind_of_tool(tool: Any, place: str) -> str:
    match tool:
        case {"type": "function" | "custom" as kind}:
            return str(kind)
        case {"type": str(kind)}:
            raise ValueError(f'the provider\'s own tool {kind[:40]!r} in "{place}" cannot be sent; only functions can')
    raise ValueError(f'"{place}" must have objects like {{"type": "function", "name": "f"}}')
