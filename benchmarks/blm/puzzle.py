"""A puzzle, whether generated or read from a file, and the kind that it belongs to."""

from dataclasses import dataclass
from string import ascii_uppercase
from typing import NamedTuple

CORRECT = "correct"
"""The kind of the one right option."""


@dataclass(frozen=True)
class Option:
    """One candidate for a puzzle's eighth sentence."""

    text: str
    kind: str
    """`correct`, or the kind of distractor, such as `WN1`."""
    breaks: tuple[str, ...] = ()
    """The rules that the sentence breaks, where they are known."""


class Kind(NamedTuple):
    """What a set of puzzles has in common. Results are reported for each kind. `Puzzle` explains the fields."""

    problem: str
    language: str | None
    lexical_type: str | None
    answer_set: str | None

    @property
    def name(self) -> str:
        """The known fields joined by slashes, such as `agreement/it/III/paper`."""
        return "/".join(field for field in self if field)


@dataclass(frozen=True)
class Puzzle:
    """Seven sentences that follow hidden rules, and lettered options for the eighth.

    The language, lexical type and answer set are None for a puzzle from a file that does not give them.
    """

    problem: str
    """The phenomenon, such as `agreement`. If a file does not give it, it is the stem of the file's name."""
    language: str | None
    """`en` or `it`."""
    lexical_type: str | None
    """How much the words vary between sentences: `I` keeps them, `II` changes some, and `III` changes all."""
    answer_set: str | None
    """Which distractors are offered: `paper`, `appendix` or `hard`."""
    context: tuple[str, ...]
    """The seven sentences, which are also called rows."""
    options: tuple[Option, ...]
    """The options in the order of their letters. No two read the same, and exactly one is correct."""

    @property
    def kind(self) -> Kind:
        return Kind(self.problem, self.language, self.lexical_type, self.answer_set)

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.options)]

    @property
    def gold(self) -> str:
        """The letter of the correct option."""
        kinds = [option.kind for option in self.options]
        return self.letters[kinds.index(CORRECT)]
