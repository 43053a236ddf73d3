"""Every test on the page. Holm's correction covers one model's tests of one kind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from ....engine.report.stats import SIGNIFICANCE, binomial_tail, fisher, holm
from ..design import DERIVED, SETS
from ..outcomes import Accuracy, Group, Instance
from ..stimuli import EMBEDDED, is_near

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

    @property
    def significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < SIGNIFICANCE

    @property
    def above(self) -> bool:
        return self.significant and self.higher

    def verdict(
        self, higher: str = "above chance", lower: str = "below chance", neither: str = "could be chance"
    ) -> str:
        if self.p_value is None:
            return "nobody to test"
        return neither if not self.significant else higher if self.higher else lower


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


class Analysis:
    """Of one model."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.model, self.design, self.groups = groups[0].model, groups[0].design, groups
        self.learning = [_learning(group) for group in groups]
        self.relations = [_relation(g, who, relation) for g in groups for who in g.tested for relation in DERIVED]
        self.between = list(self._between())
        main = [(group, who) for group in groups if not group.control for who in group.tested]
        self.dependence = [contrast for group, who in main for contrast in _dependence(group, who)]
        self.distance = [_distance(g, who, name) for g, who in main if g.condition in EMBEDDED for name in SETS]
        for family in (self.learning, self.relations, self.between, self.dependence, self.distance):
            _correct(family)

    def _between(self) -> Iterator[Contrast]:
        main = {group.condition: group for group in self.groups if not group.control}
        pairs = [(main[a], main[b]) for a, b in _PUBLISHED_CONTRASTS if a in main and b in main]
        for first, second in pairs + [(main[group.condition], group) for group in self.groups if group.control]:
            yield _contrast(first, "all", second.name, learned(first), learned(second))


def learned(group: Group) -> Share:
    return Share(len(group.learners), len(group.instances))


def shows_symmetry(group: Group, instance: Instance) -> bool:
    """The paper's distance results are for B→A, which is the first symmetry of its structure."""
    return instance.passes(group.design.directions("symmetry")[0])


def _learning(group: Group) -> Test:
    share = learned(group)
    return Test(group, binomial_tail(*share, group.chance_to_learn) if share.whole else None, True)


def _relation(group: Group, who: str, relation: str) -> RelationTest:
    accuracy = group.accuracy(group.tested[who], relation)
    higher = accuracy is not None and accuracy.mean > group.design.chance
    return RelationTest(group, accuracy.p_value if accuracy else None, higher, who, relation, accuracy)


def _dependence(group: Group, who: str) -> Iterator[Contrast]:
    """Transitivity with symmetry and without, in both readings of the paper."""
    design, instances = group.design, group.tested[who]
    symmetric, transitive = design.directions("symmetry"), design.directions("transitivity")

    def split(subject: str, given: Callable[[Instance], bool], then: Callable[[Instance], bool]) -> Contrast:
        sides = ([instance for instance in instances if given(instance) == side] for side in (True, False))
        return _contrast(group, who, subject, *(Share.of(side, then) for side in sides))

    def matching(direction: str, steps: Sequence[str]) -> Contrast:
        subject = f"{arrow(direction)} given {' and '.join(map(arrow, steps))}"
        return split(subject, lambda instance: instance.passes(*steps), lambda instance: instance.passes(direction))

    yield split(
        "either given either", lambda i: any(map(i.passes, symmetric)), lambda i: any(map(i.passes, transitive))
    )
    yield from (matching(direction, steps) for direction in transitive if (steps := design.reversals(direction)))


def _distance(group: Group, who: str, set_name: str) -> Contrast:
    instances = group.tested[who]
    middle = median(instance.distances[set_name] for instance in instances) if instances else 0

    def near(instance: Instance) -> bool:
        by_design = group.condition == "distance"
        return is_near(instance.number, set_name) if by_design else instance.distances[set_name] <= middle

    sides = ([instance for instance in instances if near(instance) == side] for side in (True, False))
    return _contrast(group, who, set_name, *(Share.of(side, lambda i: shows_symmetry(group, i)) for side in sides))


def _contrast(group: Group, who: str, subject: str, first: Share, second: Share) -> Contrast:
    table = [(share.part, share.whole - share.part) for share in (first, second)]
    higher = first.part * second.whole > second.part * first.whole
    return Contrast(group, fisher(table) if first.whole and second.whole else None, higher, who, subject, first, second)


def _correct(family: Sequence[Test]) -> None:
    made = [(test, test.p_value) for test in family if test.p_value is not None]
    for (test, _), adjusted in zip(made, holm([p for _, p in made]), strict=True):
        test.adjusted_p = adjusted


def arrow(direction: str) -> str:
    return "→".join(direction)
