"""An input's one request, and which label the reply names. `finishing.py` makes the prediction from that."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ...request import Reply, Request, normalized
from ...study import Completer, Item, Row, Study, unusable_if_cut
from ...wording import counted
from .calibration import Probe, calibrate
from .examples import LABEL_FIELD
from .finishing import LabelFinisher
from .labels import read_label

BASELINES = ("baseline_prefix", "baseline_all")
"""The labels that TF-IDF gives, trained on the prefix's examples and on all of them."""


async def solve(item: Item, model: Completer, labels: Sequence[str] = ()) -> list[Row]:
    """`correct` is the model's own here, for the running accuracy. The results have that of the prediction."""
    if item.data.get("copied"):
        return [Row(Reply("", "stop"))]
    reply = await model.complete(item.request)
    label = _label_named(reply, item.request, labels)
    columns: dict[str, Any] = {"model_predicted": label}
    if item.data["gold"] is not None:
        columns["correct"] = label == item.data["gold"]
        columns["in_prefix"] = item.data["in_prefix"]
    if not (item.request.json_schema or item.request.choices):
        reply = unusable_if_cut(reply, item, label)
    return [Row(reply, columns)]


def _label_named(reply: Reply, request: Request, labels: Sequence[str]) -> str | None:
    if reply.error or not reply.answer:
        return None
    if request.json_schema:
        return str(json.loads(reply.answer)[LABEL_FIELD])
    if request.choices is None:
        return read_label(reply.answer, labels, cut_off=reply.finish_reason == "length")
    shares = normalized(reply.logprobs)
    if not shares:
        return None
    return labels[shares.index(max(shares))]


def _with_labels(draws: Mapping[str, Any]) -> Study:
    return replace(STUDY, solve=partial(solve, labels=list(draws["shots"])))


async def _with_calibration(draws: Mapping[str, Any], first: Item, model: Completer) -> Study | None:
    """A job that format 2 recorded with a calibration has no evidence in its items, and so goes on with that."""
    probes = [Probe(*probe) for probe in draws.get("calibration", ())]
    if not probes:
        return None
    correction = await calibrate(probes, first.request, model)
    labels = list(draws["shots"])
    finisher = LabelFinisher(draws, ())

    async def solve_and_correct(item: Item, model: Completer) -> list[Row]:
        [row] = await solve(item, model, labels)
        if not (correction and row.reply.logprobs and row.columns["model_predicted"]):
            return [row]
        shares = normalized(correction.applied(row.reply.logprobs, item.data["votes"]))
        return [Row(row.reply, {**row.columns, **finisher.columns_for(item.data, shares or ())})]

    return replace(STUDY, solve=solve_and_correct)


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
    prepare=_with_calibration,
    notes=_notes,
    for_job=_with_labels,
    finisher=LabelFinisher,
)
