"""The tokens that a sentence-transformers model reads for a text."""

from collections.abc import Sequence
from typing import Any, Self

from tokenizers import normalizers

from ...engine import Message, Request, RequestError, UsageError
from .control_tokens import ControlTokens
from .model_config import longest_context
from .sentence_folder import SentenceFolder
from .tokenizer import ChatTokenizer, TextEncoder, tokens_around
from .turns import Turn, with_content_as_parts

_NO_LIMIT = 10**9
"""A tokenizer that has no limit gives a number above this as its `model_max_length`."""


class SentenceTokenizer(ChatTokenizer):
    """Tokenizes a text with the folder's prompt or chat template. A control token that the text spells stays text."""

    def __init__(self, tokenizer: Any, folder: SentenceFolder) -> None:
        super().__init__(tokenizer, raw=True)
        self.folder = folder
        if folder.message_format and not tokenizer.chat_template:
            raise UsageError(f"{folder.checkpoint.location} embeds texts as messages, and has no chat template.")
        if folder.lower_case:
            self._turn_on_lower_case()

        special_tokens = list(self.special.values())
        self._special_tokens = ControlTokens(special_tokens)
        self._encoder = TextEncoder(tokenizer, special_tokens)
        self._tokens_before: list[int] = []
        self._tokens_after: list[int] = []
        if not folder.message_format:  # A chat template writes such tokens itself.
            self._tokens_before, self._tokens_after = tokens_around(tokenizer)

    def _turn_on_lower_case(self) -> None:
        fast = getattr(self.native, "backend_tokenizer", None)
        if fast is None:
            raise UsageError(f"{self.folder.checkpoint.location} sets do_lower_case, which needs a fast tokenizer.")
        steps = [normalizers.Lowercase()]
        if fast.normalizer:
            steps.append(fast.normalizer)
        fast.normalizer = normalizers.Sequence(steps)

    def max_text_tokens(self, config: Any) -> int | None:
        """Return the length at which sentence-transformers would cut a text, or the model's context if that is less."""
        limits = [longest_context(config) or _NO_LIMIT, self.folder.max_tokens or self.native.model_max_length]
        return min((limit for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)

    @property
    def unpooled_tokens(self) -> int:
        """How many tokens at the start the pooling leaves out, because they are the prompt's."""
        if self.folder.pools_prompt or self.folder.message_format or not self.folder.prompt:
            return 0
        tokens = self.text_tokens("")
        if tokens[-1] in self.native.all_special_ids:  # It comes after the text.
            return len(tokens) - 1
        return len(tokens)

    def for_request(self, request: Request) -> Self:
        """Return this tokenizer, since no setting of a request changes how a text is embedded."""
        return self

    def prompts_tokens(self, conversations: Sequence[Sequence[Message]]) -> list[list[int]]:
        return [self.text_tokens(messages[0].text) for messages in conversations]

    def text_tokens(self, text: str) -> list[int]:
        """Return the ids that the model reads for this text."""
        prompt = self._prompt_for(self._special_tokens.escape(text))
        [prompt_ids] = self._encoder.encode([prompt])
        tokens = self._tokens_before + prompt_ids + self._tokens_after
        if not tokens:
            raise RequestError("The text is empty, so there is nothing to embed.")
        return tokens

    def _prompt_for(self, text: str) -> str:
        folder = self.folder
        if not folder.message_format:
            return folder.prompt + text

        turns: list[Turn] = []
        if folder.prompt:
            turns.append({"role": "system", "content": folder.prompt})
        turns.append({"role": "user", "content": text})
        if folder.message_format == "structured":
            turns = [with_content_as_parts(turn) for turn in turns]
        return str(self.native.apply_chat_template(turns, tokenize=False, **folder.template_arguments))
