"""Compares two models on the items that both answered, and shows the comparisons as a table and a finding.

A study counts each model's right answers as `Tallies`, calls `pair_models` for each two models, passes the results
through Holm's correction in `stats.py`, and gives them to `pair_tables` and `pair_findings`.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..wording import counted, listed
from .blocks import Block, Entry, Finding, Table, Value, columns, decimal, p_value
from .groups import grouped
from .runs import RunData
from .stats import SIGNIFICANCE, PairCounts, PairedComparison

PARTIAL_QUALIFIER = ", where both have an answer"
"""The ending of a headline that rests on only part of the items."""

_MAX_NAMED_IN_FINDING = 4
_MAX_UNFOLDED_ROWS = 24


class Tally(NamedTuple):
    """How many times a model answered one item, and how many of those answers were right."""

    right: int
    answered: int


Tallies = Mapping[tuple[Hashable, Hashable], Tally]
"""One model's tallies, keyed by (unit, item).

Units must be independent, but the items of one unit need not be. Two models' answers are paired when their keys are
equal, so a key must hold everything that has to be the same on both sides.
"""


@dataclass(frozen=True)
class ModelPair(PairedComparison):
    """A paired test of two models. `test.difference` is the first model's score less the second's."""

    first: str
    second: str
    measure: str
    """What the models are compared on, as the table names it."""
    units: int
    """The units that both models answered."""
    units_asked: int
    """The units that both models were asked."""
    first_score: float

    @property
    def is_short(self) -> bool:
        """Whether the test leaves out units that a model did not answer."""
        return self.units < self.units_asked

    @property
    def ahead(self) -> str | None:
        """The model that is clearly ahead, if either is."""
        if self.adjusted_p >= SIGNIFICANCE:
            return None
        if self.test.difference > 0:
            return self.first
        return self.second


def pair_models(first: str, second: str, measure: str, ours: Tallies, theirs: Tallies) -> ModelPair | None:
    """Test two models on the items that both answered.

    If a model answered an item several times, each of its answers is paired with each of the other model's.

    Args:
        first: The first model's label.
        second: The second model's label.
        measure: What they are compared on.
        ours: The first model's tallies.
        theirs: The second model's tallies.

    Returns:
        The comparison, with its p-value not yet adjusted, or None if no item was answered by both.
    """
    counts = PairCounts()
    units_asked = set()
    first_right = 0
    for key, our_tally in ours.items():
        if key not in theirs:
            continue
        unit, _ = key
        units_asked.add(unit)

        their_tally = theirs[key]
        pairs = our_tally.answered * their_tally.answered
        if pairs:
            our_right = our_tally.right * their_tally.answered
            their_right = their_tally.right * our_tally.answered
            counts.add(unit, our_right - their_right, pairs=pairs)
            first_right += our_right

    if not counts.pairs:
        return None
    first_score = first_right / counts.pairs
    return ModelPair(first, second, measure, counts.units, len(units_asked), first_score, test=counts.test())


def pair_tables(name: str, title: str, caption: str, units: str, pairs: Sequence[ModelPair]) -> list[Block]:
    """Return a table of the comparisons, or no block if there are none.

    `units` is the plural noun for what the test counts, such as "puzzles". The caption gains a note on the test.
    """
    if not pairs:
        return []

    headers = [
        *columns("First", "Second", "On", units.capitalize()),
        *columns("First", "Second", "Difference", group="Score"),
        *columns("Holm p", "Ahead"),
    ]
    caption += (
        f" Only {units} that both answered count. The test is the two-sided sign-flip test over {units}, which is "
        "McNemar's where each has one answer a side. Holm's correction covers the table, and “Ahead” holds it to "
        f"{SIGNIFICANCE}. The intervals are not corrected."
    )
    rows = [_table_row(pair) for pair in pairs]
    return [Table(name, title, caption, headers, rows, folded=len(rows) > _MAX_UNFOLDED_ROWS)]


def _table_row(pair: ModelPair) -> list[Entry]:
    units_note = ""
    if pair.is_short:
        units_note = f"of {pair.units_asked:,}"

    if pair.ahead is None:
        ahead = "unclear"
    elif pair.ahead == pair.first:
        ahead = "first"
    else:
        ahead = "second"

    difference = pair.test.difference
    return [
        pair.first,
        pair.second,
        pair.measure,
        Value(f"{pair.units:,}", pair.units, note=units_note),
        decimal(pair.first_score),
        decimal(pair.first_score - difference),
        Value(f"{difference:+z.3f}", difference, pair.test.interval),
        p_value(pair.adjusted_p),
        ahead,
    ]


def pair_findings(pairs: Sequence[ModelPair], units: str) -> Iterator[Finding]:
    """Yield one finding that sums up all the comparisons, or nothing if there are none."""
    if not pairs:
        return

    detail = f"In {counted(len(pairs), 'paired test')} on the same {units}, held to p < {SIGNIFICANCE} together."
    qualifier = ""
    short_pairs = [pair for pair in pairs if pair.is_short]
    if short_pairs:
        detail += f" Some {units} lack an answer in {len(short_pairs)} of them."
        qualifier = PARTIAL_QUALIFIER

    by_models = grouped(pairs, lambda pair: (pair.first, pair.second))
    leads = [_describe_lead(tests) for tests in by_models.values() if any(test.ahead for test in tests)]

    if len(by_models) == 1:
        headline = f"No clear difference between {pairs[0].first} and {pairs[0].second}"
        if leads:
            headline = leads[0] + qualifier
        yield Finding(headline, f"{detail} {_describe_gaps(pairs)}")
        return

    headline = "No two models differ clearly"
    if leads:
        headline = f"{len(leads)} of {len(by_models)} pairs of models differ clearly{qualifier}"
    for lead in leads[:_MAX_NAMED_IN_FINDING]:
        detail += f" {lead}."
    if len(leads) > _MAX_NAMED_IN_FINDING:
        detail += " The table has the rest."
    yield Finding(headline, detail)


def confound_notices(runs: Sequence[RunData], *settings: str) -> Iterator[str]:
    """Yield a notice if the runs differ in any of these entries of their configuration."""
    first_config = runs[0].manifest.config
    differing = []
    for setting in settings:
        if any(run.manifest.config.get(setting) != first_config.get(setting) for run in runs[1:]):
            differing.append(setting.replace("_", " "))

    if differing:
        yield f"These folders differ in {listed(differing)}, so a difference between their models may come from that."


def describe_range(differences: Sequence[float]) -> str:
    """Return text such as `-0.05 to +0.20`, or one figure if the smallest and the largest round to the same."""
    smallest = f"{min(differences):+z.2f}"
    largest = f"{max(differences):+z.2f}"
    if smallest == largest:
        return smallest
    return f"{smallest} to {largest}"


def _leader_and_rival(pairs: Sequence[ModelPair]) -> tuple[str, str]:
    """Return the two models, beginning with the one that is clearly ahead in more tests."""
    wins = Counter(pair.ahead for pair in pairs)
    first = pairs[0].first
    second = pairs[0].second
    if wins[second] > wins[first]:
        return second, first
    return first, second


def _describe_lead(pairs: Sequence[ModelPair]) -> str:
    """Say which of two models is ahead, given that one clearly is in at least one test."""
    leader, rival = _leader_and_rival(pairs)
    wins = Counter(pair.ahead for pair in pairs)

    sentence = f"{leader} is ahead of {rival}"
    if len(pairs) > 1:
        sentence += f" in {wins[leader]} of {len(pairs)} tests"
    if wins[rival]:
        sentence += f", and behind in {wins[rival]}"
    return sentence


def _describe_gaps(pairs: Sequence[ModelPair]) -> str:
    """Say by how much two models differ, from the leader's side, and on which measures it leads."""
    leader, rival = _leader_and_rival(pairs)
    gaps = [pair.test.difference for pair in pairs]
    if leader != pairs[0].first:
        gaps = [-gap for gap in gaps]

    sentence = f"The score of {leader}, less that of {rival}, is {describe_range(gaps)}."

    measures_won = [pair.measure for pair in pairs if pair.ahead == leader]
    if 0 < len(measures_won) < len(pairs) and len(measures_won) <= _MAX_NAMED_IN_FINDING:
        sentence += f" It is clearly ahead on: {'; '.join(measures_won)}."
    return sentence
