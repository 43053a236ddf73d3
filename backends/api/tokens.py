"""Count a hosted model's tokens, with a tokenizer or by estimate."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from pathlib import Path

from ...engine import Message, UsageError
from ...engine.backend import Tokenizer
from ...engine.errors import describe
from ...engine.hosted.provider import Size
from ...engine.message import Span
from ...engine.parsing.choices import alike_message
from ...engine.parsing.estimates import estimated_tokens
from ...engine.threads import in_background

log = logging.getLogger(__name__)

_MESSAGE, _REQUEST = Size(3, 16), Size(3, 256)
"""What a provider adds to each message and request. The bound allows for a short system prompt of its own."""
_IMAGE = Size(1000, 50_000)
"""Its pixels are not looked at. The bound is that of gpt-4o-mini, which counts far more than any other model."""
_DOWNLOAD_SECONDS = 20
_FIRST_WORD = re.compile(r"\s*([^\W\d_]+|.?)", re.DOTALL)


@dataclass(frozen=True)
class TextTokenizer:
    """A tokenizer with no chat template, since providers do not publish theirs."""

    encode: Callable[[str], list[int]]
    vocabulary: Callable[[], Sequence[str]]

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        return [token for message in messages for token in self.encode(message.text)]

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        return self.prompt_tokens(messages), [self.encode(choice) for choice in choices]


class TokenCounter:
    """Counts with the user's tokenizer, else with the model's own where it is public, else by estimate."""

    def __init__(self, model: str | None, tokenizer: str | None, revision: str | None) -> None:
        """`model` is given where tiktoken may know it."""
        self._model, self._name = model, tokenizer
        self.pins: dict[str, str | None] = {}
        self.given = None if tokenizer is None else self._load(tokenizer, revision)

    @property
    def tokenizer(self) -> TextTokenizer | None:
        return self.given or self._own

    @property
    def note(self) -> str:
        if self.tokenizer is None:
            return "Tokens are only estimated, from the text; --tokenizer counts them."
        return f"Tokens are counted with {self._name or 'tiktoken'}."

    def size(self, span: Span, *, opening: bool) -> Size:
        """No token is shorter than a byte. Only the model's own tokenizer is trusted with a tighter bound."""
        tokens, most = _REQUEST if opening else (0, 0)
        tokenizer = self.tokenizer
        for role, text in span:
            count = len(tokenizer.encode(text)) if tokenizer else estimated_tokens(text)
            extras = _size_of_extras(role) if role and not role.isalpha() else Size(0, 0)
            tokens += count + extras.tokens + (_MESSAGE.tokens if role else 0)
            most += extras.most_tokens
            most += (count if tokenizer and not self.given else len(text.encode())) + _MESSAGE.most_tokens
        return Size(tokens, most)

    @cached_property
    def _own(self) -> TextTokenizer | None:
        if self._model is None:
            return None
        import tiktoken

        try:
            return _tiktoken(tiktoken.encoding_name_for_model(self._model))
        except KeyError:
            return None
        except UsageError as error:
            log.info("%s Tokens are estimated.", error)
            return None

    def _load(self, name: str, revision: str | None) -> TextTokenizer:
        if re.fullmatch(r"[a-z]+\d+k_[a-z]+", name):
            return _tiktoken(name)
        import tokenizers

        from ..local.checkpoint import Checkpoint

        path = Path(name).expanduser()
        if path.is_file():
            self.pins = {"tokenizer": str(path.resolve())}
        else:
            checkpoint = Checkpoint.find(name, revision, "tokenizer.json")
            self.pins = {"tokenizer": checkpoint.location, "tokenizer_revision": checkpoint.commit}
            path = checkpoint.path("tokenizer.json")
        try:
            loaded = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:
            raise UsageError(f"Cannot read the tokenizer {name} ({describe(error)}); name a tokenizer.json.") from None
        loaded.no_truncation()
        loaded.no_padding()

        def encode(text: str) -> list[int]:
            return list(loaded.encode_batch_fast([text], add_special_tokens=False)[0].ids)

        def vocabulary() -> list[str]:  # Decoded alone, SentencePiece would drop a token's leading space.
            lead = encode("a")[-1:]
            texts = loaded.decode_batch([[*lead, token] for token in range(loaded.get_vocab_size())])
            skipped = len(loaded.decode(lead))
            return [text[skipped:] for text in texts]

        return TextTokenizer(encode, cache(vocabulary))


def _size_of_extras(header: str) -> Size:
    extras = Message.from_header(header, "").extras
    images, rest = len(extras.pop("images", ())), json.dumps(extras)
    return Size(images * _IMAGE.tokens + estimated_tokens(rest), images * _IMAGE.most_tokens + len(rest))


def _tiktoken(name: str) -> TextTokenizer:
    import tiktoken

    try:  # Its download has no time-out of its own.
        encoding = in_background(lambda: tiktoken.get_encoding(name)).result(_DOWNLOAD_SECONDS)
    except Exception as error:
        raise UsageError(f"Cannot get tiktoken's {name} ({type(error).__name__}).") from None
    return TextTokenizer(
        encoding.encode_ordinary,
        cache(lambda: [token.decode(errors="replace") for token in encoding.token_byte_values()]),
    )


def require_distinct_openings(choices: Sequence[str], tokenizer: Tokenizer | None) -> None:
    """An API shows only its likeliest first tokens, so the choices to score must differ in theirs."""
    for first, second in combinations(choices, 2):
        if _open_alike(first, second, tokenizer):
            raise UsageError(alike_message(first, second))


def _open_alike(first: str, second: str, tokenizer: Tokenizer | None) -> bool:
    """Without the tokenizer, a first token is taken to be at most the first word, digit or sign."""
    if tokenizer:
        return tokenizer.encode(first)[:1] == tokenizer.encode(second)[:1]
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith(shorter) or _FIRST_WORD.findall(first)[0] == _FIRST_WORD.findall(second)[0]
