"""A test of significance, the check that can back it, and the verdict that the two give together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....engine.report.stats import SIGNIFICANCE, fisher, holm
from ..design import Chance
from ..outcomes import Accuracy, Group, Instance

# The verdicts on a test that is passed, but whose check is not.
WORDS_MAY_EXPLAIN = "the words may explain it"
LOSSES_MAY_EXPLAIN = "lost instances may explain it"


class Share(NamedTuple):
    """A number of instances out of a total."""

    part: int
    whole: int

    @classmethod
    def of(cls, instances: Sequence[Instance], condition: Callable[[Instance], bool]) -> "Share":
        """Count the instances that meet a condition."""
        matching = [instance for instance in instances if condition(instance)]
        return cls(len(matching), len(instances))

    def __str__(self) -> str:
        return f"{self.part:,} of {self.whole:,}"


@dataclass(kw_only=True)
class HypothesisTest:
    """A test of one group's instances against chance, or against other instances."""

    group: Group
    p_value: float | None
    """None if there is no instance to test."""
    is_higher: bool
    """Whether the result lies above what it is tested against, significantly or not."""
    adjusted_p: float | None = None
    """The p-value after `apply_holm`."""
    doubt: str | None = None
    """What else could make a model pass this test, if anything. It is the verdict unless the check is passed too."""
    check: "HypothesisTest | None" = None
    """A second test that rules the doubt out, where the run allows one."""

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < SIGNIFICANCE

    @property
    def is_clearly_higher(self) -> bool:
        """Whether the result is significantly higher, and any doubt is ruled out."""
        if not (self.is_significant and self.is_higher):
            return False
        if self.doubt is None:
            return True
        return self.check is not None and self.check.is_clearly_higher

    def verdict(self) -> str:
        """Return the words for the outcome of a test against chance."""
        if self.p_value is None:
            return "nobody to test"
        if not self.is_significant:
            return "could be chance"
        if not self.is_higher:
            return "below chance"
        if self.doubt and not self.is_clearly_higher:
            return self.doubt
        return "above chance"


@dataclass(kw_only=True)
class RelationTest(HypothesisTest):
    """A test of one cohort's accuracy in one derived relation."""

    cohort: str
    relation: str
    accuracy: Accuracy | None


@dataclass(kw_only=True)
class Contrast(HypothesisTest):
    """A comparison of two sets of instances by Fisher's exact test. "Higher" means that the first share is."""

    cohort: str
    subject: str
    """What sets the two sides apart, in words for a table."""
    first: Share
    second: Share
    chance: Chance | None
    """The chance level of either share, or None if the words are fixed."""

    def verdict(self) -> str:
        """Return the words for the outcome of the comparison."""
        if self.p_value is None:
            return "nobody to test"
        if not self.is_significant:
            return "no clear difference"
        if self.is_higher:
            return "higher"
        return "lower"


def contrast(group: Group, cohort: str, subject: str, first: Share, second: Share, chance: Chance | None) -> Contrast:
    """Test whether two shares differ. There is no p-value if a side has no instances."""
    p_value = None
    if first.whole and second.whole:
        p_value = fisher([(share.part, share.whole - share.part) for share in (first, second)])
    return Contrast(
        group=group,
        p_value=p_value,
        is_higher=first.part * second.whole > second.part * first.whole,
        cohort=cohort,
        subject=subject,
        first=first,
        second=second,
        chance=chance,
    )


def apply_holm(family: Sequence[HypothesisTest]) -> None:
    """Set the adjusted p-value of each test in a family that has a p-value."""
    tests = [test for test in family if test.p_value is not None]
    p_values = [test.p_value for test in tests if test.p_value is not None]
    for test, adjusted_p in zip(tests, holm(p_values), strict=True):
        test.adjusted_p = adjusted_p
