"""What a problem's generator uses and supplies: seeded draws, and puzzles whose options have no letters yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, TypeVar

from ..puzzle import Option

T = TypeVar("T")
MULTIPLE = "multiple"
"""The kind of a hard distractor that breaks more than one rule."""


class Dice:
    """Python promises a stable sequence only for `random()`, not for `choice` or `shuffle`."""

    def __init__(self, *seeds: object) -> None:
        self._random = Random("/".join(map(str, seeds))).random

    def pick(self, items: Sequence[T]) -> T:
        return items[int(self._random() * len(items))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())


class Draft(NamedTuple):
    context: tuple[str, ...]
    gold: str
    distractors: list[Option]


Drafter = Callable[[str, str, Dice, Dice], Iterator[Draft]]
"""Takes a lexical type, an answer set, and dice for the contexts and for the answers. Its drafts must come to an end,
and the answer set must not affect how the contexts' dice are thrown."""


def sentence(*parts: str) -> str:
    text = " ".join(filter(None, parts))
    return f"{text[0].upper()}{text[1:]}."
