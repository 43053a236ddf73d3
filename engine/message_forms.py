"""A conversation as other tools write it, read into OpenAI's form.

The forms are those of the SDKs of OpenAI and Anthropic, of transformers and trl, and of LangChain. `fields.py` says
what becomes of each field.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import fields
from .fields import Fields, FieldSorter

ROLE_ALIASES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool", "ipython": "tool"}
_LANGCHAIN_EXTRAS = ("tool_calls", "function_call", "refusal", "reasoning_content", "audio")
"""What LangChain keeps of a provider's message under `additional_kwargs`."""


@dataclass(slots=True)
class Turn:
    """One message while it is read."""

    role: Any
    text: Any = ""
    name: Any = None
    call_id: Any = None
    """Of the call that a tool's result answers."""
    calls: list[Fields] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    images: list[tuple[int, Fields]] = field(default_factory=list)
    """Each with its offset in the text."""
    unsent: tuple[str, ...] = ()

    def add_text(self, text: str, *, follows_text: bool) -> None:
        """Text parts are joined by line breaks, as vLLM joins them."""
        if follows_text:
            self.text += "\n"
        self.text += text

    def add_thought(self, thought: Any) -> None:
        """Some servers give the same reasoning under two names."""
        if not isinstance(thought, str):
            raise ValueError("a message's reasoning must be text")
        if thought and thought not in self.thoughts:
            self.thoughts.append(thought)

    def extras(self) -> Fields:
        """What it has beside its role and text."""
        extras = {
            "name": self.name,
            "tool_call_id": self.call_id,
            "tool_calls": self.calls or None,
            "reasoning_content": "\n\n".join(self.thoughts) or None,
            "images": self.images or None,
        }
        return {name: value for name, value in extras.items() if value is not None}


class ConversationReader:
    """Reads the messages of one conversation in order, since a tool's result may not say which call it answers."""

    def __init__(self, json_text: Callable[[Any], str]) -> None:
        self._sorter = FieldSorter(json_text)
        self._unanswered: list[Fields] = []
        """The calls of the latest assistant turn that have no result yet."""
        self._ids_made = 0

    def read(self, given: Any) -> list[Turn]:
        """The turns of the next message. There are several if it holds tools' results as parts, as Anthropic's do."""
        message = self._sorter.read(fields.MESSAGE, _as_mapping(given))
        role = message.get("role")
        if not isinstance(role, str):
            raise ValueError('a message needs "role" and "content"')
        role = ROLE_ALIASES.get(role, role)
        if "content" not in message and role not in ("assistant", "tool"):
            raise ValueError('a message needs "role" and "content"')

        turn = Turn(role, name=message.get("name", message.get("tool_name")), call_id=message.get("tool_call_id"))
        for name in ("reasoning_content", "reasoning", "thinking"):
            turn.add_thought(message.get(name, ""))
        turn.calls = [self._call(call) for call in _calls_in(message)]
        results = self._add_content(turn, message.get("content", ""))
        if message.get("refusal"):
            self._add_parts(turn, [{"type": "refusal", "refusal": message["refusal"]}])

        turns = results
        if not results or turn.text or turn.extras():
            turns.append(turn)
        for each in turns:
            self._link(each)
        turns[0].unsent = tuple(self._sorter.unsent)
        self._sorter.unsent.clear()
        return turns

    def _add_content(self, turn: Turn, content: Any) -> list[Turn]:
        """Return the tools' results that are among its parts."""
        if turn.role == "tool" and not _is_text_or_parts(content):
            turn.text = self._sorter.json_text(content)
        elif isinstance(content, list):
            return self._add_parts(turn, content)
        elif isinstance(content, str):
            turn.text = str(content)
        else:
            raise ValueError("a message's content must be text or a list of parts")
        return []

    def _add_parts(self, turn: Turn, parts: Iterable[Any]) -> list[Turn]:
        read = self._sorter.read
        results = []
        follows_text = bool(turn.text)
        for part in parts:
            match _as_part(part):
                case {"type": "text" | "input_text" | "output_text", "text": str(text)} as given:
                    read(fields.TEXT_PART, given)
                    turn.add_text(text, follows_text=follows_text)
                    follows_text = True
                case {"type": "refusal", "refusal": str(text)} as given:
                    read(fields.REFUSAL_PART, given)
                    turn.add_text(text, follows_text=follows_text)
                    follows_text = True
                case {"type": "image_url" | "image"} as given:
                    turn.images.append((len(turn.text), _image(read(fields.IMAGE_PART, given))))
                    follows_text = False
                case {"type": "thinking" | "reasoning"} as given:
                    thought = read(fields.THINKING_PART, given)
                    for name in ("thinking", "reasoning", "text"):
                        turn.add_thought(thought.get(name, ""))
                case {"type": "tool_use" | "tool_call"} as given:
                    call = self._call(given)
                    if all(call["id"] != other["id"] for other in turn.calls):  # LangChain lists a call in both places.
                        turn.calls.append(call)
                case {"type": "tool_result"} as given:
                    results.append(self._result(read(fields.RESULT_PART, given)))
                case {"type": str(kind)} if kind not in ("text", "input_text", "output_text", "refusal"):
                    raise ValueError(f"a part of the type {kind[:40]!r} cannot be sent; only text and images can")
                case _:
                    raise ValueError('a part of a message must be like {"type": "text", "text": "Hello"}')
        return results

    def _result(self, part: Fields) -> Turn:
        turn = Turn("tool", call_id=part.get("tool_use_id"))
        if self._add_content(turn, part.get("content", "")):
            raise ValueError("a tool_result cannot hold another")
        return turn

    def _call(self, given: Any) -> Fields:
        """A call in OpenAI's form. One that has no id is numbered."""
        if not isinstance(given, Mapping):
            raise ValueError('a tool call must be like {"function": {"name": "f", "arguments": {}}}')
        call = self._sorter.read(fields.TOOL_CALL, given)
        if "custom" in call:
            kind = "custom"
            called = self._called(fields.CALLED_CUSTOM_TOOL, call["custom"], "input")
        else:
            kind = "function"
            called = self._called(fields.CALLED_FUNCTION, _function_in(call), "arguments")
        result = {"id": str(call.get("id") or self._new_id()), "type": kind, kind: called}
        if "extra_content" in call:
            result["extra_content"] = self._sorter.plain(call["extra_content"])
        return result

    def _called(self, entry: fields.Entry, given: Any, input_field: str) -> Fields:
        """The tool's name, and what it was given as text."""
        if not isinstance(given, Mapping) or not isinstance(given.get("name"), str):
            raise ValueError('a tool call needs a "function" with a "name"')
        value = self._sorter.read(entry, given).get(input_field, {})
        if not isinstance(value, str):
            value = self._sorter.json_text(value)
        return {"name": given["name"], input_field: value}

    def _new_id(self) -> str:
        """Mistral takes only ids of nine letters and digits."""
        self._ids_made += 1
        return f"auto{self._ids_made:05}"

    def _link(self, turn: Turn) -> None:
        """Give a result that has no id that of the first unanswered call to its tool."""
        if turn.role == "assistant" and turn.calls:
            self._unanswered = list(turn.calls)
        if turn.role != "tool":
            return
        for call in self._unanswered:
            is_to_its_tool = turn.name in (None, call[call["type"]]["name"])
            if turn.call_id == call["id"] or (not turn.call_id and is_to_its_tool):
                turn.call_id = call["id"]
                self._unanswered.remove(call)
                return


def _as_mapping(given: Any) -> Mapping[str, Any]:
    """A message with its fields at the top, and a `role`."""
    if hasattr(given, "model_dump"):  # An SDK's reply, appended to a conversation as it came.
        given = given.model_dump()
    match given:
        case {"role": str(), "type": "message"}:
            return {**given, "type": None}
        case {"type": str(kind), "data": dict(data)}:  # LangChain's messages_to_dict.
            return _from_langchain({"type": kind, **data})
        case {"type": "constructor", "kwargs": dict(data)}:  # LangChain's dumpd.
            return _from_langchain(data)
        case {"type": str(), "content": _}:
            return _from_langchain(given)
        case Mapping():
            return given
    raise ValueError('a message needs "role" and "content"')


def _from_langchain(given: Mapping[str, Any]) -> Fields:
    message = dict(given)
    kind = message.pop("type", None)
    message["role"] = message.get("role") or kind
    if isinstance(message.get("additional_kwargs"), Mapping):
        others = dict(message["additional_kwargs"])
        for name in _LANGCHAIN_EXTRAS:
            value = others.pop(name, None)
            message[name] = message.get(name) or value
        message["additional_kwargs"] = {name: value for name, value in others.items() if value is not None}
    return message


def _calls_in(message: Fields) -> list[Any]:
    calls = message.get("tool_calls", [])
    if not isinstance(calls, list | tuple):
        raise ValueError('"tool_calls" must be a list')
    if message.get("function_call"):
        return [*calls, {"function": message["function_call"]}]
    return list(calls)


def _function_in(call: Fields) -> Any:
    """LangChain, Anthropic and transformers may put the function's name and arguments in the call itself."""
    if "function" in call:
        return call["function"]
    arguments = call.get("arguments", call.get("args", call.get("input")))
    return {"name": call.get("name"), "arguments": arguments}


def _is_text_or_parts(content: Any) -> bool:
    """A tool's result may instead be any value that the tool returned."""
    if isinstance(content, list):
        return any(isinstance(part, Mapping) and _is_part_type(part.get("type")) for part in content)
    return isinstance(content, str)


def _is_part_type(kind: Any) -> bool:
    return isinstance(kind, str) and kind.endswith(("text", "image", "image_url", "audio", "file", "document"))


def _as_part(part: Any) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return part


def _image(part: Fields) -> Fields:
    """An image part's `image_url`, as OpenAI has it."""
    match part:
        case {"image_url": {"url": str()} as image}:
            return {name: value for name, value in image.items() if value is not None}
        case {"image_url": str(url)} | {"url": str(url)} | {"source": {"url": str(url)}}:
            return {"url": url}
        case {"source": {"media_type": str(media_type), "data": str(data)}}:
            return {"url": f"data:{media_type};base64,{data}"}
    raise ValueError('a part of a message must be like {"type": "image_url", "image_url": {"url": "..."}}')
