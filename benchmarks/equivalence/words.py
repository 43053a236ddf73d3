"""The three word lists from which the sets A, B and C are drawn."""

import re
import unicodedata
from pathlib import Path

from ...engine import UsageError
from ...engine.tables.files import read_lines
from .conversation import read_choice
from .design import SETS

BUILT_IN = Path(__file__).with_name("words.txt")
_MOST_WORDS, _LONGEST_WORD = 300, 100
_FORM = "write three lines such as `Animals: cat, dog, horse`"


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
