"""The paper's Figures 2 to 4."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from ....engine.report.blocks import Block, Figure
from ....engine.report.figures import INK, MUTED, label, series_style
from ..design import DERIVED
from ..outcomes import Group
from .analysis import Analysis, arrow, shows_symmetry

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_WIDTH_INCHES, _PANELS_ACROSS = 9.0, 3


def learning_curves(analyses: Sequence[Analysis]) -> list[Block]:
    trained = [[g for g in a.groups if g.instances and g.instances[0].training] for a in analyses]
    rows = [groups for groups in trained if groups]
    names = list(dict.fromkeys(group.name for groups in rows for group in groups))

    def draw(canvas: "Canvas") -> None:
        handles = {}
        for axes, groups in zip(canvas.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
            for group in groups:
                curve = [fmean(trial) for trial in zip(*(i.training for i in group.instances), strict=True)]
                style = series_style(names.index(group.name)) | {"linestyle": "--" if group.control else "-"}
                [handles[group.name]] = axes.plot(range(1, len(curve) + 1), curve, linewidth=1, clip_on=False, **style)
            axes.xaxis.get_major_locator().set_params(integer=True)
            axes.set(xlabel="Training trial", ylabel="Share right")
            _frame(axes, groups[0])
        canvas.legend(handles.values(), handles, loc="outside right upper")

    caption = "Figure 2A of the paper, over all trained instances, learners or not. The dotted line is chance."
    return (
        [Figure("learning-curve", "Learning by trial", caption, (_WIDTH_INCHES, 2.8 * len(rows)), draw)] if rows else []
    )


def relation_bars(analyses: Sequence[Analysis]) -> list[Block]:
    rows = [tests for analysis in analyses if (tests := [test for test in analysis.relations if test.accuracy])]

    def draw(canvas: "Canvas") -> None:
        handles = {}
        grid = canvas.subplots(len(rows), squeeze=False, height_ratios=[len(tests) + 6 for tests in rows])
        for axes, tests in zip(grid[:, 0], rows, strict=True):
            for number, test in enumerate(tests):
                assert test.accuracy is not None
                (mean, (low, high), _), (line, kind) = test.accuracy, divmod(number, len(DERIVED))
                style, spread = series_style(kind) | {"linestyle": ""}, [[max(0, mean - low)], [max(0, high - mean)]]
                handles[test.relation] = axes.errorbar(
                    mean, line + (kind - 1) / 4, xerr=spread, elinewidth=1, clip_on=False, **style
                )
            names = [f"{t.group.name}: {t.who} ({len(t.group.tested[t.who])})" for t in tests[:: len(DERIVED)]]
            axes.set_yticks(range(len(names)), names)
            axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="Accuracy", title=label(tests[0].group.model))
            axes.axvline(tests[0].group.design.chance, color=MUTED, linestyle=":", linewidth=0.8)
            axes.grid(axis="x")
        canvas.legend(handles.values(), handles, loc="outside right upper")

    caption = "Figure 2B of the paper, with 95% intervals and the number of instances. The dotted line is chance."
    height = sum(0.9 + 0.14 * len(tests) for tests in rows)
    return [Figure("relations", "Accuracy by relation", caption, (_WIDTH_INCHES, height), draw)] if rows else []


def word_map(number: int, lists: Mapping[str, Sequence[str]], draws: Mapping[str, Any]) -> Figure:
    places = draws["places"]

    def draw(canvas: "Canvas") -> None:
        axes, handles = canvas.subplots(), []
        for series, words in enumerate(lists.values()):
            handles += axes.plot(
                *zip(*(places[word] for word in words), strict=True), linestyle="", **series_style(series)
            )
        first, second = draws["variance"]
        axes.set(xlabel=f"First component ({first:.0%} of the variance)", ylabel=f"Second component ({second:.0%})")
        axes.margins(0.08)
        for word in _legible(places):
            axes.annotate(label(word), places[word], xytext=(4, 2), textcoords="offset points", fontsize=7, color=MUTED)
        canvas.legend(handles, map(label, lists), loc="outside right upper")

    caption = (
        f"Figure 3 of the paper, by {draws['embeddings']}. A word goes unnamed where its name would cover another."
    )
    return Figure(f"words-{number}", "The words' first two principal components", caption, (_WIDTH_INCHES, 5), draw)


def distance_plots(analyses: Sequence[Analysis]) -> list[Block]:
    groups = [group for analysis in analyses for group in analysis.groups if not group.control]
    panels = [(g, who, tested) for g in groups for who, tested in g.tested.items() if tested and tested[0].distances]
    across = min(len(panels), 2 if len(panels) == 4 else _PANELS_ACROSS)

    def draw(canvas: "Canvas") -> None:
        for number, (group, who, instances) in enumerate(panels, start=1):
            axes = canvas.add_subplot(down, across, number)
            a, b = ([instance.distances[name] for instance in instances] for name in "AB")
            fill = [INK if shows_symmetry(group, instance) else "none" for instance in instances]
            axes.scatter(a, b, 22, facecolors=fill, edgecolors=INK, linewidths=0.7)
            axes.axvline(median(a), color=MUTED, linewidth=0.6)
            axes.axhline(median(b), color=MUTED, linewidth=0.6)
            title = f"{label(group.model)}\n{group.name}: {who}, {arrow(group.design.directions('symmetry')[0])}"
            axes.set(xlabel="Distance within A", ylabel="Distance within B", title=title)

    if not panels:
        return []
    down = -(-len(panels) // across)
    caption = "Figure 4 of the paper. A filled dot is an instance that passes the symmetry, and the lines are medians."
    size = (min(_WIDTH_INCHES, 4.2 * across), 3.3 * down)
    return [Figure("distances", "Instances by their words' distances", caption, size, draw)]


def _frame(axes: "Axes", group: Group) -> None:
    axes.axhline(group.design.chance, color=MUTED, linestyle=":", linewidth=0.8)
    axes.set(ylim=(0, 1), title=label(group.model))
    axes.grid(axis="y")


def _legible(places: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """The words whose names, in a font of about a hundredth of the plot's width a letter, clear those before."""
    width, height = (max(axis) - min(axis) for axis in zip(*places.values(), strict=True))
    taken: list[tuple[float, float, float]] = []
    for word, (x, y) in places.items():
        end = x + len(label(word)) * width / 110
        if all(end < left or right < x or abs(y - other) > height / 40 for left, right, other in taken):
            taken.append((x, end, y))
            yield word
