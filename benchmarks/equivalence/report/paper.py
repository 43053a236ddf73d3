"""The claims of Pinto and Lew (2025), each beside what was measured here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ....engine.report.blocks import BLANK, Block, Entry, Table, Value, columns, proportion
from ..design import Design
from ..outcomes import Group
from .analysis import POOLED, Analysis, Contrast, Share, learned
from .tables import accuracy_value

_NOT_RUN, _NO_LEARNER = Value("not run"), Value("no learner")
Measure = Callable[[Analysis, Group], Value]


def paper_blocks(analyses: Sequence[Analysis]) -> list[Block]:
    rows: list[list[Entry]] = [
        [condition, claim, published, chance, *(_measured(analysis, condition, measure) for analysis in analyses)]
        for condition, claim, published, chance, measure in _CLAIMS
        if any(_group(analysis, condition) for analysis in analyses)
    ]
    caption = (
        "Published by Pinto and Lew (2025) for 100 instances, of Gemini unless it says otherwise. Their criterion "
        "is to answer all A→B and A→C questions rightly after training; which questions those are is our reading. They "
        "name neither their tests of significance nor the words of their categories, so those are ours. All but the "
        "learning is among learners. "
        "They give the last two figures for no one condition, so here those pool the conditions with fresh words. "
        "Chance is for the paper's two classes, from a coin to a model that sorts the words at random and keeps to "
        "that. A condition with unfinished instances gets no figure here."
    )
    if varied := [a.model for a in analyses if _as_asked(a.design) != _as_asked(Design())]:
        caption += f" The procedure differs from the paper's for {', '.join(varied)}."
    heads = columns("Condition", "Claim", "Published", "Chance", *(analysis.model for analysis in analyses))
    return [Table("published", "The paper's claims", caption, heads, rows)]


def _group(analysis: Analysis, condition: str) -> Group | None:
    return analysis.fresh if condition == POOLED else next((g for g in analysis.groups if g.name == condition), None)


def _measured(analysis: Analysis, condition: str, measure: Measure) -> Value:
    if (group := _group(analysis, condition)) is None:
        return _NOT_RUN
    if group.unfinished:
        return Value(BLANK.text, note=f"{group.planned - group.unfinished:,} of {group.planned:,} finished")
    return measure(analysis, group) if group.learners or measure is _learned else _NO_LEARNER


def _learned(analysis: Analysis, group: Group) -> Value:
    return proportion(*learned(group))


def _relation(relation: str, analysis: Analysis, group: Group) -> Value:
    [test] = [t for t in analysis.relations if t.group is group and (t.who, t.relation) == ("learners", relation)]
    return replace(accuracy_value(test.accuracy), note=f"{test.verdict()}, n = {len(group.learners):,}")


def _near_and_far(analysis: Analysis, group: Group) -> Value:
    test = _of_learners(analysis.distance, group)[0]
    verdict = test.verdict("higher", "lower", "no clear difference")
    return Value(f"{test.first} near, {test.second} far", note=verdict)


def _given_either(analysis: Analysis, group: Group) -> Value:
    return _with_symmetry(_of_learners(analysis.dependence, group)[:1])


def _given_matching(analysis: Analysis, group: Group) -> Value:
    return _with_symmetry(_of_learners(analysis.dependence, group)[1:])


def _with_symmetry(tests: Sequence[Contrast]) -> Value:
    """Two directions of one instance are not independent, so their pooled share has no interval."""
    share = Share(sum(test.first.part for test in tests), sum(test.first.whole for test in tests))
    if not share.whole:
        return Value("no symmetry")
    return replace(proportion(*share), interval=None) if tests[1:] else proportion(*share)


def _of_learners(contrasts: Sequence[Contrast], group: Group) -> list[Contrast]:
    return [contrast for contrast in contrasts if contrast.group is group and contrast.who == "learners"]


def _as_asked(design: Design) -> Design:
    return replace(design, trials=design.training_trials, test_non_learners=False)


_PASS, _FIXED = "0.06 to 0.25", "depends on the words"
_CLAIMS: list[tuple[str, str, str, str, Measure]] = [
    ("random", "Learned", "0.73 GPT-3.5, 0.74 GPT-4, 0.77 Gemini", _PASS, _learned),
    ("random", "Identity", "holds", "0.50", partial(_relation, "identity")),
    ("random", "Symmetry", "above chance, p < 0.01", "0.50", partial(_relation, "symmetry")),
    ("random", "Transitivity", "not above chance", "0.50", partial(_relation, "transitivity")),
    ("collocations", "Learned", "0.73", _FIXED, _learned),
    ("collocations", "Identity", "1.00", _FIXED, partial(_relation, "identity")),
    ("collocations", "Symmetry", "1.00", _FIXED, partial(_relation, "symmetry")),
    ("collocations", "Transitivity", "at chance, p = 0.97", _FIXED, partial(_relation, "transitivity")),
    ("miscollocations", "Learned", "0.00", _FIXED, _learned),
    ("categories", "Learned", "0.48", _PASS, _learned),
    ("categories", "Symmetry by distance in A", "higher if near, p = 0.003", "0.06 to 0.50", _near_and_far),
    ("distance", "Symmetry by distance in A", "0.92 near, 0.69 far, p < 0.01", "0.06 to 0.50", _near_and_far),
    (POOLED, "Transitivity given either symmetry", "0.58", "0.12 to 0.50", _given_either),
    (POOLED, "Transitivity given its own symmetry", "0.85", "0.06 to 0.50", _given_matching),
]
