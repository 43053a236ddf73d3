"""One model's progress, kept up to date from the engine's events."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..engine.events import BackendReady, BatchesChecked, Event, ItemDone, Replied, Spent
from ..engine.solving import REPLIED
from ..engine.wording import counted, dollars

Score = Callable[[Mapping[str, Any]], bool | None]
_LARGEST_BLOCK_TOKENS = 128
"""Caches share whole blocks, so up to this much of any prefix is computed again."""
_FEWEST_HOSTED_REPLIES = 20
"""Fewer may all be warm-ups."""


@dataclass(eq=False)
class Tally:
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

    def update(self, event: Event) -> None:
        match event:
            case BackendReady():
                self.ready_at = time.monotonic()
            case Spent():
                self.spent = event
            case BatchesChecked():
                self.batches = event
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

    def time_left(self) -> str:
        if self.waits_for_batches:
            return "waiting"
        if not (self._seconds and self.answered_items and self.ready_at):
            return "working"
        # Conversations run side by side, so the turns of unfinished ones count too.
        items_worth = self.answered_items * max(1, self.replies / max(1, self.answered_rows))
        expected = self._seconds / items_worth * (self.answered_items + self.total - self.done)
        minutes, seconds = divmod(max(1, round(expected - (time.monotonic() - self.ready_at))), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02} left"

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
