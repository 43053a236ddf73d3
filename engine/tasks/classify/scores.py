"""Accuracy, F1 and the confusion matrix, over the inputs that have a gold label.

They come from counts and not from scikit-learn, which would add seconds to every `fanshot status`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from ...report.groups import counts
from ...report.runs import ModelRun
from ...report.stats import wilson
from ...solving import REPLIED

_SCORED_COLUMNS = ["status", "gold", "predicted", "in_prefix"]


class ClassScore(NamedTuple):
    """One class's counts of rows: those predicted rightly, those predicted as it, and those that truly are it."""

    label: str
    right: int
    predicted: int
    gold: int

    @property
    def f1(self) -> float | None:
        if not self.predicted and not self.gold:
            return None
        return 2 * self.right / (self.predicted + self.gold)


@dataclass(frozen=True)
class Scores:
    """The counts from which one column of predictions is scored. A prediction of None is a reply with no label.

    Attributes:
        labels: The classes' names.
        predictions: The answered rows, counted by their predicted label.
        confusion: The scored rows, counted by their gold label and their predicted label.
        in_prefix: The answered rows that have a gold label but are not scored, because the prefix gives it away.
        unanswered: The rows with no reply.
    """

    labels: Sequence[str]
    predictions: Counter[str | None]
    confusion: Counter[tuple[str, str | None]]
    in_prefix: int
    unanswered: int

    @classmethod
    def of(cls, rows: pa.Table, labels: Sequence[str]) -> Self:
        """Score the column `predicted` of one model's rows."""
        rows = rows.select(_SCORED_COLUMNS)
        answered = rows.filter(pc.field("status").isin(REPLIED))
        scored = scored_rows(rows)

        cells = scored.group_by(["gold", "predicted"], use_threads=False).aggregate([([], "count_all")])
        confusion = Counter({(cell["gold"], cell["predicted"]): cell["count_all"] for cell in cells.to_pylist()})
        return cls(
            labels=labels,
            predictions=counts(answered["predicted"]),
            confusion=confusion,
            in_prefix=len(answered["gold"].drop_null()) - len(scored),
            unanswered=len(rows) - len(answered),
        )

    @property
    def scored(self) -> int:
        return self.confusion.total()

    @property
    def correct(self) -> int:
        return sum(score.right for score in self.classes)

    @cached_property
    def classes(self) -> list[ClassScore]:
        gold_counts = Counter[str]()
        predicted_counts = Counter[str | None]()
        for (gold, predicted), rows in self.confusion.items():
            gold_counts[gold] += rows
            predicted_counts[predicted] += rows
        return [
            ClassScore(label, self.confusion[label, label], predicted_counts[label], gold_counts[label])
            for label in self.labels
        ]

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur in the gold labels or in the predictions."""
        return fmean(score.f1 for score in self.classes if score.f1 is not None)

    @property
    def majority(self) -> ClassScore:
        """The commonest class among the gold labels."""
        return max(self.classes, key=lambda score: score.gold)

    @property
    def majority_accuracy(self) -> float:
        """The accuracy of always answering with the commonest class."""
        return self.majority.gold / self.scored

    def as_json(self) -> dict[str, Any]:
        figures = {
            "predictions": {label: self.predictions[label] for label in self.labels},
            "unintelligible": self.predictions[None],
            "in_prefix": self.in_prefix,
            "scored": self.scored,
            "correct": self.correct,
        }
        if not self.scored:
            return figures | dict.fromkeys(("accuracy", "interval", "macro_f1", "majority_accuracy"))
        accuracy = self.correct / self.scored
        return figures | {
            "accuracy": accuracy,
            "interval": wilson(accuracy, self.scored),
            "macro_f1": self.macro_f1,
            "majority_accuracy": self.majority_accuracy,
        }


@dataclass(frozen=True)
class ScoredModel:
    """One model's rows, scored twice.

    Attributes:
        run: The model's job and rows.
        predicted: The scores of the predictions, which may be a blend's.
        own: The scores of the model's own labels, over the rows that it was asked about.
    """

    run: ModelRun
    predicted: Scores
    own: Scores

    @classmethod
    def of(cls, run: ModelRun) -> Self:
        labels = list(run.job.draws["shots"])
        rows = without_copied_gold(run.rows.select([*_SCORED_COLUMNS, "model_predicted", "copied"]))
        asked = rows.filter(pc.invert(rows["copied"].fill_null(False)))
        own_rows = _with_column(asked, "predicted", asked["model_predicted"])
        return cls(run, Scores.of(rows, labels), Scores.of(own_rows, labels))

    @property
    def labelled_without_model(self) -> int:
        """The number of rows whose reply gave no label, and which the blend's other parts labelled."""
        return self.own.predictions[None] - self.predicted.predictions[None]

    @property
    def copied(self) -> int:
        """The number of rows that were not asked, because the examples have them with their label."""
        return int(pc.sum(self.run.rows["copied"], min_count=0).as_py())


def without_copied_gold(rows: pa.Table) -> pa.Table:
    """Blank the gold label of each row that was copied from an example, so that the row is not scored.

    A row that the prefix shows keeps its label, since those rows are counted apart.
    """
    is_blanked = pc.and_not(rows["copied"], rows["in_prefix"]).fill_null(False)
    return _with_column(rows, "gold", pc.if_else(is_blanked, None, rows["gold"]))


def scored_rows(rows: pa.Table) -> pa.Table:
    """Return the rows that have a reply and a gold label, and that the prefix does not show."""
    return rows.filter(pc.field("status").isin(REPLIED) & pc.field("gold").is_valid() & ~pc.field("in_prefix"))


def _with_column(rows: pa.Table, name: str, column: pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, column)
