"""How many instances learned and what they derived, for the run's status and a table that fits 80 columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.report.terminal import Line, compact_table, note
from ...engine.store.manifest import Manifest
from .design import DERIVED_RELATIONS, Design
from .outcomes import Group, Instance, count_replies, read_groups
from .stimuli import FIXED_WORDS

_GroupJson = Mapping[str, Any]
"""A group, as the status holds it."""


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return the study's part of a run's status: the counts and scores of each model in each condition."""
    design = Design(**manifest.config["design"])
    groups = []
    for job in manifest.jobs:
        model = job.model.label
        groups += read_groups(model, rows.filter(pc.field("model") == model), design)
    return {"chance": design.chance, "conditions": [_group_json(group) for group in groups]}


def _group_json(group: Group) -> _GroupJson:
    replies = count_replies([group])
    return {
        "model": group.model,
        "condition": group.condition,
        "control": group.control,
        "instances": group.planned,
        "trained": len(group.instances),
        "finished": len(group.finished),
        "learned": len(group.learners),
        "learned_by_chance": len(group.instances) * group.design.chance_to_learn.coin,
        "replies": replies.total,
        "unintelligible": replies.unintelligible,
        "tested": {cohort: _cohort_json(group, instances) for cohort, instances in group.cohorts.items()},
    }


def _cohort_json(group: Group, instances: Sequence[Instance]) -> dict[str, float | None]:
    fields: dict[str, float | None] = {"instances": len(instances)}
    for relation in DERIVED_RELATIONS:
        accuracy = group.accuracy(instances, relation)
        fields[relation] = None
        if accuracy:
            fields[relation] = accuracy.mean
    return fields


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    """Yield one model's table, and the notes on it."""
    groups = [group for group in status["conditions"] if group["model"] == model]

    table = compact_table(collapse_padding=True)
    table.add_column("condition", no_wrap=True)
    table.add_column("learned", justify="right", no_wrap=True)
    table.add_column("by a\ncoin", justify="right", no_wrap=True)
    table.add_column("tested", no_wrap=True)
    for heading in ("identity", "symmetry", "transi-\ntivity"):
        table.add_column(heading, justify="right", no_wrap=True)
    for group in groups:
        for row in _table_rows(group):
            table.add_row(*row)

    yield table
    yield note(f"A guess is right {status['chance']:.2f} of the time. The report tests these figures.")
    yield from _notes(groups)
    yield ""


def _table_rows(group: _GroupJson) -> list[list[str]]:
    """Return a row for each cohort that was tested. Only the first row names the group and gives its learning."""
    name = group["condition"]
    if group["control"]:
        name = f"  {group['control']}"
    by_coin = f"{group['learned_by_chance']:.1f}"
    if group["condition"] in FIXED_WORDS:
        by_coin = "*"
    learning = [name, f"{group['learned']}/{group['trained']}", by_coin]

    rows = []
    for cohort, scores in group["tested"].items():
        if scores["instances"]:
            accuracies = [f"{scores[relation]:.2f}" for relation in DERIVED_RELATIONS]
            rows.append([*learning, cohort, *accuracies])
            learning = ["", "", ""]
    if not rows:
        return [[*learning, "nobody", "-", "-", "-"]]
    return rows


def _notes(groups: Sequence[_GroupJson]) -> Iterator[Line]:
    if any(group["condition"] in FIXED_WORDS for group in groups):
        yield note("* The words are fixed, so a model that already links them passes untaught.")

    replies = sum(group["replies"] for group in groups)
    unintelligible = sum(group["unintelligible"] for group in groups)
    if unintelligible:
        yield note(f"Unintelligible, counted as wrong: {unintelligible:,} of {replies:,}.")

    planned = sum(group["instances"] for group in groups)
    finished = sum(group["finished"] for group in groups)
    if finished < planned:
        yield note(f"Not finished, and so not tested: {planned - finished:,} of {planned:,} instances.")
