"""Rows gathered into trials, and how a set of trials is scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.report.groups import grouped
from ...engine.report.stats import poisson_binomial_tail, wilson
from ...engine.solving import REPLIED
from ..templates import DEFAULT
from .prompts import MOST_HINTS
from .selection import Kind


class Setting(NamedTuple):
    prompt: str
    hint: str
    context: str
    template: str

    @property
    def wording(self) -> str:
        return f"{self.prompt}, {'no' if self.hint == 'none' else self.hint} hint" + (
            "" if self.template == DEFAULT else f", {self.template}"
        )


class Trial(NamedTuple):
    """One puzzle in one setting, with the first reply to it."""

    model: str
    kind: Kind
    setting: Setting
    puzzle: str
    offered: Sequence[str]
    status: str
    predicted: str | None
    correct: bool | None
    chosen: str | None
    unreadable: str | None
    hints_needed: int | None
    later_replies: int

    @property
    def ended(self) -> bool:
        """Whether its dialogue, if it has one, has reached the right answer or used up the hints."""
        return self.hints_needed is not None or self.later_replies >= MOST_HINTS

    @property
    def later_tries(self) -> int:
        """How many more tries the model was allowed after its first. A dialogue that broke off allowed fewer."""
        if self.ended:
            return MOST_HINTS
        return self.later_replies


_AS_STORED = Trial._fields[3:-2]


@dataclass(frozen=True)
class Score:
    asked: int
    answered: int
    correct: int
    unreadable: int
    """Among the answered, and counted as wrong."""
    chance: float

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        replies = answered(trials)
        correct, unreadable = sum(bool(t.correct) for t in replies), sum(t.predicted is None for t in replies)
        return cls(len(trials), len(replies), correct, unreadable, fmean(1 / len(t.offered) for t in replies or trials))

    @property
    def complete(self) -> bool:
        return self.answered == self.asked

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.answered if self.answered else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson(self.correct / self.answered, self.answered) if self.answered else None


def read_trials(rows: pa.Table, model: str | None = None) -> list[Trial]:
    """`model` replaces the rows' label. A judge's rows, and a conversation's later turns, are no trials."""
    names = ["model", "id", "hints_needed", *Kind._fields, *Setting._fields, *_AS_STORED]
    solved = rows.filter(pc.field("gold").is_valid()).select(names).to_pylist()
    for row in solved:
        row["template"] = row["template"] or DEFAULT
    return [
        Trial(
            model or turns[0]["model"],
            Kind(*(turns[0][name] for name in Kind._fields)),
            Setting(*(turns[0][name] for name in Setting._fields)),
            **{name: turns[0][name] for name in _AS_STORED},
            hints_needed=next((turn["hints_needed"] for turn in turns if turn["hints_needed"] is not None), None),
            later_replies=sum(turn["status"] in REPLIED for turn in turns[1:]),
        )
        for turns in grouped(solved, lambda row: (row["model"], row["id"])).values()
    ]


def answered(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.status in REPLIED]


def p_against_chance(trials: Sequence[Trial]) -> float:
    """The probability that guessing gets at least as many of these right. Each must be a different puzzle."""
    replies = answered(trials)
    return poisson_binomial_tail(sum(bool(t.correct) for t in replies), (1 / len(t.offered) for t in replies))
