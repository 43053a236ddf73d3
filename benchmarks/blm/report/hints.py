"""The dialogues: how many hints it took, beside what retrying with no hints would reach."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple, Self

from ....engine.report.blocks import Block, Entry, Finding, Table, Value, columns, count
from ....engine.report.groups import grouped
from ....engine.report.stats import SIGNIFICANCE, poisson_binomial_tail
from ....engine.wording import counted
from ..prompts import MOST_HINTS, PROBABILITY
from ..scores import Trial, answered
from ..shortcuts import SHORTCUTS, Shortcut, blind, chance_to_solve
from .solvers import Series, Solver, answered_series, problem_name, share


class Retrying(NamedTuple):
    """What a guesser would reach if it began with the model's first replies and then repeated no letter.

    It gets only the tries that the model got, so a try that was never answered counts for neither.
    """

    blind: float
    cued: float
    """It tries the options in the order of the surface cue that does best on each kind of puzzle."""
    p_value: float
    """That the cued one mends as many misses as the model did."""

    @classmethod
    def of(cls, solver: Solver, trials: Sequence[Trial]) -> Self:
        def chances(shortcut: Shortcut, misses: Sequence[Trial]) -> list[float]:
            found = []
            for tries, alike in grouped(misses, lambda trial: trial.later_tries).items():
                mean = fmean(chance_to_solve(shortcut, solver.puzzles[t.puzzle], tries, t.predicted) for t in alike)
                found += [mean] * len(alike)
            return found

        blindly: list[float] = []
        cued: list[float] = []
        for misses in grouped((trial for trial in trials if not trial.correct), lambda trial: trial.kind).values():
            blindly += chances(blind, misses)
            cued += max((chances(shortcut, misses) for shortcut in (blind, *SHORTCUTS.values())), key=sum)
        at_once, mended = len(trials) - len(cued), sum(bool(trial.hints_needed) for trial in trials)
        reached = [(at_once + sum(own)) / len(trials) for own in (blindly, cued)]
        return cls(reached[0], reached[1], poisson_binomial_tail(mended, cued))


def hint_findings(solvers: Sequence[Solver]) -> Iterator[Finding]:
    """Of the set-up in which later tries do best, so its p-value is multiplied by the number of set-ups."""
    tried = [(series, Retrying.of(series.solver, answered(series.trials))) for series in _with_dialogue(solvers)]
    if not tried:
        return
    series, retrying = min(tried, key=lambda entry: entry[1].p_value)
    trials = answered(series.trials)
    needed = Counter(trial.hints_needed for trial in trials)
    unfinished = len(series.trials) - sum(trial.ended for trial in trials)
    note = ""
    if unfinished:
        note = f" Unfinished: {unfinished:,} of {len(series.trials):,}. All figures count only the tries with a reply."
    yield Finding(
        "Later tries clearly beat a guesser's"
        if retrying.p_value * len(tried) < SIGNIFICANCE
        else "Later tries do not clearly beat a guesser's",
        f"{series.name} has {needed[0] / len(trials):.0%} right at once and {1 - needed[None] / len(trials):.0%} after "
        f"hints, in {counted(len(trials), 'dialogue')}. From the same first replies, and with no letter repeated, "
        f"blind guesses would reach {retrying.blind:.0%}, and guesses led by a surface cue {retrying.cued:.0%}. "
        "A gain may come from the hints, or from the model's own second choice." + note,
    )


def dialogue_tables(solvers: Sequence[Solver]) -> list[Block]:
    rows: list[list[Entry]] = []
    for series in _with_dialogue(solvers):
        problems = grouped(answered(series.trials), lambda trial: problem_name(trial.kind._replace(language=None)))
        for problem, trials in (problems | ({"all": answered(series.trials)} if len(problems) > 1 else {})).items():
            needed, retrying = Counter(t.hints_needed for t in trials if t.ended), Retrying.of(series.solver, trials)
            counts = map(count, (*(needed[n] for n in (*range(MOST_HINTS + 1), None)), len(trials) - needed.total()))
            guessers = (Value(f"{reached:.0%}", reached) for reached in (retrying.blind, retrying.cued))
            rows.append([series.name, problem, *counts, share(needed.total() - needed[None], len(trials)), *guessers])
    table = Table(
        "hints",
        "Hints needed",
        "After a wrong or unreadable reply the model is told so, with a hint: that there is a pattern, what to look "
        "at, and then the rules. Being told also removes an option, so retrying alone often gets there. Both guessers "
        "keep the model's first reply, and then repeat no letter. One picks blindly, and the other by the surface cue "
        "that does best on each kind of puzzle. In an unfinished dialogue they get only the tries that the model had.",
        [
            *columns("Model and prompt", "Problem"),
            *columns(*map(str, range(MOST_HINTS + 1)), "Never right", group="Hints before the right answer"),
            *columns("Unfinished"),
            *columns("Model", "Blind guesser", "Cued guesser", group="Right in the end"),
        ],
        rows,
    )
    return [table] if rows else []


def _with_dialogue(solvers: Sequence[Solver]) -> list[Series]:
    return [s for s in answered_series(solvers) if s.solver.had_dialogue and s.setting.prompt != PROBABILITY]
