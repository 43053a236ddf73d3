"""The study: ask about each input once, and read the model's own label. `finishing.py` makes the prediction later."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ...migrations.calibration import Calibration
from ...reply import Reply, normalized
from ...request import Request
from ...study import Completer, Item, Row, Study, unusable_if_cut
from ...wording import counted
from .finishing import LabelFinisher
from .labels import read_label
from .prompter import LABEL_FIELD

BASELINES = ("baseline_prefix", "baseline_all")
"""The columns of the labels that TF-IDF gives, when it is trained on the prefix's examples and on all of them."""


async def solve(item: Item, model: Completer, labels: Sequence[str] = ()) -> list[Row]:
    """Ask the model for one item's label. An item whose label is copied from an example is not asked.

    The column `correct` is about the model's own label here, for the running accuracy. In the results it is about the
    prediction.
    """
    if item.data.get("copied"):
        return [Row(Reply("", "stop"))]
    reply = await model.complete(item.request)
    label = _model_label(reply, item.request, labels)
    columns: dict[str, Any] = {"model_predicted": label}
    if item.data["gold"] is not None:
        columns["correct"] = label == item.data["gold"]
        columns["in_prefix"] = item.data["in_prefix"]
    if not (item.request.json_schema or item.request.choices):
        reply = unusable_if_cut(reply, item, label)
    return [Row(reply, columns)]


def _model_label(reply: Reply, request: Request, labels: Sequence[str]) -> str | None:
    """Return the label that the reply gives, by whichever method it was asked, or None."""
    if reply.error or not reply.answer:
        return None
    if request.json_schema:
        return str(json.loads(reply.answer)[LABEL_FIELD])
    if request.choices is None:
        return read_label(reply.answer, labels, cut_off=reply.finish_reason == "length")
    probabilities = normalized(reply.logprobs)
    if not probabilities:
        return None
    return labels[probabilities.index(max(probabilities))]


def _for_job(draws: Mapping[str, Any]) -> Study:
    """Return the study for one job, which knows that job's labels. Only a job in an older folder has a calibration."""
    labels = list(draws["shots"])
    if not draws.get("calibration"):
        return replace(STUDY, solve=partial(solve, labels=labels))
    calibration = Calibration(draws["calibration"])
    finisher = LabelFinisher(draws, ())

    async def solve_and_calibrate(item: Item, model: Completer) -> list[Row]:
        [row] = await solve(item, model, labels)
        if not row.reply.logprobs or not row.columns["model_predicted"]:
            return [row]
        probabilities = await calibration.probabilities(item, row.reply.logprobs, model)
        if not probabilities:
            return [row]
        return [Row(row.reply, {**row.columns, **finisher.prediction_columns(item.data, probabilities)})]

    return replace(STUDY, solve=solve_and_calibrate)


def _notes(config: Mapping[str, Any]) -> list[str]:
    if not config.get("held_out"):
        return []
    examples = counted(config["held_out"], "held-out example")
    return [f"Each model is also asked about {examples}, to weigh its labels; --no-calibrate leaves that out."]


STUDY = Study(
    "classify",
    solve,
    [
        pa.field("gold", pa.string()),
        pa.field("predicted", pa.string()),
        pa.field("model_predicted", pa.string()),
        pa.field("correct", pa.bool_()),
        pa.field("confidence", pa.float64()),
        pa.field("probabilities", pa.string()),
        pa.field("in_prefix", pa.bool_()),
        pa.field("copied", pa.bool_()),
        *(pa.field(name, pa.string()) for name in BASELINES),
        pa.field("prompt_id", pa.string()),
        pa.field("blend", pa.string()),
    ],
    default_settings={"seed": 0},
    notes=_notes,
    for_job=_for_job,
    finisher=LabelFinisher,
)
