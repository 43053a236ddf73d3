"""Reads a conversation, as other tools write it, into OpenAI's form.

The forms are those of the SDKs of OpenAI and Anthropic, of transformers and trl, and of LangChain. `fields.py` says
what becomes of each field.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import fields
from .fields import FieldRules, Fields, FieldSorter

ROLE_ALIASES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool", "ipython": "tool"}
_LANGCHAIN_EXTRAS = ("tool_calls", "function_call", "refusal", "reasoning_content", "audio")
"""The fields of a provider's message that LangChain keeps under `additional_kwargs`."""
_PART_TYPE_ENDINGS = ("text", "image", "image_url", "audio", "file", "document")
_NOT_A_MESSAGE = 'a message needs "role" and "content"'


@dataclass(slots=True)
class Turn:
    """One message while it is being read. `Message` checks the types of its fields afterwards."""

    role: Any
    text: Any = ""
    name: Any = None
    call_id: Any = None
    """In a tool's result, the id of the call that it answers."""
    calls: list[Fields] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    images: list[tuple[int, Fields]] = field(default_factory=list)
    """Each image, with its offset in the text."""
    unsent: tuple[str, ...] = ()
    """The names of the fields that it was written with, and that no model reads."""

    def add_text(self, text: str, *, follows_text: bool) -> None:
        """Add a part of text. Two such parts in a row are joined by a line break, as vLLM joins them."""
        if follows_text:
            self.text += "\n"
        self.text += text

    def add_reasoning(self, reasoning: Any) -> None:
        """Add reasoning unless it is there already. Some servers give the same reasoning under two names."""
        if not isinstance(reasoning, str):
            raise ValueError("a message's reasoning must be text")
        if reasoning and reasoning not in self.reasoning:
            self.reasoning.append(reasoning)

    def extras(self) -> Fields:
        """Return what the message has beside its role and text, in the form of `Message.extras`."""
        extras = {
            "name": self.name,
            "tool_call_id": self.call_id,
            "tool_calls": self.calls or None,
            "reasoning_content": "\n\n".join(self.reasoning) or None,
            "images": self.images or None,
        }
        return _without_nulls(extras)


class ConversationReader:
    """Reads the messages of one conversation in order, because a tool's result may not say which call it answers.

    Args:
        json_text: Writes a value as JSON, for a tool's arguments or result that are not text already.
    """

    def __init__(self, json_text: Callable[[Any], str]) -> None:
        self._sorter = FieldSorter(json_text)
        self._unanswered_calls: list[Fields] = []
        """The calls of the assistant's latest turn that have no result yet."""
        self._ids_made = 0

    def read(self, given: Any) -> list[Turn]:
        """Return the turns of the next message. There are several if it holds tools' results, as Anthropic's may.

        Raises:
            ValueError: It is not a message, or something in it cannot be sent.
        """
        message = self._sorter.read(fields.MESSAGE, _as_mapping(given))
        turn = self._begin_turn(message)
        tool_results = self._add_content(turn, message.get("content", ""))
        if message.get("refusal"):
            self._add_parts(turn, [{"type": "refusal", "refusal": message["refusal"]}])

        turns = list(tool_results)
        if turn.text or turn.extras() or not tool_results:
            turns.append(turn)
        for finished_turn in turns:
            self._link_calls_and_results(finished_turn)

        turns[0].unsent = tuple(self._sorter.unsent)
        self._sorter.unsent.clear()
        return turns

    def _begin_turn(self, message: Fields) -> Turn:
        """Return a turn with everything in the message but its content."""
        role = message.get("role")
        if not isinstance(role, str):
            raise ValueError(_NOT_A_MESSAGE)
        role = ROLE_ALIASES.get(role, role)
        if "content" not in message and role not in ("assistant", "tool"):
            raise ValueError(_NOT_A_MESSAGE)

        turn = Turn(role, name=message.get("name", message.get("tool_name")), call_id=message.get("tool_call_id"))
        for name in ("reasoning_content", "reasoning", "thinking"):
            turn.add_reasoning(message.get(name, ""))
        turn.calls = [self._read_call(call) for call in _calls_in(message)]
        return turn

    def _add_content(self, turn: Turn, content: Any) -> list[Turn]:
        """Add a message's content to its turn, and return any tools' results among its parts."""
        if isinstance(content, str):
            turn.text = str(content)
            return []
        if turn.role == "tool" and not _is_list_of_parts(content):  # It is whatever value the tool returned.
            turn.text = self._sorter.json_text(content)
            return []
        if isinstance(content, list):
            return self._add_parts(turn, content)
        raise ValueError("a message's content must be text or a list of parts")

    def _add_parts(self, turn: Turn, parts: Iterable[Any]) -> list[Turn]:
        """Add the parts to the turn, and return those that are tools' results as turns of their own."""
        tool_results = []
        follows_text = bool(turn.text)
        for part in parts:
            match part:
                case str(text):
                    turn.add_text(text, follows_text=follows_text)
                    follows_text = True
                case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                    self._sorter.read(fields.TEXT_PART, part)
                    turn.add_text(text, follows_text=follows_text)
                    follows_text = True
                case {"type": "refusal", "refusal": str(text)}:
                    self._sorter.read(fields.REFUSAL_PART, part)
                    turn.add_text(text, follows_text=follows_text)
                    follows_text = True
                case {"type": "image_url" | "image"}:
                    image = _image_url(self._sorter.read(fields.IMAGE_PART, part))
                    turn.images.append((len(turn.text), image))
                    follows_text = False
                case {"type": "thinking" | "reasoning"}:
                    reasoning_part = self._sorter.read(fields.THINKING_PART, part)
                    for name in ("thinking", "reasoning", "text"):
                        turn.add_reasoning(reasoning_part.get(name, ""))
                case {"type": "tool_use" | "tool_call"}:
                    call = self._read_call(part)
                    # LangChain lists a call both here and under `tool_calls`.
                    if all(call["id"] != other["id"] for other in turn.calls):
                        turn.calls.append(call)
                case {"type": "tool_result"}:
                    tool_results.append(self._read_tool_result(part))
                case {"type": str(part_type)} if part_type not in ("text", "input_text", "output_text", "refusal"):
                    raise ValueError(f"a part of the type {part_type[:40]!r} cannot be sent; only text and images can")
                case _:
                    raise ValueError('a part of a message must be like {"type": "text", "text": "Hello"}')
        return tool_results

    def _read_tool_result(self, given: Mapping[str, Any]) -> Turn:
        part = self._sorter.read(fields.RESULT_PART, given)
        turn = Turn("tool", call_id=part.get("tool_use_id"))
        inner_results = self._add_content(turn, part.get("content", ""))
        if inner_results:
            raise ValueError("a tool_result cannot hold another")
        return turn

    def _read_call(self, given: Any) -> Fields:
        """Return a tool call in OpenAI's form. One that has no id is given one."""
        if not isinstance(given, Mapping):
            raise ValueError('a tool call must be like {"function": {"name": "f", "arguments": {}}}')
        given_call = self._sorter.read(fields.TOOL_CALL, given)
        if "custom" in given_call:
            call_type = "custom"
            called = self._read_called_tool(fields.CALLED_CUSTOM_TOOL, given_call["custom"], "input")
        else:
            call_type = "function"
            called = self._read_called_tool(fields.CALLED_FUNCTION, _function_in(given_call), "arguments")

        call_id = given_call.get("id") or self._new_call_id()
        call = {"id": str(call_id), "type": call_type, call_type: called}
        if "extra_content" in given_call:
            call["extra_content"] = self._sorter.plain(given_call["extra_content"])
        return call

    def _read_called_tool(self, rules: FieldRules, given: Any, input_field: str) -> Fields:
        """Return the called tool's name, and under `input_field` what it was given, as text."""
        if not isinstance(given, Mapping) or not isinstance(given.get("name"), str):
            raise ValueError('a tool call needs a "function" with a "name"')
        tool_input = self._sorter.read(rules, given).get(input_field, {})
        if not isinstance(tool_input, str):
            tool_input = self._sorter.json_text(tool_input)
        return {"name": given["name"], input_field: tool_input}

    def _new_call_id(self) -> str:
        """Return the next id. It has nine letters and digits, because Mistral takes no other."""
        self._ids_made += 1
        return f"auto{self._ids_made:05}"

    def _link_calls_and_results(self, turn: Turn) -> None:
        """Note an assistant's calls, and give a result that has no id that of the first unanswered call to its tool."""
        if turn.role == "assistant" and turn.calls:
            self._unanswered_calls = list(turn.calls)
        if turn.role != "tool":
            return

        for call in self._unanswered_calls:
            if _may_answer(turn, call):
                turn.call_id = call["id"]
                self._unanswered_calls.remove(call)
                return


def _may_answer(result: Turn, call: Fields) -> bool:
    if result.call_id:
        return bool(result.call_id == call["id"])
    tool_name = call[call["type"]]["name"]
    return result.name in (None, tool_name)


def _as_mapping(given: Any) -> Mapping[str, Any]:
    """Return a message with its fields at the top level, and its role under `role`."""
    if hasattr(given, "model_dump"):  # An SDK's reply, which was appended to the conversation as it came.
        given = given.model_dump()

    match given:
        case {"role": str(), "type": "message"}:  # A whole reply of Anthropic's, whose type says nothing.
            return {**given, "type": None}
        case {"type": str(message_type), "data": dict(data)}:  # LangChain's `messages_to_dict`.
            return _from_langchain({"type": message_type, **data})
        case {"type": "constructor", "kwargs": dict(data)}:  # LangChain's `dumpd`.
            return _from_langchain(data)
        case {"type": str(), "content": _}:  # LangChain's `model_dump`.
            return _from_langchain(given)
        case Mapping():
            return given
    raise ValueError(_NOT_A_MESSAGE)


def _from_langchain(given: Mapping[str, Any]) -> Fields:
    message = dict(given)
    message_type = message.pop("type", None)
    message["role"] = message.get("role") or message_type

    if isinstance(message.get("additional_kwargs"), Mapping):
        additional = dict(message["additional_kwargs"])
        for name in _LANGCHAIN_EXTRAS:
            value = additional.pop(name, None)
            message[name] = message.get(name) or value
        message["additional_kwargs"] = _without_nulls(additional)
    return message


def _calls_in(message: Fields) -> list[Any]:
    """Return a message's `tool_calls`, and its `function_call` of the older form as one more."""
    calls = message.get("tool_calls", [])
    if not isinstance(calls, list | tuple):
        raise ValueError('"tool_calls" must be a list')
    if message.get("function_call"):
        return [*calls, {"function": message["function_call"]}]
    return list(calls)


def _function_in(call: Fields) -> Any:
    """Return a call's `function`. LangChain, Anthropic and transformers may put its fields in the call itself."""
    if "function" in call:
        return call["function"]
    arguments = call.get("arguments", call.get("args", call.get("input")))
    return {"name": call.get("name"), "arguments": arguments}


def _is_list_of_parts(content: Any) -> bool:
    return isinstance(content, list) and any(map(_is_part, content))


def _is_part(value: Any) -> bool:
    match value:
        case {"type": str(part_type)}:
            return part_type.endswith(_PART_TYPE_ENDINGS)
    return False


def _image_url(part: Fields) -> Fields:
    """Return the `image_url` object that OpenAI has for this image part."""
    match part:
        case {"image_url": {"url": str()} as image}:
            return _without_nulls(image)
        case {"image_url": str(url)} | {"url": str(url)} | {"source": {"url": str(url)}}:
            return {"url": url}
        case {"source": {"media_type": str(media_type), "data": str(data)}}:
            return {"url": f"data:{media_type};base64,{data}"}
    raise ValueError('a part of a message must be like {"type": "image_url", "image_url": {"url": "..."}}')


def _without_nulls(given: Mapping[str, Any]) -> Fields:
    return {name: value for name, value in given.items() if value is not None}
