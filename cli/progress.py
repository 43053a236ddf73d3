"""Live progress on a terminal, and plain lines anywhere else."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ..engine.events import (
    BackendReady,
    BackendStarting,
    BatchesChecked,
    Event,
    ItemDone,
    JobEnded,
    JobStarted,
    Listener,
    Paused,
    Quiet,
    Replied,
    Routed,
    Spent,
)
from ..engine.plan import Quote
from ..engine.solving import REPLIED
from ..engine.wording import counted, dollars, printable
from .plans import budget_warnings, cost_of
from .terminal import say, stderr

log = logging.getLogger(__name__)

Score = Callable[[Mapping[str, Any]], bool | None]
_LARGEST_BLOCK_TOKENS = 128
"""Caches share whole blocks, so up to this much of any prefix is computed again."""
_FEWEST_HOSTED_REPLIES = 20
"""Fewer may all be warm-ups."""
_FLOWING_SECONDS = 2
"""While replies come this often, only some calls are held back, and the display shows the time left."""
LINE_SECONDS = 10


@dataclass(eq=False)
class Tally:
    """One job's progress, kept up to date from the engine's events."""

    total: int
    score: Score = lambda row: None
    title: str = ""
    done: int = 0
    unanswered: int = 0
    unusable: int = 0
    scored: int = 0
    correct: int = 0
    spent: Spent | None = None
    batches: BatchesChecked | None = None
    # The rest covers only what this command asked.
    answered_items: int = 0
    answered_rows: int = 0
    replies: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    shareable_tokens: int = 0
    output_tokens: int = 0
    ready_at: float | None = None
    replied_at: float | None = None
    quiet_seconds: float = 0
    paused_at: float = 0
    paused_until: float = 0
    pause_reason: str = ""

    def update(self, event: Event) -> None:
        match event:
            case BackendReady():
                self.ready_at = time.monotonic()
            case Spent():
                self.spent = event
            case BatchesChecked():
                self.batches = event
            case Quiet(seconds):
                self.quiet_seconds = seconds
            case Paused(seconds, reason):
                self.paused_at = time.monotonic()
                self.paused_until = self.paused_at + seconds
                self.pause_reason = reason
            case Replied(reply, shareable_tokens):
                self.replied_at = time.monotonic()
                self.replies += 1
                self.prompt_tokens += reply.prompt_tokens or 0
                self.output_tokens += reply.output_tokens or 0
                if reply.cached_tokens is not None:
                    self.cached_tokens += reply.cached_tokens
                    self.shareable_tokens += max(0, shareable_tokens - _LARGEST_BLOCK_TOKENS)
            case ItemDone(rows, stored):
                answered = all(row["status"] in REPLIED for row in rows)
                self.done += 1
                self.unanswered += not answered
                self.unusable += sum(row["status"] == "unusable" for row in rows)
                if answered and not stored:
                    self.answered_items += 1
                    self.answered_rows += len(rows)
                scores = [score for row in rows[:1] if (score := self.score(row)) is not None]
                self.scored += len(scores)
                self.correct += sum(scores)

    @property
    def sharing_fell_short(self) -> bool:
        """Whether the backend's cache did far worse than the plan, by more than its block size explains."""
        if self.spent and self.replies < _FEWEST_HOSTED_REPLIES:
            return False
        return (
            self.shareable_tokens > max(2000, self.prompt_tokens / 4) and self.cached_tokens < self.shareable_tokens / 2
        )

    @property
    def waits_for_batches(self) -> bool:
        return bool(self.batches and self.batches.batches)

    @property
    def is_paused(self) -> bool:
        now = time.monotonic()
        has_fresh_reply = (self.replied_at or 0) > max(self.paused_at, now - _FLOWING_SECONDS)
        return now < self.paused_until and not has_fresh_reply

    def time_left(self) -> str:
        if self.is_paused:
            return f"waiting {_clock(self.paused_until - time.monotonic())} {self.pause_reason}"
        if self.quiet_seconds:
            return f"no reply for {_clock(self.quiet_seconds)}"
        if self.waits_for_batches:
            return "waiting"
        if not (self._seconds and self.answered_items and self.ready_at):
            return "working"
        # Conversations run side by side, so the turns of unfinished ones count too.
        items_worth = self.answered_items * max(1, self.replies / max(1, self.answered_rows))
        expected = self._seconds / items_worth * (self.answered_items + self.total - self.done)
        return f"{_clock(expected - (time.monotonic() - self.ready_at))} left"

    def figures(self) -> list[str]:
        figures = [f"{self.replies:,} replies"] if self.replies > self.total else []
        if self._seconds and self.prompt_tokens and not self.batches:
            figures.append(f"{(self.prompt_tokens + self.output_tokens) / self._seconds:,.0f} tokens/s")
        if self.prompt_tokens:
            figures.append(f"prefix hits {self.cached_tokens / self.prompt_tokens:.0%}")
        if self.scored:
            figures.append(f"accuracy {self.correct / self.scored:.2f}")
        if self.unusable:
            figures.append(f"{self.unusable:,} unusable")
        if self.unanswered:
            figures.append(f"{self.unanswered:,} not answered")
        return figures

    def billing(self) -> list[str]:
        figures = []
        if (spent := self.spent) and (spent.usd or spent.budget_usd is not None):
            budget = "" if spent.budget_usd is None else f" of {dollars(spent.budget_usd)}"
            figures.append(f"spent {dollars(spent.usd)}{budget}")
        if (state := self.batches) and state.batches:
            figures.append(f"{counted(state.batches, 'batch', 'batches')} open at {state.done:,}/{state.requests:,}")
            figures += [f"{state.unsent:,} unsent"] if state.unsent else []
        return figures

    @property
    def _seconds(self) -> float:
        """From the model being ready to its latest reply. Replies come in bursts, and rates would sag between them."""
        return self.replied_at - self.ready_at if self.replied_at and self.ready_at else 0.0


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


def _clock(seconds: float) -> str:
    minutes, rest = divmod(max(1, round(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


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
