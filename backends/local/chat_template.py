"""Render messages as a prompt with the model's chat template.

No tool and no part of a message is dropped. Text that spells a control token is escaped, so that it stays text.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError, TemplateSyntaxError

from ...engine import Message, RequestError, UsageError
from ...engine.items.prefixes import common_length
from ...engine.parsing.reasoning import ANSWER_HEADER, MARKERS, TAGS, open_tag
from .template_tools import completed_tools, marked_tools, with_tools_listed
from .tool_markup import ToolCall, UnreadableCallError, read_calls
from .turns import (
    FORMATS,
    NONCE,
    Marks,
    MessageFormat,
    Outline,
    Turn,
    as_given,
    marked_turns,
    template_fields,
    with_results_in_order,
)

ESCAPED = re.compile(f"{NONCE}([0-9a-f]+)x")
"""Matches the escape that replaces a control token in a message's text until the prompt is tokenized."""
_REASONING_BLOCK = re.compile(
    "|".join(rf"\s*{re.escape(start)}(.*?)(?:{re.escape(end)}|\Z)" for start, end in TAGS.items()), re.DOTALL
)
_PREFILL = f"{NONCE}xprefillx"
_OTHER_NAMES_OF_REASONING = ("reasoning", "thinking")


def unescape(text: str) -> str:
    return ESCAPED.sub(lambda match: bytes.fromhex(match[1]).decode(), text)


class ControlTokens:
    """Finds and escapes text that a tokenizer or a template would read as a control token."""

    def __init__(self, tokens: Iterable[str]) -> None:
        longest_first = sorted(tokens, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._initials = {token[0] for token in longest_first}

    def is_in(self, text: str) -> bool:
        return any(initial in text for initial in self._initials) and bool(self.pattern.search(text))

    def escape(self, text: str) -> str:
        return self.pattern.sub(lambda match: f"{NONCE}{match[0].encode().hex()}x", text) if self.is_in(text) else text


class _Layout(NamedTuple):
    """How to hand a conversation to a template so that the model sees all of it."""

    formatter: MessageFormat
    lists_tools: bool
    """The template would not show the tools, so they go before the first text."""
    drops_parameters: bool
    """The template shows the tools, but not every property or allowed value of their parameters."""


class ChatTemplate:
    def __init__(
        self, tokenizer: Any, control_tokens: Iterable[str], *, thinking: bool, variables_json: str = "{}"
    ) -> None:
        """`variables_json` has further variables of the template, such as `tools`. Their texts stay text."""
        variables = json.loads(variables_json)
        self.source: str = tokenizer.get_chat_template(tools=variables.get("tools"))
        """Of several named templates, the one that transformers picks: `tool_use` for tools, and else `default`."""
        self._tokenizer = tokenizer
        self._control = ControlTokens({*control_tokens, *(marker for marker in MARKERS if marker in self.source)})
        self.arguments: dict[str, Any] = _thinking_switch(self.source, thinking) | self._escaped(variables)
        self._layout_for = lru_cache(maxsize=1024)(self._find_layout)
        if isinstance(self.arguments.get("tools"), list):
            self._complete_tools_if_needed()

    def _complete_tools_if_needed(self) -> None:
        """A tool's description and parameters are optional, but some templates fail without them."""
        given = self.arguments["tools"]
        completed = completed_tools(given)
        if completed != given and not self._takes(given) and self._takes(completed):
            self.arguments["tools"] = completed

    def _takes(self, tools: list[Any]) -> bool:
        try:
            self._apply([{"role": "user", "content": "a"}], None, tools=tools)
        except RequestError:
            return False
        return True

    @cached_property
    def opens_reasoning(self) -> bool:
        """Whether replies start with reasoning: the prompt opens a reasoning tag, or leaves the channel unchosen."""
        try:
            prompt = self.render([Message("user", "a")], None)
        except RequestError:
            return False
        has_channels = ANSWER_HEADER.search(self.source) or "' to='" in self.source
        return bool(open_tag(prompt[-40:]) or has_channels)

    @property
    def is_told_to_think(self) -> bool:
        return bool(self.arguments.get("enable_thinking")) and self.reads_variable("enable_thinking")

    def writes_sample_call(self) -> bool:
        """Of a template with `SAMPLE_TOOLS`: whether it shows them, and writes a call that can be read back."""
        question = Message("user", "a")
        call = {"id": "123456789", "function": {"name": "weather", "arguments": '{"city": "Lima"}'}}
        answer = Message.of({"role": "assistant", "tool_calls": [call]})
        try:
            layout = self._layout([question])
            prompt = self.render([question], None)
            whole = self._apply(layout.formatter(self._turns([question, answer])), None)
        except RequestError:
            return False
        start = common_length(prompt, whole)
        for begun in range(3):  # The shared text may end inside a tag, if the prompt ends with another.
            with suppress(UnreadableCallError):
                if read_calls(whole[start - begun :], {})[1] == [ToolCall("weather", {"city": "Lima"})]:
                    return not layout.lists_tools
        return False

    @cached_property
    def reads_reasoning(self) -> bool:
        """Whether it has a place for an earlier turn's reasoning. It then decides itself which turns keep theirs."""
        return any(map(self._reads_field, ("reasoning_content", *_OTHER_NAMES_OF_REASONING)))

    def reads_variable(self, name: str) -> bool:
        return bool(re.search(rf"\b{re.escape(name)}\b", self.source))

    def render(self, messages: Sequence[Message], day: date | None) -> str:
        """The prompt's text, which may hold `ESCAPED`. A final assistant message is continued."""
        if messages[-1].role == "assistant" and messages[-1].extras_json:
            field = min(messages[-1].extras)
            raise RequestError(f"The last message is the start of the reply, so it cannot have {field}.")
        formatter, lists_tools, _ = self._layout(messages)
        turns = self._turns(messages)
        if lists_tools:
            turns = with_tools_listed(turns, self.arguments["tools"])
        *earlier, last = turns
        if last["role"] != "assistant":
            return self._apply(formatter(turns), day)
        prefill: str = last["content"]
        if earlier and _REASONING_BLOCK.match(prefill):
            prompt = self._apply(formatter(earlier), day)
            if tag := open_tag(prompt[-40:]):
                prompt = prompt.rpartition(tag)[0]
            return prompt + prefill
        # A template may trim a message, so render a placeholder and put the message's own text in its place.
        prompt = self._apply(formatter([*earlier, last | {"content": _PREFILL}]), day)
        return prompt.rpartition(_PREFILL)[0] + prefill

    def alters(self, messages: Sequence[Message]) -> bool:
        """Whether the prompt differs from what the template makes of these messages just as they are."""
        try:
            formatter = self._layout(messages).formatter
        except RequestError:
            return True
        given = [{"role": message.role, "content": message.text} for message in messages]
        return messages[-1].role == "assistant" or formatter(self._turns(messages)) != given

    def garbles(self, messages: Sequence[Message]) -> bool:
        """Whether the template, given these messages just as they are, loses a part or mixes up tools' results."""
        try:
            self._layout(messages)
        except RequestError:
            return True
        return self._turns(messages) != list(map(self._turn, messages))

    def drops_parameters(self, messages: Sequence[Message]) -> bool:
        """Whether the prompt lacks a part of the tools' parameters, as where a template follows no `$ref`."""
        return self._layout(messages).drops_parameters

    def _layout(self, messages: Sequence[Message]) -> _Layout:
        return self._layout_for(tuple(map(Outline.of, messages)))

    def _turns(self, messages: Sequence[Message]) -> list[Turn]:
        turns = list(map(self._turn, messages))
        if any("tool_calls" in turn for turn in turns) and "tool_call_id" not in self.source:
            return with_results_in_order(turns)
        return turns

    def _turn(self, message: Message) -> Turn:
        turn = {"role": message.role, "content": self._content(message)}
        if message.extras_json:
            turn |= self._escaped(template_fields(message.extras_json))
        if "reasoning_content" in turn and not self._reads_field("reasoning_content"):
            for name in filter(self._reads_field, _OTHER_NAMES_OF_REASONING):
                turn[name] = turn["reasoning_content"]
        return turn

    def _reads_field(self, name: str) -> bool:
        return bool(re.search(rf"""(\.|\[["']|\.get\(["']){name}\b""", self.source))

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escaped(name): self._escaped(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._escaped, value))
        return self._control.escape(value) if isinstance(value, str) else value

    def _content(self, message: Message) -> str:
        """The escaped text. Reasoning that starts an assistant message keeps its tags, for the template to place."""
        text, escape = message.text, self._control.escape
        if message.role != "assistant" or not (block := _REASONING_BLOCK.match(text)):
            return escape(text)
        start, end = block.span(block.lastindex or 0)
        return text[:start] + escape(text[start:end]) + text[end : block.end()] + escape(text[block.end() :])

    def _find_layout(self, outlines: Sequence[Outline]) -> _Layout:
        """The first format in which the template keeps every part of every message."""
        message_marks = Marks("message")
        turns = marked_turns(outlines, message_marks)
        tool_marks = Marks("tool")
        parameter_marks = Marks("parameter")
        variables = {}
        if isinstance(self.arguments.get("tools"), list):
            variables["tools"] = marked_tools(self.arguments["tools"], tool_marks, parameter_marks)
        knows_developer = re.search("""["']developer["']""", self.source)
        refusals = []
        for formatter in [as_given, *FORMATS] if knows_developer else FORMATS:
            try:
                prompt = self._apply(formatter(turns), None, **variables)
            except RequestError as error:
                refusals.append(error)
                continue
            printed_the_parts = f"'type': 'text', 'text': '{NONCE}" in prompt
            lost = message_marks.missing_from("" if printed_the_parts else prompt)
            if not lost:
                lists_tools = bool(tool_marks.missing_from(prompt))
                drops_parameters = not lists_tools and bool(parameter_marks.missing_from(prompt))
                return _Layout(formatter, lists_tools, drops_parameters)
            refusals.append(RequestError(f"The model's chat template would drop {lost[0]}."))
        raise refusals[0]

    def _apply(self, turns: list[Turn], day: date | None, **variables: Any) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    turns,
                    tokenize=False,
                    add_generation_prompt=turns[-1]["role"] != "assistant",
                    chat_template=_dated(self.source, day or date.today()),
                    **self.arguments | variables,
                )
            )
        except TemplateSyntaxError as error:
            raise UsageError(f"The model's chat template is broken at line {error.lineno}: {error.message}") from error
        except (TemplateError, TypeError, ValueError) as error:
            raise RequestError(f"The model's chat template refuses these messages: {error}") from error


def _thinking_switch(source: str, thinking: bool) -> dict[str, Any]:
    if "enable_thinking" in source:
        return {"enable_thinking": thinking}
    if thinking and re.search(r"\bif (not )?thinking is defined", source):
        return {"thinking": True}
    return {}


@lru_cache(maxsize=16)
def _dated(source: str, day: date) -> str:
    """The template with `strftime_now` fixed at the start of this day. transformers has no argument for that."""
    if "strftime_now" not in source:
        return source
    codes = sorted(set(re.findall("%-?[aAbBcCdDeFgGhHIjmMpSTuUVwWxXyYzZ]", source)))
    filters = "".join(f"|replace({code!r}, {day.strftime(code)!r})" for code in codes)
    return "{% macro strftime_now(form) %}{{ form" + filters + " }}{% endmacro +%}" + source
