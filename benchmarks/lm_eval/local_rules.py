"""lm-eval's requests for a local model, which gets them as token ids.

lm-eval cuts a text into context and continuation by its own rules, and reads a control token in a prompt as such.
Sending ids keeps those rules here, and lets the model read exactly what lm-eval's `hf` model would.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from jinja2 import TemplateError
from lm_eval.models.utils import resolve_max_length
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from ...backends.local.backend import LocalBackend
from ...backends.local.tokenizer import TextEncoder, tokens_around
from ...engine import Request, UsageError
from ...engine.request import TOKENS
from .generation import Generation

log = logging.getLogger(__name__)

_REMEMBERED_TEXTS = 4
"""lm-eval tokenizes a context again for each of its continuations, and those come one after another."""
_DEFAULT_TOP_K = 50
"""transformers samples from this many tokens, unless the model or the task says otherwise."""


@dataclass(frozen=True)
class LocalArguments:
    """The arguments of lm-eval's `hf` model that shape its prompts. They mean here what they mean there."""

    max_length: int | None = None
    add_bos_token: bool | None = None
    prefix_token_id: int | None = None
    enable_thinking: bool | None = None
    chat_template_args: Mapping[str, Any] | None = None


class LocalRules:
    """Tokenizes as lm-eval's `hf` model does, but a shared prefix only once, and refuses what that would cut."""

    def __init__(self, backend: LocalBackend, arguments: LocalArguments) -> None:
        if backend.sentence_folder:
            raise UsageError("The model gives only embeddings; name one that continues text.")
        self.tokenizer = backend.tokenizer.native
        self.end_text: str | None = self.tokenizer.eos_token
        self._encoder = TextEncoder(self.tokenizer, control_tokens=())
        self.encode = lru_cache(maxsize=_REMEMBERED_TEXTS)(self._encode)

        self.prefix_token = self._choose_prefix_token(arguments.prefix_token_id)
        """The token that stands for an empty context."""
        self._tokens_before, self._tokens_after = self._choose_added_tokens(arguments.add_bos_token)
        self._prefix_text = self.tokenizer.decode(self.prefix_token)

        self.max_length = _choose_max_length(backend, arguments.max_length)
        """The most tokens that the model reads at once."""
        self._max_scoring_length = self.max_length
        if backend.backend_name == "vllm" and self.max_length == backend.context_limit:
            self._max_scoring_length -= 1  # vLLM scores only while it has room to generate a token.

        self._model_defaults = backend.checkpoint.read_json(backend.generation.file)
        self._template_variables = dict(arguments.chat_template_args or {})
        if arguments.enable_thinking is not None:
            self._template_variables["enable_thinking"] = arguments.enable_thinking

    def prompt_of(self, messages: Sequence[Mapping[str, str]], *, begins_reply: bool) -> Any:
        """Return a conversation's text. Without `begins_reply`, its last message is left open for the model."""
        if not self.tokenizer.chat_template:
            raise UsageError("The model has no chat template; leave out --apply_chat_template.")
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=begins_reply,
                continue_final_message=not begins_reply,
                **self._template_variables,
            )
        except TemplateError as error:
            if not any(message["role"] == "system" for message in messages):
                raise UsageError(f"The model's chat template refuses a prompt ({error}).") from error

        self._warn_of_dropped_system_message()
        others = [message for message in messages if message["role"] != "system"]
        return self.prompt_of(others, begins_reply=begins_reply)

    def scoring_request(self, context: list[int], continuations: Sequence[list[int]]) -> Request:
        """Return the request for the log-likelihood of each continuation."""
        if not context or not all(continuations):
            raise UsageError("It has a context or a continuation with no tokens, which lm-eval cannot score.")
        read_tokens = len(context) + max(map(len, continuations)) - 1  # The last token is only predicted.
        if read_tokens > self._max_scoring_length:
            raise _too_long_error(f"It takes {read_tokens:,} tokens", self._max_scoring_length)
        return Request(_as_text(context), choices=map(_as_text, continuations), endpoint=TOKENS)

    def window_requests(self, text: str) -> Iterator[Request]:
        """Yield requests that together score each token of a text once, however long that is."""
        windows = get_rolling_token_windows(self.encode(text, None), self.prefix_token, self._max_scoring_length, 1)
        for context, continuation in map(make_disjoint_window, windows):
            yield self.scoring_request(context, [continuation])

    def generation_request(self, prompt: Any, generation: Generation) -> Request:
        context = self.encode(prompt, None) or [self.prefix_token]
        max_tokens = generation.max_tokens
        if generation.max_total_tokens:
            max_tokens = generation.max_total_tokens - len(context)
        if max_tokens < 1:
            raise UsageError(f"Its prompt has {len(context):,} tokens, and leaves no room for a reply.")
        if len(context) + max_tokens > self.max_length:
            need = f"Its prompt has {len(context):,} tokens and its reply may have {max_tokens:,}"
            raise _too_long_error(need, self.max_length)

        settings = {**self._default_settings(generation), **generation.settings}
        return Request(_as_text(context), endpoint=TOKENS, max_tokens=max_tokens, stop=generation.until, **settings)

    def _encode(self, text: str, add_special_tokens: bool | None) -> list[int]:
        """Return a text's ids. By default the tokenizer's own tokens are added, unless the text begins with its BOS."""
        [ids] = self._encoder.encode([text])
        if add_special_tokens is None:
            add_special_tokens = not text.startswith(self._prefix_text)
        if add_special_tokens:
            return self._tokens_before + ids + self._tokens_after
        return ids

    def _choose_prefix_token(self, given: int | None) -> int:
        for token in (given, self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return int(token)
        raise UsageError("The tokenizer has no start or end token; give --model_args prefix_token_id=N.")

    def _choose_added_tokens(self, add_bos_token: bool | None) -> tuple[list[int], list[int]]:
        """Return the tokens that go before and after a text."""
        if add_bos_token is False:
            return [], []
        before, after = tokens_around(self.tokenizer)
        if add_bos_token and self.tokenizer.bos_token_id is not None:
            before = [self.tokenizer.bos_token_id]
        return before, after

    def _default_settings(self, generation: Generation) -> dict[str, Any]:
        """Return what transformers' `generate` would take from the model, and the seed that lm-eval has set."""
        settings = {"repetition_penalty": self._model_defaults.get("repetition_penalty")}
        if generation.is_sampled:
            settings["top_k"] = self._model_defaults.get("top_k", _DEFAULT_TOP_K)
            settings["top_p"] = self._model_defaults.get("top_p")
            settings["min_p"] = self._model_defaults.get("min_p")
            settings["seed"] = torch.initial_seed()
        return settings

    @staticmethod
    @lru_cache
    def _warn_of_dropped_system_message() -> None:
        log.warning("The chat template takes no system message, so that is left out, as lm-eval's own models do.")


def _choose_max_length(backend: LocalBackend, given: int | None) -> int:
    limit = backend.context_limit
    if given and limit and given > limit:
        raise UsageError(f"max_length={given} is above the model's context of {limit}; lower it.")
    usual = int(resolve_max_length(backend.config, backend.tokenizer.native))
    return given or min(usual, limit or usual)


def _too_long_error(need: str, max_length: int) -> UsageError:
    return UsageError(
        f"{need}, and the model takes {max_length:,}. lm-eval would cut off the prompt's beginning, which fanshot "
        "never does; lower --num_fewshot or max_gen_toks, or use a longer context."
    )


def _as_text(ids: Iterable[int]) -> str:
    return " ".join(map(str, ids))
