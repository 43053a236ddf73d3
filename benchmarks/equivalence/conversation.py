"""One instance: training with feedback, the criterion, and the tests."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from ...engine import Message, Reply, Request
from ...engine.study import Completer, Item, Row, Study, fork, unusable_if_cut
from ..denials import sole_choice
from .design import Design, Trial
from .wording import Wording

_SILENCE = "(no answer)"
"""Stands for an empty reply in the history, since providers refuse an empty message."""


def read_choice(text: str, comparisons: Sequence[str]) -> str | None:
    """Return the only comparison that the reply names, unless the reply denies it or takes it back."""
    return sole_choice(text, comparisons)


class Answer(NamedTuple):
    trial: Trial
    turn: int
    question: str
    reply: Reply
    predicted: str | None
    feedback: str | None

    @property
    def correct(self) -> bool:
        return self.predicted == self.trial.gold


class Conversation:
    def __init__(self, item: Item, model: Completer, *, forced_choice: bool) -> None:
        self._item, self._model, self._forced_choice = item, model, forced_choice
        self._wording = Wording.in_item(item.data)
        self._history: list[Message] = []
        self._lead = item.request.messages[0].text
        """What the next message begins with: the introduction, or feedback."""

    async def take_turns(self, trials: Sequence[Trial]) -> list[Answer]:
        answers = []
        for trial in trials:
            # The mark at the end is where a provider's cache can take the conversation up again.
            request = self._request(trial, self._lead + self._wording.ask(trial), "")
            answers.append(answer := self._answer(trial, await self._model.complete(request)))
            said = _said(answer.reply)
            self._history = [*request.messages, Message("assistant", said if said.strip() else _SILENCE)]
            self._lead = f"{answer.feedback}\n" if answer.feedback else ""
        return answers

    async def fork(self, trials: Sequence[Trial]) -> list[Answer]:
        """Each trial continues the history alone, and leaves no trace in it."""
        requests = (self._request(trial, self._lead, self._wording.ask(trial)) for trial in trials)
        replies = await fork(self._model, requests)
        return list(map(self._answer, trials, replies))

    def _request(self, trial: Trial, *parts: str) -> Request:
        choices = trial.comparisons if self._forced_choice else None
        return Request([*self._history, Message("user", parts)], **self._item.request.settings, choices=choices)

    def _answer(self, trial: Trial, reply: Reply) -> Answer:
        asked = (self._lead if self._history else "") + self._wording.ask(trial)
        predicted = read_choice(reply.answer, trial.comparisons)
        feedback = trial.rewarded and (self._wording.right if predicted == trial.rewarded else self._wording.wrong)
        reply = unusable_if_cut(reply, self._item, predicted)
        return Answer(trial, len(self._history) // 2, asked, reply, predicted, feedback)


def _said(reply: Reply) -> str:
    """A conversation that was begun in format 1 goes on with the spacing that its stored requests had."""
    return reply.unsplit.rpartition("</think>")[2] if reply.unsplit and reply.text else reply.text


async def solve(item: Item, model: Completer) -> AsyncIterator[list[Row]]:
    """In two stages: only learners go on, so losing those whose tests fail would bias who is seen to learn."""
    design = Design(**item.data["design"])
    conversation = Conversation(item, model, forced_choice=design.forced_choice)
    trials = {phase: [Trial(*trial) for trial in listed] for phase, listed in item.data["trials"].items()}
    probe = conversation.take_turns if design.running_tests else conversation.fork

    phases = {"train": await conversation.take_turns(trials["train"])}
    phases["criterion"] = await probe(trials["criterion"])
    latest = {(a.trial.direction, a.trial.sample): a.correct for a in phases["criterion"] or phases["train"]}
    learned = sum(latest.values()) == design.pairs
    yield [_row(answer, phase, design, learned) for phase, answers in phases.items() for answer in answers]
    if learned or design.test_non_learners or item.data["control"]:
        yield [_row(answer, "test", design, learned) for answer in await probe(trials["test"])]


def _row(answer: Answer, phase: str, design: Design, learned: bool) -> Row:
    trial = answer.trial
    return Row(
        answer.reply,
        {
            **{name: getattr(answer, name) for name in ("predicted", "correct", "turn", "question", "feedback")},
            **{name: getattr(trial, name) for name in ("gold", "sample", "comparisons", "direction")},
            "phase": phase,
            "relation": design.relation(trial.direction),
            "learned": learned,
        },
    )


def _right_answer(item: Item, request: Request) -> str:
    """A plan takes every instance to learn, and so to be tested."""
    asked, wording = request.messages[-1].text, Wording.in_item(item.data)
    trials = (Trial(*trial) for listed in item.data["trials"].values() for trial in listed)
    return next(trial.gold for trial in trials if asked.endswith(wording.ask(trial)))


STUDY = Study(
    "equivalence",
    solve,
    columns=[
        pa.field("gold", pa.string()),
        pa.field("predicted", pa.string()),
        pa.field("correct", pa.bool_()),
        pa.field("condition", pa.string()),
        pa.field("control", pa.string()),
        pa.field("instance", pa.int64()),
        pa.field("phase", pa.string()),
        pa.field("relation", pa.string()),
        pa.field("direction", pa.string()),
        pa.field("turn", pa.int64()),
        pa.field("question", pa.string()),
        pa.field("sample", pa.string()),
        pa.field("comparisons", pa.list_(pa.string())),
        pa.field("feedback", pa.string()),
        pa.field("learned", pa.bool_()),
        pa.field("a_distance", pa.float64()),
        pa.field("b_distance", pa.float64()),
        pa.field("c_distance", pa.float64()),
    ],
    placeholder=_right_answer,
    default_settings={"seed": 0},
)
