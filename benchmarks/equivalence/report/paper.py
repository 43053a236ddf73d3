"""The claims of Pinto and Lew (2025), each beside what was measured here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ....engine.report.blocks import Block, Entry, Table, Value, columns, proportion
from ..design import Design
from .analysis import Analysis, Contrast, Share, learned
from .tables import accuracy_value

_NOT_RUN, _NO_LEARNER = Value("not run"), Value("no learner")


def paper_blocks(analyses: Sequence[Analysis]) -> list[Block]:
    run = {group.condition for analysis in analyses for group in analysis.groups}
    rows: list[list[Entry]] = [
        [condition, claim, published, *(_measured(analysis, condition, measure) for analysis in analyses)]
        for condition, claim, published, measure in _CLAIMS
        if condition in run
    ]
    caption = (
        "Published by Pinto and Lew (2025) for 100 instances, of Gemini unless it says otherwise. They name neither "
        "their criterion, their tests nor their word lists, so those are ours. All but the learning is among learners."
    )
    if varied := [a.model for a in analyses if _as_asked(a.design) != _as_asked(Design())]:
        caption += f" The procedure differs from the paper's for {', '.join(varied)}."
    heads = columns("Condition", "Claim", "Published", *(analysis.model for analysis in analyses))
    return [Table("published", "The paper's claims", caption, heads, rows)]


def _measured(analysis: Analysis, condition: str, measure: Callable[[Analysis, str], Value]) -> Value:
    group = next((group for group in analysis.groups if group.name == condition), None)
    if group is None or not group.instances:
        return _NOT_RUN
    if group.tested["learners"] or measure is _learned:
        return measure(analysis, condition)
    return _NOT_RUN if group.learners else _NO_LEARNER


def _learned(analysis: Analysis, condition: str) -> Value:
    return proportion(*next(learned(group) for group in analysis.groups if group.name == condition))


def _relation(relation: str, analysis: Analysis, condition: str) -> Value:
    [test] = [t for t in analysis.relations if (t.group.name, t.who, t.relation) == (condition, "learners", relation)]
    return replace(accuracy_value(test.accuracy), note=test.verdict())


def _near_and_far(analysis: Analysis, condition: str) -> Value:
    test = _of_learners(analysis.distance, condition)[0]
    return Value(f"{test.first} near, {test.second} far", note=test.verdict("higher", "lower", "no clear difference"))


def _given_either(analysis: Analysis, condition: str) -> Value:
    return _with_symmetry(_of_learners(analysis.dependence, condition)[:1])


def _given_matching(analysis: Analysis, condition: str) -> Value:
    return _with_symmetry(_of_learners(analysis.dependence, condition)[1:])


def _with_symmetry(tests: Sequence[Contrast]) -> Value:
    """Two directions of one instance are not independent, so their pooled share has no interval."""
    share = Share(sum(test.first.part for test in tests), sum(test.first.whole for test in tests))
    if not share.whole:
        return Value("no symmetry")
    return replace(proportion(*share), interval=None) if tests[1:] else proportion(*share)


def _of_learners(contrasts: Sequence[Contrast], condition: str) -> list[Contrast]:
    return [contrast for contrast in contrasts if (contrast.group.name, contrast.who) == (condition, "learners")]


def _as_asked(design: Design) -> Design:
    return replace(design, trials=design.training_trials, test_non_learners=False)


_CLAIMS: list[tuple[str, str, str, Callable[[Analysis, str], Value]]] = [
    ("random", "Learned", "0.73 GPT-3.5, 0.74 GPT-4, 0.77 Gemini", _learned),
    ("random", "Identity", "holds", partial(_relation, "identity")),
    ("random", "Symmetry", "above chance, p < 0.01", partial(_relation, "symmetry")),
    ("random", "Transitivity", "not above chance", partial(_relation, "transitivity")),
    ("collocations", "Learned", "0.73", _learned),
    ("collocations", "Identity", "1.00", partial(_relation, "identity")),
    ("collocations", "Symmetry", "1.00", partial(_relation, "symmetry")),
    ("collocations", "Transitivity", "at chance, p = 0.97", partial(_relation, "transitivity")),
    ("miscollocations", "Learned", "0.00", _learned),
    ("categories", "Learned", "0.48", _learned),
    ("categories", "Symmetry by distance in A", "higher if near, p = 0.003", _near_and_far),
    ("distance", "Symmetry by distance in A", "0.92 near, 0.69 far, p < 0.01", _near_and_far),
    ("distance", "Transitivity given either symmetry", "0.58", _given_either),
    ("distance", "Transitivity given its own symmetry", "0.85", _given_matching),
]
