"""Answers that could not be read, and apart from them the strings that got none: the paper's Tables 11 to 13."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ....engine.report.blocks import Block, Entry, Table, Value, columns, count, percent
from ....engine.report.groups import grouped
from ....engine.solving import REPLIED
from .cells import Cell
from .grid import Grid
from .settings import cell_layout

_UNANSWERED = {"context_overflow": "overflow", "error": "error", "pending": "pending"}


def _outcomes(cells: Iterable[Cell]) -> Counter[str]:
    """How many have `replied`, the rest by status, and how many replies are `unintelligible` and how many `cut_off`."""
    tally = Counter[str]()
    for cell in cells:
        for answer in cell.answers:
            tally["replied" if answer.status in REPLIED else answer.status] += 1
            tally["unintelligible"] += answer.status in REPLIED and answer.predicted is None
            tally["cut_off"] += cell.prompt == "reasoning" and answer.finish_reason == "length"
    return tally


def loss_notices(grid: Grid) -> list[str]:
    tally, asked = _outcomes(grid.cells), sum(cell.score.asked for cell in grid.cells)
    notices = {
        "context_overflow": f"of {asked:,} prompts did not fit the context, and count in no accuracy.",
        "unintelligible": f"of {tally['replied']:,} answers were unintelligible, and count as wrong.",
    }
    return [f"{tally[name]:,} {notice}" for name, notice in notices.items() if tally[name]]


def invalid_tables(grid: Grid) -> list[Block]:
    rows: list[list[Entry]] = []
    for (model, prompt), cells in grouped(grid.cells, lambda cell: (cell.model, cell.prompt)).items():
        tally, asked = _outcomes(cells), sum(cell.score.asked for cell in cells)
        of_answered = [_rate(tally[name], tally["replied"]) for name in ("unintelligible", "cut_off")]
        rows.append([model, prompt, count(asked), *of_answered, *(_rate(tally[name], asked) for name in _UNANSWERED)])
    blocks: list[Block] = [
        Table(
            "invalid",
            "Unintelligible, cut off and not answered",
            "An unintelligible answer counts as wrong. Reasoning cut off at the token limit is still read by its last "
            "digit. A string that was not answered counts in no accuracy; overflow means that its prompt did not fit.",
            [
                *columns("Model", "Prompt", "Asked"),
                *columns("Unintelligible", "Cut off", group="Of the answered"),
                *columns("Overflow", "Error", "Pending", group="Not answered"),
            ],
            rows,
        )
    ]
    for number, (model, cells) in enumerate(grid.prompted.items(), 1):
        title = f"{model}: invalid answers by cell (the paper's Tables 11 to 13)"
        caption = "The share of the answers that were unintelligible. The strings not answered are counted apart."
        blocks.append(Table(f"invalid-{number}", title, caption, *cell_layout(grid, cells, _invalid), folded=True))
    return blocks


def _rate(part: int, whole: int) -> Value:
    return replace(percent(part, whole), shade=-part / (whole or 1), note=f"{part:,} of {whole:,}" if part else "")


def _invalid(cell: Cell) -> Value:
    tally = _outcomes([cell])
    note = ", ".join(f"{tally[status]:,} {name}" for status, name in _UNANSWERED.items() if tally[status])
    return replace(_rate(tally["unintelligible"], tally["replied"]), note=note)
