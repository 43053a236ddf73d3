"""A local model's tokenizer with its chat template: it turns messages into token ids, and ids back into text."""

import inspect
import json
import logging
from collections.abc import Collection, Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache, partial
from typing import Any, Self

from transformers import AutoTokenizer

from ...engine import Message, Request, RequestError, UsageError
from ...engine.items.prefixes import common_length
from ...engine.request import COMPLETIONS
from .chat_template import SAMPLE_TOOLS, ChatTemplate
from .checkpoint import Checkpoint
from .control_tokens import ControlTokens, LiteralEncoder, find_control_tokens, has_escapes
from .prefix_encoder import PrefixEncoder
from .turns import template_variables

log = logging.getLogger(__name__)

_ENDING_CHARS = 256
"""How much of a prompt's end is searched for the template's last control token."""
_MUST_BE_READ = {"reasoning_effort", "documents"}
"""A request that sets one of these variables is refused if the template would ignore it."""


@dataclass(frozen=True)
class _Continuations:
    """How each choice continues a text."""

    text_ids: list[int]
    kept_tokens: int
    """How many of the text's ids every choice leaves as they are. A choice may merge with the last ones."""
    choice_ids: list[list[int]]
    """Each choice's ids, which follow those that are kept."""


class TextEncoder:
    """Tokenizes rendered prompts, and adds no token of its own. It reads an escaped control token as plain text."""

    def __init__(self, tokenizer: Any, control_tokens: Collection[str]) -> None:
        self._tokenizer = tokenizer
        self._control_tokens = control_tokens
        self._fast = getattr(tokenizer, "backend_tokenizer", None)
        self._prefix_encoder: PrefixEncoder | None = None
        if self._fast:
            self._fast.no_truncation()  # Some tokenizer files ask for it.
            self._fast.no_padding()
            self._prefix_encoder = PrefixEncoder(self._fast)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        escaped = [has_escapes(text) for text in texts]
        plain_texts = [text for text, is_escaped in zip(texts, escaped, strict=True) if not is_escaped]
        plain_ids = iter(self._encode_plain(plain_texts))

        encoded = []
        for text, is_escaped in zip(texts, escaped, strict=True):
            if is_escaped:
                encoded.append(self._literal_encoder.encode(text))
            else:
                encoded.append(next(plain_ids))
        return encoded

    def _encode_plain(self, texts: list[str]) -> list[list[int]]:
        if self._prefix_encoder:
            return self._prefix_encoder.encode(texts)
        return [_encode_bare(self._tokenizer, text) for text in texts]

    @cached_property
    def _literal_encoder(self) -> LiteralEncoder:
        if not self._fast:
            raise RequestError("The text spells a control token, and this kind of tokenizer cannot read that as text.")
        return LiteralEncoder(self._fast, self._control_tokens)


class ChatTokenizer:
    """The tokenizer that the engine uses for a local model."""

    def __init__(self, tokenizer: Any, *, thinking: bool = False, raw: bool = False) -> None:
        """Wrap one of transformers' tokenizers.

        Args:
            tokenizer: The model's tokenizer, with its chat template if it has one.
            thinking: Whether the model is asked to reason.
            raw: Whether a prompt gets no chat template. The control tokens that it spells are then read as such.
        """
        self.native = tokenizer
        self.eos_id: int | None = tokenizer.eos_token_id
        self.special = {
            token_id: token.content for token_id, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        """The text of each special token, by its id."""
        self._thinking = thinking
        self._raw = raw
        self._day = date.today()
        self._copies_by_day: dict[date, Self] = {}

        template_source = ""
        control_tokens: set[str] = set()
        if not raw:
            template_source = _template_source(tokenizer)
            control_tokens = find_control_tokens(tokenizer, template_source)
        self.control = ControlTokens(control_tokens)
        """The tokens that a message may not spell."""
        self._encoder = TextEncoder(tokenizer, control_tokens)
        self._cached_continuations = lru_cache(maxsize=16)(self._tokenize_continuations)

        make_template = partial(ChatTemplate, tokenizer, control_tokens, thinking=thinking)
        self._cached_template = lru_cache(maxsize=256)(make_template)
        self.template: ChatTemplate | None = None
        if template_source:
            self.template = self._cached_template()
        elif not raw:
            log.info("%s has no chat template, so it continues each prompt as plain text.", tokenizer.name_or_path)

    @property
    def reasons(self) -> bool:
        """Whether replies begin with reasoning, as far as the chat template shows."""
        if self._thinking:
            return True
        return self.template is not None and self.template.opens_reasoning

    @cached_property
    def writes_known_calls(self) -> bool:
        """Whether the chat template shows the model its tools, and writes a call in a form that can be read back."""
        if self.template is None:
            return False
        return self.template_with({"tools": SAMPLE_TOOLS}).writes_sample_call()

    def on_day(self, day: date | None) -> Self:
        """Return a tokenizer whose chat template takes this day for today. None is the day on which it was made."""
        if day is None:
            return self
        if day not in self._copies_by_day:
            dated = copy(self)
            dated._day = day
            self._copies_by_day[day] = dated
        return self._copies_by_day[day]

    def for_request(self, request: Request) -> Self:
        """Return the tokenizer for this request, whose endpoint, tools and other settings may shape its prompt."""
        variables = template_variables(request)
        if request.endpoint == COMPLETIONS:
            if variables:
                raise RequestError(f"A completion has no chat template to take {min(variables)}.")
            return self._without_template()
        if not variables:
            return self

        changed = copy(self)
        changed.template = self.template_with(variables)
        for name in _MUST_BE_READ & variables.keys():
            asks_for_no_reasoning = variables[name] == "none" and not changed.reasons
            if not (changed.template.reads_variable(name) or asks_for_no_reasoning):
                raise RequestError(f"The model's chat template has no place for {name}; leave it out.")
        return changed

    def _without_template(self) -> Self:
        """Return a copy that escapes nothing, since whoever writes a whole prompt writes its control tokens too."""
        raw = copy(self)
        raw.template = None
        raw.control = ControlTokens(())
        raw._raw = True
        return raw

    def template_with(self, variables: Mapping[str, Any]) -> ChatTemplate:
        """Return the chat template with further variables, such as `tools`."""
        if self.template is None:
            raise RequestError(f"There is no chat template to take {min(variables)}.")
        reserved = self._reserved_variables & variables.keys()
        if reserved:
            name = min(reserved)
            raise RequestError(f"chat_template_kwargs cannot set {name}, which is no variable of the template.")
        return self._cached_template(variables_json=json.dumps(variables))

    @cached_property
    def _reserved_variables(self) -> set[str]:
        """The names that transformers takes as its own arguments, and does not pass on to the template."""
        arguments = inspect.signature(self.native.apply_chat_template).parameters
        return arguments.keys() - {"tools", "documents"}

    def render(self, messages: Sequence[Message]) -> str:
        """Return the prompt's text, in which the control tokens that a message spells are escaped."""
        if self.template:
            return self.template.render(messages, self._day)

        if len(messages) > 1:
            cause = "The model has no chat template"
            if self._raw:
                cause = "--raw applies no chat template"
            raise RequestError(f"{cause}, so it takes one prompt and not several messages.")
        [message] = messages
        if message.extras_json:
            raise RequestError(f"There is no chat template to take a message's {min(message.extras)}.")
        return self.control.escape(message.text)

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        """Return the ids that the model reads for this conversation."""
        return self.prompts_tokens([messages])[0]

    def prompts_tokens(self, conversations: Sequence[Sequence[Message]]) -> list[list[int]]:
        """Return the ids of several conversations, which is faster than tokenizing them one by one."""
        texts = [self.render(messages) for messages in conversations]
        prompts = self._encode_prompts(texts)
        for prompt in prompts:
            _check_not_empty(prompt)
        return prompts

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """Return the prompt's ids, and the ids with which each choice continues them.

        If a choice merges with the prompt's last token, such as a space, that token moves into every choice.
        """
        if self.reasons and messages[-1].role != "assistant":
            raise self._cannot_score_error()

        text = self.render(messages)
        [prompt] = self._encode_prompts([text])
        continuations = self._cached_continuations(self._ending_of(text), tuple(choices))
        ending_start = len(prompt) - len(continuations.text_ids)
        if prompt[ending_start:] != continuations.text_ids:  # The ending tokenizes differently on its own.
            continuations = self._cached_continuations(text, tuple(choices))
            ending_start = len(prompt) - len(continuations.text_ids)

        kept_prompt = prompt[: ending_start + continuations.kept_tokens]
        if not kept_prompt:
            kept_prompt = self._empty_context
        _check_not_empty(kept_prompt)
        return kept_prompt, continuations.choice_ids

    @property
    def _empty_context(self) -> list[int]:
        """The token after which a text with no prompt is scored. Models saw it between the documents of their data."""
        for token in (self.native.bos_token_id, self.eos_id):
            if token is not None:
                return [token]
        return []

    def _cannot_score_error(self) -> UsageError:
        if self._thinking:
            return UsageError(
                "Choices are scored as the start of the reply, before any reasoning; leave --thinking out."
            )
        return UsageError(
            "The model's chat template begins each reply with reasoning, where choices cannot be scored; "
            "let it generate, or use a model that can answer at once."
        )

    def _ending_of(self, text: str) -> str:
        """Return the prompt from the template's last control token on.

        No token merges across a control token, and most prompts end alike from there. So the choices need to be
        tokenized only once for all of them.
        """
        if self.template is None:
            return text
        search_start = max(0, len(text) - _ENDING_CHARS)
        matches = list(self.control.pattern.finditer(text, search_start))
        if not matches:
            return text
        return text[matches[-1].start() :]

    def _tokenize_continuations(self, text: str, choices: tuple[str, ...]) -> _Continuations:
        continued_texts = [text + self.control.escape(choice) for choice in choices]
        text_ids, *continued_ids = self._encode_prompts([text, *continued_texts])
        kept_tokens = min(common_length(text_ids, ids) for ids in continued_ids)
        choice_ids = [ids[kept_tokens:] for ids in continued_ids]
        if not all(choice_ids):
            raise RequestError("One of the choices has no tokens, since the tokenizer drops all of its text.")
        return _Continuations(text_ids, kept_tokens, choice_ids)

    def _encode_prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of rendered prompts. A BOS is added only if neither a template nor the prompt wrote one."""
        encoded = self._encoder.encode(texts)
        if self.template:
            return encoded

        start = self.start_tokens
        for ids in encoded:
            if ids[: len(start)] != start:
                ids[:0] = start
        return encoded

    @cached_property
    def start_tokens(self) -> list[int]:
        """The tokens that the tokenizer puts before plain text. Most put a BOS or nothing."""
        before, _ = tokens_around(self.native)
        return before

    def encode(self, text: str) -> list[int]:
        """Return the ids of bare text."""
        return _encode_bare(self.native, text)

    def decode(self, ids: Sequence[int], shown: Container[int] = ()) -> str:
        """Return the text as it continues other text, with no special tokens but those in `shown`.

        SentencePiece would drop a leading space, so the ids are decoded behind a token that is then cut off.
        """
        lead_ids, lead_chars = self._lead
        kept = [token for token in ids if token not in self.special or token in shown]
        return self._decode(lead_ids + kept)[lead_chars:]

    @cached_property
    def _lead(self) -> tuple[list[int], int]:
        """The token that `decode` puts first, and the length of its text."""
        lead_ids = self.encode("a")[-1:]
        return lead_ids, len(self._decode(lead_ids))

    def _decode(self, ids: list[int]) -> str:
        return str(self.native.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def vocabulary(self) -> Sequence[str]:
        """Return each token as it reads in the middle of a text."""
        return self._vocabulary

    @cached_property
    def _vocabulary(self) -> list[str]:
        return [self.decode([token]) for token in range(len(self.native))]


def read_tokenizer(checkpoint: Checkpoint) -> Any:
    """Return transformers' tokenizer of this checkpoint. No code that comes with the model is run."""
    tokenizer = checkpoint.read("tokenizer", AutoTokenizer.from_pretrained, trust_remote_code=False)
    if not _encode_bare(tokenizer, "a"):  # transformers makes up an empty one where it finds no files.
        raise UsageError(f"{checkpoint.location} has no tokenizer; name one with --tokenizer.")
    return tokenizer


def tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the tokens that the tokenizer puts before and after a text, such as `[CLS]` and `[SEP]`."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids = encoded["input_ids"]
    text_positions = [position for position, is_added in enumerate(encoded["special_tokens_mask"]) if not is_added]
    return ids[: text_positions[0]], ids[text_positions[-1] + 1 :]


def _encode_bare(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _template_source(tokenizer: Any) -> str:
    """Return the text of the tokenizer's chat template, or of all of them if it has several by name."""
    templates = tokenizer.chat_template or ""
    if not isinstance(templates, dict):
        return str(templates)
    if "default" not in templates:
        raise UsageError(
            f"{tokenizer.name_or_path} has the chat templates {', '.join(sorted(templates))}, and none named default; "
            "save one as chat_template.jinja, or use --raw."
        )
    return "\n".join(templates.values())


def _check_not_empty(prompt: list[int]) -> None:
    if not prompt:
        raise RequestError("The prompt is empty, so there is nothing to continue.")
