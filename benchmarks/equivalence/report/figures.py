"""The paper's Figures 2 to 4, drawn from a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from ....engine.report.blocks import Block, Figure
from ....engine.report.figures import INK, MUTED, label, series_style
from ..design import DERIVED_RELATIONS
from ..outcomes import Group
from .analysis import Analysis, arrow, first_symmetry
from .significance import RelationTest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_WIDTH_INCHES = 9.0
_PANELS_ACROSS = 3
_CHANCE_LINE: dict[str, Any] = {"color": MUTED, "linestyle": ":", "linewidth": 0.8}
# About how many letters fit across the map of words, and how many lines of text fit down it.
_LETTERS_ACROSS = 110
_LINES_DOWN = 40


def learning_curves(analyses: Sequence[Analysis]) -> list[Block]:
    """Plot the share of right answers by training trial, with a panel for each model and a line for each group."""
    panels = []
    for analysis in analyses:
        trained_groups = [group for group in analysis.groups if group.instances and group.instances[0].training]
        if trained_groups:
            panels.append(trained_groups)
    if not panels:
        return []

    caption = "Figure 2A of the paper, over all trained instances, learners or not. The dotted line is chance."
    size = (_WIDTH_INCHES, 2.8 * len(panels))
    return [Figure("learning-curve", "Learning by trial", caption, size, partial(_draw_learning_curves, panels))]


def _draw_learning_curves(panels: Sequence[Sequence[Group]], canvas: "Canvas") -> None:
    series_numbers: dict[str, int] = {}  # A group's name has the same colour in every panel.
    handles = {}
    for axes, groups in zip(canvas.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        for group in groups:
            number = series_numbers.setdefault(group.name, len(series_numbers))
            style = series_style(number) | {"linestyle": "-"}
            if group.control:
                style["linestyle"] = "--"

            histories = [instance.training for instance in group.instances]
            curve = [fmean(trial) for trial in zip(*histories, strict=True)]
            [handles[group.name]] = axes.plot(range(1, len(curve) + 1), curve, linewidth=1, clip_on=False, **style)

        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.axhline(groups[0].design.chance, **_CHANCE_LINE)
        axes.set(xlabel="Training trial", ylabel="Share right", ylim=(0, 1), title=label(groups[0].model))
        axes.grid(axis="y")
    canvas.legend(handles.values(), handles, loc="outside right upper")


def relation_plots(analyses: Sequence[Analysis]) -> list[Block]:
    """Plot the accuracy in each derived relation, with a panel for each model and a row for each tested cohort."""
    panels = []
    for analysis in analyses:
        tests = [test for test in analysis.relations if test.accuracy]
        if tests:
            panels.append(tests)
    if not panels:
        return []

    caption = "Figure 2B of the paper, with 95% intervals and the number of instances. The dotted line is chance."
    size = (_WIDTH_INCHES, sum(0.9 + 0.14 * len(tests) for tests in panels))
    return [Figure("relations", "Accuracy by relation", caption, size, partial(_draw_relations, panels))]


def _draw_relations(panels: Sequence[Sequence[RelationTest]], canvas: "Canvas") -> None:
    heights = [len(tests) + 6 for tests in panels]
    all_axes = canvas.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    handles = {}
    for axes, tests in zip(all_axes, panels, strict=True):
        row_names = []
        for test in tests:
            if test.relation == DERIVED_RELATIONS[0]:  # A cohort's tests are consecutive, and this is its first.
                row_names.append(f"{test.group.name}: {test.cohort} ({len(test.group.cohorts[test.cohort])})")
            handles[test.relation] = _draw_accuracy(test, len(row_names) - 1, axes)

        group = tests[0].group
        axes.set_yticks(range(len(row_names)), row_names)
        axes.set(xlim=(0, 1), ylim=(len(row_names) - 0.5, -0.5), xlabel="Accuracy", title=label(group.model))
        axes.axvline(group.design.chance, **_CHANCE_LINE)
        axes.grid(axis="x")
    canvas.legend(handles.values(), handles, loc="outside right upper")


def _draw_accuracy(test: RelationTest, row: int, axes: "Axes") -> Any:
    """Draw a mean with its interval, and return its handle for the legend."""
    assert test.accuracy is not None
    mean = test.accuracy.mean
    low, high = test.accuracy.interval
    error_sizes = [[max(0, mean - low)], [max(0, high - mean)]]

    number = DERIVED_RELATIONS.index(test.relation)
    height = row + (number - 1) / 4
    style = series_style(number)
    return axes.errorbar(mean, height, xerr=error_sizes, elinewidth=1, linestyle="", clip_on=False, **style)


def word_map(number: int, word_lists: Mapping[str, Sequence[str]], draws: Mapping[str, Any]) -> Figure:
    """Plot the words on the two principal components that a job's draws record."""
    return Figure(
        f"words-{number}",
        "The words' first two principal components",
        f"Figure 3 of the paper, by {draws['embeddings']}. A word goes unnamed where its name would cover another.",
        (_WIDTH_INCHES, 5),
        partial(_draw_word_map, word_lists, draws),
    )


def _draw_word_map(word_lists: Mapping[str, Sequence[str]], draws: Mapping[str, Any], canvas: "Canvas") -> None:
    places = draws["places"]
    axes = canvas.subplots()
    handles = []
    for number, words in enumerate(word_lists.values()):
        xs = [places[word][0] for word in words]
        ys = [places[word][1] for word in words]
        handles += axes.plot(xs, ys, linestyle="", **series_style(number))

    first, second = draws["variance"]
    axes.set(xlabel=f"First component ({first:.0%} of the variance)", ylabel=f"Second component ({second:.0%})")
    axes.margins(0.08)
    for word in _words_with_room(places):
        axes.annotate(label(word), places[word], xytext=(4, 2), textcoords="offset points", fontsize=7, color=MUTED)
    canvas.legend(handles, map(label, word_lists), loc="outside right upper")


@dataclass(frozen=True)
class _NameBox:
    """Where a word's name is written on the map."""

    left: float
    right: float
    y: float

    def overlaps(self, other: "_NameBox", line_height: float) -> bool:
        return self.left <= other.right and other.left <= self.right and abs(self.y - other.y) <= line_height


def _words_with_room(places: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """Yield each word whose name does not cover that of a word that was yielded before it."""
    xs = [x for x, _ in places.values()]
    ys = [y for _, y in places.values()]
    letter_width = (max(xs) - min(xs)) / _LETTERS_ACROSS
    line_height = (max(ys) - min(ys)) / _LINES_DOWN

    written: list[_NameBox] = []
    for word, (x, y) in places.items():
        box = _NameBox(x, x + len(label(word)) * letter_width, y)
        if not any(box.overlaps(other, line_height) for other in written):
            written.append(box)
            yield word


def distance_plots(analyses: Sequence[Analysis]) -> list[Block]:
    """Plot each instance by the distances within its sets A and B, with a panel for each cohort that has distances."""
    panels = []
    for analysis in analyses:
        for group in analysis.groups:
            for cohort, instances in group.cohorts.items():
                if instances and instances[0].distances and not group.control:
                    panels.append((group, cohort))
    if not panels:
        return []

    across = min(len(panels), _PANELS_ACROSS)
    if len(panels) == 4:
        across = 2
    down = ceil(len(panels) / across)

    def draw(canvas: "Canvas") -> None:
        for number, (group, cohort) in enumerate(panels, start=1):
            _draw_distances(group, cohort, canvas.add_subplot(down, across, number))

    caption = "Figure 4 of the paper. A filled dot is an instance that passes the symmetry, and the lines are medians."
    size = (min(_WIDTH_INCHES, 4.2 * across), 3.3 * down)
    return [Figure("distances", "Instances by their words' distances", caption, size, draw)]


def _draw_distances(group: Group, cohort: str, axes: "Axes") -> None:
    instances = group.cohorts[cohort]
    symmetry = first_symmetry(group)
    a_distances = [instance.distances["A"] for instance in instances]
    b_distances = [instance.distances["B"] for instance in instances]
    fills = []
    for instance in instances:
        if instance.passes(symmetry):
            fills.append(INK)
        else:
            fills.append("none")

    axes.scatter(a_distances, b_distances, 22, facecolors=fills, edgecolors=INK, linewidths=0.7)
    axes.axvline(median(a_distances), color=MUTED, linewidth=0.6)
    axes.axhline(median(b_distances), color=MUTED, linewidth=0.6)
    title = f"{label(group.model)}\n{group.name}: {cohort}, {arrow(symmetry)}"
    axes.set(xlabel="Distance within A", ylabel="Distance within B", title=title)
