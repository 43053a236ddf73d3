"""A formal language, as a membership check and a sampler of members."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from string import ascii_letters

String = tuple[str, ...]
"""A sequence of symbols. A symbol may have several characters, such as `PUSH`."""
Sampler = Callable[[Random, int], String]
"""Draws a member of at most the given length."""

BITS = ("0", "1")
MAX_LENGTHS = {"train": 40, "test": 500}
"""The most symbols in a generated string, by split."""
MAX_SYMBOLS = len(ascii_letters)
"""The largest alphabet, since the `many-one` encoding needs a letter for each symbol."""

REGULAR_CLASS = "regular"
DETERMINISTIC_CLASS = "deterministic context-free"
CONTEXT_FREE_CLASS = "context-free"
CONTEXT_SENSITIVE_CLASS = "context-sensitive"
OWN_CLASS = "own"
"""Stands for the unknown class of a language that the user defined."""


@dataclass(frozen=True)
class Language:
    """A set of strings over an alphabet."""

    name: str
    chomsky_class: str
    alphabet: String
    _contains: Callable[[String], bool]
    """Checks a string whose symbols are known to be in the alphabet."""
    sample_member: Sampler
    """Draws a member whose length is roughly uniform among those that are possible."""
    definition: str = ""
    """For a language of the user's own: its pattern, or its file and that file's hash."""

    def accepts(self, symbols: str | Iterable[str]) -> bool:
        """Check exactly whether a string is a member of the language.

        Args:
            symbols: The string's symbols, or one line of them separated by spaces.

        Returns:
            True for a member. A string with a symbol outside the alphabet is no member.
        """
        if isinstance(symbols, str):
            symbols = symbols.split()
        string = tuple(symbols)
        return set(string) <= set(self.alphabet) and self._contains(string)


def random_string(rng: Random, length: int, alphabet: String = BITS) -> String:
    """Draw each symbol of a string uniformly."""
    return tuple(rng.choices(alphabet, k=length))


def split_at(string: String, separator: str) -> tuple[String, String] | None:
    """Return the two sides of a separator, or None unless it occurs exactly once."""
    if string.count(separator) != 1:
        return None
    position = string.index(separator)
    return string[:position], string[position + 1 :]
