"""A local model's tokenizer with its chat template: messages to token ids, and ids back to text."""

import inspect
import json
import logging
import re
from collections.abc import Callable, Container, Mapping, Sequence
from copy import copy
from datetime import date
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any, Self

from ...engine import Message, Reply, Request, RequestError, UsageError
from ...engine.items.prefixes import common_length
from ...engine.parsing.reasoning import MARKERS, TAGS
from ...engine.request import COMPLETIONS
from .chat_template import ESCAPED, ChatTemplate, ControlTokens
from .encoders import LiteralEncoder, PrefixEncoder, tokens_around
from .template_tools import SAMPLE_TOOLS

log = logging.getLogger(__name__)

_BAR_DELIMITED = re.compile("<[|\N{FULLWIDTH VERTICAL LINE}].*>")
_ENDING_CHARS = 256
_MUST_BE_READ = {"reasoning_effort", "documents"}
"""A request that sets one of these variables is refused if the template would ignore it."""


class ChatTokenizer:
    def __init__(self, tokenizer: Any, *, thinking: bool = False, raw: bool = False) -> None:
        """With `raw`, a prompt gets no chat template, and the control tokens that it spells are read as such."""
        self.native = tokenizer
        self.eos_id: int | None = tokenizer.eos_token_id
        added = tokenizer.added_tokens_decoder
        self.special = {number: token.content for number, token in added.items() if token.special}
        source = "" if raw else _template_sources(tokenizer)
        control = set() if raw else {token.content for token in added.values() if _is_control(token, source)}
        self._control, self._thinking, self._raw, self._day = ControlTokens(control), thinking, raw, date.today()
        self._template_with = lru_cache(maxsize=256)(partial(ChatTemplate, tokenizer, control, thinking=thinking))
        self.template = self._template_with() if source else None
        if not (self.template or raw):
            log.info("%s has no chat template, so it continues each prompt as plain text.", tokenizer.name_or_path)

        self._encode_prompts: Callable[[Sequence[str]], list[list[int]]] = lambda texts: list(map(self.encode, texts))
        if fast := getattr(tokenizer, "backend_tokenizer", None):
            fast.no_truncation()  # Some tokenizer files ask for it.
            fast.no_padding()
            self._encode_prompts = PrefixEncoder(fast).encode
        self._literal = cache(lambda: LiteralEncoder(fast, control) if fast else None)
        self._continuations = lru_cache(maxsize=16)(self._tokenize_continuations)
        self._by_day: dict[date, Self] = {}

    @property
    def reasons(self) -> bool:
        """Whether replies begin with reasoning, as far as the chat template shows."""
        return self._thinking or bool(self.template and self.template.opens_reasoning)

    @cached_property
    def writes_known_calls(self) -> bool:
        """Whether the chat template shows the model its tools, and writes a call in a form that can be read back."""
        return bool(self.template and self.template_with({"tools": SAMPLE_TOOLS}).writes_sample_call())

    def on(self, day: date) -> Self:
        """A copy whose chat template takes this day for today."""
        if day not in self._by_day:
            self._by_day[day] = dated = copy(self)
            dated._day = day
        return self._by_day[day]

    def for_request(self, request: Request) -> Self:
        """The tokenizer for a request whose endpoint or settings shape its prompt."""
        variables = _template_variables(request)
        if request.endpoint == COMPLETIONS:  # Whoever writes a whole prompt writes its control tokens too.
            if variables:
                raise RequestError(f"A completion has no chat template to take {min(variables)}.")
            changed = copy(self)
            changed.template, changed._control, changed._raw = None, ControlTokens(()), True
            return changed
        if not variables:
            return self
        changed = copy(self)
        changed.template = self.template_with(variables)
        for name in _MUST_BE_READ & variables.keys():
            asks_for_no_reasoning = variables[name] == "none" and not changed.reasons
            if not (changed.template.reads_variable(name) or asks_for_no_reasoning):
                raise RequestError(f"The model's chat template has no place for {name}; leave it out.")
        return changed

    def template_with(self, variables: Mapping[str, Any]) -> ChatTemplate:
        """The chat template with further variables, such as `tools`."""
        if not self.template:
            raise RequestError(f"There is no chat template to take {min(variables)}.")
        if taken := self._arguments_of_transformers & variables.keys():
            raise RequestError(f"chat_template_kwargs cannot set {min(taken)}, which is no variable of the template.")
        return self._template_with(variables_json=json.dumps(variables))

    @cached_property
    def _arguments_of_transformers(self) -> set[str]:
        return inspect.signature(self.native.apply_chat_template).parameters.keys() - {"tools", "documents"}

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        return self.prompts_tokens([messages])[0]

    def prompts_tokens(self, conversations: Sequence[Sequence[Message]]) -> list[list[int]]:
        return list(map(_require_prompt, self._tokens(list(map(self.render, conversations)))))

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """If a choice merges with the prompt's last token, such as a space, that token moves into every choice."""
        if self.reasons and messages[-1].role != "assistant":
            raise UsageError(
                "Choices are scored as the start of the reply, before any reasoning; leave --thinking out."
                if self._thinking
                else "The model's chat template begins each reply with reasoning, where choices cannot be scored; "
                "let it generate, or use a model that can answer at once."
            )
        text = self.render(messages)
        [prompt] = self._tokens([text])
        ending, kept, tokens = self._continuations(self._ending(text), tuple(choices))
        if prompt[len(prompt) - len(ending) :] != ending:
            ending, kept, tokens = self._continuations(text, tuple(choices))
        return _require_prompt(prompt[: len(prompt) - len(ending) + kept]), tokens

    def _ending(self, text: str) -> str:
        """From the template's last control token on. No token merges across that, and most prompts end alike there."""
        found = list(self._control.pattern.finditer(text, max(0, len(text) - _ENDING_CHARS))) if self.template else []
        return text[found[-1].start() :] if found else text

    def _tokenize_continuations(self, text: str, choices: tuple[str, ...]) -> tuple[list[int], int, list[list[int]]]:
        """The text's ids, how many of them every choice leaves as they are, and each choice's ids after those."""
        own, *wholes = self._tokens([text, *(text + self._control.escape(choice) for choice in choices)])
        kept = min(common_length(own, whole) for whole in wholes)
        tokens = [whole[kept:] for whole in wholes]
        _refuse_nested_choices(dict(zip(choices, tokens, strict=True)))
        return own, kept, tokens

    def wrong_in_format_1(self, request: Request, reply: Reply) -> bool:
        """Whether format 1 tokenized this request differently, or lost special tokens that end or split its reply."""
        special = self.special.values()
        glued = self.reasons and any(
            marker in special for marker in (*TAGS.values(), "<|message|>", "<|content_text|>")
        )
        texts = [*(request.choices or ()), *(() if self.template else (message.text for message in request.messages))]
        return (
            glued
            or any(token in stop for stop in request.stop or () for token in special)
            or any(map(self._control.is_in, texts))
            or bool(self.template and self.template.alters(request.messages))
        )

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        """Whether format 2 lost the tokenizer's first tokens, the template for tools, or a part of a message."""
        if request.endpoint or not self.template:
            return self._start not in ([], [self.native.bos_token_id])
        variables = _template_variables(request)
        if not variables and not any(message.extras_json for message in request.messages):
            return False
        template = self.template_with(variables)
        return template.source != self.template.source or template.garbles(request.messages)

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt's text. Control tokens in a message are escaped, and only `_tokens` unescapes them."""
        if self.template:
            return self.template.render(messages, self._day)
        if messages[0].extras_json and len(messages) == 1:
            raise RequestError(f"There is no chat template to take a message's {min(messages[0].extras)}.")
        if len(messages) > 1:
            cause = "--raw applies no chat template" if self._raw else "The model has no chat template"
            raise RequestError(f"{cause}, so it takes one prompt and not several messages.")
        return self._control.escape(messages[0].text)

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of rendered prompts. A BOS is added only if neither a template nor the prompt itself wrote one."""
        literal = [bool(ESCAPED.search(text)) for text in texts]
        plain = iter(self._encode_prompts([text for text, flag in zip(texts, literal, strict=True) if not flag]))
        encoded = [self._literally(text) if flag else next(plain) for text, flag in zip(texts, literal, strict=True)]
        if self.template:
            return encoded
        start = self._start
        return [tokens if tokens[: len(start)] == start else start + tokens for tokens in encoded]

    def _literally(self, text: str) -> list[int]:
        if (encoder := self._literal()) is None:
            raise RequestError("The text spells a control token, and this kind of tokenizer cannot read that as text.")
        return encoder.encode(text)

    @cached_property
    def _start(self) -> list[int]:
        """The tokens that the tokenizer puts before plain text. Most put a BOS or nothing."""
        before, _ = tokens_around(self.native)
        return before

    def encode(self, text: str) -> list[int]:
        return list(self.native.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int], shown: Container[int] = ()) -> str:
        """The text as it continues other text, with no special tokens but those that are to be `shown`.

        Decoded alone, SentencePiece would drop its leading space.
        """
        lead, lead_chars = self._lead
        kept = (token for token in ids if token not in self.special or token in shown)
        return self._decode([*lead, *kept])[lead_chars:]

    @cached_property
    def _lead(self) -> tuple[list[int], int]:
        lead = self.encode("a")[-1:]
        return lead, len(self._decode(lead))

    def _decode(self, ids: list[int]) -> str:
        return str(self.native.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def vocabulary(self) -> Sequence[str]:
        return self._vocabulary

    @cached_property
    def _vocabulary(self) -> list[str]:
        return [self.decode([token]) for token in range(len(self.native))]


def _template_sources(tokenizer: Any) -> str:
    """The text of its chat template, or of all of them if it has several by name."""
    templates = tokenizer.chat_template or ""
    if not isinstance(templates, dict):
        return str(templates)
    if "default" not in templates:
        raise UsageError(
            f"{tokenizer.name_or_path} has the chat templates {', '.join(sorted(templates))}, and none named default; "
            "save one as chat_template.jinja, or use --raw."
        )
    return "\n".join(templates.values())


def _template_variables(request: Request) -> dict[str, Any]:
    variables = {}
    if request.tools:
        variables["tools"] = request.with_allowed_tools_only().json_setting("tools")
    if request.reasoning_effort:
        variables["reasoning_effort"] = request.reasoning_effort
    return variables | (request.json_setting("chat_template_kwargs") or {})


def _is_control(token: Any, template: str) -> bool:
    """Many control tokens are not flagged as special, such as DeepSeek's roles. Words, spaces and HTML are none."""
    text = token.content
    is_markup = (
        text in MARKERS
        or _BAR_DELIMITED.fullmatch(text)
        or (text.startswith(("<", "[")) and text[1:] and text in template)
    )
    return bool(text.strip() and (token.special or is_markup))


def _require_prompt(tokens: list[int]) -> list[int]:
    if not tokens:
        raise RequestError("The prompt is empty, so there is nothing to continue.")
    return tokens


def _refuse_nested_choices(tokens: dict[str, list[int]]) -> None:
    """A choice's probability includes that of every choice which it begins, so the longer could never win."""
    for short, long in pairwise(sorted(tokens, key=tokens.__getitem__)):
        if tokens[long][: len(tokens[short])] == tokens[short]:
            raise UsageError(
                f"The tokens of the choice {short!r} begin those of {long!r}, which could never be likelier; "
                "reword one, or end each choice with a mark such as a full stop."
            )
