"""Every test of significance on the page, for one model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from ....engine.report.stats import binomial_tail, sign_flip
from ..design import DERIVED_RELATIONS, SETS, Chance
from ..experiment import NO_TRAINING, SHUFFLED_FEEDBACK
from ..outcomes import EVERYONE, LEARNERS, Group, Instance
from ..stimuli import EMBEDDED_CONDITIONS, is_near
from .selection import gains_of_all
from .significance import (
    LOSSES_MAY_EXPLAIN,
    WORDS_MAY_EXPLAIN,
    Contrast,
    HypothesisTest,
    RelationTest,
    Share,
    apply_holm,
    contrast,
)

POOLED = "pooled"
"""The name of the group that joins all the conditions with fresh words."""
_PUBLISHED_CONTRASTS = (("collocations", "miscollocations"), ("random", "categories"))

InstanceCondition = Callable[[Instance], bool]


class Analysis:
    """One model's groups, and five families of tests on them. Holm's correction covers each family on its own.

    Attributes:
        groups: A group for each condition and each control.
        fresh: All the instances that drew their own words as one group, or None if there are none.
        groups_with_pooled: The groups, and then `fresh` if it joins several.
        learning: Whether each group meets the criterion more often than chance.
        relations: Whether each cohort is above chance in each derived relation.
        learning_contrasts: Whether more instances learn in one condition than in another, or than in its control.
        dependence: Whether transitivity is more common with symmetry than without.
        distance: Whether symmetry is more common with near words than with far ones.
    """

    def __init__(self, groups: Sequence[Group]) -> None:
        self.model = groups[0].model
        self.design = groups[0].design
        self.groups = groups
        self._by_condition_and_control = {(group.condition, group.control): group for group in groups}

        self.fresh = _pool([group for group in groups if group.is_fresh])
        self.groups_with_pooled = list(groups)
        if self.fresh and self.fresh.condition == POOLED:
            self.groups_with_pooled.append(self.fresh)

        self.learning = [self._test_learning(group) for group in self.groups_with_pooled]
        self.learning_contrasts = self._contrast_learning()
        self.relations: list[RelationTest] = []
        self.dependence: list[Contrast] = []
        self.distance: list[Contrast] = []
        for group in self.groups_with_pooled:
            for cohort in group.cohorts:
                self._test_cohort(group, cohort)

        for family in (self.learning, self.relations, self.learning_contrasts, self.dependence, self.distance):
            apply_holm(family)
            apply_holm([test.check for test in family if test.check])

    def find_group(self, condition: str, control: str | None = None) -> Group | None:
        """Return the group of a condition or of its control, or None if that was not run."""
        if condition == POOLED:
            return self.fresh
        return self._by_condition_and_control.get((condition, control))

    def _test_cohort(self, group: Group, cohort: str) -> None:
        self.relations += [self._test_relation(group, cohort, relation) for relation in DERIVED_RELATIONS]
        if not group.is_fresh:
            return
        self.dependence += _test_dependence(group, cohort)
        if group.condition in EMBEDDED_CONDITIONS:
            self.distance += [_test_distance(group, cohort, set_name) for set_name in SETS]

    def _test_learning(self, group: Group) -> HypothesisTest:
        if not group.instances:
            return HypothesisTest(group=group, p_value=None, is_higher=True)

        test = _learning_against_sorter(group, len(group.instances))
        if group.has_fixed_words:
            test.doubt = WORDS_MAY_EXPLAIN
            test.check = self._check_against_controls(group, learned_share(group), lambda instance: instance.learned)
        elif group.lost:
            # The lost instances may be the very ones that would have failed, so the claim must hold if they had.
            test.doubt = LOSSES_MAY_EXPLAIN
            test.check = _learning_against_sorter(group, len(group.instances) + group.lost)
        return test

    def _test_relation(self, group: Group, cohort: str, relation: str) -> RelationTest:
        accuracy = group.accuracy(group.cohorts[cohort], relation)
        test = RelationTest(
            group=group, p_value=None, is_higher=False, cohort=cohort, relation=relation, accuracy=accuracy
        )
        if accuracy:
            test.p_value = accuracy.p_value
            test.is_higher = accuracy.mean > group.design.chance

        def passes(instance: Instance) -> bool:
            return bool(instance.probes) and instance.passes(*group.design.directions(relation))

        if group.has_fixed_words:
            test.doubt = WORDS_MAY_EXPLAIN
            test.check = self._check_against_controls(group, Share.of(group.finished, passes), passes)
        elif accuracy and cohort == LEARNERS and relation != "identity":
            # Words that a model already links are learned more often, so the learners' words are no fair sample.
            gains = gains_of_all(group, relation)
            test.doubt = WORDS_MAY_EXPLAIN
            test.check = HypothesisTest(group=group, p_value=sign_flip(gains), is_higher=sum(gains) > 0)
        return test

    def _check_against_controls(self, group: Group, passed: Share, passes: InstanceCondition) -> Contrast | None:
        """Test whether more instances with fixed words pass than would without true training.

        The check needs both controls, since either alone can mislead. Without training a model may not yet know the
        format, and shuffled feedback may upset the links that it had.
        """
        untrained = self.find_group(group.condition, NO_TRAINING)
        shuffled = self.find_group(group.condition, SHUFFLED_FEEDBACK)
        if group.control or untrained is None or shuffled is None:
            return None

        passed_if_shuffled = Share.of(shuffled.cohorts[EVERYONE], passes)
        check = contrast(group, EVERYONE, shuffled.name, passed, passed_if_shuffled, chance=None)
        passed_if_untrained = Share.of(untrained.cohorts[EVERYONE], passes)
        if 2 * passed_if_untrained.part >= passed_if_untrained.whole:
            check.p_value = 1.0
        return check

    def _contrast_learning(self) -> list[Contrast]:
        pairs = [(self.find_group(first), self.find_group(second)) for first, second in _PUBLISHED_CONTRASTS]
        pairs += [(self.find_group(group.condition), group) for group in self.groups if group.control]

        contrasts = []
        for first, second in pairs:
            if first and second:
                chance = chance_to_learn(first)
                contrasts.append(
                    contrast(first, EVERYONE, second.name, learned_share(first), learned_share(second), chance)
                )
        return contrasts


def learned_share(group: Group) -> Share:
    """Return how many learned, of the instances that came to the criterion."""
    return Share(len(group.learners), len(group.instances))


def chance_to_learn(group: Group) -> Chance | None:
    """Return the chance levels of the criterion. Fixed words have none, since a model may already link them."""
    if group.has_fixed_words:
        return None
    return group.design.chance_to_learn


def first_symmetry(group: Group) -> str:
    """Return the direction for the results on distance. The paper's is B→A, the first symmetry of its structure."""
    return group.design.directions("symmetry")[0]


def arrow(direction: str) -> str:
    """Write a direction such as `AB` as `A→B`."""
    return "→".join(direction)


def _pool(groups: Sequence[Group]) -> Group | None:
    if not groups:
        return None
    if len(groups) == 1:
        return groups[0]

    instances: list[Instance] = []
    for group in groups:
        instances += group.instances
    planned = sum(group.planned for group in groups)
    lost = sum(group.lost for group in groups)
    return replace(groups[0], condition=POOLED, planned=planned, instances=instances, lost=lost)


def _learning_against_sorter(group: Group, instance_count: int) -> HypothesisTest:
    p_value = binomial_tail(len(group.learners), instance_count, group.design.chance_to_learn.sorter)
    return HypothesisTest(group=group, p_value=p_value, is_higher=True)


def _test_dependence(group: Group, cohort: str) -> list[Contrast]:
    """Compare transitivity with symmetry and without it, in both readings of the paper.

    The first contrast is for any transitive direction given any symmetry. Each of the rest is for one transitive
    direction, given the symmetries that it needs.
    """
    design = group.design
    symmetric = design.directions("symmetry")
    transitive = design.directions("transitivity")
    chance_of_one = design.chance_to_pass(transitive[0])
    chance_of_any = replace(chance_of_one, coin=1 - (1 - chance_of_one.coin) ** len(transitive))

    given, not_given = _split_shares(group.cohorts[cohort], _passes_any(symmetric), _passes_any(transitive))
    contrasts = [contrast(group, cohort, "either given either", given, not_given, chance_of_any)]
    for direction in transitive:
        reversals = design.reversals(direction)
        if reversals:
            subject = f"{arrow(direction)} given {' and '.join(map(arrow, reversals))}"
            given, not_given = _split_shares(group.cohorts[cohort], _passes_all(reversals), _passes_all([direction]))
            contrasts.append(contrast(group, cohort, subject, given, not_given, chance_of_one))
    return contrasts


def _test_distance(group: Group, cohort: str, set_name: str) -> Contrast:
    """Compare symmetry between the instances whose words in one set are near each other and the rest."""
    instances = group.cohorts[cohort]
    distances = [instance.distances[set_name] for instance in instances]
    median_distance = 0.0
    if distances:
        median_distance = median(distances)

    def has_near_words(instance: Instance) -> bool:
        if group.condition == "distance":
            return is_near(instance.number, set_name)
        return instance.distances[set_name] <= median_distance

    symmetry = first_symmetry(group)
    near, far = _split_shares(instances, has_near_words, _passes_all([symmetry]))
    return contrast(group, cohort, set_name, near, far, group.design.chance_to_pass(symmetry))


def _split_shares(
    instances: Sequence[Instance], condition: InstanceCondition, outcome: InstanceCondition
) -> tuple[Share, Share]:
    """Return the share with an outcome among the instances that meet a condition, and among those that do not."""
    meeting = [instance for instance in instances if condition(instance)]
    others = [instance for instance in instances if not condition(instance)]
    return Share.of(meeting, outcome), Share.of(others, outcome)


def _passes_any(directions: Sequence[str]) -> InstanceCondition:
    return lambda instance: any(instance.passes(direction) for direction in directions)


def _passes_all(directions: Sequence[str]) -> InstanceCondition:
    return lambda instance: instance.passes(*directions)
