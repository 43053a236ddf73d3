"""Paired tests between two models, on the instances that have the same fresh words and procedure."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from ....engine.report.blocks import Block
from ....engine.report.model_pairs import ModelPair, Tallies, Tally, pair_models, pair_tables
from ....engine.report.stats import holm_corrected
from ..design import DERIVED_RELATIONS
from .analysis import Analysis

_LEARNING = "learning"
_CAPTION = (
    "A pair is an instance with the same fresh words and procedure. A relation is compared where both models were "
    "tested, which is where both learned unless --test-non-learners is given."
)


def compare_models(analyses: Sequence[Analysis]) -> list[ModelPair]:
    """Test each two models on learning and on each derived relation, and correct the p-values together."""
    pairs = []
    for first, second in combinations(analyses, 2):
        for measure in (_LEARNING, *DERIVED_RELATIONS):
            first_tallies = _tallies(first, measure)
            second_tallies = _tallies(second, measure)
            pairs.append(pair_models(first.model, second.model, measure, first_tallies, second_tallies))
    return holm_corrected(pairs)


def rival_tables(pairs: Sequence[ModelPair]) -> list[Block]:
    """Return the table of the tests between models, if there are any."""
    return pair_tables("models", "Models compared", _CAPTION, "instances", pairs)


def _tallies(analysis: Analysis, measure: str) -> Tallies:
    """Count each instance's right answers. Its key holds all that must be equal for two models to be paired."""
    # The training words already show the number of trials, and testing non-learners changes no answer.
    procedure = replace(analysis.design, trials=None, test_non_learners=False)

    tallies: dict[tuple[object, object], Tally] = {}
    for group in analysis.groups:
        if not group.is_fresh:
            continue
        for instance in group.instances:
            if measure == _LEARNING:
                results = [instance.learned]
            elif instance.probes:
                results = instance.results(group.design.directions(measure))
            else:
                continue
            unit = (group.condition, instance.number)
            tallies[unit, (instance.training_words, procedure)] = Tally(results.count(True), len(results))
    return tallies
