"""The paper's two questions as paired tests: do more input tokens help, and does reasoning help?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ....engine.report.blocks import Block, Entry, Table, Value, columns, count, p_value
from ....engine.report.groups import grouped
from ....engine.report.stats import PairCounts, PairedComparison, holm_corrected
from .cells import Cell, replied_answers
from .grid import Grid

Axis = Literal["encoding", "prompt"]
_OTHER_AXIS = {"encoding": "prompt", "prompt": "encoding"}
_QUESTIONS = {"encoding": "input tokens", "prompt": "reasoning"}


@dataclass(frozen=True)
class Comparison(PairedComparison):
    """A paired test of one model's accuracy at two encodings, or at two prompt styles."""

    model: str
    axis: Axis
    fewer: str
    """The encoding or prompt style that takes fewer tokens."""
    more: str
    """The one that takes more. A positive difference is in its favour."""
    strings: int
    pairs: int
    pairs_asked: int
    """The pairs that there would be if every string had been answered."""
    readable_gains: Sequence[int]
    """Each string's gain over the pairs in which neither answer is unintelligible."""

    @property
    def verdict(self) -> str:
        return self.test.verdict(self.adjusted_p, self.readable_gains)


def compare_settings(grid: Grid) -> list[Comparison]:
    """Run every paired test of settings for every LLM, and correct the p-values together."""
    comparisons = []
    for cells in grid.llm_cells.values():
        for fewer, more in _encoding_pairs(grid, cells):
            comparisons.append(_compare(cells, "encoding", fewer, more))
        comparisons.append(_compare(cells, "prompt", "immediate", "reasoning"))
    return holm_corrected(comparisons)


def _encoding_pairs(grid: Grid, cells: Sequence[Cell]) -> list[tuple[str, str]]:
    """Pair each encoding with one-one, or with the shortest if that was not run. The shorter of a pair is first."""
    present = {cell.encoding for cell in cells}
    encodings = [encoding for encoding in grid.encodings if encoding in present]
    position = 0
    if "one-one" in encodings:
        position = encodings.index("one-one")

    reference = encodings[position]
    shorter = [(encoding, reference) for encoding in encodings[:position]]
    longer = [(reference, encoding) for encoding in encodings[position + 1 :]]
    return shorter + longer


def _compare(cells: Sequence[Cell], axis: Axis, fewer: str, more: str) -> Comparison | None:
    """Test two values of an axis with all else equal. Return None if no string has an answer on both sides."""
    counts = PairCounts()
    pairs_asked = 0
    all_else_equal = grouped(cells, lambda cell: (cell.language, cell.template, getattr(cell, _OTHER_AXIS[axis])))
    for group in all_else_equal.values():
        fewer_cells = [cell for cell in group if getattr(cell, axis) == fewer]
        more_cells = [cell for cell in group if getattr(cell, axis) == more]
        pairs_asked += min(_asked(fewer_cells), _asked(more_cells))
        _count_pairs(fewer_cells, more_cells, counts)
    if not counts.pairs:
        return None

    return Comparison(
        model=cells[0].model,
        axis=axis,
        fewer=fewer,
        more=more,
        strings=counts.units,
        pairs=counts.pairs,
        pairs_asked=pairs_asked,
        readable_gains=counts.readable_gains,
        test=counts.test(),
    )


def _asked(cells: Sequence[Cell]) -> int:
    return sum(cell.score.asked for cell in cells)


def _count_pairs(fewer_cells: Sequence[Cell], more_cells: Sequence[Cell], counts: PairCounts) -> None:
    with_fewer = {(answer.row, answer.seed): answer for answer in replied_answers(fewer_cells)}
    for after in replied_answers(more_cells):
        before = with_fewer.get((after.row, after.seed))
        if before is None:
            continue

        gain = 0
        if after.correct and not before.correct:
            gain = 1
        elif before.correct and not after.correct:
            gain = -1
        counts.add(after.unit, gain, is_readable=before.predicted is not None and after.predicted is not None)


def comparison_tables(comparisons: Sequence[Comparison]) -> list[Block]:
    """Return the table of the paired tests, if there are any."""
    if not comparisons:
        return []
    table = Table(
        "paired-tests",
        "Do more input tokens help? Does reasoning?",
        "A pair is one test string, answered on both sides with all else equal. The exact two-sided test takes each "
        "string, with all its pairs, as one unit; with one pair a string it is McNemar's. Holm's correction covers "
        "the whole table, and the verdict holds it to 0.05. An effect must also be clear in the pairs with no "
        "unintelligible answer. The intervals are not corrected. The tests speak for these examples and symbol maps, "
        "not for other draws.",
        columns("Model", "Question", "Change", "Strings", "Pairs", "Gain in accuracy", "p", "Holm p", "Verdict"),
        [_row(comparison) for comparison in comparisons],
    )
    return [table]


def _row(comparison: Comparison) -> list[Entry]:
    pairs = count(comparison.pairs)
    if comparison.pairs < comparison.pairs_asked:
        pairs = replace(pairs, note=f"of {comparison.pairs_asked:,}")

    test = comparison.test
    return [
        comparison.model,
        _QUESTIONS[comparison.axis],
        f"{comparison.fewer} → {comparison.more}",
        count(comparison.strings),
        pairs,
        Value(f"{test.difference:+.3f}", test.difference, test.interval),
        p_value(test.p_value),
        p_value(comparison.adjusted_p),
        comparison.verdict,
    ]
