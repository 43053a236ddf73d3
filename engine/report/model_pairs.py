"""Paired tests between two models on the same items, as a table and as a finding."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..wording import counted, listed
from .blocks import Block, Entry, Finding, Table, Value, columns, decimal, p_value
from .groups import grouped
from .runs import RunData
from .stats import SIGNIFICANCE, Compared, paired_test

PARTIAL = ", where both have an answer"
"""Ends a headline that rests on part of the items."""
_LISTED_PAIRS, _OPEN_ROWS = 4, 24


class Tally(NamedTuple):
    right: int
    answered: int


Tallies = Mapping[tuple[Hashable, Hashable], Tally]
"""By unit and item. Units are independent, and one unit's items need not be. A key holds all that must be equal."""


@dataclass(frozen=True)
class ModelPair(Compared):
    """Its test is of the first less the second."""

    first: str
    second: str
    measure: str
    units: int
    units_asked: int
    first_score: float

    @property
    def is_short(self) -> bool:
        return self.units < self.units_asked

    @property
    def ahead(self) -> str | None:
        if self.adjusted_p >= SIGNIFICANCE:
            return None
        return self.first if self.test.difference > 0 else self.second


def pair_models(first: str, second: str, measure: str, ours: Tallies, theirs: Tallies) -> ModelPair | None:
    """On the items that both answered. A side that answered an item several times counts with its mean."""
    gains, weights, right = Counter[Hashable](), Counter[Hashable](), 0
    shared = [key for key in ours if key in theirs]
    for key in shared:
        a, b = ours[key], theirs[key]
        if a.answered and b.answered:
            gains[key[0]] += a.right * b.answered - b.right * a.answered
            weights[key[0]] += a.answered * b.answered
            right += a.right * b.answered
    if not weights:
        return None
    test = paired_test([gains[unit] for unit in weights], list(weights.values()))
    asked = len({unit for unit, _ in shared})
    return ModelPair(first, second, measure, len(weights), asked, right / weights.total(), test=test)


def pair_tables(name: str, title: str, caption: str, units: str, pairs: Sequence[ModelPair]) -> list[Block]:
    rows: list[list[Entry]] = [
        [
            pair.first,
            pair.second,
            pair.measure,
            Value(f"{pair.units:,}", pair.units, note=f"of {pair.units_asked:,}" if pair.is_short else ""),
            decimal(pair.first_score),
            decimal(pair.first_score - pair.test.difference),
            Value(f"{pair.test.difference:+z.3f}", pair.test.difference, pair.test.interval),
            p_value(pair.adjusted_p),
            {None: "unclear", pair.first: "first", pair.second: "second"}[pair.ahead],
        ]
        for pair in pairs
    ]
    heads = [
        *columns("First", "Second", "On", units.capitalize()),
        *columns("First", "Second", "Difference", group="Score"),
        *columns("Holm p", "Ahead"),
    ]
    caption += (
        f" Only {units} that both answered count. The test is the two-sided sign-flip test over {units}, which is "
        "McNemar's where each has one answer a side. Holm's correction covers the table, and “Ahead” holds it to "
        f"{SIGNIFICANCE}. The intervals are not corrected."
    )
    return [Table(name, title, caption, heads, rows, folded=len(rows) > _OPEN_ROWS)] if rows else []


def pair_findings(pairs: Sequence[ModelPair], units: str) -> Iterator[Finding]:
    """One finding for all of them, if there are any."""
    by_models = grouped(pairs, lambda pair: (pair.first, pair.second))
    leads = [lead for own in by_models.values() if (lead := _lead(own))]
    detail = f"In {counted(len(pairs), 'paired test')} on the same {units}, held to p < {SIGNIFICANCE} together."
    if short := sum(pair.is_short for pair in pairs):
        detail += f" Some {units} lack an answer in {short} of them."
    partial = PARTIAL if short else ""
    if len(by_models) == 1:
        first, second = pairs[0].first, pairs[0].second
        headline = leads[0] + partial if leads else f"No clear difference between {first} and {second}"
        yield Finding(headline, f"{detail} {_gaps(pairs)}")
    elif by_models:
        named = leads[:_LISTED_PAIRS] + (["The table has the rest"] if leads[_LISTED_PAIRS:] else [])
        count = f"{len(leads)} of {len(by_models)} pairs of models differ clearly{partial}"
        yield Finding(count if leads else "No two models differ clearly", detail + "".join(f" {s}." for s in named))


def confounds(runs: Sequence[RunData], *settings: str) -> Iterator[str]:
    """A notice, if the runs differ in any of these entries of their configuration."""
    first, *others = (run.manifest.config for run in runs)
    if differing := [n.replace("_", " ") for n in settings if any(own.get(n) != first.get(n) for own in others)]:
        yield f"These folders differ in {listed(differing)}, so a difference between their models may come from that."


def _leader_and_rival(pairs: Sequence[ModelPair]) -> tuple[str, str]:
    """Return the two models, beginning with the one that is clearly ahead in more tests."""
    wins = Counter(pair.ahead for pair in pairs)
    first = pairs[0].first
    second = pairs[0].second
    if wins[second] > wins[first]:
        return second, first
    return first, second


def _lead(pairs: Sequence[ModelPair]) -> str:
    """Say which of two models is ahead, or nothing if neither clearly is."""
    leader, rival = _leader_and_rival(pairs)
    wins = Counter(pair.ahead for pair in pairs)
    if not wins[leader]:
        return ""
    sentence = f"{leader} is ahead of {rival}"
    if len(pairs) > 1:
        sentence += f" in {wins[leader]} of {len(pairs)} tests"
    if wins[rival]:
        sentence += f", and behind in {wins[rival]}"
    return sentence


def _gaps(pairs: Sequence[ModelPair]) -> str:
    """Say by how much two models differ, from the leader's side, and on which measures it leads."""
    leader, rival = _leader_and_rival(pairs)
    gaps = [pair.test.difference for pair in pairs]
    if leader != pairs[0].first:
        gaps = [-gap for gap in gaps]
    span = " to ".join(dict.fromkeys(f"{gap:+z.2f}" for gap in (min(gaps), max(gaps))))
    sentence = f"The score of {leader}, less that of {rival}, is {span}."
    won = [pair.measure for pair in pairs if pair.ahead == leader]
    if 0 < len(won) < len(pairs) and len(won) <= _LISTED_PAIRS:
        sentence += f" It is clearly ahead on: {'; '.join(won)}."
    return sentence
