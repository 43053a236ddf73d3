"""The conversation of one instance: training with feedback, the criterion, and the tests."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Answer:
    """What came of one trial."""

    trial: Trial
    turn: int
    """The number of turns before it in its conversation."""
    question: str
    """The user's message, without the introduction."""
    reply: Reply
    predicted: str | None
    """The comparison that was chosen, or None if the reply is unintelligible."""
    feedback: str | None

    @property
    def is_correct(self) -> bool:
        return self.predicted == self.trial.gold


class Conversation:
    """The history of one instance, and the two ways to continue it."""

    def __init__(self, item: Item, model: Completer, *, forced_choice: bool) -> None:
        self._item = item
        self._model = model
        self._forced_choice = forced_choice
        self._wording = Wording.from_item_data(item.data)
        self._history: list[Message] = []
        self._preamble = item.request.messages[0].text
        """What comes before the next question: the introduction, or the feedback on the last answer."""

    async def ask_in_turn(self, trials: Sequence[Trial]) -> list[Answer]:
        """Ask the trials one after another, and add each to the history."""
        answers = []
        for trial in trials:
            # The empty last part marks where a provider's cache can take the conversation up again.
            request = self._request(trial, parts=(self._preamble + self._wording.ask(trial), ""))
            reply = await self._model.complete(request)
            answer = self._read_answer(trial, reply)
            answers.append(answer)

            self._history = [*request.messages, Message("assistant", _history_text(answer.reply))]
            self._preamble = ""
            if answer.feedback:
                self._preamble = f"{answer.feedback}\n"
        return answers

    async def ask_apart(self, trials: Sequence[Trial]) -> list[Answer]:
        """Ask all the trials at once. Each continues the history on its own, and leaves no trace in it."""
        requests = (self._request(trial, parts=(self._preamble, self._wording.ask(trial))) for trial in trials)
        replies = await fork(self._model, requests)
        return [self._read_answer(trial, reply) for trial, reply in zip(trials, replies, strict=True)]

    def _request(self, trial: Trial, parts: tuple[str, str]) -> Request:
        choices = None
        if self._forced_choice:
            choices = trial.comparisons
        return Request([*self._history, Message("user", parts)], **self._item.request.settings, choices=choices)

    def _read_answer(self, trial: Trial, reply: Reply) -> Answer:
        question = self._wording.ask(trial)
        if self._history:
            question = self._preamble + question

        predicted = read_choice(reply.answer, trial.comparisons)
        return Answer(
            trial=trial,
            turn=len(self._history) // 2,
            question=question,
            reply=unusable_if_cut(reply, self._item, predicted),
            predicted=predicted,
            feedback=self._feedback(trial, predicted),
        )

    def _feedback(self, trial: Trial, predicted: str | None) -> str | None:
        if trial.rewarded is None:
            return None
        if predicted == trial.rewarded:
            return self._wording.right
        return self._wording.wrong


def _history_text(reply: Reply) -> str:
    """Return a reply as later turns show it."""
    text = reply.text
    if text and reply.unsplit:
        # This reply was stored together with its reasoning, and the stored turns after it have the spacing from there.
        text = reply.unsplit.rpartition("</think>")[2]
    if not text.strip():
        return _SILENCE
    return text


async def solve(item: Item, model: Completer) -> AsyncIterator[list[Row]]:
    """Run one instance. Yield the rows up to the criterion, and then the rows of the tests.

    The first rows are kept even if the tests fail. Only learners go on to the tests, so losing those instances
    altogether would bias the share that is seen to learn.
    """
    design = Design(**item.data["design"])
    conversation = Conversation(item, model, forced_choice=design.forced_choice)
    probe = conversation.ask_apart
    if design.running_tests:
        probe = conversation.ask_in_turn

    training = await conversation.ask_in_turn(_trials_of(item, "train"))
    criterion = await probe(_trials_of(item, "criterion"))
    learned = _has_learned(criterion or training, design)
    yield [*_rows(training, "train", design, learned), *_rows(criterion, "criterion", design, learned)]

    if learned or design.test_non_learners or item.data["control"]:
        tests = await probe(_trials_of(item, "test"))
        yield _rows(tests, "test", design, learned)


def _trials_of(item: Item, phase: str) -> list[Trial]:
    return [Trial(*fields) for fields in item.data["trials"][phase]]


def _has_learned(answers: Sequence[Answer], design: Design) -> bool:
    """Check that the last answer to every trained pair is right."""
    last_answers = {(answer.trial.direction, answer.trial.sample): answer for answer in answers}
    correct = [answer for answer in last_answers.values() if answer.is_correct]
    return len(correct) == design.pair_count


def _rows(answers: Sequence[Answer], phase: str, design: Design, learned: bool) -> list[Row]:
    rows = []
    for answer in answers:
        trial = answer.trial
        values = {
            "predicted": answer.predicted,
            "correct": answer.is_correct,
            "turn": answer.turn,
            "question": answer.question,
            "feedback": answer.feedback,
            "gold": trial.gold,
            "sample": trial.sample,
            "comparisons": trial.comparisons,
            "direction": trial.direction,
            "phase": phase,
            "relation": design.relation(trial.direction),
            "learned": learned,
        }
        rows.append(Row(answer.reply, values))
    return rows


def _right_answer(item: Item, request: Request) -> str:
    """Return the reply that a plan assumes. It is always right, so the plan counts the tests of every instance."""
    wording = Wording.from_item_data(item.data)
    message = request.messages[-1].text
    for phase in item.data["trials"]:
        for trial in _trials_of(item, phase):
            if message.endswith(wording.ask(trial)):
                return trial.gold
    raise AssertionError("Every request of an instance asks one of its trials.")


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
