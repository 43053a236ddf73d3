"""The claims of Pinto and Lew (2025), each beside what was measured here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....engine.report.blocks import BLANK, Block, Entry, Table, Value, columns, proportion
from ..design import Design
from ..outcomes import LEARNERS, Group
from .analysis import POOLED, Analysis, learned_share
from .significance import Contrast
from .tables import accuracy_value

_CAPTION = (
    "Published by Pinto and Lew (2025) for 100 instances, of Gemini unless it says otherwise. Their criterion "
    "is to answer all A→B and A→C questions rightly after training; which questions those are is our reading. They "
    "name neither their tests of significance nor the words of their categories, so those are ours. All but the "
    "learning is among learners. "
    "They give the last two figures for no one condition, so here those pool the conditions with fresh words. "
    "Chance is for the paper's two classes, from a coin to a model that sorts the words at random and keeps to "
    "that. A condition with unfinished instances gets no figure here."
)


@dataclass(frozen=True)
class _Claim:
    """One result of the paper, and how to measure the same in a run."""

    condition: str
    name: str
    published: str
    chance: str
    measure: Callable[[Analysis, Group], Value]


def paper_blocks(analyses: Sequence[Analysis]) -> list[Block]:
    """Return a table of the paper's claims about the conditions that were run, with a column for each model."""
    rows: list[list[Entry]] = []
    for claim in _CLAIMS:
        if any(analysis.find_group(claim.condition) for analysis in analyses):
            measured = [_measure(claim, analysis) for analysis in analyses]
            rows.append([claim.condition, claim.name, claim.published, claim.chance, *measured])

    caption = _CAPTION
    departing = [analysis.model for analysis in analyses if not _follows_the_paper(analysis.design)]
    if departing:
        caption += f" The procedure differs from the paper's for {', '.join(departing)}."
    headings = columns("Condition", "Claim", "Published", "Chance", *[analysis.model for analysis in analyses])
    return [Table("published", "The paper's claims", caption, headings, rows)]


def _follows_the_paper(design: Design) -> bool:
    """Check a design against the paper's. Testing the non-learners as well changes nothing for the learners."""
    paper = Design()
    has_same_length = design.training_trials == paper.training_trials
    return has_same_length and replace(design, trials=None, test_non_learners=False) == paper


def _measure(claim: _Claim, analysis: Analysis) -> Value:
    group = analysis.find_group(claim.condition)
    if group is None:
        return Value("not run")
    if group.unfinished_count:
        return Value(BLANK.text, note=f"{len(group.finished):,} of {group.planned:,} finished")
    if not group.learners and claim.measure is not _learning:
        return Value("no learner")
    return claim.measure(analysis, group)


def _learning(analysis: Analysis, group: Group) -> Value:
    return proportion(*learned_share(group))


def _relation(relation: str, analysis: Analysis, group: Group) -> Value:
    learner_tests = [test for test in analysis.relations if test.group is group and test.cohort == LEARNERS]
    [test] = [test for test in learner_tests if test.relation == relation]
    return replace(accuracy_value(test.accuracy), note=f"{test.verdict()}, n = {len(group.learners):,}")


def _symmetry_by_distance(analysis: Analysis, group: Group) -> Value:
    in_set_a = _of_learners(analysis.distance, group)[0]
    return Value(f"{in_set_a.first} near, {in_set_a.second} far", note=in_set_a.verdict())


def _given_either_symmetry(analysis: Analysis, group: Group) -> Value:
    either, *_ = _of_learners(analysis.dependence, group)
    return _share_with_symmetry([either])


def _given_own_symmetry(analysis: Analysis, group: Group) -> Value:
    _, *by_direction = _of_learners(analysis.dependence, group)
    return _share_with_symmetry(by_direction)


def _share_with_symmetry(contrasts: Sequence[Contrast]) -> Value:
    """Return the share that shows transitivity, of the instances that show symmetry."""
    transitive = sum(contrast.first.part for contrast in contrasts)
    symmetric = sum(contrast.first.whole for contrast in contrasts)
    if not symmetric:
        return Value("no symmetry")

    share = proportion(transitive, symmetric)
    if len(contrasts) > 1:  # Two directions of one instance are not independent, so their pooled share has no interval.
        return replace(share, interval=None)
    return share


def _of_learners(contrasts: Sequence[Contrast], group: Group) -> list[Contrast]:
    return [contrast for contrast in contrasts if contrast.group is group and contrast.cohort == LEARNERS]


_identity = partial(_relation, "identity")
_symmetry = partial(_relation, "symmetry")
_transitivity = partial(_relation, "transitivity")
_CRITERION_CHANCE = "0.06 to 0.25"
_DIRECTION_CHANCE = "0.06 to 0.50"
_NO_CHANCE_LEVEL = "depends on the words"
_BY_DISTANCE = "Symmetry by distance in A"
_CLAIMS = [
    _Claim("random", "Learned", "0.73 GPT-3.5, 0.74 GPT-4, 0.77 Gemini", _CRITERION_CHANCE, _learning),
    _Claim("random", "Identity", "holds", "0.50", _identity),
    _Claim("random", "Symmetry", "above chance, p < 0.01", "0.50", _symmetry),
    _Claim("random", "Transitivity", "not above chance", "0.50", _transitivity),
    _Claim("collocations", "Learned", "0.73", _NO_CHANCE_LEVEL, _learning),
    _Claim("collocations", "Identity", "1.00", _NO_CHANCE_LEVEL, _identity),
    _Claim("collocations", "Symmetry", "1.00", _NO_CHANCE_LEVEL, _symmetry),
    _Claim("collocations", "Transitivity", "at chance, p = 0.97", _NO_CHANCE_LEVEL, _transitivity),
    _Claim("miscollocations", "Learned", "0.00", _NO_CHANCE_LEVEL, _learning),
    _Claim("categories", "Learned", "0.48", _CRITERION_CHANCE, _learning),
    _Claim("categories", _BY_DISTANCE, "higher if near, p = 0.003", _DIRECTION_CHANCE, _symmetry_by_distance),
    _Claim("distance", _BY_DISTANCE, "0.92 near, 0.69 far, p < 0.01", _DIRECTION_CHANCE, _symmetry_by_distance),
    _Claim(POOLED, "Transitivity given either symmetry", "0.58", "0.12 to 0.50", _given_either_symmetry),
    _Claim(POOLED, "Transitivity given its own symmetry", "0.85", _DIRECTION_CHANCE, _given_own_symmetry),
]
