"""The answers that could not be read, and apart from them the strings with no answer: the paper's Tables 11 to 13."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ....engine.report.blocks import BLANK, Block, Entry, Table, Value, columns, count, percent
from ....engine.report.groups import grouped
from .cells import Cell
from .grid import Grid
from .settings import cell_layout

_UNANSWERED_NAMES = {"context_overflow": "overflow", "error": "error", "pending": "pending"}
"""The statuses of a row with no answer, and what a note calls each."""


@dataclass
class _Outcomes:
    """What became of the strings of some cells."""

    asked: int = 0
    replied: int = 0
    unintelligible: int = 0
    cut_off: int = 0
    unanswered: Counter[str] = field(default_factory=Counter)
    """By status."""


def _count_outcomes(cells: Iterable[Cell]) -> _Outcomes:
    outcomes = _Outcomes()
    for cell in cells:
        outcomes.asked += cell.score.asked
        outcomes.replied += cell.score.answered
        for answer in cell.answers:
            if not answer.is_answered:
                outcomes.unanswered[answer.status] += 1
            elif answer.predicted is None:
                outcomes.unintelligible += 1
            if cell.prompt == "reasoning" and answer.finish_reason == "length":
                outcomes.cut_off += 1
    return outcomes


def loss_notices(grid: Grid) -> list[str]:
    """Return the notices for the top of the page about prompts that overflowed and unintelligible answers."""
    outcomes = _count_outcomes(grid.cells)
    overflows = outcomes.unanswered["context_overflow"]

    notices = []
    if overflows:
        notices.append(
            f"{overflows:,} of {outcomes.asked:,} prompts did not fit the context, and count in no accuracy."
        )
    if outcomes.unintelligible:
        notices.append(
            f"{outcomes.unintelligible:,} of {outcomes.replied:,} answers were unintelligible, and count as wrong."
        )
    return notices


def invalid_tables(grid: Grid) -> list[Block]:
    """Return a table by model and prompt style, and then a table of each LLM's cells."""
    blocks: list[Block] = [_overall_table(grid)]
    for number, (model, cells) in enumerate(grid.llm_cells.items(), start=1):
        title = f"{model}: invalid answers by cell (the paper's Tables 11 to 13)"
        caption = "The share of the answers that were unintelligible. The strings not answered are counted apart."
        headings, rows = cell_layout(grid, cells, _unintelligible_rate)
        blocks.append(Table(f"invalid-{number}", title, caption, headings, rows, folded=True))
    return blocks


def _overall_table(grid: Grid) -> Table:
    rows = []
    for (model, prompt), cells in grouped(grid.cells, lambda cell: (cell.model, cell.prompt)).items():
        outcomes = _count_outcomes(cells)
        row: list[Entry] = [model, prompt, count(outcomes.asked)]
        row += [_rate(outcomes.unintelligible, outcomes.replied), _rate(outcomes.cut_off, outcomes.replied)]
        row += [_rate(outcomes.unanswered[status], outcomes.asked) for status in _UNANSWERED_NAMES]
        rows.append(row)

    return Table(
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


def _rate(part: int, whole: int) -> Value:
    """Return a percentage that is shaded redder as it grows."""
    if not whole:
        return BLANK
    if not part:
        return percent(part, whole)
    return replace(percent(part, whole), shade=-part / whole, note=f"{part:,} of {whole:,}")


def _unintelligible_rate(cell: Cell) -> Value:
    """Return the share of a cell's answers that are unintelligible, with a note of the strings that have none."""
    outcomes = _count_outcomes([cell])
    notes = []
    for status, name in _UNANSWERED_NAMES.items():
        if outcomes.unanswered[status]:
            notes.append(f"{outcomes.unanswered[status]:,} {name}")
    return replace(_rate(outcomes.unintelligible, outcomes.replied), note=", ".join(notes))
