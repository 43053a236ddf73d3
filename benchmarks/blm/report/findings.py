"""What the page says first. Each finding claims only what its tests show, and no headline has a partial figure."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from ....engine.report.blocks import Finding
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import ModelPair, pair_findings
from ....engine.report.stats import BY_FORMAT, SIGNIFICANCE, poisson_binomial_tail
from ....engine.wording import counted
from ..puzzles import answer_sets_of
from ..scores import Score, answered, p_against_chance
from ..shortcuts import shortcut_accuracy
from .coding import Coder, answers_and_patterns
from .comparisons import ALL_PROBLEMS, Comparison, TypeContrast
from .hints import hint_findings
from .solvers import OUTRIGHT, Series, Solver, accuracy, answered_series, kind_name


def findings(
    solvers: Sequence[Solver],
    comparisons: Sequence[Comparison],
    contrasts: Sequence[TypeContrast],
    coders: Sequence[Coder],
    pairs: Sequence[ModelPair],
) -> list[Finding]:
    candidates = list(answered_series(solvers))
    if not candidates:
        return [Finding("No puzzle has an answer", "The shortcuts need no model, and are shown below.")]
    leader = max(candidates, key=_standing)
    return [
        _against_chance(leader, len(candidates)),
        _against_shortcuts(leader, len(candidates)),
        *pair_findings(pairs, "puzzles"),
        *_patterns(coders, all(Score.of(solver.main).complete for solver in solvers)),
        *_lexical_types([contrast for contrast in contrasts if contrast.problem == ALL_PROBLEMS]),
        *_effects(comparisons),
        *hint_findings(solvers),
    ]


def _standing(series: Series) -> tuple[bool, float]:
    """A whole series goes first. Then its interval's low end counts, so that a few lucky answers do not lead."""
    score = Score.of(series.trials)
    return score.complete, ((score.interval or (0, 0))[0] - score.chance) / (1 - score.chance)


def _against_chance(leader: Series, rivals: int) -> Finding:
    """The leader was picked from its rivals, so the p-value is multiplied by their number."""
    score, value = Score.of(leader.trials), accuracy(leader.trials)
    verdict = f"{'clearly' if p_against_chance(leader.trials) * rivals < SIGNIFICANCE else 'not clearly'} above chance"
    name = f"{leader.name}, the best of {rivals} set-ups," if rivals > 1 else leader.name
    detail = (
        f"{name} gets {score.correct:,} of "
        f"{counted(score.answered, 'puzzle')} right {value.interval_text}. Guessing would get {score.chance:.2f}."
    )
    if score.unreadable:
        detail += f" Unreadable, and counted as wrong: {score.unreadable:,}."
    if not score.complete:
        return Finding(f"Only {score.answered:,} of {score.asked:,} puzzles are answered; there, {verdict}", detail)
    return Finding(f"Accuracy {value.text}, {verdict}", detail)


def _against_shortcuts(leader: Series, rivals: int) -> Finding:
    """A mean over all kinds would hide those that a shortcut solves, so the test leaves them out and names them."""
    trials = answered(leader.trials)
    kinds = {}
    for kind, own in grouped(trials, lambda trial: trial.kind).items():
        puzzles = [leader.solver.puzzles[trial.puzzle] for trial in own]
        kinds[kind] = max(shortcut_accuracy(puzzles).values())
    partial = ""
    if len(trials) < len(leader.trials):
        partial = ", on the answered puzzles"
    solved = [kind for kind, reached in kinds.items() if reached >= OUTRIGHT]
    named = f"A surface cue gets {OUTRIGHT:.0%} or more on: {'; '.join(map(kind_name, solved))}. " if solved else ""
    has_hard = any("hard" in answer_sets_of(kind.problem) for kind in solved)
    advice = (
        " “--answers hard” takes such cues away." if has_hard and leader.answer_set in ("paper", "appendix") else ""
    )
    if not (rest := [trial for trial in trials if trial.kind not in solved]):
        detail = f"{named}A right answer shows nothing here.{advice}"
        return Finding(f"A shortcut solves every kind of puzzle{partial}", detail)
    score, chances = Score.of(rest), [max(kinds[trial.kind], 1 / len(trial.offered)) for trial in rest]
    if poisson_binomial_tail(score.correct, chances) * rivals < SIGNIFICANCE:
        standing = "Above"
    elif poisson_binomial_tail(score.answered - score.correct, (1 - c for c in chances)) < SIGNIFICANCE:
        standing = "Below"
    else:
        standing = "Not clearly above"
    where = f", leaving out {len(solved)} of {len(kinds)} kinds that they solve" if solved else ""
    return Finding(
        f"{standing} the shortcuts{where}{partial}",
        f"{named}On {'the other' if solved else 'all'} kinds together the model has {score.correct:,} of {len(rest):,} "
        f"right, where the best cue for each, with no model and no rule, has {fmean(chances):.2f}.{advice}",
    )


def _patterns(coders: Sequence[Coder], all_answered: bool) -> Iterator[Finding]:
    """By whoever has coded the most; on a tie, people go before a judge."""
    counts = [(coder, answers_and_patterns(coder.coded)) for coder in coders]
    if usable := [(coder, figures) for coder, figures in counts if figures[0]]:
        coder, (total, answers, patterns, both) = max(usable, key=lambda entry: (entry[1][0], not entry[0].is_judge))
        models = len({explanation.model for explanation, _ in coder.coded})
        source = f" from {models} models" if models > 1 else ""
        is_whole = all_answered and total == len(coder.explanations)
        figures = f"{counted(answers, 'right answer')}, {counted(patterns, 'right pattern')}"
        yield Finding(
            (figures if is_whole else "Some explanations are coded") + (" (model-labelled)" if coder.is_judge else ""),
            f"Of {counted(total, 'explanation')}{source} coded by {coder.name}: {figures}, {both:,} with both. "
            + (
                "The paper has 11 against 1 for causatives, and 9 against 6 for the mixture."
                if is_whole
                else f"Not coded: {len(coder.explanations) - total:,}, and any puzzle with no reply."
            ),
        )
    elif unreadable := sum(coder.unreadable for coder in coders):
        yield Finding("No explanation is coded", f"The judge's replies are unreadable, all {unreadable:,} of them.")


def _lexical_types(contrasts: Sequence[TypeContrast]) -> Iterator[Finding]:
    if contrasts:
        clear = _clear(Counter(contrast.verdict for contrast in contrasts), "harder", "easier")
        yield Finding(
            f"New words in every sentence: {clear or 'no clear effect'}",
            f"Type III against type I, on the answered puzzles, in {counted(len(contrasts), 'set-up')}.",
        )


def _effects(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    for subject, relevant in grouped(comparisons, lambda comparison: comparison.question.subject).items():
        gains = sorted(comparison.test.difference for comparison in relevant)
        span = " to ".join(dict.fromkeys(f"{gain:+z.2f}" for gain in (gains[0], gains[-1])))
        detail = f"Accuracy changes by {span} on the same puzzles, in {counted(len(relevant), 'paired comparison')}."
        if unreadable := sum(comparison.unreadable for comparison in relevant):
            detail += f" Pairs with an unreadable reply: {unreadable:,} of {sum(len(c.pairs) for c in relevant):,}."
        verdicts = Counter(comparison.verdict for comparison in relevant)
        unclear = f"a difference that {BY_FORMAT}" if verdicts[BY_FORMAT] else "no clear effect"
        yield Finding(f"{subject}: {_clear(verdicts, 'helps', 'hurts') or unclear}", detail)


def _clear(verdicts: Counter[str], *words: str) -> str:
    if verdicts.total() == 1:
        return next((word for word in words if verdicts[word]), "")
    clear = " and ".join(f"{word} in {verdicts[word]}" for word in words if verdicts[word])
    return clear and f"{clear} of {verdicts.total()}"
