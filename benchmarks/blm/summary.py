"""A run's accuracy as JSON, and as tables in the terminal that fit 80 columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rich.table import Table

from ...engine.report.groups import grouped
from ...engine.report.terminal import Line, compact_table, note
from ...engine.store.manifest import Manifest
from ...engine.wording import printable
from .coding.scheme import PATTERN
from .design import FULL, Setting
from .scores import Score, Trial, read_trials

Cell = Mapping[str, Any]
"""The counts of one model on one kind of puzzle in one setting, as JSON."""


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return what this study adds to a run's status: its cells, the shortcuts' accuracy and the judge's counts."""
    trials_by_cell = grouped(read_trials(rows), lambda trial: (trial.model, trial.kind, trial.setting))
    return {
        "cells": [_cell(trials) for trials in trials_by_cell.values()],
        "shortcuts": manifest.jobs[0].draws["shortcuts"],
        "judge": _judge_counts(rows),
    }


def _cell(trials: Sequence[Trial]) -> Cell:
    score = Score.of(trials)
    return {
        "model": trials[0].model,
        **trials[0].kind._asdict(),
        **trials[0].setting._asdict(),
        **asdict(score),
        "accuracy": score.accuracy if score.answered else None,
        "solved_with_hints": sum(1 for trial in trials if trial.hints_needed),
    }


def _judge_counts(rows: pa.Table) -> dict[str, Any] | None:
    judge_rows = rows.filter(pc.field("explanation_key").is_valid())
    if not len(judge_rows):
        return None
    codings = judge_rows["model_labelled_codes"].drop_null().to_pylist()
    return {
        "model": judge_rows["model"][0].as_py(),
        "explanations": len(judge_rows),
        "coded": len(codings),
        "unreadable": len(judge_rows["unreadable"].drop_null()),
        "model_labelled_patterns": sum(1 for codes in codings if PATTERN in codes),
    }


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    """Yield one model's lines for the terminal: a table for each setting or, for the judge, its counts."""
    judge = status["judge"]
    if judge and judge["model"] == model:
        yield f"Explanations coded: {judge['coded']:,} of {judge['explanations']:,}."
        yield f"Unreadable replies of the judge: {judge['unreadable']:,}."
        if judge["coded"]:
            yield f"With a right pattern (model-labelled): {judge['model_labelled_patterns']:,} of {judge['coded']:,}."

    # The controls of a setting are shown with it, so the context is left out of the grouping.
    own_cells = [cell for cell in status["cells"] if cell["model"] == model]
    cells_by_setting = grouped(own_cells, lambda cell: Setting(cell["prompt"], cell["hint"], FULL, cell["template"]))
    for setting, cells in cells_by_setting.items():
        if not _total(cells, "answered"):
            yield f"No puzzle has an answer under {setting.label}."
            continue
        cells_by_control = grouped(cells, lambda cell: cell["context"])
        main_cells = cells_by_control.pop(FULL)

        yield f"Right answers: {setting.label}"
        yield _accuracy_table(main_cells)
        for text in _notes(main_cells, cells_by_control):
            yield note(text)
        yield ""


def _accuracy_table(cells: Sequence[Cell]) -> Table:
    """Return a table with a row for each problem and a column for each lexical type."""
    lexical_types = list(dict.fromkeys(cell["lexical_type"] for cell in cells))
    table = compact_table()
    table.add_column("problem", overflow="fold")
    for lexical_type in lexical_types:
        header = f"type {lexical_type}" if lexical_type else "right"
        table.add_column(printable(header), justify="right")
    table.add_column("chance", justify="right")

    cells_by_problem = grouped(cells, lambda cell: (cell["problem"], cell["language"], cell["answer_set"]))
    for names, problem_cells in cells_by_problem.items():
        title = ", ".join(name for name in names if name)
        cells_by_type = grouped(problem_cells, lambda cell: cell["lexical_type"])
        accuracies = [_accuracy_text(cells_by_type.get(lexical_type, [])) for lexical_type in lexical_types]
        table.add_row(printable(title), *accuracies, f"{problem_cells[0]['chance']:.2f}")
    return table


def _accuracy_text(cells: Sequence[Cell]) -> str:
    answered = _total(cells, "answered")
    if not answered:
        return "-"
    correct = _total(cells, "correct")
    return f"{correct:,}/{answered:,} {correct / answered:.2f}"


def _notes(cells: Sequence[Cell], cells_by_control: Mapping[str, Sequence[Cell]]) -> Iterator[str]:
    """Yield the lines under a table: the totals, and what was left out or counted as wrong."""
    totals = f"In all: {_accuracy_text(cells)}"
    for control, control_cells in cells_by_control.items():
        totals += f"; {control}: {_accuracy_text(control_cells)}"
    yield totals

    asked = _total(cells, "asked")
    answered = _total(cells, "answered")
    unreadable = _total(cells, "unreadable")
    solved_with_hints = _total(cells, "solved_with_hints")
    if asked > answered:
        yield f"Not answered, and left out: {asked - answered:,} of {asked:,}."
    if unreadable:
        yield f"Unreadable, counted as wrong: {unreadable:,} of {answered:,}."
    if solved_with_hints:
        yield f"Right only after hints, counted as wrong: {solved_with_hints:,} of {answered:,}."


def _total(cells: Sequence[Cell], name: str) -> int:
    return sum(cell[name] for cell in cells)
