"""How well the inputs that have a gold label were labelled."""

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
from .credit import for_scoring, scored_rows, with_own_labels

_SCORED_COLUMNS = ["status", "gold", "predicted", "in_prefix"]


class ClassScore(NamedTuple):
    label: str
    right: int
    predicted: int
    gold: int

    @property
    def f1(self) -> float | None:
        return 2 * self.right / (self.predicted + self.gold) if self.predicted + self.gold else None


@dataclass(frozen=True)
class Scores:
    labels: Sequence[str]
    predictions: Counter[str | None]
    """Counts over all answered rows. None is an unintelligible reply."""
    confusion: Counter[tuple[str, str | None]]
    """Counts over the scored rows, by gold and predicted label."""
    in_prefix: int
    """Answered rows with a gold label that are left out, because the prefix gives their answer away."""
    unanswered: int

    @classmethod
    def of(cls, rows: pa.Table, labels: Sequence[str]) -> Self:
        rows = rows.select(_SCORED_COLUMNS)
        answered, scored = rows.filter(pc.field("status").isin(REPLIED)), scored_rows(rows)
        pairs = scored.group_by(["gold", "predicted"], use_threads=False).aggregate([([], "count_all")]).to_pylist()
        return cls(
            labels,
            counts(answered["predicted"]),
            Counter({(pair["gold"], pair["predicted"]): pair["count_all"] for pair in pairs}),
            len(answered["gold"].drop_null()) - len(scored),
            len(rows) - len(answered),
        )

    @property
    def scored(self) -> int:
        return self.confusion.total()

    @property
    def correct(self) -> int:
        return sum(score.right for score in self.classes)

    @cached_property
    def classes(self) -> list[ClassScore]:
        gold, predicted = Counter[str](), Counter[str | None]()
        for (truth, guess), times in self.confusion.items():
            gold[truth] += times
            predicted[guess] += times
        return [ClassScore(label, self.confusion[label, label], predicted[label], gold[label]) for label in self.labels]

    @property
    def macro_f1(self) -> float:
        """Over the classes that are in the gold labels or the predictions."""
        return fmean(score.f1 for score in self.classes if score.f1 is not None)

    @property
    def majority(self) -> ClassScore:
        return max(self.classes, key=lambda score: score.gold)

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
        return figures | {
            "accuracy": self.correct / self.scored,
            "interval": wilson(self.correct / self.scored, self.scored),
            "macro_f1": self.macro_f1,
            "majority_accuracy": self.majority.gold / self.scored,
        }


def labelled_without_model(predicted: Scores, own: Scores) -> int:
    """Count the rows whose reply gave no label, and which the blend's other parts labelled."""
    return own.predictions[None] - predicted.predictions[None]


def scores_of(model: ModelRun) -> tuple[Scores, Scores]:
    """The scores of the predictions, and those of the model's own labels."""
    labels = list(model.job.draws["shots"])
    rows = for_scoring(model.rows.select([*_SCORED_COLUMNS, "model_predicted", "copied"]))
    return Scores.of(rows, labels), Scores.of(with_own_labels(rows), labels)
