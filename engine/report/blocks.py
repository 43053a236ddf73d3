"""The parts that a report is made of, and the functions that format numbers for its tables.

All text here is plain. Each writer escapes it for its own format.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .stats import wilson

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


@dataclass(frozen=True)
class Value:
    """A number in a table."""

    text: str
    """The number as the page and LaTeX show it."""
    number: float | None = None
    """The number in full, which CSV gets."""
    interval: tuple[float, float] | None = None
    note: str = ""
    """Small print beside the number."""
    shade: float = 0.0
    """The cell's colour, from -1 (red) through 0 (none) to 1 (blue)."""
    strong: bool = False
    """Whether the number is bold."""

    @property
    def interval_text(self) -> str:
        if self.interval is None:
            return ""
        low, high = self.interval
        return f"[{low:z.2f}, {high:z.2f}]"


BLANK = Value("\N{EN DASH}")
"""A number that is not known or does not apply."""
Entry = str | Value
"""One cell of a table."""


class Column(NamedTuple):
    """A column's header. Neighbouring columns of one group share an upper header."""

    name: str
    group: str = ""

    @property
    def title(self) -> str:
        """The group and the name together, for a format with only one header row."""
        return f"{self.group} {self.name}".strip()


@dataclass(frozen=True)
class Table:
    """A table, which is shown on the page and also written as CSV and LaTeX.

    Args:
        name: The stem of its files. It must differ from that of the page's other tables.
        title: Its heading.
        caption: The text below it.
        columns: Its headers, from `columns`.
        rows: Its cells. Each is text, or comes from `count`, `decimal`, `percent` or `proportion`.
        folded: Whether the page shows only its title until that is clicked.

    Example:
        >>> table = Table("sums", "Right sums", "Of 10.", columns("Model", "Right"), [["toy", proportion(7, 10)]])
    """

    name: str
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Entry]]
    folded: bool = False

    def is_text(self, column: int) -> bool:
        """Return whether the column at this index holds only text, and so is aligned to the left."""
        return all(isinstance(row[column], str) for row in self.rows)


@dataclass(frozen=True)
class Figure:
    """A figure, which is shown on the page and also written as SVG and PNG.

    Args:
        name: The stem of its files. It must differ from that of the page's other figures.
        title: Its heading.
        caption: The text below it.
        size_inches: Its width and height.
        draw: A function that draws on the matplotlib figure that it is given.
        folded: Whether the page shows only its title until that is clicked.

    Example:
        >>> figure = Figure("trend", "Trend", "By step.", (6, 3), lambda canvas: canvas.subplots().plot([1, 3, 2]))
    """

    name: str
    title: str
    caption: str
    size_inches: tuple[float, float]
    draw: Callable[["Canvas"], None]
    folded: bool = False


@dataclass(frozen=True)
class Browser:
    """The block in which a reader browses prompts and replies. `reply_browser` makes it."""

    caption: str
    content: dict[str, object]
    """The JSON that `assets/browser.js` reads."""


@dataclass(frozen=True)
class Passage:
    """Text for the reader to copy, which is also written as a file called `name`."""

    name: str
    title: str
    text: str


Block = str | Table | Figure | Browser | Passage
"""Anything that a section can hold. A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """A titled part of the page.

    Args:
        title: Its heading.
        blocks: Its paragraphs, tables and figures. A section with none is left out.

    Example:
        >>> section = Section("Notes", ["Each sum was asked once."])
    """

    title: str
    blocks: Sequence[Block]


class Finding(NamedTuple):
    """A result that the page shows at its top.

    Args:
        headline: The result in a few words.
        detail: The figures behind it.

    Example:
        >>> finding = Finding("Most sums are right", "The model has 7 of 10.")
    """

    headline: str
    detail: str


@dataclass(frozen=True)
class Page:
    """A whole report, as a task's `page` function returns it.

    Args:
        title: Its heading.
        subtitle: The line below the heading.
        notices: Warnings that bear on every figure, such as that a run is unfinished.
        findings: Its main results.
        sections: The evidence for them.

    Example:
        >>> def page(runs):
        ...     return Page("Sums", "", notices(runs), [], [usage_section(runs)])
    """

    title: str
    subtitle: str
    notices: Sequence[str]
    findings: Sequence[Finding]
    sections: Sequence[Section]

    def blocks(self) -> Iterator[Block]:
        """Yield the blocks of all sections, in order."""
        for section in self.sections:
            yield from section.blocks


def columns(*names: str, group: str = "") -> list[Column]:
    """Return the headers for a table's columns, under the upper header `group` if one is given.

    Example:
        >>> headers = [*columns("Model"), *columns("Prompt", "Output", group="Tokens")]
    """
    return [Column(name, group) for name in names]


def count(number: int | None) -> Value:
    """Return a cell for a whole number, or a dash for None.

    Example:
        >>> count(12000).text
        '12,000'
    """
    if number is None:
        return BLANK
    return Value(f"{number:,}", number)


def decimal(number: float | None, places: int = 2) -> Value:
    """Return a cell for a number that is shown to `places` decimal places, or a dash for None.

    Example:
        >>> decimal(2 / 3).text
        '0.67'
    """
    if number is None:
        return BLANK
    return Value(f"{number:.{places}f}", number)


def percent(part: int, whole: int) -> Value:
    """Return a cell for `part` as a percentage of `whole`, or a dash if `whole` is 0.

    It shows 0% and 100% only when they are exact.

    Example:
        >>> percent(999, 1000).text
        '>99%'
    """
    if not whole:
        return BLANK

    share = part / whole
    text = f"{share:.0%}"
    if text == "0%" and part > 0:
        text = "<1%"
    elif text == "100%" and part < whole:
        text = ">99%"
    return Value(text, share)


def proportion(part: int, whole: int) -> Value:
    """Return a cell for `part` as a share of `whole`, with its 95% Wilson interval, or a dash if `whole` is 0.

    Example:
        >>> proportion(7, 10).note
        '7 of 10'
    """
    if not whole:
        return BLANK
    share = part / whole
    return Value(f"{share:.2f}", share, wilson(share, whole), f"{part:,} of {whole:,}")


def p_value(p: float | None) -> Value:
    """Return a cell for a p-value, or a dash for None."""
    if p is None:
        return BLANK
    if p < 0.001:
        return Value("<0.001", p)
    return Value(f"{p:.3f}", p)
