"""How accuracy moves with the number of examples, with the seed that draws them, and with the training seed."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from ....engine.report.blocks import BLANK, Block, Entry, Figure, Table, columns, count, decimal
from ....engine.report.figures import MUTED, label, series_style
from ....engine.report.groups import grouped
from .cells import Answer, Cell, Score, all_answers, interval_ends
from .grid import Grid, by_model
from .paper import published_transformer

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

Curves = dict[str, dict[int, Score]]
"""Scores by model and number of examples."""


def shots_blocks(grid: Grid) -> list[Block]:
    """Return a figure and a table of accuracy by number of examples, if some model was run at several."""
    model_curves = _curves(grid.cells)
    if all(len(curve) < 2 for curve in model_curves.values()):
        return []
    baseline_curves = _curves(grid.baseline_cells)
    shot_counts = sorted({cell.shots for cell in grid.cells if cell.shots})

    rows = []
    for model, curve in (model_curves | baseline_curves).items():
        values = {shots: score.value(shaded=True) for shots, score in curve.items()}
        row: list[Entry] = [model]
        row += [values.get(shots, BLANK) for shots in shot_counts]
        rows.append(row)

    caption = "Means over all languages, settings and seeds, with 95% intervals. The figure leaves out partial ones."
    headings = [*columns("Model"), *columns(*map(str, shot_counts), group="Examples")]
    draw = partial(_draw_curves, model_curves, baseline_curves, shot_counts)
    return [
        Figure("shots", "Accuracy by number of examples", caption, (8, 3.4), draw),
        Table("shots", "Accuracy by number of examples, as a table", caption, headings, rows),
    ]


def _curves(cells: Sequence[Cell]) -> Curves:
    curves = {}
    for model, model_cells in by_model(cells).items():
        by_shots = grouped(model_cells, lambda cell: cell.shots)
        curves[model] = {shots: _mean_over_languages(all_answers(group)) for shots, group in by_shots.items() if shots}
    return curves


def _draw_curves(model_curves: Curves, baseline_curves: Curves, shot_counts: list[int], canvas: "Canvas") -> None:
    axes = canvas.subplots()
    handles = []
    names = []
    for number, (model, curve) in enumerate((model_curves | baseline_curves).items()):
        shown_shots = [shots for shots in sorted(curve) if curve[shots].is_complete]
        scores = [curve[shots] for shots in shown_shots]
        style = series_style(number)
        if model in baseline_curves:
            style |= {"color": MUTED, "linestyle": "--", "linewidth": 0.8}
        else:
            lows, highs = interval_ends(scores)
            axes.fill_between(shown_shots, lows, highs, color=style["color"], alpha=0.12, linewidth=0)
        handles += axes.plot(shown_shots, [score.accuracy_or_zero for score in scores], **style)
        names.append(label(model))

    axes.set(xscale="log", xlabel="Examples", ylabel="Accuracy")
    axes.set_xticks(shot_counts, map(str, shot_counts))
    axes.minorticks_off()
    canvas.legend(handles, names, loc="outside right upper")


def _mean_over_languages(answers: Sequence[Answer]) -> Score:
    by_language = grouped(answers, lambda answer: answer.language)
    return Score.mean(Score.of(group) for group in by_language.values())


def seed_tables(grid: Grid) -> list[Block]:
    """Return a table of how far the scores of `--seeds` lie apart, if several seeds have answers."""
    rows: list[list[Entry]] = []
    groups = grouped([*grid.cells, *grid.baseline_cells], lambda cell: (cell.model, cell.shots))
    for (model, shots), cells in groups.items():
        answers = all_answers(cells)
        by_seed = grouped(answers, lambda answer: answer.seed)
        seed_scores = [_mean_over_languages(group) for group in by_seed.values()]
        ranked = sorted((score for score in seed_scores if score.answered), key=lambda score: score.accuracy_or_zero)
        if len(ranked) < 2:
            continue

        overall = _mean_over_languages(answers).value()
        spread = decimal(stdev(score.accuracy_or_zero for score in ranked), 3)
        rows.append([model, count(shots), count(len(ranked)), overall, ranked[0].value(), ranked[-1].value(), spread])
    if not rows:
        return []

    table = Table(
        "seeds",
        "Spread over seeds",
        "A seed draws what --vary names: examples, order and symbols. Its score is a mean over languages and settings.",
        columns("Model", "Examples", "Seeds", "All seeds", "Lowest", "Highest", "Standard deviation"),
        rows,
    )
    return [table]


def training_tables(grid: Grid) -> list[Block]:
    """Return a table of every training seed's accuracy for each transformer that was trained from scratch."""
    published = {}
    if grid.is_like_the_paper:
        published = published_transformer()

    trained = by_model(cell for cell in grid.main_cells if cell.has_training_seeds)
    return [_training_table(number, cells, published) for number, cells in enumerate(trained.values(), start=1)]


def _training_table(number: int, cells: Sequence[Cell], published: Mapping[str, float]) -> Table:
    seed_scores = {}
    for cell in cells:
        by_seed = grouped(cell.answers, lambda answer: answer.training_seed)
        seed_scores[cell.language] = [Score.of(answers) for answers in by_seed.values()]
    rows = [_training_row(language, scores, published.get(language)) for language, scores in seed_scores.items()]

    if len(cells) > 1:
        seed_means = [Score.mean(column) for column in zip(*seed_scores.values(), strict=True)]
        published_mean = None
        if all(language in published for language in seed_scores):
            published_mean = fmean(published[language] for language in seed_scores)
        rows.append(_training_row("mean", seed_means, published_mean))

    seeds = sorted({answer.training_seed or 0 for answer in cells[0].answers})
    headings = [
        *columns("Language"),
        *columns(*map(str, seeds), group="Training seed"),
        *columns("Mean", "Standard deviation", "Published"),
    ]
    caption = "A seed draws the first weights, the learning rate and the batch size. None is chosen over another."
    return Table(f"training-seeds-{number}", f"{cells[0].model}: every training seed", caption, headings, rows)


def _training_row(name: str, scores: Sequence[Score], published: float | None) -> list[Entry]:
    mean = None
    deviation = None
    if all(score.is_complete for score in scores):
        accuracies = [score.accuracy_or_zero for score in scores]
        mean = fmean(accuracies)
        if len(accuracies) > 1:
            deviation = stdev(accuracies)

    values = [score.value_if_complete(shaded=True) for score in scores]
    return [name, *values, decimal(mean), decimal(deviation), decimal(published)]
