"""FLaRe's accuracy as tables that fit 80 columns: one for each prompt, languages by encodings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from operator import itemgetter
from typing import Any

import pyarrow as pa
from rich.table import Table

from ...engine.report.groups import grouped
from ...engine.report.terminal import Line, compact_table, note
from ...engine.store.manifest import Manifest
from .baselines import mean_baselines
from .scores import score_cells

Cell = Mapping[str, Any]
_POOLED = {"template": "templates", "shots": "shots", "seed": "seeds"}


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    cells = [asdict(cell) for cell in score_cells(rows)]
    return {"cells": cells, "baselines": mean_baselines(rows, manifest.jobs[0].draws)}


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    cells = [cell for cell in status["cells"] if cell["model"] == model]
    for prompt, of_prompt in grouped(cells, itemgetter("prompt")).items():
        if not any(cell["answered"] for cell in of_prompt):
            yield f"No string has an answer under the {prompt} prompt."
            continue
        varied = [name for axis, name in _POOLED.items() if len({cell[axis] for cell in of_prompt}) > 1]
        title = "Accuracy after training" if prompt == "trained" else f"Accuracy, {prompt} prompt"
        yield title + (f", averaged over {' and '.join(varied)}" if varied else "")
        yield _table(of_prompt)
        for text in _notes(of_prompt):
            yield note(text)
        yield ""
    if status["baselines"] and model == status["models"][-1]["model"]:
        yield "With no model: " + ", ".join(f"{name} {accuracy:.2f}" for name, accuracy in status["baselines"].items())


def _table(cells: Sequence[Cell]) -> Table:
    languages, encodings = grouped(cells, itemgetter("language")), grouped(cells, itemgetter("encoding"))
    grid = grouped(cells, itemgetter("language", "encoding"))
    table = compact_table(collapse_padding=True)
    table.add_column("language", no_wrap=True)
    for encoding in encodings:
        table.add_column(encoding.replace("-", "-\n", 1) if len(encodings) > 4 else encoding, justify="right")
    for language in languages:
        table.add_row(language, *(_mean(grid.get((language, encoding), [])) for encoding in encodings))
    if len(languages) > 1:
        table.add_row("mean", *map(_mean, encodings.values()), style="bold")
    return table


def _mean(cells: Sequence[Cell]) -> str:
    scores = [cell["accuracy"] for cell in cells if cell["answered"]]
    partial = any(cell["answered"] < cell["strings"] for cell in cells)
    return f"{'*' if partial else ''}{sum(scores) / len(scores):.2f}" if scores else "-"


def _notes(cells: Sequence[Cell]) -> list[str]:
    strings, answered, unintelligible, cut_off = (
        sum(cell[name] for cell in cells) for name in ("strings", "answered", "unintelligible", "cut_off")
    )
    unanswered = strings - answered
    notes = {
        f"Not answered: {unanswered:,} of {strings:,}. A * marks a score that leaves some out.": unanswered,
        f"Unintelligible, counted as wrong: {unintelligible:,} of {answered:,}.": unintelligible,
        f"Cut off at --max-tokens, read by their last digit: {cut_off:,} of {answered:,}.": cut_off,
    }
    return [note for note, count in notes.items() if count]
