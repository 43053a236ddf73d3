"""Accuracy by cell, for the run's status and the terminal. An unanswered string is kept apart from a wrong answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from operator import itemgetter
from typing import Any

import pyarrow as pa
from rich.table import Table

from ...engine.report.blocks import percent
from ...engine.report.groups import grouped
from ...engine.report.terminal import Line, compact_table, note
from ...engine.solving import REPLIED
from ...engine.store.manifest import Manifest
from .baselines import mean_baselines
from .study import TRAINED

_AXES = ("model", "language", "encoding", "prompt", "template", "shots", "seed", "training_seed")
_AVERAGED_AXES = {"template": "templates", "shots": "shots", "seed": "seeds", "training_seed": "training seeds"}
"""The axes that the terminal's table averages over, with the words for them in its title."""
_MAX_UNBROKEN_HEADINGS = 4

_CellJson = Mapping[str, Any]
"""The fields of a `CellSummary`, as the status holds them."""


@dataclass(frozen=True)
class CellSummary:
    """The counts of one cell, which is one value of every axis. Its fields are the keys in the status."""

    model: str
    language: str
    encoding: str
    prompt: str
    template: str | None
    shots: int
    seed: int | None
    training_seed: int | None
    strings: int
    answered: int
    correct: int
    unintelligible: int
    """The answers with no readable label. They count as wrong."""
    cut_off: int
    """The reasoning replies that reached the token limit. Their last digit is still read as the answer."""
    accuracy: float | None
    """The share of the answered strings that are correct."""


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return the study's part of a run's status: every cell's counts, and each baseline's accuracy."""
    records = rows.select([*_AXES, "status", "predicted", "correct", "finish_reason"]).to_pylist()
    cells = [_summarize_cell(cell_rows) for cell_rows in grouped(records, itemgetter(*_AXES)).values()]
    return {"cells": [asdict(cell) for cell in cells], "baselines": mean_baselines(rows, manifest.jobs[0].draws)}


def _summarize_cell(rows: list[dict[str, Any]]) -> CellSummary:
    answered = [row for row in rows if row["status"] in REPLIED]
    correct = [row for row in answered if row["correct"]]
    unintelligible = [row for row in answered if row["predicted"] is None]
    cut_off = [row for row in answered if row["prompt"] == "reasoning" and row["finish_reason"] == "length"]

    accuracy = None
    if answered:
        accuracy = len(correct) / len(answered)
    return CellSummary(
        **{axis: rows[0][axis] for axis in _AXES},
        strings=len(rows),
        answered=len(answered),
        correct=len(correct),
        unintelligible=len(unintelligible),
        cut_off=len(cut_off),
        accuracy=accuracy,
    )


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    """Yield one model's table for each prompt style. The baselines follow the last model."""
    model_cells = [cell for cell in status["cells"] if cell["model"] == model]
    for prompt, cells in grouped(model_cells, itemgetter("prompt")).items():
        if not _total(cells, "answered"):
            yield f"No string has an answer under the {prompt} prompt."
            continue
        yield _title(prompt, cells)
        yield _accuracy_table(cells)
        yield from _notes(cells)
        yield ""

    if status["baselines"] and model == status["models"][-1]["model"]:
        scores = ", ".join(f"{name} {accuracy:.2f}" for name, accuracy in status["baselines"].items())
        yield f"With no model: {scores}"


def _title(prompt: str, cells: Sequence[_CellJson]) -> str:
    if prompt == TRAINED:
        title = "Accuracy after training"
    else:
        title = f"Accuracy, {prompt} prompt"

    averaged = []
    for axis, words in _AVERAGED_AXES.items():
        if len({cell[axis] for cell in cells}) > 1:
            averaged.append(words)
    if averaged:
        title += f", averaged over {' and '.join(averaged)}"
    return title


def _accuracy_table(cells: Sequence[_CellJson]) -> Table:
    """Return a table with a row for each language and a column for each encoding."""
    by_language = grouped(cells, itemgetter("language"))
    by_encoding = grouped(cells, itemgetter("encoding"))

    table = compact_table(collapse_padding=True)
    table.add_column("language", no_wrap=True)
    for encoding in by_encoding:
        heading = encoding
        if len(by_encoding) > _MAX_UNBROKEN_HEADINGS:
            heading = encoding.replace("-", "-\n", 1)
        table.add_column(heading, justify="right")

    for language, language_cells in by_language.items():
        in_encoding = grouped(language_cells, itemgetter("encoding"))
        table.add_row(language, *[_mean_text(in_encoding.get(encoding, [])) for encoding in by_encoding])

    if len(by_language) > 1:
        table.add_row("mean", *[_complete_mean_text(column) for column in by_encoding.values()], style="bold")
    if not _is_complete(cells):
        shares = [percent(_total(column, "answered"), _total(column, "strings")) for column in by_encoding.values()]
        table.add_row("answered", *[share.text for share in shares])
    return table


def _mean_text(cells: Sequence[_CellJson]) -> str:
    """Format the mean accuracy of some cells, with a * if it leaves out unanswered strings."""
    accuracies = [cell["accuracy"] for cell in cells if cell["answered"]]
    if not accuracies:
        return "-"
    mean = sum(accuracies) / len(accuracies)
    if _is_complete(cells):
        return f"{mean:.2f}"
    return f"*{mean:.2f}"


def _complete_mean_text(cells: Sequence[_CellJson]) -> str:
    """Format the mean accuracy only if every string is answered."""
    if _is_complete(cells):
        return _mean_text(cells)
    return "-"


def _notes(cells: Sequence[_CellJson]) -> Iterator[Line]:
    strings = _total(cells, "strings")
    answered = _total(cells, "answered")
    unintelligible = _total(cells, "unintelligible")
    cut_off = _total(cells, "cut_off")

    if answered < strings:
        yield note(f"Not answered: {strings - answered:,} of {strings:,}. A * marks a score that leaves some out.")
    if unintelligible:
        yield note(f"Unintelligible, counted as wrong: {unintelligible:,} of {answered:,}.")
    if cut_off:
        yield note(f"Cut off at --max-tokens, read by their last digit: {cut_off:,} of {answered:,}.")


def _is_complete(cells: Sequence[_CellJson]) -> bool:
    return all(cell["answered"] == cell["strings"] for cell in cells)


def _total(cells: Sequence[_CellJson], field: str) -> int:
    return sum(cell[field] for cell in cells)
