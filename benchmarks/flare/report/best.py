"""Each model at its best setting: the overview, the paper's Table 2 and its Figure 1."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING

from ....engine.report.blocks import BLANK, Entry, Figure, Table, Value, columns, decimal
from ....engine.report.figures import CHANCE, INK, MUTED, RULE, WASH, label, series_style
from .cells import Score, highest_complete_accuracy, interval_ends
from .grid import Best, Grid, class_of
from .paper import BEST_LLM_CHANCE, best_published_llm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_BAND_COLOURS = (WASH, "#e6edf7")
"""The backgrounds that alternate from one class of languages to the next."""


def best_table(grid: Grid) -> Table:
    """Tabulate each language's best accuracy by model, beside chance and, where it compares, the paper's best."""
    published = {}
    if grid.is_like_the_paper:
        published = {name: score for name, score in best_published_llm().items() if name in grid.languages}

    rows = [_language_row(grid, language, published) for language in grid.languages]
    if len(rows) > 1:
        rows.append(_mean_row(grid, published))

    headings = [
        *columns("Language", "Class"),
        *columns(*grid.model_bests, group="Model"),
        *columns(*grid.baseline_bests, group="Baseline"),
        *columns("Chance, best of N"),
    ]
    caption = (
        "An LLM's figure is the best of its N fully answered settings, chosen on the test strings, so it flatters, and "
        "so does its interval. Chance is what the best of N coins averages on as many strings; where models differ, "
        "the highest. Bold marks this report's best."
    )
    if any(cell.has_training_seeds for cell in grid.main_cells):
        caption += " A transformer with several training seeds has their mean."
    if published:
        headings += columns("Best of 72", "Chance", group="Published")
        caption += (
            " The published figure is the best of six LLMs in 12 settings on 100 strings, and has its own chance."
        )
    return Table("best", "Best accuracy by language (the paper's Table 2)", caption, headings, rows)


def _language_row(grid: Grid, language: str, published: Mapping[str, Score]) -> list[Entry]:
    row: list[Entry] = [language, class_of(language)]

    scores = {model: bests[language].score for model, bests in grid.all_bests.items() if language in bests}
    highest = highest_complete_accuracy(scores.values())
    for model in grid.all_bests:
        if model in scores:
            row.append(scores[model].value_if_complete(shaded=True, strong=scores[model].accuracy == highest))
        else:
            row.append(BLANK)

    luckiest = _with_highest_chance(grid, language)
    if luckiest.score.is_complete:
        row.append(replace(decimal(luckiest.chance), note=f"N = {luckiest.tries}"))
    else:
        row.append(BLANK)

    if language in published:
        row += _with_published_chance(published[language].value())
    elif published:
        row += [BLANK, BLANK]
    return row


def _mean_row(grid: Grid, published: Mapping[str, Score]) -> list[Entry]:
    row: list[Entry] = ["mean", ""]
    for bests in grid.all_bests.values():
        row.append(_mean_over_languages(grid, [best.score for best in bests.values()]))

    luckiest = [_with_highest_chance(grid, language) for language in grid.languages]
    if all(best.score.is_complete for best in luckiest):
        row.append(decimal(fmean(best.chance for best in luckiest)))
    else:
        row.append(BLANK)

    if published:
        row += _with_published_chance(_mean_over_languages(grid, list(published.values())))
    return row


def _with_published_chance(value: Value) -> list[Value]:
    if value.number is None:
        return [value, BLANK]
    return [value, decimal(BEST_LLM_CHANCE)]


def _mean_over_languages(grid: Grid, scores: list[Score]) -> Value:
    """Return the mean if every language is fully answered, and otherwise how many are."""
    complete = [score for score in scores if score.is_complete]
    if len(complete) < len(grid.languages):
        return Value(BLANK.text, note=f"{len(complete)} of {len(grid.languages)} languages")
    return Score.mean(scores).value()


def _with_highest_chance(grid: Grid, language: str) -> Best:
    """Return the best cell, of any model, with the highest chance level. Fully answered cells are preferred."""
    candidates = [bests[language] for bests in grid.model_bests.values() if language in bests]
    return max(candidates, key=lambda best: (best.score.is_complete, best.chance))


def overview_figure(grid: Grid) -> Figure:
    """Plot each model's best accuracy by language, against chance and the best baseline."""
    model_count = len(grid.model_bests)
    legend_inches = 0.2 * (model_count // 3)
    inches_per_language = max(0.22, 0.07 * model_count)
    return Figure(
        "overview",
        "Best accuracy against chance and the baselines",
        "Each model's best fully answered setting, with its 95% interval. The grey bar ends where the best of as many "
        "coins would, on average. The baselines use no LLM, only counts of symbols in the same examples.",
        (8, 0.9 + legend_inches + len(grid.languages) * inches_per_language),
        partial(_draw_overview, grid),
    )


def _draw_overview(grid: Grid, canvas: "Canvas") -> None:
    axes = canvas.subplots()
    positions = range(len(grid.languages))
    chances = [_with_highest_chance(grid, language).chance for language in grid.languages]
    chance_bars = axes.barh(positions, chances, 0.84, color=CHANCE)

    handles = []
    names = []
    lowest_shown = 0.4
    for number, (model, bests) in enumerate(grid.model_bests.items()):
        scores = {language: best.score for language, best in bests.items() if best.score.is_complete}
        offset = 0.7 * ((number + 0.5) / len(grid.model_bests) - 0.5)  # Models sit side by side within a language.
        heights = [grid.languages.index(language) + offset for language in scores]
        lows, highs = interval_ends(scores.values())
        style = series_style(number)

        axes.hlines(heights, lows, highs, style["color"], alpha=0.4)
        handles += axes.plot([score.accuracy_or_zero for score in scores.values()], heights, linestyle="", **style)
        names.append(label(model))
        lowest_shown = min([lowest_shown, *lows])

    if grid.baseline_bests:
        baselines = [_best_baseline_accuracy(grid, language) for language in grid.languages]
        handles += axes.plot(baselines, positions, "|", color=INK, markersize=13, markeredgewidth=1.8, zorder=1.5)
        names.append("best baseline")
        lowest_shown = min([lowest_shown, *baselines])

    axes.set_yticks(positions, [label(language) for language in grid.languages])
    axes.set(xlim=(max(0, lowest_shown - 0.03), 1.02), ylim=(len(positions) - 0.5, -0.5), xlabel="Accuracy")
    canvas.legend([*handles, chance_bars[0]], [*names, "chance"], loc="outside upper center", ncols=3)


def _best_baseline_accuracy(grid: Grid, language: str) -> float:
    scores = [bests[language].score for bests in grid.baseline_bests.values() if language in bests]
    return max((score.accuracy_or_zero for score in scores), default=math.nan)


def recognized_figure(grid: Grid) -> Figure:
    """Plot a dot for each model and language, which is filled if the model recognizes the language."""
    return Figure(
        "recognized",
        "Languages recognized, by class (the paper's Figure 1)",
        "Filled: some setting got every test string right, on more strings than luck could. Small: no setting is "
        "fully answered. The classes are regular (R), deterministic context-free (DCF), context-free (CF) and "
        "context-sensitive (CS).",
        (3.6 + 0.33 * len(grid.languages), 1.6 + 0.28 * len(grid.all_bests)),
        partial(_draw_recognized, grid),
    )


def _draw_recognized(grid: Grid, canvas: "Canvas") -> None:
    axes = canvas.subplots()
    _draw_class_bands(grid, axes)
    for row, model in enumerate(grid.all_bests):
        _draw_dots(grid, model, row, axes)

    names = [label(language) for language in grid.languages]
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(grid.all_bests)), [label(model) for model in grid.all_bests])
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(grid.all_bests) - 0.4, -1.4))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _draw_class_bands(grid: Grid, axes: "Axes") -> None:
    for number, (class_name, languages) in enumerate(groupby(grid.languages, class_of)):
        positions = [grid.languages.index(language) for language in languages]
        axes.axvspan(positions[0] - 0.47, positions[-1] + 0.47, color=_BAND_COLOURS[number % 2], linewidth=0)
        axes.text(fmean(positions), -0.85, class_name, ha="center", va="center", weight="bold")


def _draw_dots(grid: Grid, model: str, row: int, axes: "Axes") -> None:
    colour = MUTED
    if model in grid.model_bests:
        colour = series_style(0)["color"]

    bests = grid.all_bests[model]
    sizes = []
    fills = []
    for best in bests.values():
        if grid.recognizes(best):
            sizes.append(70)
            fills.append(colour)
        elif best.score.is_complete:
            sizes.append(70)
            fills.append("white")
        else:
            sizes.append(12)
            fills.append(RULE)

    positions = [grid.languages.index(language) for language in bests]
    axes.scatter(positions, [row] * len(bests), s=sizes, facecolors=fills, edgecolors=colour)
