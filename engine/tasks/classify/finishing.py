"""Turning a model's stored answers into the predictions. This runs whenever the results are derived."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ...reply import normalized
from ...solving import REPLIED, Record
from ...study import SUPPORTING, SupportingRows
from .blend import Answer, Blend
from .labels import read_label


class LabelFinisher:
    """Adds `predicted`, and the columns that go with it, to one job's rows."""

    def __init__(self, draws: Mapping[str, Any], held_out: SupportingRows) -> None:
        """Fit the blend, if the job has one.

        Args:
            draws: What the job recorded about its prompts and its evidence.
            held_out: The stored rows of the held-out examples, each with its item's data.
        """
        self._labels = list(draws["shots"])
        self._label_numbers = {label: number for number, label in enumerate(self._labels)}
        self._probabilities_template = _probabilities_template(self._labels)
        self._was_calibrated = bool(draws.get("calibration"))

        self._blend: Blend | None = None
        self._blend_as_json: str | None = None
        if draws.get("blend"):
            self._blend = self._fit_blend(draws["blend"], held_out)
            counts = _held_out_counts(held_out, draws["blend"]["held_out"])
            self._blend_as_json = json.dumps({"weights": self._blend.weights, "held_out": counts})

    def __call__(self, data: Mapping[str, Any], row: Record) -> Record:
        """Return a stored row with its prediction. `data` is that of the row's item."""
        if row["status"] not in REPLIED:
            return row
        if data.get("copied"):
            return row | {"predicted": data["gold"], "key": None, "text": None, "finish_reason": None}
        if "predicted" in row:  # An older folder stored its rows with their predictions.
            return self._with_model_label(row)
        return row | self._prediction(data, row)

    def prediction_columns(self, data: Mapping[str, Any], probabilities: Sequence[float]) -> Record:
        """Return the columns of an item whose labels have these probabilities."""
        confidence = max(probabilities)
        predicted = self._labels[probabilities.index(confidence)]
        as_json = self._probabilities_template % tuple(probabilities)
        return _predicted_and_correct(data, predicted) | {"confidence": confidence, "probabilities": as_json}

    def _fit_blend(self, record: Mapping[str, Any], held_out: SupportingRows) -> Blend:
        """Fit the blend on the held-out examples for which the model has named a label so far."""
        answers = []
        true_labels = []
        for data, row in held_out:
            if row["status"] in REPLIED and row["model_predicted"] is not None:
                answers.append(self._answer(data, row))
                true_labels.append(self._label_numbers[data[SUPPORTING]])
        return Blend(record, answers, true_labels)

    def _prediction(self, data: Mapping[str, Any], row: Record) -> Record:
        """Return the prediction's columns. Without a blend, the prediction is the model's own label, if it has one."""
        if self._blend:
            probabilities = self._blend.probabilities(self._answer(data, row))
            return self.prediction_columns(data, probabilities.tolist()) | {"blend": self._blend_as_json}

        model_label = row["model_predicted"]
        model_probabilities = normalized(row.get("logprobs"))
        if model_probabilities and model_label is not None:
            return self.prediction_columns(data, model_probabilities)
        return _predicted_and_correct(data, model_label)

    def _answer(self, data: Mapping[str, Any], row: Mapping[str, Any]) -> Answer:
        return Answer(self._label_numbers.get(row["model_predicted"]), row.get("logprobs"), data["evidence"])

    def _with_model_label(self, row: Record) -> Record:
        """Complete a row that was stored with its prediction, but perhaps without the model's own label."""
        if "model_predicted" in row:
            return row
        if self._was_calibrated:
            return row | {"model_predicted": read_label(row["text"], self._labels)}
        return row | {"model_predicted": row["predicted"]}


def _probabilities_template(labels: Sequence[str]) -> str:
    """Return a JSON object with each label as a key, and with a place for its probability that `%` fills in."""
    entries = []
    for label in labels:
        key = json.dumps(label, ensure_ascii=False).replace("%", "%%")
        entries.append(f"{key}: %.6g")
    return "{" + ", ".join(entries) + "}"


def _held_out_counts(held_out: SupportingRows, total: int) -> dict[str, int]:
    """Count the held-out examples that have a reply, that the model got right, that failed, and that still wait."""
    counts = {"replied": 0, "right": 0, "failed": 0}
    for data, row in held_out:
        if row["status"] in REPLIED:
            counts["replied"] += 1
            if row["model_predicted"] == data[SUPPORTING]:
                counts["right"] += 1
        elif row["status"] in ("error", "context_overflow"):
            counts["failed"] += 1
    counts["pending"] = total - counts["replied"] - counts["failed"]
    return counts


def _predicted_and_correct(data: Mapping[str, Any], predicted: str | None) -> Record:
    if data["gold"] is None:
        return {"predicted": predicted, "correct": None}
    return {"predicted": predicted, "correct": predicted == data["gold"]}
