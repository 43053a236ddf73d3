"""A model, and the blend that it is part of, against the TF-IDF classifiers on the same inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...report.stats import SIGNIFICANCE, sign_flip
from .credit import for_scoring, is_blended, scored_rows
from .study import BASELINES


def baselines(rows: pa.Table, draws: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each with McNemar's exact test against the model's own labels, and against the blend if there is one."""
    scored = scored_rows(for_scoring(rows))
    trained_on = (sum(draws["shots"].values()), draws.get("examples"))
    found = []
    for name, examples in zip(BASELINES, trained_on, strict=True):
        shared = scored.filter(pc.field(name).is_valid())
        if not len(shared):
            continue
        baseline = _is_right(shared, name)
        model = _is_right(shared, "model_predicted")
        figures = {
            "trained_on": name.removeprefix("baseline_"),
            "examples": examples,
            "scored": len(shared),
            "correct": int(baseline.sum()),
            "model_correct": int(model.sum()),
            "p_value": sign_flip((model - baseline).tolist()),
        }
        if is_blended(draws):
            blend = _is_right(shared, "predicted")
            figures["blend_correct"] = int(blend.sum())
            figures["blend_p_value"] = sign_flip((blend - baseline).tolist())
        found.append(figures)
    return found


def title(baseline: Mapping[str, Any]) -> str:
    which = "the prefix's" if baseline["trained_on"] == "prefix" else "all"
    return f"TF-IDF on {which} {baseline['examples']:,} examples"


def beats_the_predictions(baseline: Mapping[str, Any]) -> bool:
    return bool(baseline["correct"] > baseline.get("blend_correct", baseline["model_correct"]))


def sentence(baseline: Mapping[str, Any]) -> str:
    """How the baseline fares against the predictions, which are the blend's or the model's own."""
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
    return f"{title(baseline)} {verdict} {rival}: {counts}."


def _is_right(rows: pa.Table, column: str) -> NDArray[np.int64]:
    return np.asarray(pc.equal(rows[column], rows["gold"]).fill_null(False).to_numpy(), np.int64)
