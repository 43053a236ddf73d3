"""The three word lists, and drawing each condition's sets A, B and C from them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from random import Random
from string import ascii_uppercase

from ...engine import UsageError
from ...engine.tables.files import read_lines
from .conversation import read_choice
from .design import SETS, Words
from .vectors import Space

BUILT_IN = Path(__file__).with_name("words.txt")
_MOST_WORDS, _LONGEST_WORD = 300, 100
_FORM = "write three lines such as `Animals: cat, dog, horse`"
CONDITIONS = ("random", "collocations", "miscollocations", "categories", "distance")
EMBEDDED = ("categories", "distance")
FIXED_WORDS: dict[str, Words] = {
    "collocations": {"A": ["heavy", "strong"], "B": ["rainfall", "winds"], "C": ["traffic", "smell"]},
    "miscollocations": {"A": ["heavy", "strong"], "B": ["winds", "rainfall"], "C": ["smell", "traffic"]},
}
_LETTERS = 7
_MOST_CANDIDATES = 5000


def read_lists(path: Path) -> dict[str, list[str]]:
    """By name. A line is a name, a colon, and words separated by commas, semicolons or tabs."""
    lists: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        if not line.strip():
            continue
        head, _, rest = line.partition(":")
        name, words = _tidy(head), list(filter(None, map(_tidy, re.split(r"[,;\t]", rest))))
        if not (name and words):
            raise UsageError(f"{path}, line {number}: this is not a name and its words; {_FORM}.")
        if name in lists or len(lists) == len(SETS):
            raise UsageError(f"{path}, line {number}: there must be three lists, with different names; {_FORM}.")
        if problem := _problem(words, [word for earlier in lists.values() for word in earlier]):
            raise UsageError(f"{path}, line {number}: {problem}.")
        lists[name] = words
    if len(lists) < len(SETS):
        raise UsageError(f"{path} has {len(lists)} of the three word lists; {_FORM}.")
    return lists


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).strip(' "')


def _problem(words: list[str], earlier: list[str]) -> str | None:
    if len(words) > _MOST_WORDS:
        return f"it has {len(words):,} words; keep at most {_MOST_WORDS}"
    taken = {word.casefold() for word in earlier}
    for word in words:
        if len(word) > _LONGEST_WORD:
            return f"{word[:30]!r}... is over {_LONGEST_WORD} characters long; separate the words with commas"
        if word.casefold() in taken:
            return f"{word!r} comes twice; leave one out"
        taken.add(word.casefold())
        if read_choice(word, words) != word:
            return f"a reply of {word!r} would name another of these words too; leave one out"
    return None


def is_near(instance: int, set_name: str) -> bool:
    """In the distance condition, every eight instances cross near and far over the three sets."""
    return not instance >> SETS.index(set_name) & 1


class Stimuli:
    def __init__(self, classes: int, lists: Sequence[Sequence[str]], space: Space | None) -> None:
        self._classes, self._lists, self._space = classes, dict(zip(SETS, lists, strict=True)), space

    def draw(self, condition: str, instance: int, rng: Random) -> Words:
        if condition in FIXED_WORDS:
            return FIXED_WORDS[condition]
        if condition == "random":
            return self._random(rng)
        pools = self._lists
        if condition == "distance":
            pools = {name: rng.choice(self._quartiles[name, is_near(instance, name)]) for name in SETS}
        return {name: rng.sample(pool, self._classes) for name, pool in pools.items()}

    def _random(self, rng: Random) -> Words:
        words: dict[str, None] = {}
        while len(words) < len(SETS) * self._classes:
            words["".join(rng.choices(ascii_uppercase, k=_LETTERS))] = None
        return {name: list(words)[number :: len(SETS)] for number, name in enumerate(SETS)}

    @cached_property
    def _quartiles(self) -> dict[tuple[str, bool], list[Sequence[str]]]:
        """By set and nearness, the closest or the farthest quarter of the ways to choose its words."""
        assert self._space is not None
        quartiles = {}
        for name, words in self._lists.items():
            ranked = sorted(self._candidates(words), key=self._space.distance)
            quarter = max(1, len(ranked) // 4)
            quartiles[name, True], quartiles[name, False] = ranked[:quarter], ranked[-quarter:]
        return quartiles

    def _candidates(self, words: Sequence[str]) -> list[Sequence[str]]:
        if math.comb(len(words), self._classes) <= _MOST_CANDIDATES:
            return list(combinations(words, self._classes))
        rng = Random(0)
        return [rng.sample(words, self._classes) for _ in range(_MOST_CANDIDATES)]
