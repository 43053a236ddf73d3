"""Accuracy by problem and lexical type, beside chance, the shortcuts and the paper."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....engine.report.blocks import BLANK, Block, Entry, Figure, Table, Value, columns, decimal, proportion
from ....engine.report.figures import CHANCE, INK, MUTED, label, series_style
from ....engine.report.groups import grouped
from ..scores import Score, answered
from .published import RIGHT_ANSWERS
from .solvers import OUTRIGHT, Solver, accuracy, kind_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_CONVENTIONS = (
    "Accuracy is that of the first reply, over the answered puzzles, and an unreadable reply is wrong. Brackets hold a "
    "95% Wilson interval. Type I keeps the same words through a puzzle, type II changes some, and type III all. The "
    "published figures are ChatGPT-4's, with reasoning, on the paper's own few puzzles and not on these. Those "
    "for agreement stand only beside the appendix answer set, which has their kinds of candidate, and their prompt "
    "asked for a reply in Italian."
)


def accuracy_blocks(solvers: Sequence[Solver]) -> list[Block]:
    tables = [_table(solver, number) for number, solver in enumerate(solvers, start=1)]
    figure = [_figure(solvers)] if any(answered(solver.main) for solver in solvers) else []
    return [_CONVENTIONS, *figure, *tables, _shortcuts(solvers)]


def _table(solver: Solver, number: int) -> Table:
    settings, rows = list(grouped(solver.main, lambda trial: trial.setting)), list[list[Entry]]()
    for kind, trials in grouped(solver.main, lambda trial: trial.kind).items():
        by_setting, (shortcut, reached) = grouped(trials, lambda trial: trial.setting), solver.best_shortcut(kind)
        rows.append(
            [
                kind_name(kind),
                *(accuracy(by_setting[setting]) for setting in settings),
                decimal(Score.of(trials).chance),
                Value(f"{reached:.2f}", reached, note=shortcut, strong=reached >= OUTRIGHT),
                proportion(*RIGHT_ANSWERS[kind]) if kind in RIGHT_ANSWERS and Score.of(trials).complete else BLANK,
            ]
        )
    return Table(
        f"accuracy-{number}",
        f"Accuracy of {solver.label}",
        "Colour marks an interval that leaves chance out, with no correction for the number of cells. The best "
        "shortcut is picked on these same puzzles, so it flatters when they are few. Where it is bold, it "
        "solves the kind outright. A partly answered row has no published figure.",
        [
            *columns("Puzzles"),
            *columns(*(setting.wording for setting in settings), group="Prompt"),
            *columns("Chance", "Best shortcut", "Published", group="Reference"),
        ],
        rows,
    )


def _shortcuts(solvers: Sequence[Solver]) -> Table:
    names = list(next(iter(solvers[0].shortcuts.values())))
    rows: dict[tuple[Entry, ...], None] = {
        (
            kind_name(kind),
            decimal(Score.of(trials).chance),
            *(decimal(s.shortcuts[kind.name].get(n)) for n in names),
        ): None
        for s in solvers
        for kind, trials in grouped(s.main, lambda trial: trial.kind).items()
    }
    return Table(
        "shortcuts",
        "Shortcuts that use no model",
        "Each picks an option by a surface cue, on the puzzles that were asked. Where one scores well, a right answer "
        "says little about the pattern; “--answers hard” takes such cues away.",
        [*columns("Puzzles", "Chance"), *columns(*names, group="Shortcut")],
        list(rows),
        folded=True,
    )


def _figure(solvers: Sequence[Solver]) -> Figure:
    trials = [trial for solver in solvers for trial in solver.main]
    kinds = grouped(trials, lambda trial: trial.kind)
    series = grouped(answered(trials), lambda trial: (trial.model, trial.setting))
    places = {kind: place for place, kind in enumerate(kinds)}
    legend_columns = 2 if len(solvers) > 1 else 3

    def draw(canvas: "Canvas") -> None:
        axes = canvas.subplots()
        bars = axes.barh(range(len(kinds)), [Score.of(t).chance for t in kinds.values()], 0.84, color=CHANCE)
        handles, names = [], []
        for number, ((model, setting), own) in enumerate(series.items()):
            offset, style = 0.7 * ((number + 0.5) / len(series) - 0.5), series_style(number)
            scores = {places[kind] + offset: Score.of(t) for kind, t in grouped(own, lambda t: t.kind).items()}
            lows, highs = zip(*(score.interval or (0, 0) for score in scores.values()), strict=True)
            axes.hlines(list(scores), lows, highs, style["color"], alpha=0.4)
            handles += axes.plot([s.accuracy or 0 for s in scores.values()], list(scores), linestyle="", **style)
            names.append((f"{label(model)}\n" if len(solvers) > 1 else "") + setting.wording)
        whole = [kind for kind, own in kinds.items() if Score.of(own).complete]
        if paper := {places[k]: right / of for k, (right, of) in RIGHT_ANSWERS.items() if k in whole}:
            handles += axes.plot(list(paper.values()), list(paper), "|", color=INK, markersize=13, markeredgewidth=1.8)
            names.append("ChatGPT-4, published")
        cues = [max(s.best_shortcut(k)[1] for s in solvers if k.name in s.shortcuts) for k in kinds]
        handles += axes.plot(cues, range(len(kinds)), "x", color=MUTED, markersize=6, zorder=1.5)
        names.append("best shortcut")
        axes.set_yticks(range(len(kinds)), [label(kind_name(kind)) for kind in kinds])
        axes.set(xlim=(-0.02, 1.02), ylim=(len(kinds) - 0.5, -0.5), xlabel="Accuracy")
        canvas.legend([*handles, bars[0]], [*names, "chance"], loc="outside upper center", ncols=legend_columns)

    legend_inches = (0.35 if len(solvers) > 1 else 0.2) * -(-(len(series) + 3) // legend_columns)
    return Figure(
        "accuracy",
        "Accuracy by problem and lexical type",
        "With 95% intervals. The grey bar ends at chance, which depends on the number of candidates.",
        (8, 0.8 + legend_inches + len(kinds) * max(0.26, 0.09 * len(series))),
        draw,
    )
