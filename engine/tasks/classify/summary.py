"""What `fanshot status` says of a classification: as JSON, and as lines for the terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...report.model_pairs import ModelPair
from ...report.runs import ModelRun
from ...report.terminal import Line, note, warning
from ...store.manifest import Manifest
from ...wording import counted
from .baselines import baseline_sentence, baselines, beats_the_predictions
from .credit import blend_of, blend_sentences, compare_models, copied_sentence, without_model_sentence
from .scores import ScoredModel
from .study import BASELINES

_LISTED_LABELS = 10
_COLUMNS = ["status", "gold", "predicted", "model_predicted", "in_prefix", "copied", "prompt_id", "blend", *BASELINES]


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return each model's figures under `cells`, and the paired tests under `comparisons`, as JSON."""
    models = []
    for job in manifest.jobs:
        model_rows = rows.select(_COLUMNS).filter(pc.equal(rows["model"], job.model.label))
        models.append(ModelRun(job.model.label, job, model_rows))
    pairs, unranked = compare_models(models)

    cells = [_cell(ScoredModel.of(model)) for model in models]
    comparisons = [_comparison(pair) for pair in pairs]
    figures: dict[str, Any] = {"cells": cells, "comparisons": comparisons, "unranked": unranked}
    if any(map(_awaits_held_out_replies, cells)):
        figures["complete"] = False
    return figures


def _awaits_held_out_replies(cell: Mapping[str, Any]) -> bool:
    """Say whether the labels may still change. The results cannot show that, since held-out examples have no rows."""
    blend = cell["blend"]
    return bool(blend and blend["held_out"] and blend["held_out"]["pending"])


def _cell(model: ScoredModel) -> dict[str, Any]:
    own = model.own.as_json()
    return {
        "model": model.run.label,
        "method": model.run.job.draws["method"],
        **model.predicted.as_json(),
        "unintelligible": own["unintelligible"],
        "model_correct": own["correct"],
        "model_accuracy": own["accuracy"],
        "model_interval": own["interval"],
        "model_macro_f1": own["macro_f1"],
        "without_model": model.labelled_without_model,
        "copied": model.copied,
        "asked_in_prefix": model.own.in_prefix,
        "blend": blend_of(model.run),
        "baselines": baselines(model.run),
    }


def _comparison(pair: ModelPair) -> dict[str, Any]:
    return {
        "first": pair.first,
        "second": pair.second,
        "prompts": pair.units,
        "first_accuracy": pair.first_score,
        "second_accuracy": pair.first_score - pair.test.difference,
        "p_value": pair.adjusted_p,
        "ahead": pair.ahead,
    }


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    """Yield the terminal's lines about one model. The last model's are followed by the comparisons."""
    [cell] = [cell for cell in status["cells"] if cell["model"] == model]
    yield from _label_lines(cell)
    if cell["scored"]:
        yield from _accuracy_lines(cell)
    if cell["blend"]:
        yield from blend_sentences(cell["blend"])
    for baseline in cell["baselines"]:
        if beats_the_predictions(baseline):
            yield warning(baseline_sentence(baseline))
        else:
            yield baseline_sentence(baseline)
    if cell["copied"]:
        yield note(copied_sentence(cell["copied"]))
    if cell["asked_in_prefix"]:
        yield note(f"Not scored: {counted(cell['asked_in_prefix'], 'input')} that the prefix shows with the label.")
    if cell is status["cells"][-1]:
        yield from map(_comparison_line, status["comparisons"])
        yield from map(note, status["unranked"])


def _label_lines(cell: Mapping[str, Any]) -> Iterator[Line]:
    """Yield the lines on how often each label was predicted, and on the replies that gave none."""
    commonest_first = Counter(cell["predictions"]).most_common()
    predicted = [(label, count) for label, count in commonest_first if count]
    if predicted:
        line = ", ".join(f"{count:,} {label}" for label, count in predicted[:_LISTED_LABELS])
        if len(predicted) > _LISTED_LABELS:
            line += f", and {len(predicted) - _LISTED_LABELS:,} more labels"
        method = cell["method"]
        if cell["blend"]:
            method += ", blended"
        yield f"By {method}: {line}"
    if cell["unintelligible"]:
        yield warning(f"{counted(cell['unintelligible'], 'reply', 'replies')} named no single label.")
    if cell["without_model"]:
        yield without_model_sentence(cell["without_model"])


def _accuracy_lines(cell: Mapping[str, Any]) -> Iterator[Line]:
    low, high = cell["interval"]
    interval = f"95% interval {low:.2f} to {high:.2f}"
    yield f"Accuracy {cell['accuracy']:.2f}, {cell['correct']:,} of {cell['scored']:,} ({interval})"
    if cell["blend"]:
        yield f"That is the blend's; the model alone is right on {cell['model_correct']:,} of {cell['scored']:,}."
    yield f"Macro F1 {cell['macro_f1']:.2f}; the commonest class alone has accuracy {cell['majority_accuracy']:.2f}"


def _comparison_line(pair: Mapping[str, Any]) -> str:
    verdict = "The difference may be chance"
    if pair["ahead"]:
        verdict = f"{pair['ahead']} is ahead"
    return (
        f"By their own labels on the same {counted(pair['prompts'], 'prompt')}, {pair['first']} scores "
        f"{pair['first_accuracy']:.2f} and {pair['second']} {pair['second_accuracy']:.2f}. "
        f"{verdict} (paired test, p = {pair['p_value']:.2g})."
    )
