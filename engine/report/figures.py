"""Draws a report's figures as SVG and PNG, all in one style. matplotlib is imported only when one is drawn."""

import io
import warnings
from typing import Any, NamedTuple

from ..wording import printable
from .blocks import Figure

# The colours of text, of lesser text, of lines, of backgrounds, and of the band that shows chance.
INK = "#1c2430"
MUTED = "#5d6878"
RULE = "#d9dee6"
WASH = "#f1f4f8"
CHANCE = "#e6eaf0"

_SERIES_COLOURS = ("#2563b8", "#d9730d", "#1a936f", "#b5367f", "#7a54c7", "#1b9bb5", "#8a6a2f", "#c93c3c")
_SERIES_MARKERS = "osD^v<>"
_MAX_LABEL_CHARACTERS = 44
_STYLE: dict[Any, Any] = {
    # Labels come from the user's data, so nothing in them is read as markup.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    # A fixed salt makes the same figure give the same file.
    "svg.hashsalt": "fanshot",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": WASH,
    "legend.frameon": False,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}


class Images(NamedTuple):
    svg: bytes
    png: bytes


def render(figure: Figure) -> Images:
    """Draw a figure once, and return it in both formats."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure as Canvas

    svg = io.BytesIO()
    png = io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        canvas = Canvas(figsize=figure.size_inches, layout="constrained")
        figure.draw(canvas)
        canvas.savefig(svg, format="svg", metadata={"Date": None})
        # Laying out is most of the work, and saving the SVG has done it.
        canvas.set_layout_engine(None)
        canvas.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    return Images(svg.getvalue(), png.getvalue())


def series_style(number: int) -> dict[str, Any]:
    """Return matplotlib's keywords for the colour and the marker of the series with this number."""
    colour = _SERIES_COLOURS[number % len(_SERIES_COLOURS)]
    marker = _SERIES_MARKERS[number % len(_SERIES_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 4.5}


def label(text: str) -> str:
    """Return text that fits in a figure. A long text loses its middle."""
    text = printable(text)
    if len(text) <= _MAX_LABEL_CHARACTERS:
        return text
    half = _MAX_LABEL_CHARACTERS // 2
    return f"{text[: half - 1]}…{text[-half:]}"
