"""The three word lists, and how each condition draws its sets A, B and C."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from random import Random
from string import ascii_uppercase

from ...engine.errors import UsageError
from ...engine.tables.files import read_lines
from .conversation import read_choice
from .design import SETS, Words
from .vectors import WordVectors

BUILT_IN_LISTS = Path(__file__).with_name("words.txt")
CONDITIONS = ("random", "collocations", "miscollocations", "categories", "distance")
EMBEDDED_CONDITIONS = ("categories", "distance")
"""The conditions that draw from the word lists, and that record the distances between their words."""
FIXED_WORDS: dict[str, Words] = {
    "collocations": {"A": ["heavy", "strong"], "B": ["rainfall", "winds"], "C": ["traffic", "smell"]},
    "miscollocations": {"A": ["heavy", "strong"], "B": ["winds", "rainfall"], "C": ["smell", "traffic"]},
}
"""The conditions that have the same words in every instance."""

_MAX_LIST_WORDS = 300
_MAX_WORD_CHARACTERS = 100
_FORMAT_ADVICE = "write three lines such as `Animals: cat, dog, horse`"
_RANDOM_WORD_LETTERS = 7
_MAX_RANKED_CHOICES = 5000


def read_lists(path: Path) -> dict[str, list[str]]:
    """Read three word lists, by name. A line is a name, a colon, and words separated by commas, semicolons or tabs.

    Raises:
        UsageError: The file does not hold three lists, or a word could not be told from another in a reply.
    """
    lists: dict[str, list[str]] = {}
    earlier_words: list[str] = []
    for number, line in read_lines(path):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        name, words = _parse_line(line)
        if not (name and words):
            raise UsageError(f"{place}: this is not a name and its words; {_FORMAT_ADVICE}.")
        if name in lists or len(lists) == len(SETS):
            raise UsageError(f"{place}: there must be three lists, with different names; {_FORMAT_ADVICE}.")
        _check_words(words, earlier_words, place)
        lists[name] = words
        earlier_words += words

    if len(lists) < len(SETS):
        raise UsageError(f"{path} has {len(lists)} of the three word lists; {_FORMAT_ADVICE}.")
    return lists


def _parse_line(line: str) -> tuple[str, list[str]]:
    name, _, rest = line.partition(":")
    words = [_normalize(word) for word in re.split(r"[,;\t]", rest)]
    return _normalize(name), [word for word in words if word]


def _normalize(text: str) -> str:
    """Compose accents, collapse white space, and drop the quotes that a spreadsheet adds."""
    composed = unicodedata.normalize("NFC", text)
    return " ".join(composed.split()).strip(' "')


def _check_words(words: list[str], earlier_words: list[str], place: str) -> None:
    if len(words) > _MAX_LIST_WORDS:
        raise UsageError(f"{place}: it has {len(words):,} words; keep at most {_MAX_LIST_WORDS}.")

    taken = {word.casefold() for word in earlier_words}
    for word in words:
        if len(word) > _MAX_WORD_CHARACTERS:
            raise UsageError(
                f"{place}: {word[:30]!r}... is over {_MAX_WORD_CHARACTERS} characters long; "
                "separate the words with commas."
            )
        if word.casefold() in taken:
            raise UsageError(f"{place}: {word!r} comes twice; leave one out.")
        if read_choice(word, words) != word:
            raise UsageError(f"{place}: a reply of {word!r} would name another of these words too; leave one out.")
        taken.add(word.casefold())


def is_near(instance: int, set_name: str) -> bool:
    """Say whether a set's words are near each other in an instance of the distance condition.

    Each set follows one bit of the instance's number, so every eight instances cross near and far over the three sets.
    """
    bit = (instance >> SETS.index(set_name)) & 1
    return bit == 0


class Stimuli:
    """Draws the words of each instance.

    Args:
        classes: The number of words in each set.
        lists: The word lists for the sets A, B and C.
        vectors: The vectors of those words. Only the distance condition needs them.
    """

    def __init__(self, classes: int, lists: Sequence[Sequence[str]], vectors: WordVectors | None) -> None:
        self._classes = classes
        self._lists = dict(zip(SETS, lists, strict=True))
        self._vectors = vectors

    def draw(self, condition: str, instance: int, rng: Random) -> Words:
        """Return the words of one instance."""
        if condition in FIXED_WORDS:
            return FIXED_WORDS[condition]
        if condition == "random":
            return self._draw_random_letters(rng)

        pools = self._lists
        if condition == "distance":
            pools = {name: rng.choice(self._quartile(name, near=is_near(instance, name))) for name in SETS}
        return {name: rng.sample(pool, self._classes) for name, pool in pools.items()}

    def _draw_random_letters(self, rng: Random) -> Words:
        words: list[str] = []
        while len(words) < len(SETS) * self._classes:
            word = "".join(rng.choices(ascii_uppercase, k=_RANDOM_WORD_LETTERS))
            if word not in words:
                words.append(word)
        return {name: words[number :: len(SETS)] for number, name in enumerate(SETS)}

    def _quartile(self, set_name: str, *, near: bool) -> list[Sequence[str]]:
        """Return the closest or the farthest quarter of the ways to choose a set's words."""
        ranked = self._choices_by_distance[set_name]
        quarter = max(1, len(ranked) // 4)
        if near:
            return ranked[:quarter]
        return ranked[-quarter:]

    @cached_property
    def _choices_by_distance(self) -> dict[str, list[Sequence[str]]]:
        """For each set, the ways to choose its words, from the closest to the farthest."""
        assert self._vectors is not None
        return {name: sorted(self._choices(words), key=self._vectors.distance) for name, words in self._lists.items()}

    def _choices(self, words: Sequence[str]) -> list[Sequence[str]]:
        """Return every way to choose a set's words from a list, or a fixed random sample if there are too many."""
        if math.comb(len(words), self._classes) <= _MAX_RANKED_CHOICES:
            return list(combinations(words, self._classes))
        rng = Random(0)
        return [rng.sample(words, self._classes) for _ in range(_MAX_RANKED_CHOICES)]
