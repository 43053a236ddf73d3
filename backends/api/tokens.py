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
from ...engine.hosted.protocol import TokenCount
from ...engine.message import Span
from ...engine.parsing.choices import alike_message
from ...engine.parsing.estimates import estimated_tokens
from ...engine.threads import in_background

log = logging.getLogger(__name__)

_MESSAGE_OVERHEAD = TokenCount(3, 16)
"""The tokens that a provider adds to each message."""
_REQUEST_OVERHEAD = TokenCount(3, 256)
"""The tokens that a provider adds to each request. The bound allows for a short system prompt of its own."""
_IMAGE = TokenCount(1000, 50_000)
"""The tokens of an image, whatever its pixels. The bound is that of gpt-4o-mini, which counts far more than others."""
_TIKTOKEN_NAME = re.compile(r"[a-z]+\d+k_[a-z]+")
_DOWNLOAD_SECONDS = 20
_FIRST_WORD = re.compile(r"\s*([^\W\d_]+|.?)", re.DOTALL)


@dataclass(frozen=True)
class TextTokenizer:
    """A tokenizer with no chat template, since providers do not publish theirs."""

    encode: Callable[[str], list[int]]
    vocabulary: Callable[[], Sequence[str]]

    def prompt_tokens(self, messages: Sequence[Message]) -> list[int]:
        tokens = []
        for message in messages:
            tokens += self.encode(message.text)
        return tokens

    def choice_tokens(self, messages: Sequence[Message], choices: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        return self.prompt_tokens(messages), [self.encode(choice) for choice in choices]


class TokenCounter:
    """Counts with the user's tokenizer, else with the model's own where it is public, else by estimate."""

    def __init__(self, model: str | None, tokenizer: str | None, revision: str | None) -> None:
        """Load the user's `tokenizer`, if there is one. `model` is given only where tiktoken may know it."""
        self._model = model
        self._tokenizer_name = tokenizer
        self.pins: dict[str, str | None] = {}
        """The options with which a later command finds the same tokenizer."""
        self.users_tokenizer: TextTokenizer | None = None
        if tokenizer is not None:
            self.users_tokenizer = self._load(tokenizer, revision)

    @property
    def tokenizer(self) -> TextTokenizer | None:
        return self.users_tokenizer or self._models_tokenizer

    @property
    def note(self) -> str:
        """A sentence for the plan on how the tokens are counted."""
        if self.tokenizer is None:
            return "Tokens are only estimated, from the text; --tokenizer counts them."
        return f"Tokens are counted with {self._tokenizer_name or 'tiktoken'}."

    def size(self, span: Span, *, opening: bool) -> TokenCount:
        """Return the span's tokens, and a bound that the provider's count cannot exceed.

        The bound is the text's bytes, since no token is shorter than a byte. Only the model's own tokenizer is trusted
        with a tighter one. The `opening` span of a request also carries the request's overhead.
        """
        tokens = 0
        token_bound = 0
        if opening:
            tokens, token_bound = _REQUEST_OVERHEAD

        tokenizer = self.tokenizer
        is_exact = tokenizer is not None and self.users_tokenizer is None
        for header, text in span:
            if tokenizer:
                text_tokens = len(tokenizer.encode(text))
            else:
                text_tokens = estimated_tokens(text)
            tokens += text_tokens

            token_bound += _MESSAGE_OVERHEAD.token_bound
            if is_exact:
                token_bound += text_tokens
            else:
                token_bound += len(text.encode())

            if header:
                tokens += _MESSAGE_OVERHEAD.tokens
            if header and not header.isalpha():  # The header has more than the role.
                extras = _size_of_extras(header)
                tokens += extras.tokens
                token_bound += extras.token_bound
        return TokenCount(tokens, token_bound)

    @cached_property
    def _models_tokenizer(self) -> TextTokenizer | None:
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
        """Load a tiktoken encoding, a tokenizer.json, or the tokenizer of a model's folder or hub repository."""
        if _TIKTOKEN_NAME.fullmatch(name):
            return _tiktoken(name)
        from ..local.checkpoint import Checkpoint

        path = Path(name).expanduser()
        if path.is_file():
            self.pins = {"tokenizer": str(path.resolve())}
        else:
            checkpoint = Checkpoint.find(name, revision, "tokenizer.json")
            self.pins = {"tokenizer": checkpoint.location, "tokenizer_revision": checkpoint.commit}
            path = checkpoint.path("tokenizer.json")
        return _read_tokenizer_json(path, name)


def _read_tokenizer_json(path: Path, name: str) -> TextTokenizer:
    import tokenizers

    try:
        loaded = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:
        raise UsageError(f"Cannot read the tokenizer {name} ({describe(error)}); name a tokenizer.json.") from None
    loaded.no_truncation()
    loaded.no_padding()

    def encode(text: str) -> list[int]:
        [encoding] = loaded.encode_batch_fast([text], add_special_tokens=False)
        return list(encoding.ids)

    def vocabulary() -> list[str]:
        # Each token is decoded after another one, since SentencePiece drops the leading space of a first token.
        lead = encode("a")[-1:]
        lead_chars = len(loaded.decode(lead))
        texts = loaded.decode_batch([[*lead, token] for token in range(loaded.get_vocab_size())])
        return [text[lead_chars:] for text in texts]

    return TextTokenizer(encode, cache(vocabulary))


def _size_of_extras(header: str) -> TokenCount:
    """Return the size of what a message has beside its text, such as images and tool calls."""
    extras = Message.from_header(header, "").extras
    images = len(extras.pop("images", ()))
    rest_json = json.dumps(extras)

    tokens = images * _IMAGE.tokens + estimated_tokens(rest_json)
    token_bound = images * _IMAGE.token_bound + len(rest_json)
    return TokenCount(tokens, token_bound)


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
    """Check that the choices differ in their first token, since an API shows only its likeliest first tokens."""
    for first, second in combinations(dict.fromkeys(choices), 2):
        if _open_alike(first, second, tokenizer):
            raise UsageError(alike_message(first, second))


def _open_alike(first: str, second: str, tokenizer: Tokenizer | None) -> bool:
    """Return whether two choices may share a first token. With no tokenizer, that is at most a word, digit or sign."""
    if tokenizer:
        return tokenizer.encode(first)[:1] == tokenizer.encode(second)[:1]
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith(shorter) or _FIRST_WORD.findall(first)[0] == _FIRST_WORD.findall(second)[0]
