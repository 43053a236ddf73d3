"""Ranking and calibration, for the cells whose answers carry a probability."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from ....engine.report.blocks import Block, Entry, Figure, Table, columns, decimal
from ....engine.report.figures import MUTED, label, series_style
from ....engine.report.groups import grouped
from ....engine.report.stats import auc, brier, reliability
from .cells import Answer, Cell, Score, answered
from .grid import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


def probability_blocks(grid: Grid) -> list[Block]:
    cells = [cell for cell in grid.main if any(answer.probability is not None for answer in cell.answers)]
    if not cells:
        return []
    heads = columns("Model", "Setting", "Accuracy", "AUC", "Brier")
    settings = grouped(cells, lambda cell: (cell.model, cell.setting))
    caption = (
        "AUC is how often a member gets a higher probability than a non-member, within one language and seed: 0.5 is "
        "chance, whatever the model's bias to one label. Brier is the mean squared error: always saying 0.5 gets 0.25."
    )
    means = [[*setting, *_measures(members)] for setting, members in settings.items()]
    each = [[cell.language, cell.model, cell.setting, *_measures([cell])] for cell in cells]
    return [
        Table("probabilities", "AUC and Brier score", f"Means over languages. {caption}", heads, means),
        _reliability_figure(cells),
        Table(
            "probabilities-by-language",
            "AUC and Brier by language",
            caption,
            [*columns("Language"), *heads],
            each,
            True,
        ),
    ]


def _measures(cells: Sequence[Cell]) -> list[Entry]:
    draws = [_scored(draw) for cell in cells for draw in grouped(answered([cell]), lambda a: a.seed).values()]
    areas = [area for draw in draws if (area := auc(*draw)) is not None]
    return [
        Score.mean(cell.score for cell in cells).value(),
        decimal(fmean(areas) if areas else None, 3),
        decimal(fmean(brier(*_scored(answered([cell]))) for cell in cells), 3),
    ]


def _scored(answers: Sequence[Answer]) -> tuple[list[float], list[int]]:
    known = [(answer.probability, answer.gold) for answer in answers if answer.probability is not None]
    return [probability for probability, _ in known], [gold for _, gold in known]


def _reliability_figure(cells: Sequence[Cell]) -> Figure:
    def draw(canvas: "Canvas") -> None:
        axes, models = canvas.subplots(), grouped(cells, lambda cell: cell.model)
        axes.plot([0, 1], [0, 1], ":", color=MUTED, linewidth=0.8)
        handles = []
        for number, members in enumerate(models.values()):
            stated, observed, counts = zip(*reliability(*_scored(answered(members))), strict=True)
            style, sizes = series_style(number), [8 + 250 * count / sum(counts) for count in counts]
            handles += axes.plot(stated, observed, color=style["color"], linewidth=1)
            axes.scatter(stated, observed, sizes, color=style["color"], clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Stated probability of membership", ylabel="Share of members")
        canvas.legend(handles, [label(model) for model in models], loc="outside right upper")

    caption = "Ten bins, over all languages and settings; a dot's area is its share. The diagonal is calibrated."
    return Figure("reliability", "Calibration", caption, (7.5, 3.6), draw)
