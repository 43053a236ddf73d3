"""Accuracy by cell. What was not answered is kept apart from what was answered wrongly."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import pyarrow as pa

from ...engine.report.groups import grouped
from ...engine.solving import REPLIED

_AXES = ("model", "language", "encoding", "prompt", "template", "shots", "seed")


@dataclass(frozen=True)
class Cell:
    model: str
    language: str
    encoding: str
    prompt: str
    template: str | None
    shots: int
    seed: int | None
    strings: int
    answered: int
    correct: int
    unintelligible: int
    """Answered with no readable label. These count as wrong."""
    cut_off: int
    """Reasoning that reached the token limit. Its last digit is still read as the answer."""
    accuracy: float | None
    """Of the answered strings."""


def score_cells(results: pa.Table) -> list[Cell]:
    rows = results.select([*_AXES, "status", "predicted", "correct", "finish_reason"]).to_pylist()
    return list(map(_score, grouped(rows, itemgetter(*_AXES)).values()))


def _score(rows: list[dict[str, Any]]) -> Cell:
    answered = [row for row in rows if row["status"] in REPLIED]
    correct = sum(row["correct"] for row in answered)
    return Cell(
        **{axis: rows[0][axis] for axis in _AXES},
        strings=len(rows),
        answered=len(answered),
        correct=correct,
        unintelligible=sum(row["predicted"] is None for row in answered),
        cut_off=sum(row["prompt"] == "reasoning" and row["finish_reason"] == "length" for row in answered),
        accuracy=correct / len(answered) if answered else None,
    )
