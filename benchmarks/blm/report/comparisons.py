"""What helps: the hint, reasoning, the context, the wording and the model by paired tests, and type I by Fisher's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from ....engine.report.blocks import Block, Entry, Table, Value, columns, count, p_value
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import ModelPair, Tallies, Tally, pair_models
from ....engine.report.stats import SIGNIFICANCE, Compared, corrected, fisher, holm, paired_test
from ...templates import DEFAULT
from ..design import FULL, NO_CONTEXT, SHUFFLED
from ..prompts import LETTER, PROBABILITY, REASONING
from ..scores import Score, Trial, answered
from .solvers import Solver, accuracy, answered_series, problem_name


class Question(NamedTuple):
    subject: str
    axis: str
    before: str
    after: str


ALL_PROBLEMS = "all"
_QUESTIONS = [
    Question("The grammar hint", "hint", "none", "grammar"),
    Question("Reasoning", "prompt", LETTER, REASONING),
    Question("Reasoning", "prompt", PROBABILITY, REASONING),
    Question("Reading probabilities", "prompt", LETTER, PROBABILITY),
    Question("Seeing the context", "context", NO_CONTEXT, FULL),
    Question("The context's order", "context", SHUFFLED, FULL),
]


@dataclass(frozen=True)
class Comparison(Compared):
    model: str
    question: Question
    pairs: Sequence[tuple[Trial, Trial]]
    puzzles: int
    readable_gains: Sequence[int]

    @property
    def verdict(self) -> str:
        return self.test.verdict(self.adjusted_p, self.readable_gains)

    @property
    def unreadable(self) -> int:
        """Pairs in which a side is wrong because it could not be read."""
        return sum(None in (before.predicted, after.predicted) for before, after in self.pairs)


class TypeContrast(NamedTuple):
    series: str
    problem: str
    same_words: Sequence[Trial]
    new_words: Sequence[Trial]
    adjusted_p: float

    @property
    def verdict(self) -> str:
        if self.adjusted_p >= SIGNIFICANCE:
            return "no clear difference"
        same, new = (Score.of(trials).accuracy or 0 for trials in (self.same_words, self.new_words))
        return "harder" if new < same else "easier"


def compare(solvers: Sequence[Solver]) -> list[Comparison]:
    return corrected(_compare(solver, question) for solver in solvers for question in _questions(solver))


def _questions(solver: Solver) -> list[Question]:
    """Every other template meets the first."""
    first, *others = grouped(solver.trials, lambda trial: trial.setting.template)
    return _QUESTIONS + [Question(f"The wording “{other}”", "template", first, other) for other in others]


def _compare(solver: Solver, question: Question) -> Comparison | None:
    trials = {(t.puzzle, t.setting): t for t in answered(solver.trials if question.axis == "context" else solver.main)}
    pairs = [
        (before, after)
        for (puzzle, setting), before in trials.items()
        if getattr(setting, question.axis) == question.before
        and (after := trials.get((puzzle, setting._replace(**{question.axis: question.after}))))
    ]
    gains, readable, counts = Counter[object](), Counter[object](), Counter[object]()
    for before, after in pairs:
        unit = solver.context_of(before)  # Answer sets share contexts.
        gains[unit] += bool(after.correct) - bool(before.correct)
        if before.predicted and after.predicted:
            readable[unit] += bool(after.correct) - bool(before.correct)
        counts[unit] += 1
    if not pairs:
        return None
    test = paired_test([gains[unit] for unit in counts], list(counts.values()))
    return Comparison(solver.label, question, pairs, len(counts), list(readable.values()), test=test)


def compare_models(solvers: Sequence[Solver]) -> list[ModelPair]:
    """Two solvers with one template each are compared even if those differ."""
    found: list[ModelPair | None] = []
    for first, second in combinations(solvers, 2):
        have_one_each = all(len({trial.setting.template for trial in s.trials}) == 1 for s in (first, second))
        ours, theirs = (_tallies(solver, by_template=not have_one_each) for solver in (first, second))
        found += (pair_models(first.label, second.label, name, ours[name], theirs.get(name, {})) for name in ours)
    return corrected(found)


def _tallies(solver: Solver, *, by_template: bool) -> dict[str, Tallies]:
    def tally(trial: Trial) -> tuple[tuple[object, object], Tally]:
        puzzle = solver.puzzles[trial.puzzle]
        return (puzzle.context, puzzle.options), Tally(bool(trial.correct), len(answered([trial])))

    settings = grouped(solver.main, lambda t: t.setting if by_template else t.setting._replace(template=DEFAULT))
    return {setting.wording: dict(map(tally, trials)) for setting, trials in settings.items()}


def contrast_types(solvers: Sequence[Solver]) -> list[TypeContrast]:
    """All problems together, which has the power to find an effect, and then each problem apart."""
    pooled, apart = list[TypeContrast](), list[TypeContrast]()
    for series in answered_series(solvers):
        problems = grouped(answered(series.trials), lambda trial: problem_name(trial.kind))
        if own := [c for problem, trials in problems.items() if (c := _contrast(series.name, problem, trials))]:
            trials = [trial for contrast in own for trial in (*contrast.same_words, *contrast.new_words)]
            pooled += filter(None, [_contrast(series.name, ALL_PROBLEMS, trials)])
            apart += own if len(own) > 1 else []
    return [
        contrast._replace(adjusted_p=p)
        for family in (pooled, apart)
        for contrast, p in zip(family, holm([contrast.adjusted_p for contrast in family]), strict=True)
    ]


def _contrast(series: str, problem: str, trials: Sequence[Trial]) -> TypeContrast | None:
    same, new = ([trial for trial in trials if trial.kind.lexical_type == name] for name in ("I", "III"))
    if not (same and new):
        return None
    table = [(score.correct, score.answered - score.correct) for score in map(Score.of, (same, new))]
    return TypeContrast(series, problem, same, new, fisher(table))


def comparison_tables(comparisons: Sequence[Comparison], contrasts: Sequence[TypeContrast]) -> list[Block]:
    paired = Table(
        "paired-tests",
        "What helps, on the same puzzles?",
        "A pair is one puzzle, answered on both sides with all else equal. The exact two-sided test takes each puzzle, "
        "with all its pairs, as one unit. Holm's correction covers the table, and the verdict holds it to 0.05. An "
        "unreadable reply is wrong, so an effect must also be clear in the pairs that have none. A model that does as "
        "well without the context is not using the sequence.",
        [
            *columns("Model", "Change", "Puzzles", "Pairs", "With an unreadable side"),
            *columns("Before", "After", "Gain", group="Accuracy"),
            *columns("Holm p", "Verdict"),
        ],
        [_paired_row(comparison) for comparison in comparisons],
    )
    by_type = Table(
        "lexical-types",
        "Are new words in every sentence harder?",
        "Fisher's exact test. Holm's correction covers the rows for all problems, and the others apart. The paper has "
        "6 of 6 against 2 of 6 for Italian agreement with the appendix answer set, 6 of 6 against 5 of 5 for English "
        "causatives, and 5 of 5 against 4 of 5 for the mixture.",
        columns("Model and prompt", "Problem", "Type I", "Type III", "Holm p", "Type III is"),
        [
            [c.series, c.problem, accuracy(c.same_words), accuracy(c.new_words), p_value(c.adjusted_p), c.verdict]
            for c in contrasts
        ],
        folded=len(contrasts) > 8,
    )
    return [table for table in (paired, by_type) if table.rows]


def _paired_row(c: Comparison) -> list[Entry]:
    sides = [Score.of(side).accuracy or 0 for side in zip(*c.pairs, strict=True)]
    return [
        c.model,
        f"{c.question.axis}: {c.question.before} → {c.question.after}",
        *map(count, (c.puzzles, len(c.pairs), c.unreadable)),
        *(Value(f"{side:.2f}", side) for side in sides),
        Value(f"{c.test.difference:+.3f}", c.test.difference, c.test.interval),
        p_value(c.adjusted_p),
        c.verdict,
    ]
