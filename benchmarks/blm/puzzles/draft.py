"""What all generators share: seeded draws, and drafts, which are puzzles whose options have no letters yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, TypeVar

from ..puzzle import Option

T = TypeVar("T")

MULTIPLE = "multiple"
"""The kind of a hard distractor that breaks more than one rule."""


class Dice:
    """Random draws that are the same in every version of Python.

    Python promises a stable sequence only for `random()`, not for `choice` or `shuffle`, so only that is used.
    """

    def __init__(self, *seeds: object) -> None:
        self._random = Random("/".join(map(str, seeds))).random

    def pick(self, items: Sequence[T]) -> T:
        return items[int(self._random() * len(items))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())


class Draft(NamedTuple):
    """A puzzle's seven sentences, the right eighth one, and the wrong ones."""

    context: tuple[str, ...]
    gold: str
    distractors: list[Option]


Drafter = Callable[[str, str, Dice, Dice], Iterator[Draft]]
"""A generator of drafts. It takes a lexical type, an answer set, dice for the contexts and dice for the answers.

Its drafts must come to an end, and the answer set must not affect the draws from the contexts' dice.
"""


def sentence(*parts: str) -> str:
    """Join the parts that are not empty into a sentence, with a capital and a full stop."""
    text = " ".join(part for part in parts if part)
    return f"{text[0].upper()}{text[1:]}."


def broken_rules(is_broken: dict[str, bool]) -> tuple[str, ...]:
    """Return the names of the rules that are marked as broken."""
    return tuple(rule for rule in is_broken if is_broken[rule])
