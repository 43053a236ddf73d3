"""Comparing a model, and the blend that it is part of, with the TF-IDF classifiers on the same inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...report.runs import ModelRun
from ...report.stats import SIGNIFICANCE, sign_flip
from .credit import is_blended
from .scores import scored_rows, without_copied_gold
from .study import BASELINES


def baselines(model: ModelRun) -> list[dict[str, Any]]:
    """Return the figures of each baseline that labelled any scored row, as JSON.

    Each has McNemar's exact test against the model's own labels, and against the blend if there is one.
    """
    draws = model.job.draws
    scored = scored_rows(without_copied_gold(model.rows))
    training_sizes = (sum(draws["shots"].values()), draws.get("examples"))

    all_figures = []
    for column, training_size in zip(BASELINES, training_sizes, strict=True):
        rows = scored.filter(pc.field(column).is_valid())
        if not len(rows):
            continue
        baseline_points = _points(rows, column)
        model_points = _points(rows, "model_predicted")
        figures = {
            "trained_on": column.removeprefix("baseline_"),
            "examples": training_size,
            "scored": len(rows),
            "correct": int(baseline_points.sum()),
            "model_correct": int(model_points.sum()),
            "p_value": sign_flip((model_points - baseline_points).tolist()),
        }
        if is_blended(draws):
            blend_points = _points(rows, "predicted")
            figures["blend_correct"] = int(blend_points.sum())
            figures["blend_p_value"] = sign_flip((blend_points - baseline_points).tolist())
        all_figures.append(figures)
    return all_figures


def baseline_title(baseline: Mapping[str, Any]) -> str:
    if baseline["trained_on"] == "prefix":
        return f"TF-IDF on the prefix's {baseline['examples']:,} examples"
    return f"TF-IDF on all {baseline['examples']:,} examples"


def beats_the_predictions(baseline: Mapping[str, Any]) -> bool:
    """Say whether the baseline is right more often than the blend is, or than the model if there is no blend."""
    predictions_correct = baseline.get("blend_correct", baseline["model_correct"])
    return bool(baseline["correct"] > predictions_correct)


def baseline_sentence(baseline: Mapping[str, Any]) -> str:
    """Say how the baseline fares against the predictions, which are the blend's or the model's own."""
    rival = "the model"
    rival_correct = baseline["model_correct"]
    p_value = baseline["p_value"]
    if "blend_correct" in baseline:
        rival = "the blend"
        rival_correct = baseline["blend_correct"]
        p_value = baseline["blend_p_value"]

    verdict = "ties with"
    if baseline["correct"] > rival_correct:
        verdict = "beats"
    elif baseline["correct"] < rival_correct:
        verdict = "loses to"
    counts = f"{baseline['correct']:,} right of {baseline['scored']:,}, against {rival_correct:,}"
    if baseline["correct"] != rival_correct and p_value >= SIGNIFICANCE:
        counts += ", which may be chance"
    return f"{baseline_title(baseline)} {verdict} {rival}: {counts}."


def _points(rows: pa.Table, column: str) -> NDArray[np.int64]:
    """Return 1 for each row whose label in this column is the gold one, and 0 for any other."""
    return np.asarray(pc.equal(rows[column], rows["gold"]).fill_null(False).to_numpy(), np.int64)
