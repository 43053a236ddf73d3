"""The tokens that a sentence-transformers model reads for a text."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

from tokenizers import normalizers

from ...engine import Message, Reply, Request, RequestError, UsageError
from ...engine.request import EMBEDDINGS
from .chat_template import ControlTokens
from .encoders import LiteralEncoder, tokens_around
from .sentence_folder import SentenceFolder
from .tokenizer import ChatTokenizer

_NO_LIMIT = 10**9
"""A tokenizer that has no limit gives a number above this as its `model_max_length`."""


class SentenceTokenizer(ChatTokenizer):
    """It adds the folder's prompt or chat template. A control token that a text spells stays text."""

    def __init__(self, tokenizer: Any, folder: SentenceFolder) -> None:
        super().__init__(tokenizer, raw=True)
        self._folder = folder
        if folder.message_format and not tokenizer.chat_template:
            raise UsageError(f"{folder.checkpoint.location} embeds texts as messages, and has no chat template.")
        fast = getattr(tokenizer, "backend_tokenizer", None)
        if folder.lower_case:
            if fast is None:
                raise UsageError(f"{folder.checkpoint.location} sets do_lower_case, which needs a fast tokenizer.")
            fast.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [fast.normalizer])])
        self._special_text = ControlTokens(self.special.values())
        self._literal = cache(lambda: LiteralEncoder(fast, list(self.special.values())) if fast else None)
        self._before: list[int] = []
        self._after: list[int] = []
        if not folder.message_format:  # A chat template writes such tokens itself.
            self._before, self._after = tokens_around(tokenizer)

    @property
    def most_tokens(self) -> int | None:
        """The length at which sentence-transformers would cut a text."""
        limit: int = self._folder.most_tokens or self.native.model_max_length
        if limit >= _NO_LIMIT:
            return None
        return limit

    @property
    def unpooled_tokens(self) -> int:
        """How many tokens at the start the pooling leaves out."""
        if self._folder.pools_prompt or self._folder.message_format or not self._folder.prompt:
            return 0
        tokens = self.text_tokens("")
        if tokens[-1] in self.native.all_special_ids:  # It comes after the text.
            return len(tokens) - 1
        return len(tokens)

    def for_request(self, request: Request) -> Self:
        return self

    def prompts_tokens(self, conversations: Sequence[Sequence[Message]]) -> list[list[int]]:
        return [self.text_tokens(messages[0].text) for messages in conversations]

    def text_tokens(self, text: str) -> list[int]:
        prompt = self._prompt_for(self._special_text.escape(text))
        [own] = self._tokens([prompt])
        tokens = self._before + own + self._after
        if not tokens:
            raise RequestError("The text is empty, so there is nothing to embed.")
        return tokens

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        return request.endpoint == EMBEDDINGS and self._folder.does_more_than_pool(request.messages[0].text)

    @property
    def _start(self) -> list[int]:
        return []  # `text_tokens` adds the tokens on both sides.

    def _prompt_for(self, text: str) -> str:
        folder = self._folder
        if not folder.message_format:
            return folder.prompt + text
        turns: list[dict[str, Any]] = [{"role": "user", "content": text}]
        if folder.prompt:
            turns.insert(0, {"role": "system", "content": folder.prompt})
        if folder.message_format == "structured":
            turns = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
        return str(self.native.apply_chat_template(turns, tokenize=False, **folder.template_arguments))
