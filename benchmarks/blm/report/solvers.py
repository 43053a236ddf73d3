"""Loads the models that solved puzzles, and formats their scores and the names of puzzles for tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ....engine.report.blocks import BLANK, Value, percent
from ....engine.report.groups import grouped
from ....engine.report.runs import ModelRun, RunData
from ..coding.explanations import is_judge, item_data
from ..design import FULL, Setting, puzzle_in
from ..puzzle import Kind, Puzzle
from ..scores import Score, Trial, answered, read_trials
from ..shortcuts import shortcut_accuracy

SOLVED_BY_SHORTCUT = 0.9
"""A shortcut with this accuracy is said to solve a kind of puzzle. A model's right answer there shows nothing."""


@dataclass(frozen=True)
class Solver:
    """A model that was asked puzzles, as opposed to a judge."""

    label: str
    trials: Sequence[Trial]
    puzzles: Mapping[str, Puzzle]
    """The puzzles that it was asked, by name."""
    shortcuts: Mapping[Kind, Mapping[str, float]]
    """For each kind, each shortcut's accuracy on those puzzles."""
    had_dialogue: bool

    @property
    def main_trials(self) -> list[Trial]:
        """The trials without the controls."""
        return [trial for trial in self.trials if trial.setting.context == FULL]

    def context_of(self, trial: Trial) -> tuple[str, ...]:
        """Return the seven sentences of a trial's puzzle. Trials that share them are not independent."""
        return self.puzzles[trial.puzzle].context

    def best_shortcut(self, kind: Kind) -> tuple[str, float]:
        """Return the name and the accuracy of the shortcut that does best on a kind."""
        accuracies = self.shortcuts[kind]
        best = max(accuracies, key=lambda name: accuracies[name])
        return best, accuracies[best]


@dataclass(frozen=True)
class Series:
    """One solver's trials in one setting with one answer set, which the report calls a set-up.

    No context occurs twice in it, so its trials can be pooled as independent.
    """

    solver: Solver
    setting: Setting
    answer_set: str | None
    trials: Sequence[Trial]

    @property
    def name(self) -> str:
        details = self.setting.label
        if self.answer_set not in (None, "paper"):
            details += f", {self.answer_set} answer sets"
        return f"{self.solver.label} ({details})"


def read_solvers(runs: Sequence[RunData]) -> list[Solver]:
    solvers = []
    for run in runs:
        solvers += [_read_solver(run, model) for model in run.models if not is_judge(model)]
    return solvers


def _read_solver(run: RunData, model: ModelRun) -> Solver:
    # Several items hold each puzzle, and one of them is enough.
    data_by_puzzle = {data["puzzle"]: data for _, data in item_data(run, model)}
    puzzles = {name: puzzle_in(data) for name, data in data_by_puzzle.items()}

    puzzles_by_kind = grouped(puzzles.values(), lambda puzzle: puzzle.kind)
    shortcuts = {kind: shortcut_accuracy(of_kind) for kind, of_kind in puzzles_by_kind.items()}
    trials = read_trials(model.rows, model.label)
    return Solver(model.label, trials, puzzles, shortcuts, had_dialogue=run.manifest.config["dialogue"])


def answered_series(solvers: Sequence[Solver]) -> Iterator[Series]:
    """Yield every series that has at least one answer. Where a file repeats a context, its first trial counts."""
    for solver in solvers:
        trials_by_series = grouped(solver.main_trials, lambda trial: (trial.setting, trial.kind.answer_set))
        for (setting, answer_set), trials in trials_by_series.items():
            distinct_trials = [repeats[0] for repeats in grouped(trials, solver.context_of).values()]
            if answered(distinct_trials):
                yield Series(solver, setting, answer_set, distinct_trials)


def accuracy_value(trials: Sequence[Trial]) -> Value:
    """Return an accuracy for a table. It is shaded by its distance from chance, unless its interval includes chance."""
    score = Score.of(trials)
    if not score.answered:
        return Value(BLANK.text, note="not answered")

    note = f"{score.correct:,} of {score.answered:,}"
    if not score.is_complete:
        note += f", of {score.asked:,} asked"

    low, high = score.interval
    shade = 0.0
    if not low <= score.chance <= high:
        shade = (score.accuracy - score.chance) / (1 - score.chance)
    return Value(f"{score.accuracy:.2f}", score.accuracy, score.interval, note, shade)


def share_value(part: int, whole: int) -> Value:
    """Return a percentage for a table, with its counts as a note."""
    if not whole:
        return BLANK
    return replace(percent(part, whole), note=f"{part:,} of {whole:,}")


def problem_name(kind: Kind, *, with_language: bool = True) -> str:
    """Return a name such as `agreement, it, hard`. The paper's answer set goes unnamed."""
    parts = [kind.problem]
    if with_language and kind.language:
        parts.append(kind.language)
    if kind.answer_set and kind.answer_set != "paper":
        parts.append(kind.answer_set)
    return ", ".join(parts)


def kind_name(kind: Kind) -> str:
    """Return a name such as `agreement, it, hard, type III`."""
    if kind.lexical_type:
        return f"{problem_name(kind)}, type {kind.lexical_type}"
    return problem_name(kind)
