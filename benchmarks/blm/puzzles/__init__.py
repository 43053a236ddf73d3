"""Generates puzzles from a seed. The entry point is `generate`.

`draft.py` has what every generator shares. `causative.py` is one generator. `template.py` is the other, which
`agreement.py` and `conditionals.py` fill in. `english.py` and `italian.py` inflect the words of `lexicons/`.

The order of the random draws decides every prompt, and so every request key. Do not change it.
"""

from collections.abc import Iterator

from ....engine.errors import UsageError, unknown
from ..puzzle import CORRECT, Option, Puzzle
from . import agreement, causative, conditionals
from .draft import Dice, Drafter

LEXICAL_TYPES = ("I", "II", "III")
ANSWER_SETS = ("paper", "appendix", "hard")
DEFAULT_PROBLEMS = ("agreement", "causative", "tenses", "mixed")

_DRAFTERS: dict[str, dict[str, Drafter]] = {
    "agreement": {"en": agreement.ENGLISH.drafts, "it": agreement.ITALIAN.drafts},
    "causative": {"en": causative.ENGLISH.drafts, "it": causative.ITALIAN.drafts},
    "tenses": {"it": conditionals.TENSES.drafts},
    "mixed": {"it": conditionals.MIXED.drafts},
    "decreasing": {"en": agreement.DECREASING_ENGLISH.drafts, "it": agreement.DECREASING_ITALIAN.drafts},
}
LANGUAGES_OF: dict[str, tuple[str, ...]] = {problem: tuple(drafters) for problem, drafters in _DRAFTERS.items()}
"""Every problem that can be generated, with its languages."""


def answer_sets_of(problem: str) -> list[str]:
    """Return the answer sets that a problem has."""
    if problem == "agreement":
        # The paper's Appendix E.1 has distractors of its own for this problem alone.
        return ["paper", "appendix", "hard"]
    if problem == "decreasing":
        # The right option has the fewest words and every plural, and no answer set of ours hides those cues.
        return ["paper"]
    return ["paper", "hard"]


def generate(problem: str, language: str, lexical_type: str, answer_set: str, count: int, seed: int) -> list[Puzzle]:
    """Generate puzzles of one kind, each with a different context.

    Args:
        problem: A key of `LANGUAGES_OF`.
        language: One of the problem's languages.
        lexical_type: One of `LEXICAL_TYPES`.
        answer_set: One of `answer_sets_of(problem)`. All answer sets get the same contexts.
        count: The number of puzzles. A larger count extends the list of a smaller one.
        seed: The seed of every draw.

    Raises:
        UsageError: A name is unknown, or the lexicon cannot make that many puzzles.
    """
    if problem not in LANGUAGES_OF:
        raise unknown("problem", problem, LANGUAGES_OF)
    if language not in LANGUAGES_OF[problem]:
        raise UsageError(f"There are no {problem} puzzles in {language!r}; use {' or '.join(LANGUAGES_OF[problem])}.")
    if lexical_type not in LEXICAL_TYPES:
        raise unknown("lexical type", lexical_type, LEXICAL_TYPES)
    if answer_set not in answer_sets_of(problem):
        raise unknown("answer set", answer_set, answer_sets_of(problem))

    # `islice` would refuse a count above sys.maxsize, and the count comes from the user.
    supply = _all_puzzles(problem, language, lexical_type, answer_set, seed)
    puzzles = [puzzle for _, puzzle in zip(range(count), supply, strict=False)]
    if len(puzzles) < count:
        raise UsageError(
            f"There are only {len(puzzles):,} {problem} puzzles of type {lexical_type} in {language!r}, "
            f"not {count:,}; ask for fewer."
        )
    return puzzles


def _all_puzzles(problem: str, language: str, lexical_type: str, answer_set: str, seed: int) -> Iterator[Puzzle]:
    """Turn drafts into puzzles, by skipping repeated contexts and putting the options in a random order."""
    context_dice = Dice("blm contexts", seed, problem, language, lexical_type)
    answer_dice = Dice("blm answers", seed, problem, language, lexical_type, answer_set)
    drafter = _DRAFTERS[problem][language]

    seen_contexts: set[tuple[str, ...]] = set()
    gold_positions: list[int] = []
    for draft in drafter(lexical_type, answer_set, context_dice, answer_dice):
        if draft.context in seen_contexts:
            continue
        seen_contexts.add(draft.context)

        options = answer_dice.shuffled(draft.distractors)
        if not gold_positions:
            # Positions are dealt in blocks, so that the right option stands once at every letter in each block.
            gold_positions = answer_dice.shuffled(range(len(options) + 1))
        options.insert(gold_positions.pop(), Option(draft.gold, CORRECT))
        yield Puzzle(problem, language, lexical_type, answer_set, draft.context, tuple(options))
