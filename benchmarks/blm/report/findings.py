"""Writes the findings at the top of the report.

Each finding claims only what its tests show, and no headline gives a figure that rests on part of the puzzles.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from ....engine.report.blocks import Finding
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import ModelPair, describe_range, pair_findings
from ....engine.report.stats import SIGNIFICANCE, UNREADABLE_VERDICT, poisson_binomial_tail
from ....engine.wording import counted
from ..puzzle import Kind
from ..puzzles import answer_sets_of
from ..scores import Score, answered, p_against_chance
from ..shortcuts import shortcut_accuracy
from .coding import Coder, PatternCounts
from .comparisons import ALL_PROBLEMS, SettingComparison, TypeComparison
from .dialogues import dialogue_findings
from .solvers import SOLVED_BY_SHORTCUT, Series, Solver, accuracy_value, answered_series, kind_name


def findings(
    solvers: Sequence[Solver],
    setting_comparisons: Sequence[SettingComparison],
    type_comparisons: Sequence[TypeComparison],
    coders: Sequence[Coder],
    model_pairs: Sequence[ModelPair],
) -> list[Finding]:
    """Return the report's findings. The first two are about the best series."""
    all_series = list(answered_series(solvers))
    if not all_series:
        return [Finding("No puzzle has an answer", "The shortcuts need no model, and are shown below.")]

    best = max(all_series, key=_rank)
    all_answered = all(Score.of(solver.main_trials).is_complete for solver in solvers)
    return [
        _against_chance(best, len(all_series)),
        _against_shortcuts(best, len(all_series)),
        *pair_findings(model_pairs, "puzzles"),
        *_pattern_findings(coders, all_answered=all_answered),
        *_lexical_type_findings(type_comparisons),
        *_setting_findings(setting_comparisons),
        *dialogue_findings(solvers),
    ]


def _rank(series: Series) -> tuple[bool, float]:
    """Rank a complete series first, and then by its interval's low end, so that a few lucky answers do not lead."""
    score = Score.of(series.trials)
    low, _ = score.interval
    return score.is_complete, (low - score.chance) / (1 - score.chance)


def _against_chance(best: Series, series_count: int) -> Finding:
    """Say whether the best series beats guessing.

    It was picked from `series_count` series, so its p-value is multiplied by that number.
    """
    verdict = "not clearly above chance"
    if p_against_chance(best.trials) * series_count < SIGNIFICANCE:
        verdict = "clearly above chance"
    name = best.name
    if series_count > 1:
        name += f", the best of {series_count} set-ups,"

    score = Score.of(best.trials)
    accuracy = accuracy_value(best.trials)
    detail = (
        f"{name} gets {score.correct:,} of {counted(score.answered, 'puzzle')} right {accuracy.interval_text}. "
        f"Guessing would get {score.chance:.2f}."
    )
    if score.unreadable:
        detail += f" Unreadable, and counted as wrong: {score.unreadable:,}."

    if not score.is_complete:
        return Finding(f"Only {score.answered:,} of {score.asked:,} puzzles are answered; there, {verdict}", detail)
    return Finding(f"Accuracy {accuracy.text}, {verdict}", detail)


def _against_shortcuts(best: Series, series_count: int) -> Finding:
    """Say whether the best series beats the shortcuts.

    A mean over all kinds would hide those that a shortcut solves, so the test leaves those out and names them.
    """
    trials = answered(best.trials)
    qualifier = ""
    if len(trials) < len(best.trials):
        qualifier = ", on the answered puzzles"

    shortcut_by_kind = _best_shortcut_by_kind(best)
    solved_kinds = [kind for kind, accuracy in shortcut_by_kind.items() if accuracy >= SOLVED_BY_SHORTCUT]
    solved_note = ""
    if solved_kinds:
        names = "; ".join(kind_name(kind) for kind in solved_kinds)
        solved_note = f"A surface cue gets {SOLVED_BY_SHORTCUT:.0%} or more on: {names}. "
    advice = ""
    has_hard_set = any("hard" in answer_sets_of(kind.problem) for kind in solved_kinds)
    if has_hard_set and best.answer_set in ("paper", "appendix"):
        advice = " “--answers hard” takes such cues away."

    tested = [trial for trial in trials if trial.kind not in solved_kinds]
    if not tested:
        detail = f"{solved_note}A right answer shows nothing here.{advice}"
        return Finding(f"A shortcut solves every kind of puzzle{qualifier}", detail)

    correct = Score.of(tested).correct
    chances = [max(shortcut_by_kind[trial.kind], trial.chance) for trial in tested]
    headline = f"{_standing(correct, chances, series_count)} the shortcuts"
    which_kinds = "all"
    if solved_kinds:
        headline += f", leaving out {len(solved_kinds)} of {len(shortcut_by_kind)} kinds that they solve"
        which_kinds = "the other"
    return Finding(
        headline + qualifier,
        f"{solved_note}On {which_kinds} kinds together the model has {correct:,} of {len(tested):,} right, where the "
        f"best cue for each, with no model and no rule, has {fmean(chances):.2f}.{advice}",
    )


def _best_shortcut_by_kind(series: Series) -> dict[Kind, float]:
    """Return the best shortcut's accuracy on each kind, counting only the puzzles that the series answered."""
    accuracies = {}
    for kind, trials in grouped(answered(series.trials), lambda trial: trial.kind).items():
        puzzles = [series.solver.puzzles[trial.puzzle] for trial in trials]
        accuracies[kind] = max(shortcut_accuracy(puzzles).values())
    return accuracies


def _standing(correct: int, chances: Sequence[float], series_count: int) -> str:
    """Say how `correct` right answers compare with a rival that has these chances on the same puzzles."""
    if poisson_binomial_tail(correct, chances) * series_count < SIGNIFICANCE:
        return "Above"
    wrong = len(chances) - correct
    if poisson_binomial_tail(wrong, [1 - chance for chance in chances]) < SIGNIFICANCE:
        return "Below"
    return "Not clearly above"


def _pattern_findings(coders: Sequence[Coder], *, all_answered: bool) -> Iterator[Finding]:
    """Set right answers against right patterns, by whoever has coded the most. On a tie, people go before a judge."""
    pattern_coders = [coder for coder in coders if PatternCounts.of(coder.coded).explanations]
    if not pattern_coders:
        unreadable = sum(coder.unreadable for coder in coders)
        if unreadable:
            yield Finding("No explanation is coded", f"The judge's replies are unreadable, all {unreadable:,} of them.")
        return

    coder = max(pattern_coders, key=lambda coder: (PatternCounts.of(coder.coded).explanations, not coder.is_judge))
    counts = PatternCounts.of(coder.coded)
    figures = f"{counted(counts.right_answers, 'right answer')}, {counted(counts.right_patterns, 'right pattern')}"

    source = counted(counts.explanations, "explanation")
    models = {explanation.model for explanation, _ in coder.coded}
    if len(models) > 1:
        source += f" from {len(models)} models"
    detail = f"Of {source} coded by {coder.name}: {figures}, {counts.both_right:,} with both. "

    not_coded = len(coder.explanations) - counts.explanations
    if all_answered and not not_coded:
        headline = figures
        detail += "The paper has 11 against 1 for causatives, and 9 against 6 for the mixture."
    else:
        headline = "Some explanations are coded"
        detail += f"Not coded: {not_coded:,}, and any puzzle with no reply."
    if coder.is_judge:
        headline += " (model-labelled)"
    yield Finding(headline, detail)


def _lexical_type_findings(comparisons: Sequence[TypeComparison]) -> Iterator[Finding]:
    verdicts = Counter(comparison.verdict for comparison in comparisons if comparison.problem == ALL_PROBLEMS)
    if not verdicts:
        return
    effect = _describe_verdicts(verdicts, "harder", "easier") or "no clear effect"
    yield Finding(
        f"New words in every sentence: {effect}",
        f"Type III against type I, on the answered puzzles, in {counted(verdicts.total(), 'set-up')}.",
    )


def _setting_findings(all_comparisons: Sequence[SettingComparison]) -> Iterator[Finding]:
    """Yield one finding for each subject, such as reasoning or the hint, over all models."""
    for subject, comparisons in grouped(all_comparisons, lambda comparison: comparison.change.subject).items():
        gains = describe_range([comparison.test.difference for comparison in comparisons])
        tests = counted(len(comparisons), "paired comparison")
        detail = f"Accuracy changes by {gains} on the same puzzles, in {tests}."
        unreadable_pairs = sum(comparison.unreadable_pairs for comparison in comparisons)
        if unreadable_pairs:
            pairs = sum(len(comparison.pairs) for comparison in comparisons)
            detail += f" Pairs with an unreadable reply: {unreadable_pairs:,} of {pairs:,}."

        verdicts = Counter(comparison.verdict for comparison in comparisons)
        effect = _describe_verdicts(verdicts, "helps", "hurts")
        if not effect and verdicts[UNREADABLE_VERDICT]:
            effect = f"a difference that {UNREADABLE_VERDICT}"
        yield Finding(f"{subject}: {effect or 'no clear effect'}", detail)


def _describe_verdicts(verdicts: Mapping[str, int], *clear_verdicts: str) -> str | None:
    """Return text such as `helps in 2 and hurts in 1 of 5`, or None if none of the clear verdicts was reached."""
    reached = [verdict for verdict in clear_verdicts if verdict in verdicts]
    if not reached:
        return None
    total = sum(verdicts.values())
    if total == 1:
        return reached[0]
    counts = " and ".join(f"{verdict} in {verdicts[verdict]}" for verdict in reached)
    return f"{counts} of {total}"
