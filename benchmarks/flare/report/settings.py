"""Accuracy by encoding, prompt style and template: the paper's Tables 3, 7 and 8 to 10."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ....engine.report.blocks import BLANK, Block, Column, Entry, Figure, Table, Value, columns, decimal
from ....engine.report.figures import INK, WASH, label
from ....engine.report.groups import grouped
from .cells import Cell, Score, highest_complete_accuracy
from .grid import Grid, class_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_LANGUAGE_COLUMNS = columns("Language", "Class")
_DARK_SHADE = 0.6
"""Text on a stronger shade than this is white."""


def settings_table(grid: Grid) -> Table:
    """Tabulate each LLM's mean accuracy over languages, by wording and encoding."""
    rows: list[list[Entry]] = []
    for model, model_cells in grid.llm_cells.items():
        for wording, cells in grouped(model_cells, lambda cell: cell.wording).items():
            means = [Score.mean(_scores_in(encoding, cells)) for encoding in grid.encodings]
            highest = highest_complete_accuracy(means)
            values = [mean.value_if_complete(shaded=True, strong=mean.accuracy == highest) for mean in means]
            rows.append([model, wording, *values])

    return Table(
        "settings",
        "Accuracy by encoding and prompt (the paper's Table 3)",
        "Means over languages. A setting that is not fully answered has no mean, since the prompts that fit are the "
        "short ones. The paired tests compare it on the strings that it has.",
        [*columns("Model", "Prompt"), *columns(*grid.encodings, group="Encoding")],
        rows,
    )


def _scores_in(encoding: str, cells: Sequence[Cell]) -> list[Score]:
    return [cell.score for cell in cells if cell.encoding == encoding]


def template_tables(grid: Grid) -> list[Block]:
    """Return a table of accuracy by template, if a model was run with several."""
    rows: list[list[Entry]] = []
    for model, model_cells in grid.llm_cells.items():
        for (language, prompt), cells in grouped(model_cells, lambda cell: (cell.language, cell.prompt)).items():
            for row in _template_rows(grid, cells):
                rows.append([language, model, prompt, *row])
    if not rows:
        return []

    table = Table(
        "templates",
        "Accuracy by template (the paper's Table 7)",
        "The spread is the highest less the lowest, among fully answered cells.",
        [*columns("Language", "Model", "Prompt", "Template"), *columns(*grid.encodings, group="Encoding")],
        rows,
    )
    return [table]


def _template_rows(grid: Grid, cells: Sequence[Cell]) -> list[list[Entry]]:
    """Return a row for each template and a row for their spread, or no rows if there is only one template."""
    by_template = grouped(cells, lambda cell: cell.template)
    if len(by_template) < 2:
        return []

    rows: list[list[Entry]] = []
    for template, template_cells in by_template.items():
        values = {cell.encoding: cell.score.value_if_complete(shaded=True) for cell in template_cells}
        rows.append([str(template), *[values.get(encoding, BLANK) for encoding in grid.encodings]])
    rows.append(["spread", *[_spread(_scores_in(encoding, cells)) for encoding in grid.encodings]])
    return rows


def _spread(scores: Sequence[Score]) -> Value:
    accuracies = [score.accuracy_or_zero for score in scores if score.is_complete]
    if len(accuracies) < 2:
        return BLANK
    return decimal(max(accuracies) - min(accuracies))


def cell_layout(
    grid: Grid, cells: Sequence[Cell], value_of: Callable[[Cell], Value]
) -> tuple[list[Column], list[list[Entry]]]:
    """Lay out one model's cells, with a row for each language and a column for each wording and encoding.

    Returns:
        The headings and the rows of a table.
    """
    setting_columns = []
    for wording, wording_cells in grouped(cells, lambda cell: cell.wording).items():
        present = {cell.encoding for cell in wording_cells}
        setting_columns += [Column(encoding, wording) for encoding in grid.encodings if encoding in present]

    by_language = grouped(cells, lambda cell: cell.language)
    rows: list[list[Entry]] = []
    for language in grid.languages:
        if language in by_language:
            values = {Column(cell.encoding, cell.wording): value_of(cell) for cell in by_language[language]}
            rows.append([language, class_of(language), *[values.get(column, BLANK) for column in setting_columns]])
    return [*_LANGUAGE_COLUMNS, *setting_columns], rows


def heat_maps(grid: Grid) -> list[Block]:
    """Return every cell of each LLM, both as a shaded table and as a figure."""
    blocks: list[Block] = []
    for number, (model, cells) in enumerate(grid.llm_cells.items(), start=1):
        headings, rows = cell_layout(grid, cells, lambda cell: cell.score.value(shaded=True))
        table = Table(
            f"cells-{number}",
            f"{model}: every cell (the paper's Tables 8 to 10)",
            "Blue is above 0.5 and red below. A partly answered cell has no colour, and gives its coverage.",
            headings,
            rows,
            folded=number > 1,
        )

        setting_count = len(headings) - len(_LANGUAGE_COLUMNS)
        figure = Figure(
            table.name,
            f"{model}: the same as a figure",
            "A * marks a cell with strings that were not answered.",
            (2.6 + 0.5 * setting_count, 1.6 + 0.26 * len(rows)),
            partial(_draw_heat_map, model, table),
            folded=True,
        )
        blocks += [table, figure]
    return blocks


def _draw_heat_map(model: str, table: Table, canvas: "Canvas") -> None:
    value_rows = []
    colour_rows = []
    for row in table.rows:
        values = [entry for entry in row if isinstance(entry, Value)]
        value_rows.append(values)
        colour_rows.append([_colour_level(value) for value in values])

    axes = canvas.subplots()
    axes.pcolormesh(colour_rows, cmap="RdBu", vmin=0, vmax=1, edgecolors="white", linewidth=1)
    for y, values in enumerate(value_rows):
        for x, value in enumerate(values):
            _write_value(value, x + 0.5, y + 0.5, axes)

    settings = [label(f"{column.group}, {column.name}") for column in table.columns[len(_LANGUAGE_COLUMNS) :]]
    languages = [label(str(row[0])) for row in table.rows]
    axes.set_xticks([x + 0.5 for x in range(len(settings))], settings, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks([y + 0.5 for y in range(len(languages))], languages)
    axes.set(ylim=(len(languages), 0), title=label(model), facecolor=WASH)
    axes.spines[:].set_visible(False)


def _colour_level(value: Value) -> float:
    """Return the accuracy, or NaN for no colour if the cell is empty or has a note that it is partial."""
    if value.number is None or value.note:
        return math.nan
    return value.number


def _write_value(value: Value, x: float, y: float, axes: "Axes") -> None:
    text = value.text
    if value.number is not None and value.note:
        text += "*"
    colour = INK
    if abs(value.shade) > _DARK_SHADE:
        colour = "white"
    axes.text(x, y, text, ha="center", va="center", size=8, color=colour, in_layout=False)
