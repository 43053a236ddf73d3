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

from ..engine.events import (
    BackendReady,
    BackendStarting,
    Event,
    JobEnded,
    JobStarted,
    Listener,
    Routed,
)
from ..engine.plan import Quote
from ..engine.wording import printable
from .plans import budget_warnings, route_cost
from .tally import IsCorrect, Tally
from .terminal import say, stderr

log = logging.getLogger(__name__)

LINE_SECONDS = 10
"""The time between plain lines of progress."""


class Display:
    """Shows every job that is under way. Use it as a context manager."""

    def __init__(self) -> None:
        self._tallies: list[Tally] = []
        self._loading: Tally | None = None
        self._view = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._view.close()

    def listener(self, heading: str, is_correct: IsCorrect) -> Listener:
        """Return a listener for jobs that run one after another. `heading` goes before each model's name."""
        tally = Tally(0)

        def listen(event: Event) -> None:
            nonlocal tally
            tally.update(event)
            match event:
                case JobStarted(model, total_items):
                    tally = Tally(total_items, is_correct, heading + model)
                    self._tallies.append(tally)
                    self._redraw()
                case Routed(quote, budget_left_usd):
                    _announce_route(tally.title, quote, budget_left_usd)
                case BackendStarting(loads_weights=True):
                    self._loading = tally
                    self._redraw()
                    say(f"Loading the model {tally.title.removeprefix(heading)}.")
                case BackendReady() if self._loading is tally:
                    self._loading = None
                    self._redraw()
                case JobEnded():
                    self._end(tally)

        return listen

    def _end(self, tally: Tally) -> None:
        self._tallies.remove(tally)
        if self._loading is tally:
            self._loading = None
        self._redraw()

        say(_counts_line(tally))
        if tally.sharing_fell_short:
            _warn_of_poor_sharing(tally)

    def _redraw(self) -> None:
        """Show the current jobs. Nothing is shown while weights load, since libraries then draw their own bars."""
        self._view.close()
        if not self._tallies or self._loading:
            return

        tallies = list(self._tallies)
        if stderr.is_terminal and not stderr.is_dumb_terminal:
            self._view.enter_context(_live_bars(tallies))
        else:
            self._view.enter_context(_plain_lines(tallies))


@contextmanager
def _live_bars(tallies: Sequence[Tally]) -> Iterator[None]:
    spinner = Spinner("dots")

    def render() -> RenderableType:
        return Group(*[_bar(tally, spinner) for tally in tallies])

    with Live(console=stderr, get_renderable=render, refresh_per_second=4, transient=True):
        yield


def _bar(tally: Tally, spinner: Spinner) -> RenderableType:
    """Return one job's title, its bar, and the lines of figures below that."""
    row = Table.grid(padding=(0, 1), expand=True)
    for ratio in (None, 1, None, None):  # The bar takes all the room that is left.
        row.add_column(ratio=ratio, no_wrap=True)
    row.add_row(spinner, ProgressBar(tally.total, tally.done), f"{tally.done:,}/{tally.total:,}", tally.time_left())

    parts: list[RenderableType] = [Text(printable(tally.title), style="bold"), row]
    for phrases in (tally.figures(), tally.billing()):
        if phrases:
            parts.append(Text("  " + " · ".join(phrases), style="dim"))
    return Group(*parts)


@contextmanager
def _plain_lines(tallies: Sequence[Tally]) -> Iterator[None]:
    """Print a line for each job at intervals. A wait for batches can last a day, so its line is not repeated."""
    ended = threading.Event()

    def report() -> None:
        previous: dict[Tally, str] = {}
        while not ended.wait(LINE_SECONDS):
            for tally in tallies:
                line = f"{_counts_line(tally)}, {tally.time_left()}"
                if line != previous.get(tally) or not tally.waits_for_batches:
                    say(line)
                previous[tally] = line

    thread = threading.Thread(target=report, name="fanshot-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _counts_line(tally: Tally) -> str:
    phrases = [f"{tally.done:,}/{tally.total:,} done", *tally.figures(), *tally.billing()]
    return f"{tally.title}: {', '.join(phrases)}"


def _announce_route(title: str, quote: Quote, budget_left_usd: float | None) -> None:
    cost = route_cost(quote.chosen)
    if quote.tokens_estimated and quote.chosen.low_usd:
        cost += ", from estimated tokens"
    say(f"{title}: Taking the {quote.route} route, {quote.reason}. Expected cost: {cost}.")

    for warning in budget_warnings([quote], budget_left_usd):
        log.warning(warning)


def _warn_of_poor_sharing(tally: Tally) -> None:
    advice = "the model may not support prefix caching, or its cache may be too small"
    if tally.spent:
        advice = "the bill is above the plan's, and another --route may be cheaper"
    log.warning(
        "Only %.0f%% of prompt tokens came from the cache, where %.0f%% or more should have; %s.",
        100 * tally.cached_tokens / tally.prompt_tokens,
        100 * tally.shareable_tokens / tally.prompt_tokens,
        advice,
    )
