"""A model's own tokenizer and chat template."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError

from ..engine import Message, RequestError, UsageError
from ..engine.prefixes import common_length
from .seam import SeamEncoder

log = logging.getLogger(__name__)


class ChatTokenizer:
    def __init__(self, tokenizer: Any, *, thinking: bool = False) -> None:
        self._tokenizer = self.native = tokenizer
        self.template: str | None = tokenizer.get_chat_template() if tokenizer.chat_template else None
        self.template_arguments = {"enable_thinking": thinking} if "enable_thinking" in (self.template or "") else {}
        self.eos_id: int | None = tokenizer.eos_token_id
        if self.template is None:
            log.info("%s has no chat template, so it continues each prompt as plain text.", tokenizer.name_or_path)

        self._encode_prompts: Callable[[Sequence[str]], list[list[int]]] = lambda texts: list(map(self.encode, texts))
        if fast := getattr(tokenizer, "backend_tokenizer", None):
            fast.no_truncation()  # Some tokenizer files ask for it.
            fast.no_padding()
            self._encode_prompts = SeamEncoder(fast).encode

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        return self.prompts_tokens([messages])[0]

    def prompts_tokens(self, conversations: Sequence[Sequence[Message]]) -> list[list[int]]:
        return list(map(_require_prompt, self._tokens(list(map(self.render, conversations)))))

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """Where a choice merges with the prompt's last token, such as a space, that token moves into every choice."""
        text = self.render(messages)
        if self.template_arguments.get("enable_thinking"):
            raise UsageError(
                "Choices are scored as the start of the reply, before any reasoning; leave --thinking out."
            )
        if self.opened_reasoning(text):
            raise UsageError(
                "The model's chat template opens a <think> tag, so choices would be scored as the start of its "
                "reasoning; let it generate, or use a model that can answer at once."
            )
        prompt, *wholes = self._tokens([text, *(text + choice for choice in choices)])
        end = min(common_length(prompt, whole) for whole in wholes)
        tokens = [whole[end:] for whole in wholes]
        _require_rivals(dict(zip(choices, tokens, strict=True)))
        return _require_prompt(prompt[:end]), tokens

    def opened_reasoning(self, prompt: str) -> str:
        """The reasoning tag that the chat template left open at the end of this text, if it did."""
        opened = re.search(r"<think>\s*\Z", prompt[-100:])
        return opened[0] if opened and self.template else ""

    def render(self, messages: Sequence[Message]) -> str:
        if self.template is None:
            if len(messages) > 1:
                raise RequestError("The model has no chat template, so it takes one prompt and not several messages.")
            return messages[0].text
        turns = [{"role": message.role, "content": message.text} for message in messages]
        try:
            text = self._tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, **self.template_arguments
            )
        except TemplateSyntaxError as error:
            raise UsageError(f"The model's chat template is broken at line {error.lineno}: {error.message}") from error
        except TemplateError as error:
            raise RequestError(f"The model's chat template refuses these messages: {error}") from error
        return str(text)

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """A template writes its own BOS."""
        encoded = self._encode_prompts(texts)
        return encoded if self.template else [self._opening + tokens for tokens in encoded]

    @cached_property
    def _opening(self) -> list[int]:
        """The BOS, if the tokenizer puts one before plain text."""
        bos = [self._tokenizer.bos_token_id]
        return bos if self._tokenizer.encode("a")[:1] == bos else []

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        """The text as it continues other text. Decoded alone, SentencePiece would drop its leading space."""
        lead, lead_chars = self._lead
        return self._decode([*lead, *ids])[lead_chars:]

    @cached_property
    def _lead(self) -> tuple[list[int], int]:
        lead = self.encode("a")[-1:]
        return lead, len(self._decode(lead))

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def vocabulary(self) -> Sequence[str]:
        return self._vocabulary

    @cached_property
    def _vocabulary(self) -> list[str]:
        return [self.decode([token]) for token in range(len(self._tokenizer))]


def _require_prompt(tokens: list[int]) -> list[int]:
    if not tokens:
        raise RequestError("The prompt is empty, so there is nothing to continue.")
    return tokens


def _require_rivals(tokens: dict[str, list[int]]) -> None:
    """A choice's probability includes that of every choice which it begins, so the longer could never win."""
    for short, long in pairwise(sorted(tokens, key=tokens.__getitem__)):
        if tokens[long][: len(tokens[short])] == tokens[short]:
            raise UsageError(
                f"The tokens of the choice {short!r} begin those of {long!r}, which could never be likelier; "
                "reword one, or end each choice with a mark such as a full stop."
            )
