"""Counting one job's progress from the engine's events, and putting it into words."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..engine.events import BackendReady, BatchesChecked, Event, ItemDone, Paused, Quiet, Replied, Spent
from ..engine.reply import Reply
from ..engine.solving import REPLIED
from ..engine.wording import counted, dollars

IsCorrect = Callable[[Mapping[str, Any]], bool | None]
"""Says whether a row is right, or returns None for one that is not scored."""

_MAX_BLOCK_TOKENS = 128
"""Caches share whole blocks, so up to this many tokens of any prefix are computed again."""
_MIN_HOSTED_REPLIES = 20
"""A hosted model's cache is not judged on fewer replies, since they may all be warm-ups."""
_MIN_SHAREABLE_TOKENS = 2000
"""No cache is judged on fewer tokens that it could have served."""
_FLOWING_SECONDS = 2
"""While replies come this often, only some calls are held back, and the display shows the time left."""


@dataclass(eq=False)
class Tally:
    """One job's progress."""

    total: int
    """The number of items."""
    is_correct: IsCorrect = lambda row: None
    title: str = ""

    # These count stored items too.
    done: int = 0
    unanswered: int = 0
    unusable: int = 0
    scored: int = 0
    correct: int = 0
    spent: Spent | None = None
    batches: BatchesChecked | None = None

    # These cover only what this command asked.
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
                self._count_reply(reply, shareable_tokens)
            case ItemDone(rows, was_stored):
                self._count_item(rows, was_stored)

    def _count_reply(self, reply: Reply, shareable_tokens: int) -> None:
        self.replied_at = time.monotonic()
        self.replies += 1
        self.prompt_tokens += reply.prompt_tokens or 0
        self.output_tokens += reply.output_tokens or 0
        if reply.cached_tokens is not None:
            self.cached_tokens += reply.cached_tokens
            self.shareable_tokens += max(0, shareable_tokens - _MAX_BLOCK_TOKENS)

    def _count_item(self, rows: Sequence[Mapping[str, Any]], was_stored: bool) -> None:
        statuses = [row["status"] for row in rows]
        self.done += 1
        self.unusable += statuses.count("unusable")
        if not all(status in REPLIED for status in statuses):
            self.unanswered += 1
        elif not was_stored:
            self.answered_items += 1
            self.answered_rows += len(rows)

        if not rows:
            return
        is_correct = self.is_correct(rows[0])
        if is_correct is not None:
            self.scored += 1
        if is_correct:
            self.correct += 1

    @property
    def sharing_fell_short(self) -> bool:
        """Whether the backend's cache did far worse than the plan, by more than its block size explains."""
        if self.spent and self.replies < _MIN_HOSTED_REPLIES:
            return False
        could_share_much = self.shareable_tokens > max(_MIN_SHAREABLE_TOKENS, self.prompt_tokens / 4)
        return could_share_much and self.cached_tokens < self.shareable_tokens / 2

    @property
    def waits_for_batches(self) -> bool:
        return bool(self.batches and self.batches.batches)

    @property
    def is_paused(self) -> bool:
        now = time.monotonic()
        has_fresh_reply = (self.replied_at or 0) > max(self.paused_at, now - _FLOWING_SECONDS)
        return now < self.paused_until and not has_fresh_reply

    def time_left(self) -> str:
        """Return the estimated time left, or else what the job is waiting for."""
        if self.is_paused:
            return f"waiting {_clock(self.paused_until - time.monotonic())} {self.pause_reason}"
        if self.quiet_seconds:
            return f"no reply for {_clock(self.quiet_seconds)}"
        if self.waits_for_batches:
            return "waiting"
        if not (self._working_seconds and self.answered_items and self.ready_at):
            return "working"

        # Conversations run side by side, so the turns of unfinished ones count as work done too.
        replies_per_row = max(1, self.replies / max(1, self.answered_rows))
        seconds_per_item = self._working_seconds / (self.answered_items * replies_per_row)
        items_to_ask = self.answered_items + self.total - self.done
        elapsed_seconds = time.monotonic() - self.ready_at
        return f"{_clock(seconds_per_item * items_to_ask - elapsed_seconds)} left"

    def figures(self) -> list[str]:
        """Return a phrase for each figure that is known: speed, prefix hits, accuracy and failures."""
        figures = []
        if self.replies > self.total:
            figures.append(f"{self.replies:,} replies")
        if self._working_seconds and self.prompt_tokens and not self.batches:
            figures.append(f"{(self.prompt_tokens + self.output_tokens) / self._working_seconds:,.0f} tokens/s")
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
        """Return phrases for a hosted model's spending and open batches."""
        phrases = []
        if self.spent and self.spent.budget_usd is not None:
            phrases.append(f"spent {dollars(self.spent.usd)} of {dollars(self.spent.budget_usd)}")
        elif self.spent and self.spent.usd:
            phrases.append(f"spent {dollars(self.spent.usd)}")

        checked = self.batches
        if checked and checked.batches:
            batches = counted(checked.batches, "batch", "batches")
            phrases.append(f"{batches} open at {checked.done:,}/{checked.requests:,}")
            if checked.unsent:
                phrases.append(f"{checked.unsent:,} unsent")
        return phrases

    @property
    def _working_seconds(self) -> float:
        """The time from the model being ready to its latest reply.

        It does not run on to the present, since replies come in bursts and the rates would sag between them.
        """
        if self.replied_at and self.ready_at:
            return self.replied_at - self.ready_at
        return 0.0


def _clock(seconds: float) -> str:
    """Return a duration as H:MM:SS, and never less than a second."""
    minutes, rest = divmod(max(1, round(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
