"""Scoring one's own benchmark: the answer that a reply commits to, against a column of right ones."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...errors import UsageError
from ...patterns import PatternTimeoutError, bounded_pattern
from ...request import Reply
from ...study import ONE_REPLY, Completer, Item, Row
from ...tables.cells import text_of
from ...tables.records import folded
from .comparing import comparable
from .reading import answer_by_pattern, answer_without_pattern, matched_answer
from .verdicts import last_boxed

_FINAL_LINE = re.compile(r"(?<!\S)####[ \t]*([^#\n]+)\Z")
"""As GSM8K ends its solutions."""


@dataclass(frozen=True)
class Scoring:
    gold: str | None
    """The column of right answers."""
    pattern: str | None

    def __post_init__(self) -> None:
        try:
            bounded_pattern(self.pattern or "")
        except ValueError as error:
            raise UsageError(f"--extract is not a regular expression that can be used ({error}).") from None

    def data(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return the data of a row's items. A cell that is a list has several right answers.

        Raises:
            ValueError: The cell is a worked solution in which no answer is found.
        """
        cell = cells.get(folded(self.gold)) if self.gold else None
        if not isinstance(cell, list):
            cell = [cell]
        accepted = [self._answer_in(text_of(each).strip()) for each in cell]
        accepted = [answer for answer in accepted if answer]
        return {"gold": _shown(accepted), "accepted": accepted, "extract": self.pattern}

    def _answer_in(self, gold: str) -> str:
        """One of several lines is a worked solution."""
        marked = _marked_answer(gold)
        if marked or "\n" not in gold or not self.pattern:
            return marked or gold
        try:
            found = [matched_answer(match) for match in bounded_pattern(self.pattern).matches(gold)]
        except PatternTimeoutError as error:
            raise ValueError(f"{self.gold!r} has several lines, and {error}; give the bare answer") from None
        for answer in reversed(found):
            if answer:
                return answer
        raise ValueError(
            f"{self.gold!r} has several lines, and --extract finds no answer in them; give the bare answer"
        )


def _marked_answer(gold: str) -> str | None:
    """The answer that a solution marks as its result, as GSM8K's and MATH's do."""
    final_line = _FINAL_LINE.search(gold)
    if final_line:
        return final_line[1].strip()
    return last_boxed(gold)


def _shown(accepted: Sequence[str]) -> str | None:
    return " | ".join(accepted) or None


def _predicted(reply: Reply, pattern: str | None, accepted: Sequence[str]) -> str | None:
    if pattern:
        return answer_by_pattern(reply.answer, pattern)
    if not accepted:
        return reply.answer.strip() or None
    return answer_without_pattern(reply.answer, accepted, is_cut_off=reply.finish_reason == "length")


async def _solve(item: Item, model: Completer) -> list[Row]:
    reply = await model.complete(item.request)
    await asyncio.sleep(0)  # Stored replies come at once, so scoring many would leave the loop no turn for a signal.
    accepted = [_marked_answer(gold) or gold for gold in item.data["accepted"]]  # Format 2 stored some unread.
    try:
        predicted = _predicted(reply, item.data["extract"], accepted)
    except PatternTimeoutError:
        predicted = None
        reply = replace(reply, error="The pattern of --extract takes too long on this reply; simplify it.")
    is_right = None
    if accepted:
        is_right = predicted is not None and comparable(predicted) in map(comparable, accepted)
    return [Row(reply, {"gold": _shown(accepted), "predicted": predicted, "correct": is_right})]


SCORED = replace(
    ONE_REPLY,
    solve=_solve,
    columns=[
        *ONE_REPLY.columns,
        pa.field("gold", pa.string()),
        pa.field("predicted", pa.string()),
        pa.field("correct", pa.bool_()),
    ],
)
