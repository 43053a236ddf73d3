"""Every test on the page. Holm's correction covers one model's tests of one kind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

from ....engine.report.stats import SIGNIFICANCE, binomial_tail, fisher, holm, sign_flip
from ..design import DERIVED, SETS, Chance
from ..experiment import CONTROLS
from ..outcomes import Accuracy, Group, Instance
from ..stimuli import EMBEDDED, is_near
from .selection import gains_of_all

POOLED = "pooled"
WORDS = "the words may explain it"
LOSSES = "lost instances may explain it"
_PUBLISHED_CONTRASTS = (("collocations", "miscollocations"), ("random", "categories"))


class Share(NamedTuple):
    part: int
    whole: int

    @classmethod
    def of(cls, instances: Sequence[Instance], counts: Callable[[Instance], bool]) -> "Share":
        return cls(sum(map(counts, instances)), len(instances))

    def __str__(self) -> str:
        return f"{self.part:,} of {self.whole:,}"


@dataclass
class Test:
    group: Group
    p_value: float | None
    """None where there is nobody to test."""
    higher: bool
    adjusted_p: float | None = field(default=None, kw_only=True)
    needs_check: bool = field(default=False, kw_only=True)
    """A model that knew the words beforehand could pass this test."""
    check: "Test | None" = field(default=None, kw_only=True)
    """One that such a model would fail, where the run allows it."""
    doubt: str = field(default=WORDS, kw_only=True)
    """The verdict if the test is passed and its check is not."""

    @property
    def significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < SIGNIFICANCE

    @property
    def above(self) -> bool:
        return self.significant and self.higher and (not self.needs_check or bool(self.check and self.check.above))

    def verdict(
        self, higher: str = "above chance", lower: str = "below chance", neither: str = "could be chance"
    ) -> str:
        if self.p_value is None:
            return "nobody to test"
        if not self.significant:
            return neither
        if self.above:
            return higher
        return self.doubt if self.higher else lower


@dataclass
class RelationTest(Test):
    who: str
    relation: str
    accuracy: Accuracy | None


@dataclass
class Contrast(Test):
    """Two sets of instances, by Fisher's exact test."""

    who: str
    subject: str
    first: Share
    second: Share
    chance: Chance | None
    """None with fixed words."""


class Analysis:
    """Of one model."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.model, self.design, self.groups = groups[0].model, groups[0].design, groups
        self.fresh = _pooled([group for group in groups if not (group.control or group.has_fixed_words)])
        """All the instances that drew their own words, if there are any."""
        self.with_pooled = [*groups, *([self.fresh] if self.fresh and self.fresh.condition == POOLED else [])]
        self._controls = {(group.condition, group.control): group for group in groups}
        self.learning = list(map(self._learning, self.with_pooled))
        self.relations = [self._relation(g, who, r) for g in self.with_pooled for who in g.tested for r in DERIVED]
        self.between = list(self._between())
        main = [(g, who) for g in self.with_pooled if not (g.control or g.has_fixed_words) for who in g.tested]
        self.dependence = [contrast for group, who in main for contrast in _dependence(group, who)]
        self.distance = [_distance(g, who, name) for g, who in main if g.condition in EMBEDDED for name in SETS]
        for family in (self.learning, self.relations, self.between, self.dependence, self.distance):
            _correct(family)
            _correct([test.check for test in family if test.check])

    def _learning(self, group: Group) -> Test:
        """Instances that were lost may be the very ones that would have failed, so a claim must hold if they had."""
        learners = len(group.learners)
        sorter = group.design.chance_to_learn.sorter
        if not group.instances:
            return Test(group, None, True)
        test = Test(group, binomial_tail(learners, len(group.instances), sorter), True)
        if group.has_fixed_words:
            check = self._against_controls(group, learned(group), lambda instance: instance.learned)
            return replace(test, needs_check=True, check=check)
        if group.lost:
            check = Test(group, binomial_tail(learners, len(group.instances) + group.lost, sorter), True)
            return replace(test, needs_check=True, check=check, doubt=LOSSES)
        return test

    def _relation(self, group: Group, who: str, relation: str) -> RelationTest:
        """Words that a model already links are learned more often, so learners are no fair sample of the words."""
        accuracy, directions = group.accuracy(group.tested[who], relation), group.design.directions(relation)
        higher = accuracy is not None and accuracy.mean > group.design.chance
        test = RelationTest(group, accuracy.p_value if accuracy else None, higher, who, relation, accuracy)
        if group.has_fixed_words:

            def passes(instance: Instance) -> bool:
                return bool(instance.probes) and instance.passes(*directions)

            finished = [instance for instance in group.instances if instance.finished]
            check = self._against_controls(group, Share.of(finished, passes), passes)
            return replace(test, needs_check=True, check=check)
        if who == "learners" and relation != "identity" and accuracy:
            gains = gains_of_all(group, relation)
            return replace(test, needs_check=True, check=Test(group, sign_flip(gains), sum(gains) > 0))
        return test

    def _against_controls(self, group: Group, trained: Share, passes: Callable[[Instance], bool]) -> Test | None:
        """It takes both. Untrained, a model may not yet know the format, and shuffled feedback may upset its links."""
        untrained, shuffled = (self._controls.get((group.condition, control)) for control in CONTROLS)
        if group.control or not (group.has_fixed_words and untrained and shuffled):
            return None
        test = _contrast(group, "all", shuffled.name, trained, Share.of(shuffled.tested["all"], passes), None)
        beforehand = Share.of(untrained.tested["all"], passes)
        return test if 2 * beforehand.part < beforehand.whole else replace(test, p_value=1.0)

    def _between(self) -> Iterator[Contrast]:
        main = {group.condition: group for group in self.groups if not group.control}
        pairs = [(main[a], main[b]) for a, b in _PUBLISHED_CONTRASTS if a in main and b in main]
        for first, second in pairs + [(main[group.condition], group) for group in self.groups if group.control]:
            chance = None if first.has_fixed_words else self.design.chance_to_learn
            yield _contrast(first, "all", second.name, learned(first), learned(second), chance)


def learned(group: Group) -> Share:
    return Share(len(group.learners), len(group.instances))


def shows_symmetry(group: Group, instance: Instance) -> bool:
    """The paper's distance results are for B→A, which is the first symmetry of its structure."""
    return instance.passes(group.design.directions("symmetry")[0])


def _pooled(groups: Sequence[Group]) -> Group | None:
    if len(groups) < 2:
        return groups[0] if groups else None
    instances = [instance for group in groups for instance in group.instances]
    planned = sum(group.planned for group in groups)
    lost = sum(group.lost for group in groups)
    return replace(groups[0], condition=POOLED, planned=planned, instances=instances, lost=lost)


def _dependence(group: Group, who: str) -> Iterator[Contrast]:
    """Transitivity with symmetry and without, in both readings of the paper."""
    design, instances = group.design, group.tested[who]
    symmetric, transitive = design.directions("symmetry"), design.directions("transitivity")
    one = design.chance_to_pass(transitive[0])
    either = one._replace(coin=1 - (1 - one.coin) ** len(transitive))

    def split(
        subject: str, given: Callable[[Instance], bool], then: Callable[[Instance], bool], chance: Chance
    ) -> Contrast:
        sides = ([instance for instance in instances if given(instance) == side] for side in (True, False))
        first, second = (Share.of(side, then) for side in sides)
        return _contrast(group, who, subject, first, second, chance)

    def matching(direction: str, steps: Sequence[str]) -> Contrast:
        subject = f"{arrow(direction)} given {' and '.join(map(arrow, steps))}"
        return split(subject, lambda i: i.passes(*steps), lambda i: i.passes(direction), one)

    yield split(
        "either given either", lambda i: any(map(i.passes, symmetric)), lambda i: any(map(i.passes, transitive)), either
    )
    yield from (matching(direction, steps) for direction in transitive if (steps := design.reversals(direction)))


def _distance(group: Group, who: str, set_name: str) -> Contrast:
    instances = group.tested[who]
    middle = median(instance.distances[set_name] for instance in instances) if instances else 0

    def near(instance: Instance) -> bool:
        by_design = group.condition == "distance"
        return is_near(instance.number, set_name) if by_design else instance.distances[set_name] <= middle

    sides = ([instance for instance in instances if near(instance) == side] for side in (True, False))
    first, second = (Share.of(side, lambda instance: shows_symmetry(group, instance)) for side in sides)
    chance = group.design.chance_to_pass(group.design.directions("symmetry")[0])
    return _contrast(group, who, set_name, first, second, chance)


def _contrast(group: Group, who: str, subject: str, first: Share, second: Share, chance: Chance | None) -> Contrast:
    table = [(share.part, share.whole - share.part) for share in (first, second)]
    higher = first.part * second.whole > second.part * first.whole
    p_value = fisher(table) if first.whole and second.whole else None
    return Contrast(group, p_value, higher, who, subject, first, second, chance)


def _correct(family: Sequence[Test]) -> None:
    made = [(test, test.p_value) for test in family if test.p_value is not None]
    for (test, _), adjusted in zip(made, holm([p for _, p in made]), strict=True):
        test.adjusted_p = adjusted


def arrow(direction: str) -> str:
    return "→".join(direction)
