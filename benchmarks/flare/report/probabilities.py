"""Ranking and calibration, for the cells whose answers carry a probability."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from ....engine.report.blocks import BLANK, Block, Entry, Figure, Table, columns, decimal
from ....engine.report.figures import MUTED, label, series_style
from ....engine.report.groups import grouped
from ....engine.report.stats import auc, brier, reliability
from .cells import Answer, Cell, Score, replied_answers
from .grid import Grid, by_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MEASURES_CAPTION = (
    "AUC is how often a member gets a higher probability than a non-member, within one language and seed: 0.5 is "
    "chance, whatever the model's bias to one label. Brier is the mean squared error: always saying 0.5 gets 0.25."
)
_CALIBRATION_CAPTION = (
    "Ten bins, over all languages and settings; a dot's area is its share. The diagonal is calibrated."
)


def probability_blocks(grid: Grid) -> list[Block]:
    """Return the tables of AUC and Brier score, and the calibration figure, if any answer has a probability."""
    cells = [cell for cell in grid.main_cells if _has_probabilities(cell)]
    if not cells:
        return []

    by_setting = grouped(cells, lambda cell: (cell.model, cell.setting))
    mean_rows = [[model, setting, *_measures(group)] for (model, setting), group in by_setting.items()]
    cell_rows = [[cell.language, cell.model, cell.setting, *_measures([cell])] for cell in cells]
    headings = columns("Model", "Setting", "Accuracy", "AUC", "Brier")
    return [
        Table(
            "probabilities", "AUC and Brier score", f"Means over languages. {_MEASURES_CAPTION}", headings, mean_rows
        ),
        Figure("reliability", "Calibration", _CALIBRATION_CAPTION, (7.5, 3.6), partial(_draw_calibration, cells)),
        Table(
            "probabilities-by-language",
            "AUC and Brier by language",
            _MEASURES_CAPTION,
            [*columns("Language"), *headings],
            cell_rows,
            folded=True,
        ),
    ]


def _has_probabilities(cell: Cell) -> bool:
    return any(answer.probability is not None for answer in cell.answers)


def _measures(cells: Sequence[Cell]) -> list[Entry]:
    """Return the mean accuracy, AUC and Brier score of some cells. AUC ranks strings within one language and seed."""
    areas = []
    brier_scores = []
    for cell in cells:
        answers = replied_answers([cell])
        brier_scores.append(brier(*_probabilities_and_labels(answers)))
        for seed_answers in grouped(answers, lambda answer: answer.seed).values():
            area = auc(*_probabilities_and_labels(seed_answers))
            if area is not None:
                areas.append(area)

    mean_area = BLANK
    if areas:
        mean_area = decimal(fmean(areas), 3)
    return [Score.mean(cell.score for cell in cells).value(), mean_area, decimal(fmean(brier_scores), 3)]


def _probabilities_and_labels(answers: Sequence[Answer]) -> tuple[list[float], list[int]]:
    probabilities = []
    labels = []
    for answer in answers:
        if answer.probability is not None:
            probabilities.append(answer.probability)
            labels.append(answer.gold)
    return probabilities, labels


def _draw_calibration(cells: Sequence[Cell], canvas: "Canvas") -> None:
    axes = canvas.subplots()
    axes.plot([0, 1], [0, 1], ":", color=MUTED, linewidth=0.8)

    models = by_model(cells)
    handles = []
    for number, model_cells in enumerate(models.values()):
        bins = reliability(*_probabilities_and_labels(replied_answers(model_cells)))
        stated, observed, bin_sizes = zip(*bins, strict=True)
        dot_areas = [8 + 250 * size / sum(bin_sizes) for size in bin_sizes]
        colour = series_style(number)["color"]
        handles += axes.plot(stated, observed, color=colour, linewidth=1)
        axes.scatter(stated, observed, dot_areas, color=colour, clip_on=False)

    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Stated probability of membership", ylabel="Share of members")
    canvas.legend(handles, [label(model) for model in models], loc="outside right upper")
