"""Shortcuts: ways to solve a puzzle from a surface cue, with no model and no knowledge of the pattern.

A shortcut gives each option a score and picks the highest, breaking ties at random. Where one does well, a model's
right answer says little about whether it found the rules.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import fmean

from .puzzle import Puzzle

Shortcut = Callable[[Puzzle], Sequence[int]]
"""Returns a score for each of a puzzle's options."""

_WORD = re.compile(r"\w+")
_SUBJECT_OF_PAST_COPULA = re.compile(r"(.+?) (?:was|era) ")
_FUTURE_TENSE = re.compile(r"will |r(?:ò|ai|à|emo|ete|anno)\b")


def blind(puzzle: Puzzle) -> list[int]:
    """Score all options alike, which is guessing."""
    return [0] * len(puzzle.options)


def _longest(puzzle: Puzzle) -> list[int]:
    return [len(option.text) for option in puzzle.options]


def _fewest_words(puzzle: Puzzle) -> list[int]:
    """Prefer the options with the fewest words, and among those the one with the most characters."""
    return [len(option.text) - 1000 * len(option.text.split()) for option in puzzle.options]


def _most_like_row_7(puzzle: Puzzle) -> list[int]:
    row_7_words = _words(puzzle.context[-1])
    return [len(_words(option.text) & row_7_words) for option in puzzle.options]


def _most_like_the_others(puzzle: Puzzle) -> list[int]:
    """Prefer the option that needs the fewest words added or removed to become each of the others."""
    word_sets = [_words(option.text) for option in puzzle.options]
    scores = []
    for words in word_sets:
        distance = sum(len(words ^ other_words) for other_words in word_sets)
        scores.append(-distance)
    return scores


def _not_in_the_context(puzzle: Puzzle) -> list[int]:
    return [option.text not in puzzle.context for option in puzzle.options]


def _row_7_subject_with_is(puzzle: Puzzle) -> list[int]:
    match = _SUBJECT_OF_PAST_COPULA.match(puzzle.context[-1])
    if not match:
        return blind(puzzle)
    beginnings = (f"{match[1]} is ", f"{match[1]} è ")
    return [option.text.startswith(beginnings) for option in puzzle.options]


def _longest_future(puzzle: Puzzle) -> list[int]:
    scores = blind(puzzle)
    for index, option in enumerate(puzzle.options):
        if _FUTURE_TENSE.search(option.text):
            scores[index] = len(option.text)
    return scores


SHORTCUTS: dict[str, Shortcut] = {
    "longest option": _longest,
    "most overlap with row 7": _most_like_row_7,
    "most like the other options": _most_like_the_others,
    "not in the context": _not_in_the_context,
    "row 7's subject with is": _row_7_subject_with_is,
    "longest future": _longest_future,
    "fewest words": _fewest_words,
}


def chance_to_solve(shortcut: Shortcut, puzzle: Puzzle, tries: int = 1, ruled_out: str | None = None) -> float:
    """Return the probability that a shortcut finds the right option, going down its ranking and repeating no letter.

    Args:
        shortcut: The shortcut. If no option shows its cue, they all tie.
        puzzle: The puzzle.
        tries: How many options it may try.
        ruled_out: A letter that is already known to be wrong.
    """
    score_by_letter = dict(zip(puzzle.letters, shortcut(puzzle), strict=True))
    gold_score = score_by_letter[puzzle.gold]
    scores = [score for letter, score in score_by_letter.items() if letter != ruled_out]

    ranked_higher = len([score for score in scores if score > gold_score])
    tries_left = max(0, tries - ranked_higher)
    return min(1.0, tries_left / scores.count(gold_score))


def shortcut_accuracy(puzzles: Sequence[Puzzle]) -> dict[str, float]:
    """Return each shortcut's expected accuracy on the puzzles, or an empty dict if there are no puzzles."""
    if not puzzles:
        return {}

    # One puzzle at a time, so that its words stay in the cache of `_words`.
    chances: dict[str, list[float]] = {name: [] for name in SHORTCUTS}
    for puzzle in puzzles:
        for name, shortcut in SHORTCUTS.items():
            chances[name].append(chance_to_solve(shortcut, puzzle))
    return {name: fmean(chances[name]) for name in SHORTCUTS}


@lru_cache(maxsize=32)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))
