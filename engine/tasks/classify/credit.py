"""Which part of a result is the model's: its own labels, what the blend added, and one model against another."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...report.model_pairs import ModelPair, Tallies, Tally, pair_models
from ...report.runs import ModelRun
from ...report.stats import corrected
from ...solving import REPLIED
from ...wording import counted, listed

PART_NAMES = {
    "model": "the model",
    "tfidf": "TF-IDF on all examples",
    "neighbours": "the nearest examples",
    "label_names": "the labels' names",
    "priors": "the class priors",
}


def for_scoring(rows: pa.Table) -> pa.Table:
    """The rows, less the label of any that was copied from an example. Those in the prefix are counted apart."""
    is_hidden = pc.and_not(rows["copied"], rows["in_prefix"]).fill_null(False)
    return _replaced(rows, "gold", pc.if_else(is_hidden, None, rows["gold"]))


def with_own_labels(rows: pa.Table) -> pa.Table:
    """The rows that the model was asked about, with its own labels as the predictions."""
    asked = rows.filter(pc.invert(rows["copied"].fill_null(False)))
    return _replaced(asked, "predicted", asked["model_predicted"])


def scored_rows(rows: pa.Table) -> pa.Table:
    return rows.filter(pc.field("status").isin(REPLIED) & pc.field("gold").is_valid() & ~pc.field("in_prefix"))


def is_blended(draws: Mapping[str, Any]) -> bool:
    return bool(draws.get("blend") or draws.get("calibration"))


def blend_of(rows: pa.Table, draws: Mapping[str, Any]) -> dict[str, Any] | None:
    """What went into the predictions, as JSON. None if they are the model's own labels, or there are none yet."""
    if draws.get("calibration"):
        return {"parts": ["model", "neighbours"] if draws["nearest"] else ["model"], "weights": None, "held_out": None}
    descriptions = rows["blend"].drop_null()
    if not len(descriptions):
        return None
    blend = json.loads(descriptions[0].as_py())
    parts = [name for name, weight in blend["weights"].items() if weight]
    if "model" in parts and rows["model_predicted"].null_count == len(rows):
        parts.remove("model")
    return {"parts": parts, **blend}


def blend_sentences(blend: Mapping[str, Any]) -> Iterator[str]:
    if blend["weights"] is None:
        yield f"The predictions are calibrated, and blend {listed([PART_NAMES[part] for part in blend['parts']])}."
        return
    used = [PART_NAMES[part] for part in blend["parts"]]
    unused = [name for name in PART_NAMES.values() if name not in used]
    sentence = f"The predictions blend {listed(used) or 'nothing'}"
    if unused:
        sentence += f"; {listed(unused)} earned no weight"
    yield f"{sentence}."
    held_out = blend["held_out"]
    if held_out["replied"]:
        examples = counted(held_out["replied"], "held-out example")
        yield f"The model's weight rests on {examples}, of which it got {held_out['right']:,} right."
    if held_out["failed"]:
        yield f"{counted(held_out['failed'], 'held-out example')} failed or did not fit the context."
    if held_out["pending"]:
        yield f"The labels may change, with {counted(held_out['pending'], 'held-out example')} still to be answered."


def without_model_sentence(labels: int) -> str:
    return f"{counted(labels, 'label')} came from the blend's other parts, without the model."


def compare_models(models: Sequence[ModelRun]) -> tuple[list[ModelPair], list[str]]:
    """Paired tests of the models' own labels, and a sentence for each two models that cannot be compared."""
    if len(models) < 2:
        return [], []
    tallied = [(model, _tallies(model)) for model in models]
    pairs = []
    unranked = []
    for (first, ours), (second, theirs) in combinations(tallied, 2):
        pair = pair_models(first.label, second.label, "own labels", ours, theirs)
        if pair:
            pairs.append(pair)
        elif ours and theirs:
            unranked.append(
                f"{first.label} and {second.label} are not ranked, since they answered no prompt in common. "
                "Give them the same tables, --shots, --seed, --instruction and --nearest."
            )
    return corrected(pairs), unranked


def _tallies(model: ModelRun) -> Tallies:
    """The model's own right answers, by prompt. An earlier format's rows pair only with those of the same items."""
    rows = model.rows.select(["status", "gold", "in_prefix", "copied", "model_predicted", "prompt_id"])
    rows = rows.append_column("position", pa.array(range(len(rows)), pa.int64()))
    tallies: dict[tuple[Hashable, Hashable], Tally] = {}
    for batch in scored_rows(for_scoring(rows)).to_batches():
        for row in batch.to_pylist():
            prompt = row["prompt_id"] or f"{model.job.items}/{row['position']}"
            right, answered = tallies.get((prompt, row["gold"]), Tally(0, 0))
            tallies[prompt, row["gold"]] = Tally(right + (row["model_predicted"] == row["gold"]), answered + 1)
    return tallies


def _replaced(rows: pa.Table, name: str, column: pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, column)
