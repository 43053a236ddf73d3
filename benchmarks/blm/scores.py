"""Gathers a run's rows into trials, one for each conversation, and scores sets of trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.report.groups import grouped
from ...engine.report.stats import poisson_binomial_tail, wilson
from ...engine.solving import REPLIED
from ..templates import DEFAULT
from .design import Setting
from .prompts import MAX_DIALOGUE_HINTS
from .puzzle import Kind

_OUTCOME_COLUMNS = ("offered", "status", "predicted", "correct", "chosen", "unreadable", "hints_needed")


@dataclass(frozen=True, slots=True)
class Trial:
    """One puzzle that one model was asked in one setting. The outcome is that of the first reply."""

    model: str
    kind: Kind
    setting: Setting
    puzzle: str
    """The puzzle's name."""
    offered: Sequence[str]
    """The kind of each option."""
    status: str
    predicted: str | None
    """The letter that the reply chose."""
    correct: bool | None
    chosen: str | None
    """The kind of the option that the reply chose."""
    unreadable: str | None
    """Why no letter could be read."""
    hints_needed: int | None
    """In a dialogue, the hints before the right answer. None if it never came."""
    later_replies: int
    """In a dialogue, the replies after the first."""

    @property
    def chance(self) -> float:
        """The probability that a guess is right."""
        return 1 / len(self.offered)

    @property
    def dialogue_ended(self) -> bool:
        """Whether its dialogue reached the right answer or used up the hints."""
        return self.hints_needed is not None or self.later_replies >= MAX_DIALOGUE_HINTS

    @property
    def later_tries(self) -> int:
        """How many more tries the model was allowed after its first. A dialogue that broke off allowed fewer."""
        if self.dialogue_ended:
            return MAX_DIALOGUE_HINTS
        return self.later_replies


@dataclass(frozen=True)
class Score:
    """The counts for a set of trials. A trial with no reply is neither right nor wrong."""

    asked: int
    answered: int
    correct: int
    unreadable: int
    """The answered trials in which no letter could be read. They count as wrong."""
    chance: float
    """The accuracy of guessing, on the answered trials if there are any."""

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        replied = answered(trials)
        return cls(
            asked=len(trials),
            answered=len(replied),
            correct=sum(1 for trial in replied if trial.correct),
            unreadable=sum(1 for trial in replied if trial.predicted is None),
            chance=fmean(trial.chance for trial in replied or trials),
        )

    @property
    def is_complete(self) -> bool:
        return self.answered == self.asked

    @property
    def accuracy(self) -> float:
        """The share of the answered trials that are right. At least one must be answered."""
        return self.correct / self.answered

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% interval."""
        return wilson(self.accuracy, self.answered)


def read_trials(rows: pa.Table, model: str | None = None) -> list[Trial]:
    """Return the trials in a results table. `model`, if given, replaces the rows' own label."""
    # A judge's rows and the answers about the rule have no gold letter.
    puzzle_rows = rows.filter(pc.field("gold").is_valid())
    names = ["model", "id", "puzzle", *Kind._fields, *Setting._fields, *_OUTCOME_COLUMNS]
    conversations = grouped(puzzle_rows.select(names).to_pylist(), lambda row: (row["model"], row["id"]))
    return [_trial(turns, model) for turns in conversations.values()]


def _trial(turns: Sequence[Mapping[str, Any]], model: str | None) -> Trial:
    first, *later_turns = turns
    return Trial(
        model=model or first["model"],
        kind=Kind(first["problem"], first["language"], first["lexical_type"], first["answer_set"]),
        setting=Setting(first["prompt"], first["hint"], first["context"], first["template"] or DEFAULT),
        puzzle=first["puzzle"],
        offered=first["offered"],
        status=first["status"],
        predicted=first["predicted"],
        correct=first["correct"],
        chosen=first["chosen"],
        unreadable=first["unreadable"],
        hints_needed=_hints_needed(turns),
        later_replies=sum(1 for turn in later_turns if turn["status"] in REPLIED),
    )


def _hints_needed(turns: Sequence[Mapping[str, Any]]) -> int | None:
    for turn in turns:
        if turn["hints_needed"] is not None:
            return int(turn["hints_needed"])
    return None


def answered(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that have a first reply, whether or not it is readable."""
    return [trial for trial in trials if trial.status in REPLIED]


def p_against_chance(trials: Sequence[Trial]) -> float:
    """Return the probability that guessing gets at least as many right. Each trial must be a different puzzle."""
    chances = [trial.chance for trial in answered(trials)]
    return poisson_binomial_tail(Score.of(trials).correct, chances)
