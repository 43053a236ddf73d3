"""Reading rows back as instances. The instance is the unit of every statistic, since its trials are not independent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pyarrow as pa

from ...engine.report.groups import grouped
from ...engine.report.stats import bootstrap, sign_flip, wilson
from ...engine.solving import REPLIED
from .design import SETS, Design
from .experiment import distance_column
from .stimuli import FIXED_WORDS

# The names of the cohorts into which a group's tested instances fall.
LEARNERS = "learners"
NON_LEARNERS = "non-learners"
EVERYONE = "all"

_UNUSED_COLUMNS = ("key", "text", "question", "error")
_Row = Mapping[str, Any]


@dataclass
class ReplyCounts:
    """How many replies there are, and how many of them are of each kind."""

    total: int = 0
    unintelligible: int = 0
    cut_off: int = 0
    first_option: int = 0
    """The replies that chose the comparison that was shown first."""


@dataclass(frozen=True)
class Instance:
    """What came of one conversation that reached the criterion."""

    number: int
    learned: bool
    finished: bool
    """Whether every trial that it was to be asked has a reply."""
    training_words: tuple[str, ...]
    """The words of its training trials, in order. Two models' instances with the same words can be paired."""
    training: Sequence[bool]
    """Whether each training trial was right."""
    probes: Mapping[str, Sequence[bool]]
    """Whether each test probe was right, by direction. It is empty if the instance was not tested."""
    first_guesses: Mapping[str, bool | None]
    """Whether the first trial of each trained direction was right. None stands for an unintelligible reply."""
    criterion: Mapping[str, Sequence[bool | None]]
    """The same for the answer that the criterion judged for each pair, by trained direction."""
    distances: Mapping[str, float]
    """The distance between each set's words. It is empty if the words were not embedded."""
    replies: ReplyCounts

    def results(self, directions: Iterable[str]) -> list[bool]:
        """Return whether each test probe of these directions was right."""
        results: list[bool] = []
        for direction in directions:
            results += self.probes[direction]
        return results

    def passes(self, *directions: str) -> bool:
        """Check that every test probe of these directions was right."""
        return all(self.results(directions))


@dataclass(frozen=True)
class Accuracy:
    """The mean accuracy of some instances in one relation."""

    mean: float
    interval: tuple[float, float]
    p_value: float
    """From a two-sided test against chance."""


@dataclass(frozen=True)
class Group:
    """One model's instances of one condition, or of one of that condition's controls."""

    model: str
    condition: str
    control: str | None
    design: Design
    planned: int
    instances: Sequence[Instance]
    """The instances that have been through the criterion, finished or not."""
    lost: int
    """How many ended before the criterion in an error or an overflow. Those that are only pending are not lost."""

    @property
    def name(self) -> str:
        if self.control:
            return f"{self.condition}, {self.control}"
        return self.condition

    @property
    def learners(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.learned]

    @property
    def finished(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.finished]

    @property
    def unfinished_count(self) -> int:
        return self.planned - len(self.finished)

    @property
    def has_fixed_words(self) -> bool:
        """Whether all instances have the same words. Links that a model already had then look like learning."""
        return self.condition in FIXED_WORDS

    @property
    def is_fresh(self) -> bool:
        """Whether this is no control, and each instance drew its own words, so that the instances are independent."""
        return not self.control and not self.has_fixed_words

    @property
    def cohorts(self) -> dict[str, list[Instance]]:
        """The tested instances, with the learners apart from the rest.

        A control has only one cohort. Nothing can be learned there, so meeting the criterion sets no instance apart.
        """
        tested = [instance for instance in self.instances if instance.probes]
        if self.control:
            return {EVERYONE: tested}

        cohorts = {LEARNERS: [instance for instance in tested if instance.learned]}
        non_learners = [instance for instance in tested if not instance.learned]
        if non_learners:
            cohorts[NON_LEARNERS] = non_learners
        return cohorts

    def accuracy(self, instances: Sequence[Instance], relation: str) -> Accuracy | None:
        """Score some tested instances in a derived relation. Return None if there are none."""
        if not instances:
            return None
        directions = self.design.directions(relation)
        results = [instance.results(directions) for instance in instances]
        shares = [fmean(instance_results) for instance_results in results]
        gains = [self.gain(instance_results) for instance_results in results]

        if len(set(shares)) > 1:
            interval = bootstrap(shares)
        else:
            # Instances that all agree give the bootstrap no spread, so each counts as one trial.
            interval = wilson(shares[0], len(shares))
        return Accuracy(fmean(shares), interval, sign_flip(gains))

    def gain(self, results: Sequence[bool]) -> int:
        """Return how far some probes' results are above chance, scaled to be a whole number."""
        return self.design.classes * results.count(True) - len(results)


def count_replies(groups: Iterable[Group]) -> ReplyCounts:
    """Add up the replies of every instance of these groups."""
    counts = ReplyCounts()
    for group in groups:
        for instance in group.instances:
            counts.total += instance.replies.total
            counts.unintelligible += instance.replies.unintelligible
            counts.cut_off += instance.replies.cut_off
            counts.first_option += instance.replies.first_option
    return counts


def read_groups(model: str, rows: pa.Table, design: Design) -> list[Group]:
    """Read one model's rows as a group for each condition and control."""
    records = rows.select([name for name in rows.column_names if name not in _UNUSED_COLUMNS]).to_pylist()
    groups = []
    for (condition, control), group_rows in grouped(records, lambda row: (row["condition"], row["control"])).items():
        by_instance = grouped(group_rows, lambda row: row["instance"])
        instances = []
        lost = 0
        for instance_rows in by_instance.values():
            status = instance_rows[0]["status"]  # The rows up to the criterion are stored together or not at all.
            if status in REPLIED:
                instances.append(_read_instance(instance_rows))
            elif status != "pending":
                lost += 1
        groups.append(Group(model, condition, control, design, len(by_instance), instances, lost))
    return groups


def _read_instance(rows: Sequence[_Row]) -> Instance:
    first_row = rows[0]
    answered = [row for row in rows if row["status"] in REPLIED]
    training = [row for row in rows if row["phase"] == "train"]

    training_words = []
    first_guesses: dict[str, bool | None] = {}
    for row in training:
        training_words += [row["sample"], *row["comparisons"], row["gold"]]
        first_guesses.setdefault(row["direction"], _outcome(row))

    probes: dict[str, list[bool]] = {}
    for row in answered:
        if row["phase"] == "test":
            probes.setdefault(row["direction"], []).append(row["correct"])

    distances = {name: first_row[distance_column(name)] for name in SETS}
    return Instance(
        number=first_row["instance"],
        learned=first_row["learned"],
        finished=len(answered) == len(rows),
        training_words=tuple(training_words),
        training=[row["correct"] for row in training],
        probes=probes,
        first_guesses=first_guesses,
        criterion=_criterion_outcomes(answered),
        distances={name: distance for name, distance in distances.items() if distance is not None},
        replies=_count_kinds_of_reply(answered),
    )


def _criterion_outcomes(rows: Sequence[_Row]) -> dict[str, list[bool | None]]:
    """Return the last answer to each trained pair, which is the one that either criterion judged."""
    last_outcomes = {}
    for row in rows:
        if row["phase"] != "test":
            last_outcomes[row["direction"], row["sample"]] = _outcome(row)

    by_direction: dict[str, list[bool | None]] = {}
    for (direction, _), outcome in last_outcomes.items():
        by_direction.setdefault(direction, []).append(outcome)
    return by_direction


def _outcome(row: _Row) -> bool | None:
    if row["predicted"] is None:
        return None
    return bool(row["correct"])


def _count_kinds_of_reply(rows: Sequence[_Row]) -> ReplyCounts:
    counts = ReplyCounts(total=len(rows))
    for row in rows:
        if row["predicted"] is None:
            counts.unintelligible += 1
        elif row["predicted"] == row["comparisons"][0]:
            counts.first_option += 1
        if row["finish_reason"] == "length":
            counts.cut_off += 1
    return counts
