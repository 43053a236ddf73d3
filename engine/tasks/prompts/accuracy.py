"""Showing a scored run's accuracy: as JSON, as lines for the terminal, and on the report's page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...report.blocks import Entry, Finding, Page, Section, Table, Value, columns, count, decimal, p_value, proportion
from ...report.runs import RunData
from ...report.stats import SIGNIFICANCE
from ...report.terminal import Line, warning
from ...report.usage import plain_page
from ...store.manifest import Manifest
from ...wording import counted
from .questions import Questions
from .votes import Votes, comparisons


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return each model's figures under `cells`, and the paired tests under `comparisons`, as JSON."""
    models = []
    for job in manifest.jobs:
        model_rows = rows.filter(pc.equal(rows["model"], job.model.label))
        models.append(Votes.of(job.model.label, model_rows))
    return {"cells": [votes.as_json() for votes in models], "comparisons": comparisons(models)}


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    """Yield the terminal's lines about one model, and its comparison with each model before it."""
    [cell] = [each for each in status["cells"] if each["model"] == model]
    [totals] = [each for each in status["models"] if each["model"] == model]
    if cell["scored"]:
        yield _accuracy_sentence(cell)
    yield from map(warning, _caveats(cell))
    if totals["cut_off"]:
        replies = counted(totals["cut_off"], "reply", "replies")
        yield warning(f"{replies} reached the token limit, and so may be unfinished.")

    for pair in status["comparisons"]:
        if pair["second"] == model:
            yield f"{_verdict(pair)}. {_evidence(pair)}"


def scored_page(runs: Sequence[RunData]) -> Page:
    """Return the page of plain prompts, led by the models' accuracy and the comparisons between them."""
    models = []
    for run in runs:
        models += _votes_of(run, is_compared=len(runs) > 1)
    cells = [votes.as_json() for votes in models if votes.is_right]
    pairs = comparisons(models)

    findings = [Finding(f"{cell['model']}: {_accuracy_sentence(cell)}", " ".join(_caveats(cell))) for cell in cells]
    findings += [Finding(_verdict(pair), _evidence(pair)) for pair in pairs]
    findings += _unpaired_findings(models, pairs)

    tables = []
    if cells:
        tables.append(_accuracy_table(cells))
    if pairs:
        tables.append(_pairs_table(pairs))

    page = plain_page(runs)
    return replace(page, findings=findings or page.findings, sections=[Section("Accuracy", tables), *page.sections])


def _votes_of(run: RunData, *, is_compared: bool) -> list[Votes]:
    """Return the votes of a run's scored models. Its items are read only if it is compared with another run."""
    scored = [model for model in run.models if "gold" in model.rows.column_names]
    content = None
    if scored and is_compared:
        content = Questions(run.folder.read_items(scored[0].job.items))
    return [Votes.of(model.label, model.rows, content) for model in scored]


def _unpaired_findings(models: Sequence[Votes], pairs: Sequence[Mapping[str, Any]]) -> Iterator[Finding]:
    """Yield a finding for each two scored models that have no question in common."""
    compared = {(pair["first"], pair["second"]) for pair in pairs}
    for first, second in combinations(models, 2):
        if first.is_right and second.is_right and (first.model, second.model) not in compared:
            yield Finding(
                f"{first.model} and {second.model} are not compared",
                "No question with the same content and the same right answer has a reply from both.",
            )


def _accuracy_sentence(cell: Mapping[str, Any]) -> str:
    low, high = cell["interval"]
    sentence = f"Accuracy {cell['accuracy']:.3f}, {cell['correct']:,} of {cell['scored']:,}"
    sentence += f" (95% interval {low:.3f} to {high:.3f})"
    if cell["samples"] > cell["scored"]:
        sentence += f", by majority vote; one sample has {cell['sample_accuracy']:.3f}"
    return sentence


def _caveats(cell: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each thing that makes the accuracy say less than it seems to."""
    unscored = cell["questions"] - cell["scored"]
    if unscored:
        yield f"That leaves out {unscored:,} of {counted(cell['questions'], 'question')}, which lack a reply."
    if cell["unintelligible"]:
        unread = counted(cell["unintelligible"], "reply", "replies")
        yield f"No single answer could be read in {unread}, so accuracy may be higher. Ask for a last line `Answer: X`."
    if cell["sample_accuracy"] == 0 and cell["unintelligible"] < cell["samples"]:
        yield "No reply is right. Check that `predicted` and `gold` have one form: the letter B is not the index 1."


def _verdict(pair: Mapping[str, Any]) -> str:
    if pair["p_value"] >= SIGNIFICANCE:
        return f"No clear difference between {pair['first']} and {pair['second']}"
    if pair["difference"] > 0:
        return f"{pair['first']} is more accurate than {pair['second']}"
    return f"{pair['second']} is more accurate than {pair['first']}"


def _evidence(pair: Mapping[str, Any]) -> str:
    return (
        f"Of {pair['questions']:,} shared questions, {pair['only_first']:,} are right only with {pair['first']}, "
        f"and {pair['only_second']:,} only with {pair['second']} (p = {pair['p_value']:.2g})."
    )


def _accuracy_table(cells: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[list[Entry]] = []
    for cell in cells:
        accuracy = proportion(cell["correct"], cell["scored"])
        sample_accuracy = decimal(cell["sample_accuracy"])
        rows.append([cell["model"], count(cell["questions"]), accuracy, sample_accuracy, count(cell["unintelligible"])])

    caption = (
        "Over the questions whose samples all have a reply, with 95% Wilson intervals. A question's answer is the "
        "commonest among its samples. With no answer in any, it counts as wrong."
    )
    headers = columns("Model", "Questions", "Accuracy", "Of one sample", "Replies with no answer")
    return Table("accuracy", "By model", caption, headers, rows)


def _pairs_table(pairs: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[list[Entry]] = []
    for pair in pairs:
        difference = Value(f"{pair['difference']:+.2f}", pair["difference"], pair["interval"])
        rows.append([pair["first"], pair["second"], count(pair["questions"]), difference, p_value(pair["p_value"])])

    caption = (
        "The first model's accuracy less the second's, on the questions that both answered. "
        "The test is McNemar's exact one, with Holm's adjustment."
    )
    headers = columns("First", "Second", "Questions", "Difference", "p")
    return Table("comparisons", "Paired", caption, headers, rows)
