"""Crediting a model only with its own part: describing what went into the blend, and comparing models' own labels."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import pyarrow as pa

from ...report.model_pairs import ModelPair, Tallies, Tally, pair_models
from ...report.runs import ModelRun
from ...report.stats import holm_corrected
from ...wording import counted, listed
from .scores import scored_rows, without_copied_gold

PART_NAMES = {
    "model": "the model",
    "tfidf": "TF-IDF on all examples",
    "neighbours": "the nearest examples",
    "label_names": "the labels' names",
    "priors": "the class priors",
}


def is_blended(draws: Mapping[str, Any]) -> bool:
    """Say whether a job's predictions may differ from its model's own labels."""
    return bool(draws.get("blend") or draws.get("calibration"))


def blend_of(model: ModelRun) -> dict[str, Any] | None:
    """Describe what went into a model's predictions, as JSON.

    Returns:
        The `parts` that have a weight, all the `weights`, and the counts of the `held_out` examples. Predictions that
        were stored with a calibration have only their parts. None if there is no blend, or no prediction yet.
    """
    draws = model.job.draws
    if draws.get("calibration"):
        parts = ["model"]
        if draws["nearest"]:
            parts.append("neighbours")
        return {"parts": parts, "weights": None, "held_out": None}

    descriptions = model.rows["blend"].drop_null()
    if not len(descriptions):
        return None
    blend = json.loads(descriptions[0].as_py())
    parts = [name for name, weight in blend["weights"].items() if weight]
    has_named_no_label = model.rows["model_predicted"].null_count == len(model.rows)
    if "model" in parts and has_named_no_label:
        parts.remove("model")
    return {"parts": parts, **blend}


def blend_sentences(blend: Mapping[str, Any]) -> Iterator[str]:
    """Yield the sentences that explain a description from `blend_of`."""
    used = [PART_NAMES[part] for part in blend["parts"]]
    if blend["weights"] is None:
        yield f"The predictions are calibrated, and blend {listed(used)}."
        return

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


def copied_sentence(inputs: int) -> str:
    return f"Not asked or scored: {counted(inputs, 'input')} that the examples have with that label."


def compare_models(models: Sequence[ModelRun]) -> tuple[list[ModelPair], list[str]]:
    """Return paired tests of the models' own labels, and a sentence for each two models that cannot be compared."""
    if len(models) < 2:
        return [], []
    tallied = [(model.label, _tallies(model)) for model in models]
    pairs = []
    unranked = []
    for (first, first_tallies), (second, second_tallies) in combinations(tallied, 2):
        pair = pair_models(first, second, "own labels", first_tallies, second_tallies)
        if pair:
            pairs.append(pair)
        elif first_tallies and second_tallies:
            unranked.append(
                f"{first} and {second} are not ranked, since they answered no prompt in common. "
                "Give them the same tables, --shots, --seed, --instruction and --nearest."
            )
    return holm_corrected(pairs), unranked


def _tallies(model: ModelRun) -> Tallies:
    """Count the model's own right answers, by prompt and gold label.

    A row that was stored without a prompt id pairs only with the same row of the same items.
    """
    rows = model.rows.select(["status", "gold", "in_prefix", "copied", "model_predicted", "prompt_id"])
    rows = rows.append_column("position", pa.array(range(len(rows)), pa.int64()))

    tallies: dict[tuple[Hashable, Hashable], Tally] = {}
    for batch in scored_rows(without_copied_gold(rows)).to_batches():
        for row in batch.to_pylist():
            prompt = row["prompt_id"] or f"{model.job.items}/{row['position']}"
            key = (prompt, row["gold"])
            right, answered = tallies.get(key, Tally(0, 0))
            if row["model_predicted"] == row["gold"]:
                right += 1
            tallies[key] = Tally(right, answered + 1)
    return tallies
