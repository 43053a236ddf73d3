"""The Dialogue section: how many hints a right answer took, beside what mere retrying would reach."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ....engine.report.blocks import Block, Entry, Finding, Table, Value, columns, count
from ....engine.report.groups import grouped
from ....engine.report.stats import SIGNIFICANCE, poisson_binomial_tail
from ....engine.wording import counted
from ..prompts import MAX_DIALOGUE_HINTS, PROBABILITY
from ..scores import Trial, answered
from ..shortcuts import SHORTCUTS, Shortcut, blind, chance_to_solve
from .solvers import Series, Solver, answered_series, problem_name, share_value

_HINT_COUNTS = range(MAX_DIALOGUE_HINTS + 1)


@dataclass(frozen=True)
class Guessers:
    """What two guessers would reach if they began with the model's first replies and then repeated no letter.

    They get only the tries that the model got, so a try that was never answered counts for neither side.
    """

    blind_accuracy: float
    cued_accuracy: float
    """The cued guesser tries the options in the order of the shortcut that does best on each kind of puzzle."""
    p_value: float
    """The probability that the cued guesser puts right at least as many misses as the model did."""


def _simulate_guessers(solver: Solver, trials: Sequence[Trial]) -> Guessers:
    misses = [trial for trial in trials if not trial.correct]
    blind_chances: list[float] = []
    cued_chances: list[float] = []
    for misses_of_kind in grouped(misses, lambda trial: trial.kind).values():
        blind_chances += _retry_chances(blind, solver, misses_of_kind)
        by_shortcut = [_retry_chances(shortcut, solver, misses_of_kind) for shortcut in (blind, *SHORTCUTS.values())]
        cued_chances += max(by_shortcut, key=sum)

    right_at_once = len(trials) - len(misses)
    right_after_hints = sum(1 for trial in trials if trial.hints_needed)
    return Guessers(
        blind_accuracy=(right_at_once + sum(blind_chances)) / len(trials),
        cued_accuracy=(right_at_once + sum(cued_chances)) / len(trials),
        p_value=poisson_binomial_tail(right_after_hints, cued_chances),
    )


def _retry_chances(shortcut: Shortcut, solver: Solver, misses: Sequence[Trial]) -> list[float]:
    """Return a shortcut's chance to put each miss right, averaged over the misses that had as many tries."""
    chances = []
    for tries, trials in grouped(misses, lambda trial: trial.later_tries).items():
        mean_chance = fmean(
            chance_to_solve(shortcut, solver.puzzles[trial.puzzle], tries, ruled_out=trial.predicted)
            for trial in trials
        )
        chances += [mean_chance] * len(trials)
    return chances


def _series_with_dialogue(solvers: Sequence[Solver]) -> list[Series]:
    with_dialogue = [solver for solver in solvers if solver.had_dialogue]
    return [series for series in answered_series(with_dialogue) if series.setting.prompt != PROBABILITY]


def dialogue_findings(solvers: Sequence[Solver]) -> Iterator[Finding]:
    """Yield a finding about the series in which later tries do best, if any series had a dialogue."""
    candidates = []
    for series in _series_with_dialogue(solvers):
        candidates.append((series, _simulate_guessers(series.solver, answered(series.trials))))
    if not candidates:
        return

    # The best series is picked from several, so its p-value is multiplied by their number.
    best, guessers = min(candidates, key=lambda candidate: candidate[1].p_value)
    headline = "Later tries do not clearly beat a guesser's"
    if guessers.p_value * len(candidates) < SIGNIFICANCE:
        headline = "Later tries clearly beat a guesser's"

    trials = answered(best.trials)
    hints_needed = Counter(trial.hints_needed for trial in trials)
    right_at_once = hints_needed[0] / len(trials)
    right_in_the_end = 1 - hints_needed[None] / len(trials)
    detail = (
        f"{best.name} has {right_at_once:.0%} right at once and {right_in_the_end:.0%} after hints, in "
        f"{counted(len(trials), 'dialogue')}. From the same first replies, and with no letter repeated, blind guesses "
        f"would reach {guessers.blind_accuracy:.0%}, and guesses led by a surface cue {guessers.cued_accuracy:.0%}. "
        "A gain may come from the hints, or from the model's own second choice."
    )

    unfinished = len(best.trials) - sum(1 for trial in trials if trial.dialogue_ended)
    if unfinished:
        detail += f" Unfinished: {unfinished:,} of {len(best.trials):,}. All figures count only the tries with a reply."
    yield Finding(headline, detail)


def dialogue_tables(solvers: Sequence[Solver]) -> list[Block]:
    """Return the table of hints needed, or no block if there was no dialogue."""
    rows = []
    for series in _series_with_dialogue(solvers):
        all_trials = answered(series.trials)
        trials_by_problem = grouped(all_trials, lambda trial: problem_name(trial.kind, with_language=False))
        if len(trials_by_problem) > 1:
            trials_by_problem["all"] = all_trials
        for problem, trials in trials_by_problem.items():
            rows.append(_dialogue_row(series, problem, trials))
    if not rows:
        return []

    table = Table(
        "hints",
        "Hints needed",
        "After a wrong or unreadable reply the model is told so, with a hint: that there is a pattern, what to look "
        "at, and then the rules. Being told also removes an option, so retrying alone often gets there. Both guessers "
        "keep the model's first reply, and then repeat no letter. One picks blindly, and the other by the surface cue "
        "that does best on each kind of puzzle. In an unfinished dialogue they get only the tries that the model had.",
        [
            *columns("Model and prompt", "Problem"),
            *columns(*map(str, _HINT_COUNTS), "Never right", group="Hints before the right answer"),
            *columns("Unfinished"),
            *columns("Model", "Blind guesser", "Cued guesser", group="Right in the end"),
        ],
        rows,
    )
    return [table]


def _dialogue_row(series: Series, problem: str, trials: Sequence[Trial]) -> list[Entry]:
    ended = [trial for trial in trials if trial.dialogue_ended]
    hints_needed = Counter(trial.hints_needed for trial in ended)
    never_right = hints_needed[None]
    guessers = _simulate_guessers(series.solver, trials)
    return [
        series.name,
        problem,
        *(count(hints_needed[hints]) for hints in _HINT_COUNTS),
        count(never_right),
        count(len(trials) - len(ended)),
        share_value(len(ended) - never_right, len(trials)),
        Value(f"{guessers.blind_accuracy:.0%}", guessers.blind_accuracy),
        Value(f"{guessers.cued_accuracy:.0%}", guessers.cued_accuracy),
    ]
