"""The Accuracy section: each kind of puzzle, beside chance, the shortcuts and the paper's figures."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....engine.report.blocks import BLANK, Block, Entry, Figure, Table, Value, columns, decimal, proportion
from ....engine.report.figures import CHANCE, INK, MUTED, label, series_style
from ....engine.report.groups import grouped
from ..design import Setting
from ..puzzle import Kind
from ..scores import Score, Trial, answered
from ..shortcuts import SHORTCUTS
from .published import RIGHT_ANSWERS
from .solvers import SOLVED_BY_SHORTCUT, Solver, accuracy_value, kind_name

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_INTRODUCTION = (
    "Accuracy is that of the first reply, over the answered puzzles, and an unreadable reply is wrong. Brackets hold a "
    "95% Wilson interval. Type I keeps the same words through a puzzle, type II changes some, and type III all. The "
    "published figures are ChatGPT-4's, with reasoning, on the paper's own few puzzles and not on these. Those "
    "for agreement stand only beside the appendix answer set, which has their kinds of candidate, and their prompt "
    "asked for a reply in Italian."
)


def accuracy_blocks(solvers: Sequence[Solver]) -> list[Block]:
    """Return a figure of all solvers, a table for each, and a table of the shortcuts."""
    blocks: list[Block] = [_INTRODUCTION]
    if any(answered(solver.main_trials) for solver in solvers):
        blocks.append(_AccuracyChart(solvers).figure())
    for number, solver in enumerate(solvers, start=1):
        blocks.append(_accuracy_table(solver, number))
    blocks.append(_shortcut_table(solvers))
    return blocks


def _accuracy_table(solver: Solver, number: int) -> Table:
    settings = list(dict.fromkeys(trial.setting for trial in solver.main_trials))
    trials_by_kind = grouped(solver.main_trials, lambda trial: trial.kind)
    setting_labels = [setting.label for setting in settings]
    return Table(
        f"accuracy-{number}",
        f"Accuracy of {solver.label}",
        "Colour marks an interval that leaves chance out, with no correction for the number of cells. The best "
        "shortcut is picked on these same puzzles, so it flatters when they are few. Where it is bold, it "
        "solves the kind outright. A partly answered row has no published figure.",
        [
            *columns("Puzzles"),
            *columns(*setting_labels, group="Prompt"),
            *columns("Chance", "Best shortcut", "Published", group="Reference"),
        ],
        [_accuracy_row(solver, kind, trials, settings) for kind, trials in trials_by_kind.items()],
    )


def _accuracy_row(solver: Solver, kind: Kind, trials: Sequence[Trial], settings: Sequence[Setting]) -> list[Entry]:
    trials_by_setting = grouped(trials, lambda trial: trial.setting)
    accuracies = [accuracy_value(trials_by_setting[setting]) for setting in settings]

    shortcut_name, accuracy = solver.best_shortcut(kind)
    shortcut = Value(f"{accuracy:.2f}", accuracy, note=shortcut_name, strong=accuracy >= SOLVED_BY_SHORTCUT)

    score = Score.of(trials)
    published = BLANK
    if kind in RIGHT_ANSWERS and score.is_complete:
        published = proportion(*RIGHT_ANSWERS[kind])
    return [kind_name(kind), *accuracies, decimal(score.chance), shortcut, published]


def _shortcut_table(solvers: Sequence[Solver]) -> Table:
    rows: list[list[Entry]] = []
    for solver in solvers:
        for kind, trials in grouped(solver.main_trials, lambda trial: trial.kind).items():
            accuracies = [decimal(solver.shortcuts[kind][name]) for name in SHORTCUTS]
            row: list[Entry] = [kind_name(kind), decimal(Score.of(trials).chance), *accuracies]
            # Solvers that had the same puzzles give the same row.
            if row not in rows:
                rows.append(row)

    return Table(
        "shortcuts",
        "Shortcuts that use no model",
        "Each picks an option by a surface cue, on the puzzles that were asked. Where one scores well, a right answer "
        "says little about the pattern; “--answers hard” takes such cues away.",
        [*columns("Puzzles", "Chance"), *columns(*SHORTCUTS, group="Shortcut")],
        rows,
        folded=True,
    )


class _AccuracyChart:
    """A chart with a row for each kind of puzzle, and in it a point for each model and setting."""

    def __init__(self, solvers: Sequence[Solver]) -> None:
        trials = []
        for solver in solvers:
            trials += solver.main_trials

        self._solvers = solvers
        self._score_by_kind = _scores_by_kind(trials)
        self._kinds = list(self._score_by_kind)
        self._trials_by_series = grouped(answered(trials), lambda trial: (trial.model, trial.setting))

        # With several models, each entry of the legend has a second line for the model's name.
        self._names_models = len(solvers) > 1
        self._legend_columns = 3
        self._legend_row_inches = 0.2
        if self._names_models:
            self._legend_columns = 2
            self._legend_row_inches = 0.35

    def figure(self) -> Figure:
        series_count = len(self._trials_by_series)
        # The legend also has entries for the paper, the best shortcut and chance.
        legend_rows = math.ceil((series_count + 3) / self._legend_columns)
        row_inches = max(0.26, 0.09 * series_count)
        height_inches = 0.8 + self._legend_row_inches * legend_rows + len(self._kinds) * row_inches
        return Figure(
            "accuracy",
            "Accuracy by problem and lexical type",
            "With 95% intervals. The grey bar ends at chance, which depends on the number of candidates.",
            (8, height_inches),
            self._draw,
        )

    def _draw(self, canvas: "Canvas") -> None:
        axes = canvas.subplots()
        rows = range(len(self._kinds))
        chances = [score.chance for score in self._score_by_kind.values()]
        chance_bars = axes.barh(rows, chances, 0.84, color=CHANCE)

        legend = [*self._draw_series(axes), *self._draw_published(axes)]
        best_shortcuts = [self._best_shortcut_accuracy(kind) for kind in self._kinds]
        [crosses] = axes.plot(best_shortcuts, rows, "x", color=MUTED, markersize=6, zorder=1.5)
        legend += [(crosses, "best shortcut"), (chance_bars[0], "chance")]

        axes.set_yticks(rows, [label(kind_name(kind)) for kind in self._kinds])
        axes.set(xlim=(-0.02, 1.02), ylim=(len(self._kinds) - 0.5, -0.5), xlabel="Accuracy")
        handles, names = zip(*legend, strict=True)
        canvas.legend(handles, names, loc="outside upper center", ncols=self._legend_columns)

    def _draw_series(self, axes: "Axes") -> list[tuple["Artist", str]]:
        """Draw each model's accuracy in each setting, with its interval, and return the legend's entries."""
        legend: list[tuple[Artist, str]] = []
        for number, ((model, setting), trials) in enumerate(self._trials_by_series.items()):
            # The series are spread over the middle 70% of a row.
            offset = 0.7 * ((number + 0.5) / len(self._trials_by_series) - 0.5)
            scores = _scores_by_kind(trials)
            heights = [self._kinds.index(kind) + offset for kind in scores]
            accuracies = [score.accuracy for score in scores.values()]
            lows, highs = zip(*(score.interval for score in scores.values()), strict=True)

            style = series_style(number)
            axes.hlines(heights, lows, highs, style["color"], alpha=0.4)
            [points] = axes.plot(accuracies, heights, linestyle="", **style)

            name = setting.label
            if self._names_models:
                name = f"{label(model)}\n{name}"
            legend.append((points, name))
        return legend

    def _draw_published(self, axes: "Axes") -> list[tuple["Artist", str]]:
        """Draw the paper's accuracy on the kinds that are fully answered, and return any entry for the legend."""
        rows = []
        accuracies = []
        for kind, (right, total) in RIGHT_ANSWERS.items():
            if kind in self._score_by_kind and self._score_by_kind[kind].is_complete:
                rows.append(self._kinds.index(kind))
                accuracies.append(right / total)
        if not rows:
            return []

        [ticks] = axes.plot(accuracies, rows, "|", color=INK, markersize=13, markeredgewidth=1.8)
        return [(ticks, "ChatGPT-4, published")]

    def _best_shortcut_accuracy(self, kind: Kind) -> float:
        return max(max(solver.shortcuts[kind].values()) for solver in self._solvers if kind in solver.shortcuts)


def _scores_by_kind(trials: Sequence[Trial]) -> dict[Kind, Score]:
    trials_by_kind = grouped(trials, lambda trial: trial.kind)
    return {kind: Score.of(of_kind) for kind, of_kind in trials_by_kind.items()}
