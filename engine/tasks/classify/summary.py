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
from .baselines import baselines, beats_the_predictions, sentence
from .credit import blend_of, blend_sentences, compare_models, without_model_sentence
from .scores import Scores, labelled_without_model, scores_of
from .study import BASELINES

_LISTED_LABELS = 10
_COLUMNS = ["status", "gold", "predicted", "model_predicted", "in_prefix", "copied", "prompt_id", "blend", *BASELINES]


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    models = []
    for job in manifest.jobs:
        own_rows = rows.select(_COLUMNS).filter(pc.equal(rows["model"], job.model.label))
        models.append(ModelRun(job.model.label, job, own_rows))
    pairs, unranked = compare_models(models)
    cells = list(map(_cell, models))
    figures: dict[str, Any] = {"cells": cells, "comparisons": list(map(_comparison, pairs)), "unranked": unranked}
    if any(map(_awaits_held_out_replies, cells)):
        figures["complete"] = False
    return figures


def _awaits_held_out_replies(cell: Mapping[str, Any]) -> bool:
    """The held-out examples have no rows, so the rows alone cannot show that the labels are not final."""
    blend = cell["blend"]
    return bool(blend and blend["held_out"] and blend["held_out"]["pending"])


def _cell(model: ModelRun) -> dict[str, Any]:
    predicted, own = scores_of(model)
    return {
        "model": model.label,
        "method": model.job.draws["method"],
        **predicted.as_json(),
        **_own_figures(own),
        "without_model": labelled_without_model(predicted, own),
        "copied": pc.sum(model.rows["copied"], min_count=0).as_py(),
        "asked_in_prefix": own.in_prefix,
        "blend": blend_of(model.rows, model.job.draws),
        "baselines": baselines(model.rows, model.job.draws),
    }


def _own_figures(own: Scores) -> dict[str, Any]:
    figures = own.as_json()
    renamed = {f"model_{name}": figures[name] for name in ("correct", "accuracy", "interval", "macro_f1")}
    return renamed | {"unintelligible": figures["unintelligible"]}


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
    [cell] = [cell for cell in status["cells"] if cell["model"] == model]
    yield from _label_lines(cell)
    if cell["scored"]:
        yield from _accuracy_lines(cell)
    if cell["blend"]:
        yield from blend_sentences(cell["blend"])
    for baseline in cell["baselines"]:
        if beats_the_predictions(baseline):
            yield warning(sentence(baseline))
        else:
            yield sentence(baseline)
    if cell["copied"]:
        yield note(f"Not asked or scored: {counted(cell['copied'], 'input')} that the examples have with that label.")
    if cell["asked_in_prefix"]:
        yield note(f"Not scored: {counted(cell['asked_in_prefix'], 'input')} that the prefix shows with the label.")
    if cell is status["cells"][-1]:
        yield from map(_comparison_line, status["comparisons"])
        yield from map(note, status["unranked"])


def _label_lines(cell: Mapping[str, Any]) -> Iterator[Line]:
    predicted = (+Counter(cell["predictions"])).most_common()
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
    interval = "95% interval {:.2f} to {:.2f}".format(*cell["interval"])
    yield f"Accuracy {cell['accuracy']:.2f}, {cell['correct']:,} of {cell['scored']:,} ({interval})"
    if cell["blend"]:
        yield f"That is the blend's; the model alone is right on {cell['model_correct']:,} of {cell['scored']:,}."
    yield f"Macro F1 {cell['macro_f1']:.2f}; the commonest class alone has accuracy {cell['majority_accuracy']:.2f}"


def _comparison_line(pair: Mapping[str, Any]) -> str:
    verdict = f"{pair['ahead']} is ahead" if pair["ahead"] else "The difference may be chance"
    return (
        f"By their own labels on the same {counted(pair['prompts'], 'prompt')}, {pair['first']} scores "
        f"{pair['first_accuracy']:.2f} and {pair['second']} {pair['second_accuracy']:.2f}. "
        f"{verdict} (paired test, p = {pair['p_value']:.2g})."
    )
