"""The six ways to write symbols as tokens, and the random map from symbols to letters and words."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random
from string import ascii_letters, ascii_lowercase
from typing import Protocol

from ...engine import UsageError
from ...engine.backend import Tokenizer
from .languages.language import String

TOKENS_PER_SYMBOL = {"many-one": None, "one-one": 1, **{f"one-many-{t}": t for t in range(2, 6)}}
"""`many-one` runs letters together, and leaves it to the tokenizer how many make a token."""

_COMMON_WORDS = "air bed bird boat cat cup dog door egg fish hat hill key lake map milk moon rain road salt sun tree"
_LEAD = "string:"


class Alphabetic(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def alphabet(self) -> String: ...


@dataclass(frozen=True)
class SymbolMap:
    letters: dict[str, str]
    words: dict[str, str]
    filler: str
    verified: bool
    """A real tokenizer showed that each word is one token in place."""

    def encode(self, symbols: String, encoding: str) -> str:
        tokens = TOKENS_PER_SYMBOL[encoding]
        if tokens is None:
            return "".join(self.letters[symbol] for symbol in symbols)
        padding = f" {self.filler}" * (tokens - 1)
        return " ".join(self.words[symbol] + padding for symbol in symbols)


def draw_symbol_map(
    language: Alphabetic, tokenizer: Tokenizer | None, reserved: Collection[str], seed: int
) -> SymbolMap:
    """The same for one seed, language and vocabulary, whichever prompts and encodings are run."""
    rng, size = Random(f"flare symbols/{seed}/{language.name}"), len(language.alphabet)
    letters = rng.sample(ascii_lowercase if size <= len(ascii_lowercase) else ascii_letters, k=size)
    words: list[str] = []
    for word in _candidates(tokenizer, rng):
        if word not in reserved and (tokenizer is None or _one_token_each(tokenizer, [*words, word])):
            words.append(word)
        if len(words) > size:
            *words, filler = words
            return SymbolMap(
                dict(zip(language.alphabet, letters, strict=True)),
                dict(zip(language.alphabet, words, strict=True)),
                filler,
                verified=tokenizer is not None,
            )
    if tokenizer is None:
        raise UsageError(f"{language.name} has too many symbols for the built-in words; give --tokenizer to draw from.")
    raise UsageError(f"The tokenizer has fewer than the {size + 1} one-token words that {language.name} needs.")


def _candidates(tokenizer: Tokenizer | None, rng: Random) -> Iterator[str]:
    if tokenizer is None:
        words = _COMMON_WORDS.split()
    else:
        words = sorted({token[1:] for token in tokenizer.vocabulary() if re.fullmatch(" [a-z]+", token)})
    rng.shuffle(words)
    return islice(words, 1000)


def _one_token_each(tokenizer: Tokenizer, words: list[str]) -> bool:
    """Whether the newest word is one token of its own after the colon, beside each word, and at a line's end."""
    lead = tokenizer.encode(_LEAD)
    ids = {word: tokenizer.encode(f"{_LEAD} {word}")[len(lead) :] for word in words}
    probe = [word for other in words for word in (words[-1], other)] + words[-1:]
    expected = lead + [token for word in probe for token in ids[word]]
    return len(ids[words[-1]]) == 1 and tokenizer.encode(f"{_LEAD} {' '.join(probe)}\n")[: len(expected)] == expected
