"""The figure that shows a measure against the number of examples."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ....report.blocks import Figure
from ....report.figures import label, series_style
from ....report.groups import grouped
from .slices import SHOTS, label_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

Cell = Mapping[str, Any]
"""A slice's figures, as JSON."""
_MAX_LINEAR_SHOTS = 20


def curves(name: str, measure: str, cells: Sequence[Cell], field: str) -> list[Figure]:
    """Return a figure with a line for each model and template, or none if the runs have one number of examples.

    Args:
        name: The stem of the figure's files.
        measure: What the values are, such as "Accuracy".
        cells: The slices' figures, each with its `interval`.
        field: The name of the value among them.
    """
    points = [cell for cell in cells if SHOTS in cell and cell[field] is not None]
    if not points:
        return []
    caption = "The bands are 95% intervals over the questions. They do not cover the choice of examples."
    draw = partial(_draw, measure=measure, points=points, field=field)
    return [Figure(name, f"{measure} by the number of examples", caption, (6.5, 3.6), draw)]


def _draw(canvas: "Canvas", measure: str, points: Sequence[Cell], field: str) -> None:
    axes = canvas.subplots()
    for number, (name, line) in enumerate(grouped(points, _line_name).items()):
        style = series_style(number)
        axes.plot([cell[SHOTS] for cell in line], [cell[field] for cell in line], label=label(name), **style)
        bounded = [cell for cell in line if cell["interval"]]
        lows = [cell["interval"][0] for cell in bounded]
        highs = [cell["interval"][1] for cell in bounded]
        axes.fill_between([cell[SHOTS] for cell in bounded], lows, highs, color=style["color"], alpha=0.12, linewidth=0)

    shots = sorted({cell[SHOTS] for cell in points})
    if shots[-1] > _MAX_LINEAR_SHOTS:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xticks(shots, labels=map(str, shots))
    axes.minorticks_off()
    axes.set(xlabel="Examples", ylabel=label(measure))
    axes.grid(axis="y")
    canvas.legend(loc="outside lower center", ncols=2)


def _line_name(cell: Cell) -> str:
    return label_of({name: value for name, value in cell.items() if name != SHOTS})
