"""The tokenizer of the `tokens` endpoint, whose prompts and choices are token ids already."""

from collections.abc import Sequence

from ...engine import Message, RequestError
from ...engine.backend import Tokenizer


class TokenIdReader:
    """Reads ids that are written as numbers with spaces between them. It adds no token, and changes none."""

    def __init__(self, tokenizer: Tokenizer, vocabulary_size: int) -> None:
        self._tokenizer = tokenizer
        self._vocabulary_size = vocabulary_size

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        [message] = messages
        return self._read(message.text)

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        return self.prompt_tokens(messages), [self._read(choice) for choice in choices]

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def vocabulary(self) -> Sequence[str]:
        return self._tokenizer.vocabulary()

    def _read(self, text: str) -> list[int]:
        try:
            ids = list(map(int, text.split()))
        except ValueError:
            ids = []
        if not ids or min(ids) < 0:
            raise RequestError(f"The tokens endpoint takes ids with spaces between them, not {text[:40]!r}.")
        if max(ids) >= self._vocabulary_size:
            raise RequestError(f"The prompt holds token {max(ids)}, which the model lacks; is the tokenizer its own?")
        return ids
