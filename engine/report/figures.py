"""A figure as SVG and PNG, in one style. matplotlib is imported only when one is drawn."""

import io
import warnings
from typing import Any, NamedTuple

from ..wording import printable
from .blocks import Figure

INK, MUTED, RULE, WASH = "#1c2430", "#5d6878", "#d9dee6", "#f1f4f8"
CHANCE = "#e6eaf0"
_COLOURS = ("#2563b8", "#d9730d", "#1a936f", "#b5367f", "#7a54c7", "#1b9bb5", "#8a6a2f", "#c93c3c")
_MARKERS = "osD^v<>"
_LONGEST_LABEL = 44
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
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
    from matplotlib import rc_context
    from matplotlib.figure import Figure as Canvas

    svg, png = io.BytesIO(), io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        canvas = Canvas(figsize=figure.size_inches, layout="constrained")
        figure.draw(canvas)
        canvas.savefig(svg, format="svg", metadata={"Date": None})
        canvas.set_layout_engine(None)  # Laying out is most of the work, and is done now.
        canvas.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    return Images(svg.getvalue(), png.getvalue())


def series_style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": _MARKERS[number % len(_MARKERS)], "markersize": 4.5}


def label(text: str) -> str:
    """Text that fits a figure: a long one loses its middle."""
    text, half = printable(text), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
