"""Live progress on a terminal, and plain lines anywhere else."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ..engine.events import BackendReady, BackendStarting, Event, JobEnded, JobStarted, Listener, Routed
from ..engine.plan import Quote
from ..engine.wording import printable
from .plans import budget_warnings, cost_of
from .tally import Score, Tally
from .terminal import say, stderr

log = logging.getLogger(__name__)

LINE_SECONDS = 10


class Display:
    """Shows every job that is under way."""

    def __init__(self) -> None:
        self._tallies: list[Tally] = []
        self._loading: Tally | None = None
        self._shown = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._shown.close()

    def listener(self, heading: str, score: Score) -> Listener:
        tally = Tally(0)

        def listen(event: Event) -> None:
            nonlocal tally
            tally.update(event)
            match event:
                case JobStarted(model, total_items):
                    self._tallies.append(tally := Tally(total_items, score, heading + model))
                    self._redraw()
                case Routed(quote, budget_left_usd):
                    _tell_of_route(tally.title, quote, budget_left_usd)
                case BackendStarting(loads_weights=True):
                    self._loading = tally
                    self._redraw()
                    say(f"Loading the model {tally.title.removeprefix(heading)}.")
                case BackendReady() if self._loading is tally:
                    self._loading = None
                    self._redraw()
                case JobEnded():
                    self._tallies.remove(tally)
                    self._loading = None if self._loading is tally else self._loading
                    self._redraw()
                    say(_line(tally, ended=True))
                    _warn_of_poor_sharing(tally)

        return listen

    def _redraw(self) -> None:
        """While weights load, libraries draw their own download bars and logs."""
        self._shown.close()
        if self._tallies and not self._loading:
            view = _bars if stderr.is_terminal and not stderr.is_dumb_terminal else _lines
            self._shown.enter_context(view(list(self._tallies)))


@contextmanager
def _bars(tallies: Sequence[Tally]) -> Iterator[None]:
    spinner = Spinner("dots")

    def render(tally: Tally) -> RenderableType:
        row = Table.grid(padding=(0, 1), expand=True)
        for ratio in (None, 1, None, None):
            row.add_column(ratio=ratio, no_wrap=True)
        row.add_row(spinner, ProgressBar(tally.total, tally.done), f"{tally.done:,}/{tally.total:,}", tally.time_left())
        lines = ("  " + " · ".join(figures) for figures in (tally.figures(), tally.billing()) if figures)
        return Group(Text(printable(tally.title), style="bold"), row, *(Text(line, style="dim") for line in lines))

    with Live(
        console=stderr, get_renderable=lambda: Group(*map(render, tallies)), refresh_per_second=4, transient=True
    ):
        yield


@contextmanager
def _lines(tallies: Sequence[Tally]) -> Iterator[None]:
    ended = threading.Event()

    def report() -> None:
        previous: dict[Tally, str] = {}
        while not ended.wait(LINE_SECONDS):
            for tally in tallies:
                line = _line(tally)
                if line != previous.get(tally) or not tally.waits_for_batches:  # That wait can last a day.
                    say(line)
                previous[tally] = line

    thread = threading.Thread(target=report, name="fanshot-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _line(tally: Tally, *, ended: bool = False) -> str:
    figures = [f"{tally.done:,}/{tally.total:,} done", *tally.figures(), *tally.billing()]
    return f"{tally.title}: " + ", ".join(figures if ended else [*figures, tally.time_left()])


def _tell_of_route(title: str, quote: Quote, budget_left_usd: float | None) -> None:
    rough = ", from estimated tokens" if quote.tokens_estimated and quote.chosen.low_usd else ""
    say(f"{title}: Taking the {quote.route} route, {quote.reason}. Expected cost: {cost_of(quote.chosen)}{rough}.")
    for warning in budget_warnings([quote], budget_left_usd):
        log.warning(warning)


def _warn_of_poor_sharing(tally: Tally) -> None:
    if tally.sharing_fell_short:
        log.warning(
            "Only %.0f%% of prompt tokens came from the cache, where %.0f%% or more should have; %s.",
            100 * tally.cached_tokens / tally.prompt_tokens,
            100 * tally.shareable_tokens / tally.prompt_tokens,
            "the bill is above the plan's, and another --route may be cheaper"
            if tally.spent
            else "the model may not support prefix caching, or its cache may be too small",
        )
