"""What a language is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from string import ascii_letters

String = tuple[str, ...]
BITS = ("0", "1")
MAX_LENGTHS = {"train": 40, "test": 500}
MOST_SYMBOLS = len(ascii_letters)
"""An encoding gives each symbol a letter."""


@dataclass(frozen=True)
class Language:
    name: str
    chomsky_class: str
    alphabet: String
    _contains: Callable[[String], bool]
    sample_member: Callable[[Random, int], String]
    """A member of at most the given length, whose length is roughly uniform among those possible."""
    definition: str = ""
    """Of the user's own: its pattern, or its file and that file's hash."""

    def accepts(self, symbols: str | Iterable[str]) -> bool:
        """Whether these symbols, or this line of symbols separated by spaces, are a member. The answer is exact."""
        string = tuple(symbols.split() if isinstance(symbols, str) else symbols)
        return set(string) <= set(self.alphabet) and self._contains(string)


def random_string(rng: Random, length: int, alphabet: String = BITS) -> String:
    return tuple(rng.choices(alphabet, k=length))


def split_at(string: String, separator: str) -> tuple[String, String] | None:
    """The two sides of a separator that occurs exactly once."""
    if string.count(separator) != 1:
        return None
    at = string.index(separator)
    return string[:at], string[at + 1 :]
