"""Render messages as a prompt with the model's chat template.

No tool and no part of a message is dropped. Text that spells a control token is escaped, so that it stays text.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError

from ...engine import Message, RequestError, UsageError
from ...engine.items.prefixes import common_length
from ...engine.parsing.reasoning import ANSWER_HEADER, MARKERS, TAGS, open_tag
from .control_tokens import NONCE, ControlTokens
from .template_layout import Layout, Outline, find_layout, with_optional_fields
from .tool_markup import ToolCall, UnreadableCallError, read_calls
from .turns import Turn, template_fields, with_results_in_order, with_tools_listed

_REASONING_BLOCK = re.compile(
    "|".join(rf"\s*{re.escape(start)}(.*?)(?:{re.escape(end)}|\Z)" for start, end in TAGS.items()), re.DOTALL
)
"""Matches reasoning between any pair of tags. The last group that matched has the reasoning itself."""
_OPEN_TAG_CHARS = 40
"""How much of a prompt's end is searched for a reasoning tag that it leaves open."""
_PREFILL_PLACEHOLDER = f"{NONCE}xprefillx"
_OTHER_NAMES_OF_REASONING = ("reasoning", "thinking")
"""The fields in which some templates expect what others call `reasoning_content`."""
_DATE_CODE = re.compile("%-?[aAbBcCdDeFgGhHIjmMpSTuUVwWxXyYzZ]")

_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}, "required": ["city"]}
SAMPLE_TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Weather.", "parameters": _CITY}}]
"""The tools with which `writes_sample_call` tries a template out."""


class ChatTemplate:
    """A model's chat template, with one set of values for its variables."""

    def __init__(
        self, tokenizer: Any, control_tokens: Iterable[str], *, thinking: bool, variables_json: str = "{}"
    ) -> None:
        """Pick the template and fix its variables.

        Args:
            tokenizer: transformers' tokenizer, which has the template.
            control_tokens: The tokens to escape in messages and variables.
            thinking: Whether to turn the template's switch for reasoning on, if it has one.
            variables_json: Further variables, such as `tools`. They are JSON so that they can be a cache's key.
        """
        variables = json.loads(variables_json)
        self._tokenizer = tokenizer
        self.source: str = tokenizer.get_chat_template(tools=variables.get("tools"))
        """The template's text. Of several named ones, transformers picks `tool_use` for tools, and else `default`."""

        reasoning_markers = [marker for marker in MARKERS if marker in self.source]
        self._control = ControlTokens({*control_tokens, *reasoning_markers})
        self.variables: dict[str, Any] = _thinking_switch(self.source, thinking) | self._escape_json(variables)
        self._cached_layout = lru_cache(maxsize=1024)(self._find_layout)
        if isinstance(self.variables.get("tools"), list):
            self._complete_tools_if_needed()

    def render(self, messages: Sequence[Message], day: date | None = None) -> str:
        """Return the prompt's text, which may have escapes. A final assistant message is left open, to be continued.

        Args:
            messages: The conversation.
            day: The date that the template takes for today.

        Raises:
            RequestError: The template refuses the messages, or would drop a part of them.
        """
        last = messages[-1]
        if last.role == "assistant" and last.extras_json:
            raise RequestError(f"The last message is the start of the reply, so it cannot have {min(last.extras)}.")

        layout = self.layout_for(messages)
        turns = self.turns_of(messages)
        if layout.must_list_tools:
            turns = with_tools_listed(turns, self.variables["tools"])

        if last.role == "assistant":
            return self._render_with_prefill(turns, layout, day)
        return self._apply(layout.message_format(turns), day)

    def _render_with_prefill(self, turns: list[Turn], layout: Layout, day: date | None) -> str:
        """Render a conversation whose last turn is the start of the reply."""
        *earlier, last = turns
        prefill: str = last["content"]

        if earlier and _REASONING_BLOCK.match(prefill):
            prompt = self._apply(layout.message_format(earlier), day)
            tag = open_tag(prompt[-_OPEN_TAG_CHARS:])
            if tag:  # The prefill opens the reasoning itself.
                prompt = prompt.rpartition(tag)[0]
            return prompt + prefill

        # A template may trim a message, so render a placeholder and put the message's own text in its place.
        placeholder_turn = last | {"content": _PREFILL_PLACEHOLDER}
        prompt = self._apply(layout.message_format([*earlier, placeholder_turn]), day)
        return prompt.rpartition(_PREFILL_PLACEHOLDER)[0] + prefill

    def layout_for(self, messages: Sequence[Message]) -> Layout:
        """Return the layout in which the template keeps all of these messages, or raise RequestError."""
        return self._cached_layout(tuple(map(Outline.of, messages)))

    def turns_of(self, messages: Sequence[Message]) -> list[Turn]:
        """Return the messages as turns, with tools' results in the order that the template needs."""
        turns = [self.turn_of(message) for message in messages]
        has_calls = any("tool_calls" in turn for turn in turns)
        if has_calls and "tool_call_id" not in self.source:
            return with_results_in_order(turns)
        return turns

    def turn_of(self, message: Message) -> Turn:
        """Return one message as a turn, with its control tokens escaped."""
        turn = {"role": message.role, "content": self._escape_content(message)}
        if message.extras_json:
            turn |= self._escape_json(template_fields(message.extras_json))

        if "reasoning_content" in turn and not self._reads_field("reasoning_content"):
            for name in _OTHER_NAMES_OF_REASONING:
                if self._reads_field(name):
                    turn[name] = turn["reasoning_content"]
        return turn

    @cached_property
    def opens_reasoning(self) -> bool:
        """Whether replies start with reasoning: the prompt opens a reasoning tag, or leaves the channel unchosen."""
        try:
            prompt = self.render([Message("user", "a")])
        except RequestError:
            return False
        has_channels = ANSWER_HEADER.search(self.source) or "' to='" in self.source
        return bool(open_tag(prompt[-_OPEN_TAG_CHARS:]) or has_channels)

    @property
    def is_told_to_think(self) -> bool:
        """Whether the template has the switch `enable_thinking`, and the switch is on."""
        return bool(self.variables.get("enable_thinking")) and self.reads_variable("enable_thinking")

    @property
    def knows_reasoning(self) -> bool:
        """Whether the model can reason at all. One with reasoning tags may do so although it has no switch."""
        if self.variables or self.opens_reasoning:
            return True
        return any(tag in self.source for tag in TAGS.values())

    @cached_property
    def reads_reasoning(self) -> bool:
        """Whether it has a place for an earlier turn's reasoning. It then decides itself which turns keep theirs."""
        return any(self._reads_field(name) for name in ("reasoning_content", *_OTHER_NAMES_OF_REASONING))

    def reads_variable(self, name: str) -> bool:
        return bool(re.search(rf"\b{re.escape(name)}\b", self.source))

    def _reads_field(self, name: str) -> bool:
        """Return whether the template reads this field of a message, as `.name`, `["name"]` or `.get("name")`."""
        return bool(re.search(rf"""(\.|\[["']|\.get\(["']){name}\b""", self.source))

    def writes_sample_call(self) -> bool:
        """Return whether the template shows its tools, and writes a call that can be read back.

        Its `tools` variable must be `SAMPLE_TOOLS`.
        """
        question = Message("user", "a")
        call = {"id": "123456789", "function": {"name": "weather", "arguments": '{"city": "Lima"}'}}
        answer = Message.of({"role": "assistant", "tool_calls": [call]})
        try:
            layout = self.layout_for([question])
            prompt = self.render([question])
            with_answer = self._apply(layout.message_format(self.turns_of([question, answer])))
        except RequestError:
            return False

        answer_start = common_length(prompt, with_answer)
        for shared_chars in range(3):  # The shared text may end inside a tag, if the prompt ends with another.
            with suppress(UnreadableCallError):
                _, calls = read_calls(with_answer[answer_start - shared_chars :], {})
                if calls == [ToolCall("weather", {"city": "Lima"})]:
                    return not layout.must_list_tools
        return False

    def _find_layout(self, outlines: Sequence[Outline]) -> Layout:
        return find_layout(outlines, self.variables.get("tools"), self.source, self._apply)

    def _complete_tools_if_needed(self) -> None:
        """Fill in the tools' optional description and parameters, if the template fails without them."""
        given = self.variables["tools"]
        completed = with_optional_fields(given)
        if completed != given and not self._accepts_tools(given) and self._accepts_tools(completed):
            self.variables["tools"] = completed

    def _accepts_tools(self, tools: list[Any]) -> bool:
        try:
            self._apply([{"role": "user", "content": "a"}], tools=tools)
        except RequestError:
            return False
        return True

    def _escape_json(self, value: Any) -> Any:
        """Return a JSON value with the control tokens in all its keys and strings escaped."""
        if isinstance(value, str):
            return self._control.escape(value)
        if isinstance(value, dict):
            return {self._escape_json(name): self._escape_json(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._escape_json(inner) for inner in value]
        return value

    def _escape_content(self, message: Message) -> str:
        """Return the message's escaped text.

        Reasoning that starts an assistant message keeps its tags, for the template to place.
        """
        text = message.text
        escape = self._control.escape
        if message.role != "assistant":
            return escape(text)
        block = _REASONING_BLOCK.match(text)
        if block is None:
            return escape(text)

        start, end = block.span(block.lastindex or 0)
        opening_tag = text[:start]
        reasoning = text[start:end]
        closing_tag = text[end : block.end()]
        answer = text[block.end() :]
        return opening_tag + escape(reasoning) + closing_tag + escape(answer)

    def _apply(self, turns: list[Turn], day: date | None = None, **variables: Any) -> str:
        """Run the template on these turns. `variables` replace its own."""
        try:
            prompt = self._tokenizer.apply_chat_template(
                turns,
                tokenize=False,
                add_generation_prompt=turns[-1]["role"] != "assistant",
                chat_template=_with_fixed_date(self.source, day or date.today()),
                **(self.variables | variables),
            )
        except TemplateSyntaxError as error:
            raise UsageError(f"The model's chat template is broken at line {error.lineno}: {error.message}") from error
        except (TemplateError, TypeError, ValueError) as error:
            raise RequestError(f"The model's chat template refuses these messages: {error}") from error
        return str(prompt)


def _thinking_switch(source: str, thinking: bool) -> dict[str, Any]:
    """Return the variable that turns this template's reasoning on or off, if it has one."""
    if "enable_thinking" in source:
        return {"enable_thinking": thinking}
    if thinking and re.search(r"\bif (not )?thinking is defined", source):
        return {"thinking": True}
    return {}


@lru_cache(maxsize=16)
def _with_fixed_date(source: str, day: date) -> str:
    """Return the template with `strftime_now` fixed at the start of this day.

    transformers has no argument for that, so a macro of the same name replaces each date code by its value.
    """
    if "strftime_now" not in source:
        return source
    codes = sorted(set(_DATE_CODE.findall(source)))
    filters = "".join(f"|replace({code!r}, {day.strftime(code)!r})" for code in codes)
    return "{% macro strftime_now(form) %}{{ form" + filters + " }}{% endmacro +%}" + source
