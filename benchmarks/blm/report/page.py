"""The page: findings first, each claiming only what its figures show, and then what supports them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....engine.report.blocks import Finding, Page, Section
from ....engine.report.groups import grouped
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.stats import SIGNIFICANCE
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..answers import CUT_OFF
from ..scores import Score, answered, p_against_chance
from .accuracy import accuracy_blocks
from .coding import Coder, answers_and_patterns, coding_blocks, read_coders, stale_codes
from .comparisons import ALL_PROBLEMS, Comparison, TypeContrast, compare, comparison_tables, contrast_types
from .mistakes import dialogue_tables, dialogues, distractor_tables, reading_table, solved_by_retrying
from .solvers import Series, Solver, accuracy, answered_series, read_solvers

_AXES = ("problem", "language", "lexical_type", "answer_set", "prompt", "hint", "context")
_FACTS = ("gold", "predicted", "chosen", "unreadable", "probability", "hints_needed", "finish_reason")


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


def blm_page(runs: Sequence[RunData]) -> Page:
    solvers, coders = read_solvers(runs), read_coders(runs)
    comparisons, contrasts = compare(solvers), contrast_types(solvers)
    sections = [
        Section("Accuracy", accuracy_blocks(solvers)),
        Section("What helps", comparison_tables(comparisons, contrasts)),
        Section("Dialogue", dialogue_tables(solvers)),
        Section("Explanations", coding_blocks(coders)),
        Section("Mistakes", [*distractor_tables(solvers), reading_table(solvers)]),
        Section("Replies", [reply_browser(runs, _varied_axes(runs), _FACTS)]),
        usage_section(runs),
    ]
    sources = (f"{', '.join(f'“{run.name}”' for run in alike)}, {data}" for data, alike in grouped(runs, _data).items())
    return Page(
        "Blackbird Language Matrices",
        f"{counted(len(solvers), 'model')}. From {'; '.join(sources)}.",
        [*notices(runs), *_notices(runs, solvers), *stale_codes(coders)],
        findings(solvers, comparisons, contrasts, coders),
        sections,
    )


def _data(run: RunData) -> str:
    config = run.manifest.config
    total = sum(config["puzzles"].values())
    source = f"{counted(total, 'puzzle')} in “{Path(config['data']).name}”" if config["data"] else None
    examples = f", each after {counted(config['shots'], 'solved example')}" if config["shots"] else ""
    return f"run on {source or counted(total, 'generated puzzle')}{examples}"


def _notices(runs: Sequence[RunData], solvers: Sequence[Solver]) -> Iterator[str]:
    if len({str([run.manifest.config[name] for name in ("puzzles", "data", "seed")]) for run in runs}) > 1:
        yield "These folders were run on different puzzles, so their models' scores compare only roughly."
    for solver in solvers:
        replies = answered(solver.trials)
        if cut := sum(trial.unreadable == CUT_OFF for trial in replies):
            yield (
                f"{solver.label}: {cut:,} of {len(replies):,} replies reached their token limit before any answer, "
                "and count as wrong."
            )
        if overflowed := sum(trial.status == "context_overflow" for trial in solver.trials):
            yield f"{solver.label}: left out because they did not fit its context: {counted(overflowed, 'prompt')}."
        if unended := sum(not trial.ended for trial in replies):
            yield f"{solver.label}: only the first reply counts in {counted(unended, 'unfinished dialogue')}."


def _varied_axes(runs: Sequence[RunData]) -> list[str]:
    tables = [model.rows for run in runs for model in run.models]
    return [axis for axis in _AXES if len({value for rows in tables for value in rows[axis].unique().to_pylist()}) > 1]
