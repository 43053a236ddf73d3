"""Showing a scored run's accuracy: as JSON, as lines for the terminal, and on the report's page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ....report.blocks import (
    BLANK,
    Block,
    Entry,
    Finding,
    Section,
    Table,
    Value,
    columns,
    count,
    decimal,
    p_value,
    proportion,
)
from ....report.runs import RunData
from ....report.stats import SIGNIFICANCE, wilson
from ....report.terminal import Line, warning
from ....store.manifest import Manifest
from ....wording import counted
from ..questions import Questions
from ..votes import Votes, comparisons
from .curve import curves
from .slices import POSITION, Slice, compared_pairs, label_of, slices_of_rows, slices_of_run, with_setup

_MAX_FINDINGS = 6
"""Of a larger grid, the top of the page shows only this many of the best set-ups, and of the clear differences."""
_MAX_GROUP_LINES = 120
"""With more, only the report and --json give the groups."""


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return the figures of each model and set-up under `cells`, and the paired tests under `comparisons`, as JSON."""
    votes = {each: _votes_of(each.label, each.rows) for each in slices_of_rows(rows, manifest)}
    cells = [_cell(each, its_votes) for each, its_votes in votes.items()]
    return {"cells": cells, "comparisons": comparisons(_pairs_of(votes))}


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    """Yield the terminal's lines about one model, and its comparisons with what comes before it."""
    cells = [each for each in status["cells"] if each["model"] == model]
    shows_groups = sum(len(cell.get("groups", ())) for cell in cells) <= _MAX_GROUP_LINES
    for cell in cells:
        if cell["scored"]:
            yield with_setup(cell, _accuracy_sentence(cell))
        for group in cell.get("groups", ()):
            if shows_groups and group["scored"]:
                yield f"  {group['group'] or 'No group'}: {_accuracy_sentence(group)}"
        yield from map(warning, _caveats(cell))

    labels = set(map(label_of, cells))
    for pair in _worth_a_sentence(status["comparisons"], is_grid=len(cells) > 1):
        if pair["second"] in labels:
            yield f"{_verdict(pair)}. {_evidence(pair)}"


def page_part(runs: Sequence[RunData]) -> tuple[list[Finding], Section]:
    """Return the models' accuracy and the comparisons between them."""
    votes: dict[Slice, Votes] = {}
    for run in runs:
        votes |= _votes_of_run(run, is_compared=len(runs) > 1)
    votes = {each: its_votes for each, its_votes in votes.items() if its_votes.is_right}
    cells = [_cell(each, its_votes) for each, its_votes in votes.items()]
    pairs = comparisons(_pairs_of(votes))

    is_grid = any(each.setup for each in votes)
    shown_cells = cells
    shown_pairs = _worth_a_sentence(pairs, is_grid=is_grid)
    if is_grid and len(cells) > _MAX_FINDINGS:
        shown_cells = sorted(cells, key=lambda cell: -cell["accuracy"])[:_MAX_FINDINGS]
        shown_pairs = sorted(shown_pairs, key=lambda pair: pair["p_value"])[:_MAX_FINDINGS]
    findings = []
    for cell in shown_cells:
        findings.append(Finding(f"{label_of(cell)}: {_accuracy_sentence(cell)}", " ".join(_caveats(cell))))
    findings += [Finding(_verdict(pair), _evidence(pair)) for pair in shown_pairs]
    findings += _unpaired_findings(_pairs_of(votes), pairs)

    blocks: list[Block] = [*curves("accuracy-curve", "Accuracy", cells, "accuracy")]
    if cells:
        blocks.append(_accuracy_table(cells))
    if any("groups" in cell for cell in cells):
        blocks.append(_groups_table(cells))
    if pairs:
        blocks.append(_pairs_table(pairs))
    return findings, Section("Accuracy", blocks)


def _votes_of(label: str, rows: pa.Table, content: Questions | None = None) -> Votes:
    return Votes.of(label, rows, rows[POSITION], content)


def _votes_of_run(run: RunData, *, is_compared: bool) -> dict[Slice, Votes]:
    """Return the votes of each of a run's slices, if it is scored. Its items are read only to compare two runs."""
    if "gold" not in run.models[0].rows.column_names:
        return {}
    content = None
    if is_compared:
        content = Questions(run.folder.read_items(run.models[0].job.items))
    return {each: _votes_of(each.label, each.rows, content) for each in slices_of_run(run)}


def _pairs_of(votes: Mapping[Slice, Votes]) -> list[tuple[Votes, Votes]]:
    return [(votes[first], votes[second]) for first, second in compared_pairs(list(votes))]


def _cell(rows: Slice, votes: Votes) -> dict[str, Any]:
    cell = votes.as_json() | rows.heading | _normalized(rows.rows)
    if rows.grid.has_groups:
        cell["groups"] = []
        for name, group_rows in rows.groups():
            figures = _votes_of("", group_rows).as_json() | _normalized(group_rows)
            del figures["model"]
            cell["groups"].append({"group": name, **figures})
    return cell


def _normalized(rows: pa.Table) -> dict[str, Any]:
    """Return the accuracy when each option's log-likelihood is divided by its length, if the rows have that."""
    if "correct_normalized" not in rows.column_names:
        return {}
    verdicts = rows["correct_normalized"].drop_null().to_pylist()
    if not verdicts:
        return {}
    accuracy = sum(verdicts) / len(verdicts)
    return {"normalized": {"correct": sum(verdicts), "accuracy": accuracy, "interval": wilson(accuracy, len(verdicts))}}


def _worth_a_sentence(pairs: Sequence[Mapping[str, Any]], *, is_grid: bool) -> Sequence[Mapping[str, Any]]:
    """Return the comparisons to spell out. A grid has many, and then those are the clear differences."""
    if is_grid and len(pairs) > 1:
        return [pair for pair in pairs if pair["p_value"] < SIGNIFICANCE]
    return pairs


def _unpaired_findings(wanted: Sequence[tuple[Votes, Votes]], pairs: Sequence[Mapping[str, Any]]) -> Iterator[Finding]:
    """Yield a finding for each two scored models that have no question in common."""
    compared = {(pair["first"], pair["second"]) for pair in pairs}
    for first, second in wanted:
        if (first.model, second.model) not in compared:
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
    if "normalized" in cell:
        sentence += f"; {cell['normalized']['accuracy']:.3f} normalised by length"
    return sentence


def _caveats(cell: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each thing that makes the accuracy say less than it seems to."""
    unscored = cell["questions"] - cell["scored"]
    if unscored:
        yield f"That leaves out {unscored:,} of {counted(cell['questions'], 'question')}, which lack a reply."
    if cell["unintelligible"]:
        unread = counted(cell["unintelligible"], "reply", "replies")
        yield f"No single answer could be read in {unread}, so accuracy may be higher. Ask for a last line `Answer: X`."
    if cell["sample_accuracy"] == 0 and "normalized" not in cell and cell["unintelligible"] < cell["samples"]:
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
    headers = columns("Model", "Questions", "Accuracy", "Of one sample", "Replies with no answer")
    rows: list[list[Entry]] = []
    for cell in cells:
        accuracy = proportion(cell["correct"], cell["scored"])
        sample_accuracy = decimal(cell["sample_accuracy"])
        rows.append(
            [label_of(cell), count(cell["questions"]), accuracy, sample_accuracy, count(cell["unintelligible"])]
        )

    caption = (
        "Over the questions whose samples all have a reply, with 95% Wilson intervals. A question's answer is the "
        "commonest among its samples. With no answer in any, it counts as wrong."
    )
    if any("normalized" in cell for cell in cells):
        caption += " Normalised, each option's log-likelihood is divided by its length in characters."
        headers += columns("Normalised")
        for row, cell in zip(rows, cells, strict=True):
            row.append(_normalized_entry(cell))
    return Table("accuracy", "By model", caption, headers, rows)


def _groups_table(cells: Sequence[Mapping[str, Any]]) -> Table:
    headers = columns("Model", "Group", "Accuracy")
    has_normalized = any("normalized" in cell for cell in cells)
    if has_normalized:
        headers += columns("Normalised")

    rows: list[list[Entry]] = []
    for cell in cells:
        for group in cell.get("groups", ()):
            rows.append([label_of(cell), group["group"] or "No group", proportion(group["correct"], group["scored"])])
            if has_normalized:
                rows[-1].append(_normalized_entry(group))

    caption = "With 95% Wilson intervals. The overall accuracy is over all questions, so a larger group weighs more."
    return Table("groups", "By group", caption, headers, rows, folded=len(rows) > _MAX_GROUP_LINES)


def _normalized_entry(cell: Mapping[str, Any]) -> Value:
    if "normalized" not in cell:
        return BLANK
    return proportion(cell["normalized"]["correct"], cell["scored"])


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
