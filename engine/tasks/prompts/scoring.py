"""The study behind `--gold` and `--extract`: it reads each reply's answer, and compares it with the right ones."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...errors import UsageError
from ...parsing.markup import boxed_texts
from ...patterns import PatternTimeoutError, bounded_pattern
from ...reply import Reply
from ...study import ONE_REPLY, Completer, Item, Row
from ...tables.cells import text_of
from ...tables.records import normalize_name
from .comparing import is_right
from .reading import answer_by_pattern, answer_without_pattern, matched_answer

_FINAL_LINE = re.compile(r"(?<!\S)####[ \t]*([^#\n]+)\Z")
"""The last line of a GSM8K solution, such as "#### 72"."""


@dataclass(frozen=True)
class Scoring:
    """How the replies to a table are scored.

    Attributes:
        gold: The name of the column of right answers.
        pattern: The user's regular expression that finds the answer in a reply.
    """

    gold: str | None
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
        cell = None
        if self.gold:
            cell = cells.get(normalize_name(self.gold))
        if not isinstance(cell, list):
            cell = [cell]
        accepted = [self._answer_in(text_of(each).strip()) for each in cell]
        accepted = [answer for answer in accepted if answer]
        return {"gold": _shown(accepted), "accepted": accepted, "extract": self.pattern}

    def _answer_in(self, gold: str) -> str:
        """Return the answer in a cell. A cell of several lines is a worked solution, which the pattern reads."""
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
    """Return the answer that a solution marks as its result, as GSM8K's and MATH's do."""
    final_line = _FINAL_LINE.search(gold)
    if final_line:
        return final_line[1].strip()
    boxed = boxed_texts(gold)
    if boxed:
        return boxed[-1]
    return None


def _shown(accepted: Sequence[str]) -> str | None:
    return " | ".join(accepted) or None


def _predicted(item: Item, reply: Reply, accepted: Sequence[str]) -> str | None:
    """Return the answer that the reply states. With no pattern and no right answer, that is the whole reply."""
    question = ""
    if item.request.messages:
        question = item.request.messages[-1].text

    is_cut_off = reply.finish_reason == "length"
    if item.data["extract"]:
        return answer_by_pattern(reply.answer, item.data["extract"], question=question, is_cut_off=is_cut_off)
    if not accepted:
        return reply.answer.strip() or None
    return answer_without_pattern(reply.answer, accepted, question=question, is_cut_off=is_cut_off)


async def _solve(item: Item, model: Completer) -> list[Row]:
    reply = await model.complete(item.request)
    await asyncio.sleep(0)  # Stored replies come at once, so scoring many would leave the loop no turn for a signal.

    # Stored items may hold a whole solution in place of its answer.
    accepted = [_marked_answer(gold) or gold for gold in item.data["accepted"]]
    try:
        predicted = _predicted(item, reply, accepted)
    except PatternTimeoutError:
        predicted = None
        reply = replace(reply, error="The pattern of --extract takes too long on this reply; simplify it.")

    correct = None
    if accepted:
        correct = predicted is not None and any(is_right(predicted, gold) for gold in accepted)
    return [Row(reply, {"gold": _shown(accepted), "predicted": predicted, "correct": correct})]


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
