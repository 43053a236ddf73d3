"""From a model's stored answers to the labels in the results. This runs whenever the results are derived."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ...request import normalized
from ...solving import REPLIED, Record
from ...study import SUPPORTING, SupportingRows
from .blend import Answer, Blend
from .labels import read_label


class LabelFinisher:
    """Adds `predicted` and the columns that go with it to one job's rows."""

    def __init__(self, draws: Mapping[str, Any], held_out: SupportingRows) -> None:
        self._labels = list(draws["shots"])
        self._numbers = {label: number for number, label in enumerate(self._labels)}
        self._json_labels = [json.dumps(label, ensure_ascii=False) for label in self._labels]
        self._was_calibrated = bool(draws.get("calibration"))
        self._blend: Blend | None = None
        if draws.get("blend"):
            self._fit(draws["blend"], held_out)

    def __call__(self, data: Mapping[str, Any], row: Record) -> Record:
        if row["status"] not in REPLIED:
            return row
        if data.get("copied"):
            return row | {"predicted": data["gold"], "key": None, "text": None, "finish_reason": None}
        if "predicted" in row:
            return self._with_own_label(row)
        return row | self._prediction(data, row)

    def columns_for(self, data: Mapping[str, Any], shares: Sequence[float]) -> Record:
        """The columns of an item whose labels have these probabilities."""
        confidence = max(shares)
        entries = [f"{label}: {share:.6g}" for label, share in zip(self._json_labels, shares, strict=True)]
        columns = _verdict(data, self._labels[shares.index(confidence)])
        return columns | {"confidence": confidence, "probabilities": "{" + ", ".join(entries) + "}"}

    def _fit(self, record: Mapping[str, Any], held_out: SupportingRows) -> None:
        """A held-out example that has failed, or has no reply yet, is left out until it has one."""
        replied = [(data, row) for data, row in held_out if row["status"] in REPLIED]
        answers = []
        truth = []
        for data, row in replied:
            if row["model_predicted"] is not None:
                answers.append(self._answer(data, row))
                truth.append(self._numbers[data[SUPPORTING]])
        self._blend = Blend(record, answers, truth)
        right = sum(row["model_predicted"] == data[SUPPORTING] for data, row in replied)
        failed = sum(row["status"] in ("error", "context_overflow") for _, row in held_out)
        counts = {"replied": len(replied), "right": right, "failed": failed}
        counts["pending"] = record["held_out"] - len(replied) - failed
        self._description = json.dumps({"weights": self._blend.weights, "held_out": counts})

    def _prediction(self, data: Mapping[str, Any], row: Record) -> Record:
        """Where the model gave no label, the blend's other parts decide. Without a blend, there is no prediction."""
        if self._blend:
            shares = self._blend.shares(self._answer(data, row))
            return self.columns_for(data, shares.tolist()) | {"blend": self._description}
        own_label = row["model_predicted"]
        own_shares = normalized(row.get("logprobs"))
        if own_shares and own_label is not None:
            return self.columns_for(data, own_shares)
        return _verdict(data, own_label)

    def _answer(self, data: Mapping[str, Any], row: Mapping[str, Any]) -> Answer:
        return Answer(self._numbers.get(row["model_predicted"]), row.get("logprobs"), data["evidence"])

    def _with_own_label(self, row: Record) -> Record:
        """The row has its label already. If an earlier format stored it, it lacks the model's own."""
        if "model_predicted" in row:
            return row
        if self._was_calibrated:
            return row | {"model_predicted": read_label(row["text"], self._labels)}
        return row | {"model_predicted": row["predicted"]}


def _verdict(data: Mapping[str, Any], predicted: str | None) -> Record:
    if data["gold"] is None:
        return {"predicted": predicted, "correct": None}
    return {"predicted": predicted, "correct": predicted == data["gold"]}
