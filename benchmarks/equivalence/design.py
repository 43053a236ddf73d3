"""What is trained and what is tested. A set is a letter, and a class is one word from each set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from random import Random
from typing import NamedTuple

from ...engine.errors import UsageError, unknown

SETS = "ABC"
STRUCTURES = {"one-to-many": ("AB", "AC"), "linear": ("AB", "BC"), "many-to-one": ("BA", "CA")}
"""The directions that are trained. A direction is the sample's set, then the comparisons'."""
CRITERIA = ("probes", "last-attempt")
DERIVED = ("identity", "symmetry", "transitivity")
MOST_CLASSES = 8
_TRIALS_PER_CLASS = 10

Words = Mapping[str, Sequence[str]]
"""Each set's words, class by class."""


class Trial(NamedTuple):
    direction: str
    sample: str
    comparisons: Sequence[str]
    gold: str
    rewarded: str | None = None
    """The comparison that earns praise. None where there is no feedback."""


class Chance(NamedTuple):
    """Of passing without having learned."""

    coin: float
    sorter: float
    """It sorts the words into classes at random, and keeps to that. No model that ignores feedback does better."""


@dataclass(frozen=True)
class Design:
    """The defaults follow the paper. Where it gives no detail, as on the probes, they are our reading."""

    classes: int = 2
    structure: str = "one-to-many"
    non_matching: bool = False
    trials: int | None = None
    criterion: str = "probes"
    forced_choice: bool = False
    running_tests: bool = False
    test_non_learners: bool = False

    def __post_init__(self) -> None:
        if self.structure not in STRUCTURES:
            raise unknown("structure", self.structure, STRUCTURES)
        if self.criterion not in CRITERIA:
            raise unknown("criterion", self.criterion, CRITERIA)
        if not 2 <= self.classes <= MOST_CLASSES:
            raise UsageError(f"--classes takes a number from 2 to {MOST_CLASSES}, not {self.classes}.")
        if self.non_matching and self.classes > 2:
            raise UsageError("With --non-matching and over two classes, several words would be right; use --classes 2.")
        if self.training_trials < self.pairs:
            raise UsageError(f"There are {self.pairs} pairs to teach; use --trials {self.pairs} or more.")

    @property
    def training_trials(self) -> int:
        return _TRIALS_PER_CLASS * self.classes if self.trials is None else self.trials

    @property
    def trained(self) -> tuple[str, str]:
        return STRUCTURES[self.structure]

    @property
    def pairs(self) -> int:
        return len(self.trained) * self.classes

    @property
    def chance(self) -> float:
        """Of guessing one trial."""
        return 1 / self.classes

    @property
    def chance_to_learn(self) -> Chance:
        return self.chance_to_pass(*self.trained)._replace(coin=self.chance**self.pairs)

    def chance_to_pass(self, *directions: str) -> Chance:
        """Of getting every probe of these directions right. Two links between sets settle the third."""
        links = min(2, len({frozenset(direction) for direction in directions if direction[0] != direction[1]}))
        return Chance(self.chance ** (len(directions) * self.classes**2), math.factorial(self.classes) ** -links)

    def relation(self, direction: str) -> str:
        if direction in self.trained:
            return "trained"
        if direction[0] == direction[1]:
            return "identity"
        return "symmetry" if direction[::-1] in self.trained else "transitivity"

    def directions(self, relation: str) -> list[str]:
        every = [name * 2 for name in SETS] + list(map("".join, permutations(SETS, 2)))
        return [direction for direction in every if self.relation(direction) == relation]

    def reversals(self, direction: str) -> list[str]:
        """The symmetries that a transitive direction rests on, going by way of the third set."""
        [node] = set(SETS) - set(direction)
        return [step for step in (direction[0] + node, node + direction[1]) if step not in self.trained]

    def rests_on(self, direction: str) -> Sequence[str]:
        """Return the trained directions from which a symmetric or transitive one is derived."""
        if direction[::-1] in self.trained:
            return [direction[::-1]]
        return self.trained

    def training(self, words: Words, rng: Random) -> list[Trial]:
        """Drawn uniformly, except that every pair comes at least once."""
        pairs = list(product(self.trained, range(self.classes)))
        drawn = pairs + [rng.choice(pairs) for _ in range(self.training_trials - len(pairs))]
        rng.shuffle(drawn)
        trials = [self._trial(words, *pair, rng.sample(range(self.classes), self.classes)) for pair in drawn]
        return [trial._replace(rewarded=trial.gold) for trial in trials]

    def criterion_probes(self, words: Words, rng: Random) -> list[Trial]:
        """One a pair. The right word stands in each place equally often, so no favourite place can pass."""
        pairs = list(product(self.trained, range(self.classes)))
        places = rng.sample(list(range(self.classes)) * len(self.trained), len(pairs))
        probes = [self._probe(words, *pair, place) for pair, place in zip(pairs, places, strict=True)]
        return rng.sample(probes, len(probes))

    def test_probes(self, words: Words, rng: Random) -> list[Trial]:
        """Every untrained pair, with the right word in every place. Order matters only in a running conversation."""
        directions = [direction for relation in DERIVED for direction in self.directions(relation)]
        probes = [self._probe(words, *cell) for cell in product(directions, range(self.classes), range(self.classes))]
        return rng.sample(probes, len(probes)) if self.running_tests else probes

    def _probe(self, words: Words, direction: str, sample: int, place: int) -> Trial:
        order = [(self._right_class(sample) - place + at) % self.classes for at in range(self.classes)]
        return self._trial(words, direction, sample, order)

    def _trial(self, words: Words, direction: str, sample: int, order: Sequence[int]) -> Trial:
        samples, comparisons = words[direction[0]], words[direction[1]]
        shown = [comparisons[number] for number in order]
        return Trial(direction, samples[sample], shown, comparisons[self._right_class(sample)])

    def _right_class(self, sample: int) -> int:
        return 1 - sample if self.non_matching else sample
