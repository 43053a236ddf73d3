"""What is trained and what is tested.

The words of an instance form three *sets*, A, B and C. A *class* is one word from each set. A trial shows a *sample*
word, and asks which of the *comparisons*, all from one set, is in its class. Its *direction* is two letters: the
sample's set, and then the comparisons' set.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from random import Random
from typing import NamedTuple

from ...engine.errors import UsageError, unknown

SETS = "ABC"
STRUCTURES = {"one-to-many": ("AB", "AC"), "linear": ("AB", "BC"), "many-to-one": ("BA", "CA")}
"""The directions that each training structure teaches."""
CRITERIA = ("probes", "last-attempt")
DERIVED_RELATIONS = ("identity", "symmetry", "transitivity")
MAX_CLASSES = 8

_TRIALS_PER_CLASS = 10
_DIRECTIONS = [name + name for name in SETS] + [first + second for first, second in permutations(SETS, 2)]

Words = Mapping[str, Sequence[str]]
"""Each set's words, in the order of their classes."""


class Trial(NamedTuple):
    """One question. An item stores it as a list, in this order."""

    direction: str
    sample: str
    comparisons: Sequence[str]
    gold: str
    """The right comparison."""
    rewarded: str | None = None
    """The comparison that earns praise, or None if the trial gives no feedback."""


@dataclass(frozen=True)
class Chance:
    """The probabilities that two kinds of guesser pass a test without having learned."""

    coin: float
    """For one that guesses each trial afresh."""
    sorter: float
    """For one that sorts the words into classes at random, and keeps to that.

    No model that ignores the feedback does better.
    """


@dataclass(frozen=True)
class Design:
    """The procedure of an instance.

    The defaults follow the paper. Where it gives no detail, as on the probes, they are our reading.
    """

    classes: int = 2
    structure: str = "one-to-many"
    non_matching: bool = False
    """Whether the right comparison is the one from the other class."""
    trials: int | None = None
    """The number of training trials, or None for ten per class."""
    criterion: str = "probes"
    """What decides whether an instance has learned: a probe of each trained pair, or its last attempt at each."""
    forced_choice: bool = False
    """Whether the likeliest comparison is taken as the reply."""
    running_tests: bool = False
    """Whether the probes are asked in one conversation, and not each on its own after the training."""
    test_non_learners: bool = False

    def __post_init__(self) -> None:
        if self.structure not in STRUCTURES:
            raise unknown("structure", self.structure, STRUCTURES)
        if self.criterion not in CRITERIA:
            raise unknown("criterion", self.criterion, CRITERIA)
        if not 2 <= self.classes <= MAX_CLASSES:
            raise UsageError(f"--classes takes a number from 2 to {MAX_CLASSES}, not {self.classes}.")
        if self.non_matching and self.classes > 2:
            raise UsageError("With --non-matching and over two classes, several words would be right; use --classes 2.")
        if self.training_trials < self.pair_count:
            raise UsageError(f"There are {self.pair_count} pairs to teach; use --trials {self.pair_count} or more.")

    @property
    def training_trials(self) -> int:
        if self.trials is None:
            return _TRIALS_PER_CLASS * self.classes
        return self.trials

    @property
    def trained(self) -> tuple[str, str]:
        """The directions that are trained."""
        return STRUCTURES[self.structure]

    @property
    def pair_count(self) -> int:
        """The number of word pairs that are trained."""
        return len(self.trained) * self.classes

    @property
    def chance(self) -> float:
        """The probability of guessing one trial right."""
        return 1 / self.classes

    @property
    def chance_to_learn(self) -> Chance:
        """The chances of meeting the criterion, which judges one answer for each trained pair."""
        return Chance(coin=self.chance**self.pair_count, sorter=self.chance_to_pass(*self.trained).sorter)

    def chance_to_pass(self, *directions: str) -> Chance:
        """Return the chances of getting every test probe of these directions right."""
        probe_count = len(directions) * self.classes**2
        linked_sets = {frozenset(direction) for direction in directions if direction[0] != direction[1]}
        free_links = min(2, len(linked_sets))  # Two links between the three sets settle the third.
        return Chance(coin=self.chance**probe_count, sorter=math.factorial(self.classes) ** -free_links)

    def relation(self, direction: str) -> str:
        """Return `trained`, or the derived relation that a direction tests."""
        if direction in self.trained:
            return "trained"
        if direction[0] == direction[1]:
            return "identity"
        if direction[::-1] in self.trained:
            return "symmetry"
        return "transitivity"

    def directions(self, *relations: str) -> list[str]:
        """Return the directions that test these relations, one relation after another."""
        directions = []
        for relation in relations:
            directions += [direction for direction in _DIRECTIONS if self.relation(direction) == relation]
        return directions

    def reversals(self, direction: str) -> list[str]:
        """Return the symmetries that a transitive direction needs on its way through the third set."""
        [third_set] = set(SETS) - set(direction)
        steps = [direction[0] + third_set, third_set + direction[1]]
        return [step for step in steps if step not in self.trained]

    def rests_on(self, direction: str) -> Sequence[str]:
        """Return the trained directions from which a symmetric or transitive one is derived."""
        if direction[::-1] in self.trained:
            return [direction[::-1]]
        return self.trained

    def training(self, words: Words, rng: Random) -> list[Trial]:
        """Draw the training trials uniformly, except that every pair comes at least once."""
        pairs = self._trained_pairs()
        repeats = [rng.choice(pairs) for _ in range(self.training_trials - len(pairs))]
        schedule = pairs + repeats
        rng.shuffle(schedule)

        trials = []
        for direction, sample_class in schedule:
            class_order = rng.sample(range(self.classes), self.classes)
            trial = self._trial(words, direction, sample_class, class_order)
            trials.append(trial._replace(rewarded=trial.gold))
        return trials

    def criterion_probes(self, words: Words, rng: Random) -> list[Trial]:
        """Draw one probe for each trained pair.

        The right word stands in each position equally often, so a model cannot pass by favouring a position.
        """
        pairs = self._trained_pairs()
        balanced_positions = list(range(self.classes)) * len(self.trained)
        positions = rng.sample(balanced_positions, len(pairs))
        probes = [
            self._probe(words, direction, sample_class, position)
            for (direction, sample_class), position in zip(pairs, positions, strict=True)
        ]
        return rng.sample(probes, len(probes))

    def test_probes(self, words: Words, rng: Random) -> list[Trial]:
        """Return a probe for every untrained pair, with the right word in every position."""
        directions = self.directions(*DERIVED_RELATIONS)
        probes = [
            self._probe(words, direction, sample_class, position)
            for direction, sample_class, position in product(directions, range(self.classes), range(self.classes))
        ]
        if self.running_tests:  # Only then does their order matter.
            return rng.sample(probes, len(probes))
        return probes

    def _trained_pairs(self) -> list[tuple[str, int]]:
        """Return each pair as its direction and the class of its sample."""
        return list(product(self.trained, range(self.classes)))

    def _probe(self, words: Words, direction: str, sample_class: int, gold_position: int) -> Trial:
        first_class = self._gold_class(sample_class) - gold_position
        class_order = [(first_class + position) % self.classes for position in range(self.classes)]
        return self._trial(words, direction, sample_class, class_order)

    def _trial(self, words: Words, direction: str, sample_class: int, class_order: Sequence[int]) -> Trial:
        sample_set = words[direction[0]]
        comparison_set = words[direction[1]]
        return Trial(
            direction=direction,
            sample=sample_set[sample_class],
            comparisons=[comparison_set[number] for number in class_order],
            gold=comparison_set[self._gold_class(sample_class)],
        )

    def _gold_class(self, sample_class: int) -> int:
        if self.non_matching:
            return 1 - sample_class
        return sample_class
