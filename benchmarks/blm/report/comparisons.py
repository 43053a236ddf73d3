"""Tests what makes a difference to accuracy.

Settings and models meet on the same puzzles, so they get paired tests. Lexical types have different puzzles, so they
get Fisher's test.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from ....engine.report.blocks import Block, Entry, Table, Value, columns, count, decimal, p_value
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import ModelPair, Tallies, Tally, pair_models
from ....engine.report.stats import SIGNIFICANCE, PairCounts, PairedComparison, fisher, holm, holm_corrected
from ....engine.solving import REPLIED
from ...templates import DEFAULT
from ..design import FULL, NO_CONTEXT, SHUFFLED
from ..prompts import LETTER, PROBABILITY, REASONING
from ..scores import Score, Trial, answered
from .solvers import Solver, accuracy_value, answered_series, problem_name

ALL_PROBLEMS = "all"
"""The name of a comparison of lexical types that pools the problems."""
_MAX_UNFOLDED_ROWS = 8


# Settings


@dataclass(frozen=True)
class SettingChange:
    """A change of one field of `Setting`, whose effect is tested."""

    subject: str
    """What a finding calls the change."""
    field: str
    before: str
    after: str


_CHANGES = [
    SettingChange("The grammar hint", "hint", "none", "grammar"),
    SettingChange("Reasoning", "prompt", LETTER, REASONING),
    SettingChange("Reasoning", "prompt", PROBABILITY, REASONING),
    SettingChange("Reading probabilities", "prompt", LETTER, PROBABILITY),
    SettingChange("Seeing the context", "context", NO_CONTEXT, FULL),
    SettingChange("The context's order", "context", SHUFFLED, FULL),
]


@dataclass(frozen=True)
class SettingComparison(PairedComparison):
    """The effect of one change on one model."""

    model: str
    change: SettingChange
    pairs: Sequence[tuple[Trial, Trial]]
    """Each puzzle's trial before the change and after it."""
    counts: PairCounts

    @property
    def verdict(self) -> str:
        return self.test.verdict(self.adjusted_p, self.counts.readable_gains)

    @property
    def unreadable_pairs(self) -> int:
        """The pairs in which a side is wrong because it could not be read."""
        return sum(1 for before, after in self.pairs if before.predicted is None or after.predicted is None)


def compare_settings(solvers: Sequence[Solver]) -> list[SettingComparison]:
    """Test every change that a solver was asked both sides of. Holm's correction covers all the tests."""
    comparisons = []
    for solver in solvers:
        for change in [*_CHANGES, *_template_changes(solver)]:
            comparisons.append(_test_change(solver, change))
    return holm_corrected(comparisons)


def _template_changes(solver: Solver) -> list[SettingChange]:
    """Return the change from the solver's first template to each of its others."""
    first, *others = _templates_of(solver)
    return [SettingChange(f"The wording “{other}”", "template", first, other) for other in others]


def _templates_of(solver: Solver) -> list[str]:
    return list(dict.fromkeys(trial.setting.template for trial in solver.trials))


def _test_change(solver: Solver, change: SettingChange) -> SettingComparison | None:
    pairs = _pair_trials(solver, change)
    if not pairs:
        return None

    counts = PairCounts()
    for before, after in pairs:
        gain = _points(after) - _points(before)
        is_readable = before.predicted is not None and after.predicted is not None
        # The unit is the context and not the puzzle, because the answer sets share their contexts.
        counts.add(solver.context_of(before), gain, is_readable=is_readable)
    return SettingComparison(solver.label, change, pairs, counts, test=counts.test())


def _pair_trials(solver: Solver, change: SettingChange) -> list[tuple[Trial, Trial]]:
    """Return the pairs of answered trials that differ by this change alone."""
    trials = solver.main_trials
    if change.field == "context":
        trials = list(solver.trials)
    trial_by_key = {(trial.puzzle, trial.setting): trial for trial in answered(trials)}

    pairs = []
    for before in trial_by_key.values():
        if getattr(before.setting, change.field) != change.before:
            continue
        changed_setting = before.setting._replace(**{change.field: change.after})
        after = trial_by_key.get((before.puzzle, changed_setting))
        if after:
            pairs.append((before, after))
    return pairs


def _points(trial: Trial) -> int:
    """Return 1 for a right answer, and 0 for anything else."""
    return 1 if trial.correct else 0


# Models


def compare_models(solvers: Sequence[Solver]) -> list[ModelPair]:
    """Test each two solvers in each setting that they share. Holm's correction covers all the tests."""
    model_pairs = []
    for first, second in combinations(solvers, 2):
        # Two solvers with one template each are compared even if their templates differ.
        ignore_template = len(_templates_of(first)) == 1 and len(_templates_of(second)) == 1
        first_tallies = _tallies_by_setting(first, ignore_template=ignore_template)
        second_tallies = _tallies_by_setting(second, ignore_template=ignore_template)
        for setting, ours in first_tallies.items():
            theirs = second_tallies.get(setting, {})
            model_pairs.append(pair_models(first.label, second.label, setting, ours, theirs))
    return holm_corrected(model_pairs)


def _tallies_by_setting(solver: Solver, *, ignore_template: bool) -> dict[str, Tallies]:
    """Return a solver's tallies by the label of each setting. Puzzles are matched by content, not by name."""
    tallies_by_setting: dict[str, dict[tuple[Hashable, Hashable], Tally]] = {}
    for trial in solver.main_trials:
        setting = trial.setting
        if ignore_template:
            setting = setting._replace(template=DEFAULT)
        tally = Tally(right=0, answered=0)
        if trial.status in REPLIED:
            tally = Tally(right=_points(trial), answered=1)

        puzzle = solver.puzzles[trial.puzzle]
        tallies = tallies_by_setting.setdefault(setting.label, {})
        tallies[puzzle.context, puzzle.options] = tally
    return dict(tallies_by_setting)


# Lexical types


@dataclass(frozen=True)
class TypeComparison:
    """Type I, which keeps its words, against type III, which has new words in every sentence."""

    series: str
    problem: str
    type_i: Sequence[Trial]
    type_iii: Sequence[Trial]
    adjusted_p: float = 1.0

    @property
    def p_value(self) -> float:
        scores = [Score.of(self.type_i), Score.of(self.type_iii)]
        return fisher([(score.correct, score.answered - score.correct) for score in scores])

    @property
    def verdict(self) -> str:
        """How type III compares with type I."""
        if self.adjusted_p >= SIGNIFICANCE:
            return "no clear difference"
        if Score.of(self.type_iii).accuracy < Score.of(self.type_i).accuracy:
            return "harder"
        return "easier"


def compare_lexical_types(solvers: Sequence[Solver]) -> list[TypeComparison]:
    """Compare the types over all problems together, which has the power to find an effect, and then by problem.

    Holm's correction covers each of those two families of tests apart.
    """
    pooled = []
    by_problem = []
    for series in answered_series(solvers):
        comparisons = []
        for problem, trials in grouped(answered(series.trials), lambda trial: problem_name(trial.kind)).items():
            trials_by_type = grouped(trials, lambda trial: trial.kind.lexical_type)
            if "I" in trials_by_type and "III" in trials_by_type:
                comparisons.append(TypeComparison(series.name, problem, trials_by_type["I"], trials_by_type["III"]))

        if comparisons:
            pooled.append(_pool(comparisons))
        if len(comparisons) > 1:
            by_problem += comparisons
    return [*_with_adjusted_p(pooled), *_with_adjusted_p(by_problem)]


def _pool(comparisons: Sequence[TypeComparison]) -> TypeComparison:
    type_i: list[Trial] = []
    type_iii: list[Trial] = []
    for comparison in comparisons:
        type_i += comparison.type_i
        type_iii += comparison.type_iii
    return TypeComparison(comparisons[0].series, ALL_PROBLEMS, type_i, type_iii)


def _with_adjusted_p(family: Sequence[TypeComparison]) -> list[TypeComparison]:
    adjusted = holm([comparison.p_value for comparison in family])
    return [replace(comparison, adjusted_p=p) for comparison, p in zip(family, adjusted, strict=True)]


# Tables


def comparison_tables(settings: Sequence[SettingComparison], types: Sequence[TypeComparison]) -> list[Block]:
    """Return the tables of the section "What helps", leaving out one that would be empty."""
    tables: list[Block] = []
    if settings:
        tables.append(_settings_table(settings))
    if types:
        tables.append(_types_table(types))
    return tables


def _settings_table(comparisons: Sequence[SettingComparison]) -> Table:
    return Table(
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
        [_settings_row(comparison) for comparison in comparisons],
    )


def _settings_row(comparison: SettingComparison) -> list[Entry]:
    change = comparison.change
    test = comparison.test
    trials_before, trials_after = zip(*comparison.pairs, strict=True)
    return [
        comparison.model,
        f"{change.field}: {change.before} → {change.after}",
        count(comparison.counts.units),
        count(comparison.counts.pairs),
        count(comparison.unreadable_pairs),
        decimal(Score.of(trials_before).accuracy),
        decimal(Score.of(trials_after).accuracy),
        Value(f"{test.difference:+.3f}", test.difference, test.interval),
        p_value(comparison.adjusted_p),
        comparison.verdict,
    ]


def _types_table(comparisons: Sequence[TypeComparison]) -> Table:
    return Table(
        "lexical-types",
        "Are new words in every sentence harder?",
        "Fisher's exact test. Holm's correction covers the rows for all problems, and the others apart. The paper has "
        "6 of 6 against 2 of 6 for Italian agreement with the appendix answer set, 6 of 6 against 5 of 5 for English "
        "causatives, and 5 of 5 against 4 of 5 for the mixture.",
        columns("Model and prompt", "Problem", "Type I", "Type III", "Holm p", "Type III is"),
        [_types_row(comparison) for comparison in comparisons],
        folded=len(comparisons) > _MAX_UNFOLDED_ROWS,
    )


def _types_row(comparison: TypeComparison) -> list[Entry]:
    return [
        comparison.series,
        comparison.problem,
        accuracy_value(comparison.type_i),
        accuracy_value(comparison.type_iii),
        p_value(comparison.adjusted_p),
        comparison.verdict,
    ]
