"""A scored run's accuracy, by a majority vote over each question's samples, and paired tests between models."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Self

import pyarrow as pa

from ...report.stats import holm, paired_test, wilson
from ...solving import REPLIED
from .comparing import comparable
from .questions import Questions, numbered, ways_to_identify


@dataclass
class Votes:
    """One model's answers to the questions that have a right answer.

    A question is known by the position of its first item. It is scored once all its samples have a reply.

    Attributes:
        model: The model's label.
        content: What the run's questions ask, which only a comparison across runs needs. A run's models share it.
        golds: Each question's right answer.
        is_right: For each scored question, whether its commonest answer is right.
        samples: The number of samples of the scored questions.
        right_samples: How many of those are right.
        unread_samples: How many of those have no answer that could be read.
    """

    model: str
    content: Questions | None = None
    golds: dict[int, Hashable] = field(default_factory=dict)
    is_right: dict[int, bool] = field(default_factory=dict)
    samples: int = 0
    right_samples: int = 0
    unread_samples: int = 0

    @classmethod
    def of(cls, model: str, rows: pa.Table, positions: pa.ChunkedArray, content: Questions | None = None) -> Self:
        """Count the votes in one model's rows, among which each question's samples stand together.

        `positions` has the position of each row's item.
        """
        votes = cls(model, content)
        for _, samples in groupby(_rows_with_gold(rows, positions), lambda row: row["id"]):
            votes._add_question(list(samples))
        return votes

    def as_json(self) -> dict[str, Any]:
        scored = len(self.is_right)
        correct = sum(self.is_right.values())
        figures: dict[str, Any] = {
            "model": self.model,
            "questions": len(self.golds),
            "scored": scored,
            "correct": correct,
            "accuracy": None,
            "interval": None,
            "samples": self.samples,
            "sample_accuracy": None,
            "unintelligible": self.unread_samples,
        }
        if scored:
            figures["accuracy"] = correct / scored
            figures["interval"] = wilson(correct / scored, scored)
            figures["sample_accuracy"] = self.right_samples / self.samples
        return figures

    def _add_question(self, samples: Sequence[Mapping[str, Any]]) -> None:
        """Count one question's samples. A tie goes to the answer that was sampled first."""
        question = samples[0]["position"]
        self.golds[question] = comparable(samples[0]["gold"])
        if not all(row["status"] in REPLIED for row in samples):
            return

        answers = Counter(comparable(row["predicted"]) for row in samples if row["predicted"] is not None)
        right_answers = [comparable(row["predicted"]) for row in samples if row["correct"]]
        self.is_right[question] = False
        if answers:
            [(commonest, _)] = answers.most_common(1)
            self.is_right[question] = commonest in right_answers

        self.samples += len(samples)
        self.right_samples += len(right_answers)
        self.unread_samples += len(samples) - answers.total()


def comparisons(compared: Sequence[tuple[Votes, Votes]]) -> list[dict[str, Any]]:
    """Return McNemar's exact test for each pair, on the questions that both answered, with Holm's adjustment."""
    pairs: list[dict[str, Any]] = []
    for first, second in compared:
        gains = _gains(first, second)
        if not gains:
            continue
        test = paired_test(sorted(gains), [1] * len(gains))
        counts = {"questions": len(gains), "only_first": gains.count(1), "only_second": gains.count(-1)}
        pairs.append({"first": first.model, "second": second.model, **counts, **test._asdict()})

    adjusted = holm([pair["p_value"] for pair in pairs])
    for pair, p_value in zip(pairs, adjusted, strict=True):
        pair["p_value"] = p_value
    return pairs


def _rows_with_gold(rows: pa.Table, positions: pa.ChunkedArray) -> Iterator[dict[str, Any]]:
    """Yield the rows that have a right answer, each with its position."""
    rows = rows.select(["id", "status", "gold", "predicted", "correct"])
    rows = rows.append_column("position", positions)
    for batch in rows.to_batches():
        for row in batch.to_pylist():
            if row["gold"] is not None:
                yield row


def _gains(first: Votes, second: Votes) -> list[int]:
    """Return, for each question that both answered, 1 if only the first is right, -1 if only the second is, or 0."""
    gains = []
    for first_position, second_position in _shared_questions(first, second):
        first_is_right = first.is_right.get(first_position)
        second_is_right = second.is_right.get(second_position)
        if first_is_right is None or second_is_right is None:
            continue
        if first_is_right == second_is_right:
            gains.append(0)
        elif first_is_right:
            gains.append(1)
        else:
            gains.append(-1)
    return gains


def _shared_questions(first: Votes, second: Votes) -> list[tuple[int, int]]:
    """Return the positions in each run of every question that has the same content and right answer in both."""
    if first.content is None or second.content is None or first.content is second.content:
        return list(zip(first.golds, second.golds, strict=True))  # In one run, all ask the same rows in order.

    best_pairing: list[tuple[int, int]] = []
    for first_hashes, second_hashes in ways_to_identify(first.content, second.content):
        first_positions = _positions_by_content(first, first_hashes)
        second_positions = _positions_by_content(second, second_hashes)
        pairing = [(first_positions[key], second_positions[key]) for key in first_positions if key in second_positions]
        if len(pairing) > len(best_pairing):
            best_pairing = pairing
        if len(best_pairing) == min(len(first_positions), len(second_positions)):
            break
    return best_pairing


def _positions_by_content(votes: Votes, hashes: Sequence[int]) -> dict[Hashable, int]:
    """Return each question's position, by a key that is made of its content's hash and its right answer."""
    keys = [(hashes[position], gold) for position, gold in votes.golds.items()]
    return dict(zip(numbered(keys), votes.golds, strict=True))
