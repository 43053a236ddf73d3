"""Accuracy by what the test string is: its kind, its true label and its length."""

from collections.abc import Iterable, Mapping
from functools import partial
from math import ceil
from typing import TYPE_CHECKING

from ....engine.report.blocks import Block, Entry, Figure, Table, Value, columns, count
from ....engine.report.figures import MUTED, label, series_style
from ....engine.report.groups import grouped
from .cells import Answer, Cell, Score, all_answers, interval_ends, replied_answers
from .grid import Best, Grid, class_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_KIND_HEADINGS = {"positive": "Positive", "near-miss": "Near-miss", "random": "Random", None: "Other negative"}
_BIN_SYMBOLS = 20
_PANELS_ACROSS = 3

LengthScores = Mapping[Cell, Mapping[int, Score]]
"""By cell, and by the length after which a bin begins."""


def scores_by_kind(bests: Iterable[Best]) -> dict[str | None, Score]:
    """Score the answers of these cells for each kind of string."""
    by_kind = grouped(all_answers(best.cell for best in bests), _kind_of)
    return {kind: Score.of(answers) for kind, answers in by_kind.items()}


def _kind_of(answer: Answer) -> str | None:
    if answer.gold:
        return "positive"
    return answer.kind


def kind_tables(grid: Grid) -> list[Block]:
    """Return the accuracy on each kind of string: over all languages, and then for each."""
    overall = {model: scores_by_kind(bests.values()) for model, bests in grid.all_bests.items()}
    present: set[str | None] = set().union(*overall.values())
    kinds = [kind for kind in _KIND_HEADINGS if kind in present]
    kind_columns = columns(*[_KIND_HEADINGS[kind] for kind in kinds])

    def kind_values(scores: Mapping[str | None, Score]) -> list[Value]:
        no_strings = Score.of([])
        return [scores.get(kind, no_strings).value(shaded=True) for kind in kinds]

    overall_table = Table(
        "kinds",
        "Accuracy on positive, near-miss and random strings",
        "At each language's best setting, over all languages. A near-miss is a member with a few edits. Most random "
        "strings can be rejected without knowing the language, and to reject everything scores 1 on both kinds of "
        "negative, so read them together with the positives.",
        [*columns("Model"), *kind_columns],
        [[model, *kind_values(scores)] for model, scores in overall.items()],
    )

    rows: list[list[Entry]] = []
    for language in grid.languages:
        for model, bests in grid.all_bests.items():
            if language in bests:
                rows.append([language, class_of(language), model, *kind_values(scores_by_kind([bests[language]]))])
    language_table = Table(
        "kinds-by-language",
        "The same by language",
        "Accuracy by kind of string, at each language's best setting.",
        [*columns("Language", "Class", "Model"), *kind_columns],
        rows,
        folded=True,
    )
    return [overall_table, language_table]


def corrected_tables(grid: Grid) -> list[Block]:
    """Return a table of the scores by the exact checker, for the languages whose data has wrong labels."""
    rows: list[list[Entry]] = []
    for model, bests in grid.all_bests.items():
        for language, best in bests.items():
            answers = best.cell.answers
            mislabelled = {answer.row for answer in answers if answer.member not in (None, answer.gold)}
            if mislabelled:
                rescored = [answer._replace(correct=answer.predicted == answer.member) for answer in answers]
                rows.append([language, model, count(len(mislabelled)), best.score.value(), Score.of(rescored).value()])
    if not rows:
        return []

    table = Table(
        "corrected",
        "Scores with corrected labels",
        "Some of the data's labels disagree with the exact checker, as FLaRe's published compute-sqrt labels do. Every "
        "other figure keeps the data's labels. Here the checker scores the same answers, at the same best setting.",
        columns("Language", "Model", "Wrong labels", "By the data's labels", "By the checker"),
        rows,
    )
    return [table]


def length_blocks(grid: Grid) -> list[Block]:
    """Return a figure and a table of accuracy by length, at each language's best model and setting."""
    length_scores = {cell: _scores_by_length(cell) for cell in _best_complete_cells(grid)}
    if not length_scores:
        return []
    return [_length_figure(length_scores), _length_table(length_scores)]


def _best_complete_cells(grid: Grid) -> list[Cell]:
    """Return each language's best fully answered cell. If any LLM has such a cell, only LLMs compete."""
    complete = [cell for cell in grid.main_cells if cell.score.is_complete]
    llm_cells = [cell for cell in complete if cell.is_llm]
    by_language = grouped(llm_cells or complete, lambda cell: cell.language)
    return [Best.among(by_language[language]).cell for language in grid.languages if language in by_language]


def _scores_by_length(cell: Cell) -> dict[int, Score]:
    bins = grouped(replied_answers([cell]), _bin_start)
    return {start: Score.of(bins[start]) for start in sorted(bins)}


def _bin_start(answer: Answer) -> int:
    """Return 0 for the lengths 0 to 20, 20 for the lengths 21 to 40, and so on."""
    return max(0, answer.length - 1) // _BIN_SYMBOLS * _BIN_SYMBOLS


def _bin_name(start: int) -> str:
    if start == 0:
        return f"0 to {_BIN_SYMBOLS}"
    return f"{start + 1} to {start + _BIN_SYMBOLS}"


def _length_table(length_scores: LengthScores) -> Table:
    rows: list[list[Entry]] = []
    for cell, scores in length_scores.items():
        for start, score in scores.items():
            strings = count(round(score.effective_strings))
            rows.append([cell.language, cell.model, cell.setting, _bin_name(start), strings, score.value()])

    headings = columns("Language", "Model", "Setting", "Symbols", "Strings", "Accuracy")
    caption = "Accuracy by length, at each language's best setting."
    return Table("length", "The same as a table", caption, headings, rows, folded=True)


def _length_figure(length_scores: LengthScores) -> Figure:
    across = min(_PANELS_ACROSS, len(length_scores))
    down = ceil(len(length_scores) / _PANELS_ACROSS)
    return Figure(
        "length",
        "Accuracy by length (the paper's Figure 3)",
        f"Each language at its best model and setting, in bins of {_BIN_SYMBOLS} symbols, with 95% intervals. "
        "That choice is made on these strings, so it flatters.",
        (0.6 + 3.1 * across, 0.4 + 1.65 * down),
        partial(_draw_length_panels, length_scores, down, across),
    )


def _draw_length_panels(length_scores: LengthScores, down: int, across: int, canvas: "Canvas") -> None:
    max_length = max(max(scores) for scores in length_scores.values()) + _BIN_SYMBOLS
    colour = series_style(0)["color"]
    for number, (cell, scores) in enumerate(length_scores.items(), start=1):
        axes = canvas.add_subplot(down, across, number)
        bin_middles = [start + _BIN_SYMBOLS / 2 for start in scores]
        accuracies = [score.accuracy_or_zero for score in scores.values()]
        lows, highs = interval_ends(scores.values())

        axes.vlines(bin_middles, lows, highs, colour, alpha=0.2, linewidth=4)
        axes.plot(bin_middles, accuracies, "o", color=colour, markersize=3)
        axes.axhline(0.5, color=MUTED, linewidth=0.6, linestyle=":")
        axes.set(xlim=(0, max_length), ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])

        # The title's two empty lines make room for the model and the setting.
        axes.set_title(f"{label(cell.language)}\n\n", loc="left", weight="bold", y=1, linespacing=0.9, pad=5)
        subtitle = f"{label(cell.model)}\n{label(cell.setting)}"
        axes.text(0, 1.03, subtitle, transform=axes.transAxes, size=7, color=MUTED, in_layout=False)

    canvas.supxlabel("Length in symbols", size=9, color=MUTED)
    canvas.supylabel("Accuracy", size=9, color=MUTED)
