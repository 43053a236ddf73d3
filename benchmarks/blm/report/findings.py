"""The few sentences that open the page. Each claims only what its figures show."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....engine.report.blocks import Finding
from ....engine.report.groups import grouped
from ....engine.report.stats import SIGNIFICANCE
from ....engine.wording import counted
from ..scores import Score, p_against_chance
from .coding import Coder, answers_and_patterns
from .comparisons import ALL_PROBLEMS, Comparison, TypeContrast
from .mistakes import dialogues, solved_by_retrying
from .solvers import Series, Solver, accuracy, answered_series


def findings(
    solvers: Sequence[Solver],
    comparisons: Sequence[Comparison],
    contrasts: Sequence[TypeContrast],
    coders: Sequence[Coder],
) -> list[Finding]:
    candidates = list(answered_series(solvers))
    if not candidates:
        return [Finding("No puzzle has an answer", "The shortcuts need no model, and are shown below.")]
    leader = max(candidates, key=_lead_over_chance)
    return [
        _against_chance(leader, len(candidates)),
        _against_shortcuts(leader),
        *_patterns(coders),
        *_lexical_types([contrast for contrast in contrasts if contrast.problem == ALL_PROBLEMS]),
        *_effects(comparisons),
        *_hints(leader.solver),
    ]


def _lead_over_chance(series: Series) -> float:
    """By the interval's low end, so that a few lucky answers do not lead."""
    score = Score.of(series.trials)
    return ((score.interval or (0, 0))[0] - score.chance) / (1 - score.chance)


def _against_chance(leader: Series, rivals: int) -> Finding:
    """The leader was picked from its rivals, so the p-value is multiplied by their number."""
    score, value = Score.of(leader.trials), accuracy(leader.trials)
    is_clear = p_against_chance(leader.trials) * rivals < SIGNIFICANCE
    name = f"{leader.name}, the best of {rivals} set-ups," if rivals > 1 else leader.name
    detail = (
        f"{name} gets {score.correct:,} of "
        f"{counted(score.answered, 'puzzle')} right {value.interval_text}. Guessing would get {score.chance:.2f}."
    )
    if score.unreadable:
        detail += f" Unreadable, and counted as wrong: {score.unreadable:,}."
    return Finding(f"Accuracy {value.text}, {'clearly' if is_clear else 'not clearly'} above chance", detail)


def _against_shortcuts(leader: Series) -> Finding:
    (low, high), shortcut = Score.of(leader.trials).interval or (0, 1), leader.shortcut_accuracy
    standing = "Above" if low > shortcut else "Below" if high < shortcut else "About level with"
    return Finding(
        f"{standing} the shortcuts",
        f"With no model and no rule, the best surface cue for each kind of puzzle gets {shortcut:.2f}.",
    )


def _patterns(coders: Sequence[Coder]) -> Iterator[Finding]:
    """By whoever has coded the most; on a tie, people go before a judge."""
    counts = [(coder, answers_and_patterns(coder.coded)) for coder in coders]
    if usable := [(coder, figures) for coder, figures in counts if figures[0]]:
        coder, (total, answers, patterns, both) = max(usable, key=lambda entry: (entry[1][0], not entry[0].is_judge))
        models = len({explanation.model for explanation, _ in coder.coded})
        source = f" from {models} models" if models > 1 else ""
        yield Finding(
            f"{counted(answers, 'right answer')}, {counted(patterns, 'right pattern')}"
            + (" (model-labelled)" if coder.is_judge else ""),
            f"Of {counted(total, 'explanation')}{source} coded by {coder.name}; "
            f"{both:,} with both. The paper has 11 against 1 for causatives, and 9 against 6 for the mixture.",
        )
    elif unreadable := sum(coder.unreadable for coder in coders):
        yield Finding("No explanation is coded", f"The judge's replies are unreadable, all {unreadable:,} of them.")


def _lexical_types(contrasts: Sequence[TypeContrast]) -> Iterator[Finding]:
    if contrasts:
        clear = _clear(Counter(contrast.verdict for contrast in contrasts), "harder", "easier")
        yield Finding(
            f"New words in every sentence: {clear or 'no clear effect'}",
            f"Type III against type I over all problems, in {counted(len(contrasts), 'set-up')}. For agreement the "
            "paper has 2 of 6 against 6 of 6.",
        )


def _effects(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    for subject, relevant in grouped(comparisons, lambda comparison: comparison.question.subject).items():
        gains = sorted(comparison.test.difference for comparison in relevant)
        span = f"{gains[0]:+.2f}" if len(gains) == 1 else f"{gains[0]:+.2f} to {gains[-1]:+.2f}"
        detail = f"Accuracy changes by {span} on the same puzzles, in {counted(len(relevant), 'paired comparison')}."
        if unreadable := sum(comparison.unreadable for comparison in relevant):
            detail += f" Pairs with an unreadable reply: {unreadable:,} of {sum(len(c.pairs) for c in relevant):,}."
        clear = _clear(Counter(comparison.verdict for comparison in relevant), "helps", "hurts")
        yield Finding(f"{subject}: {clear or 'no clear effect'}", detail)


def _clear(verdicts: Counter[str], *words: str) -> str:
    if verdicts.total() == 1:
        return next((word for word in words if verdicts[word]), "")
    clear = " and ".join(f"{word} in {verdicts[word]}" for word in words if verdicts[word])
    return clear and f"{clear} of {verdicts.total()}"


def _hints(solver: Solver) -> Iterator[Finding]:
    if trials := dialogues(solver):
        needed = Counter(trial.hints_needed for trial in trials)
        yield Finding(
            f"{needed[0] / len(trials):.0%} right at once, {1 - needed[None] / len(trials):.0%} after hints",
            f"{solver.label}, in {counted(len(trials), 'dialogue')}. Retrying alone, with no letter repeated, would "
            f"reach {solved_by_retrying(trials):.0%} by chance.",
        )
