"""The six ways to write symbols as tokens, and the random map from symbols to letters and words."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from random import Random
from string import ascii_letters, ascii_lowercase
from typing import Protocol

from ...engine.backend import Tokenizer
from ...engine.errors import UsageError
from .languages.language import String

TOKENS_PER_SYMBOL = {"many-one": None, "one-one": 1, "one-many-2": 2, "one-many-3": 3, "one-many-4": 4, "one-many-5": 5}
"""The encodings. `many-one` runs letters together, and leaves it to the tokenizer how many of them make a token."""

_COMMON_WORDS = "air bed bird boat cat cup dog door egg fish hat hill key lake map milk moon rain road salt sun tree"
"""The words for a model whose tokenizer is unknown. They are likely to be one token each."""
_MAX_CANDIDATE_WORDS = 1000
_LINE_START = "string:"


class HasAlphabet(Protocol):
    """A language, or a source of strings that has no checker."""

    @property
    def name(self) -> str: ...

    @property
    def alphabet(self) -> String: ...


@dataclass(frozen=True)
class SymbolMap:
    """The letter and the word that stand for each symbol of one language."""

    letters: dict[str, str]
    words: dict[str, str]
    filler: str
    """The word that pads each symbol to its number of tokens."""
    verified: bool
    """Whether a real tokenizer showed that each word is one token where it stands in a prompt."""

    def encode(self, symbols: String, encoding: str) -> str:
        """Write a string as it appears in a prompt."""
        tokens_per_symbol = TOKENS_PER_SYMBOL[encoding]
        if tokens_per_symbol is None:
            return "".join(self.letters[symbol] for symbol in symbols)
        padding = f" {self.filler}" * (tokens_per_symbol - 1)
        return " ".join(self.words[symbol] + padding for symbol in symbols)


def draw_symbol_map(
    language: HasAlphabet, tokenizer: Tokenizer | None, reserved: Collection[str], seed: int
) -> SymbolMap:
    """Draw a letter and a one-token word for each symbol.

    The map is the same for one seed, language and vocabulary, whichever prompts and encodings are run.

    Args:
        language: Gives the symbols, and a name that is part of the seed.
        tokenizer: The vocabulary to draw words from. With None, common short words are used unchecked.
        reserved: Words that may not stand for a symbol.
        seed: The seed of the draw.

    Raises:
        UsageError: There are too few suitable words.
    """
    rng = Random(f"flare symbols/{seed}/{language.name}")
    symbol_count = len(language.alphabet)
    if symbol_count <= len(ascii_lowercase):
        letters = rng.sample(ascii_lowercase, k=symbol_count)
    else:
        letters = rng.sample(ascii_letters, k=symbol_count)

    word_count = symbol_count + 1  # The last is the filler.
    words = _draw_words(word_count, tokenizer, reserved, rng)
    if len(words) < word_count and tokenizer is None:
        raise UsageError(f"{language.name} has too many symbols for the built-in words; give --tokenizer to draw from.")
    if len(words) < word_count:
        raise UsageError(f"The tokenizer has fewer than the {word_count} one-token words that {language.name} needs.")

    return SymbolMap(
        letters=dict(zip(language.alphabet, letters, strict=True)),
        words=dict(zip(language.alphabet, words[:-1], strict=True)),
        filler=words[-1],
        verified=tokenizer is not None,
    )


def _draw_words(count: int, tokenizer: Tokenizer | None, reserved: Collection[str], rng: Random) -> list[str]:
    """Return this many suitable words, or fewer if the candidates run out."""
    if tokenizer is None:
        candidates = _COMMON_WORDS.split()
    else:
        candidates = sorted({token[1:] for token in tokenizer.vocabulary() if re.fullmatch(" [a-z]+", token)})
    rng.shuffle(candidates)

    words: list[str] = []
    for word in candidates[:_MAX_CANDIDATE_WORDS]:
        if word in reserved:
            continue
        if tokenizer is None or _is_one_token(word, words, tokenizer):
            words.append(word)
        if len(words) == count:
            break
    return words


def _is_one_token(word: str, neighbours: list[str], tokenizer: Tokenizer) -> bool:
    """Check that a word stays one token after the colon, beside itself and each neighbour, and at a line's end."""
    start_tokens = tokenizer.encode(_LINE_START)
    word_tokens = {}
    probe = []
    for neighbour in [*neighbours, word]:
        word_tokens[neighbour] = tokenizer.encode(f"{_LINE_START} {neighbour}")[len(start_tokens) :]
        probe += [word, neighbour]
    probe.append(word)
    if len(word_tokens[word]) != 1:
        return False

    expected = list(start_tokens)
    for probe_word in probe:
        expected += word_tokens[probe_word]
    actual = tokenizer.encode(f"{_LINE_START} {' '.join(probe)}\n")
    return actual[: len(expected)] == expected
