"""Data made by FLaRe's procedure, so that the sweep needs no download."""

from collections.abc import Iterator
from itertools import count
from random import Random

from ...engine import UsageError
from .examples import Example
from .languages.language import MAX_LENGTHS, Language, String, random_string

_NEGATIVE_TRIES = 10_000


def generate(language: Language, split: str, seed: int) -> Iterator[Example]:
    """An endless split. Each label is a coin flip."""
    rng, max_length = Random(f"flare data/{seed}/{language.name}/{split}"), MAX_LENGTHS[split]
    for row in count(1):
        if rng.random() < 0.5:
            yield Example(row, language.sample_member(rng, max_length), 1, "positive")
        else:
            symbols, kind = _negative(language, rng, max_length)
            yield Example(row, symbols, 0, kind)


def _negative(language: Language, rng: Random, max_length: int) -> tuple[String, str]:
    """A string that turns out a member is drawn again from the start, its kind included."""
    for _ in range(_NEGATIVE_TRIES):
        if rng.random() < 0.5:
            kind, string = "random", random_string(rng, rng.randint(0, max_length), language.alphabet)
        else:
            kind, string = "near-miss", _edit(language.sample_member(rng, max_length), language, rng, max_length)
            while rng.random() < 0.5:  # So k edits have probability 2^-k.
                string = _edit(string, language, rng, max_length)
        if not language.accepts(string):
            return string, kind
    raise UsageError(f"Every string tried is a member of {language.name}; a test needs non-members too.")


def _edit(string: String, language: Language, rng: Random, max_length: int) -> String:
    edit = rng.choice(
        (["insert"] if len(string) < max_length else []) + (["replace", "delete"] if len(string) > 0 else [])
    )
    if edit == "insert":
        at = rng.randint(0, len(string))
        return (*string[:at], rng.choice(language.alphabet), *string[at:])
    at = rng.randrange(len(string))
    others = [symbol for symbol in language.alphabet if symbol != string[at]]
    return (*string[:at], *([rng.choice(others)] if edit == "replace" else []), *string[at + 1 :])
