"""From rows to instances, which are the unit of every statistic: one instance's trials are not independent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa

from ...engine.report.groups import grouped
from ...engine.report.stats import bootstrap, sign_flip, wilson
from ...engine.solving import REPLIED
from .design import SETS, Design
from .stimuli import FIXED_WORDS

_UNUSED = ("key", "text", "question", "error")


@dataclass(frozen=True)
class Instance:
    number: int
    learned: bool
    finished: bool
    trials: tuple[str, ...]
    """The words of its training, in order. Two models' instances with the same are a pair."""
    training: Sequence[bool]
    probes: Mapping[str, Sequence[bool]]
    """By direction. Empty if it was not tested."""
    first_guesses: Mapping[str, bool | None]
    """By trained direction, whether its first trial was right. None if the reply was unintelligible."""
    criterion: Mapping[str, Sequence[bool | None]]
    """By trained direction, the same for each pair's answer in the criterion."""
    distances: Mapping[str, float]
    """By set, where its words were embedded."""
    replies: Counter[str]
    """How many there are in `all`, and how many are `unintelligible`, `cut off` or the `first option`."""

    def results(self, directions: Iterable[str]) -> list[bool]:
        return [correct for direction in directions for correct in self.probes[direction]]

    def passes(self, *directions: str) -> bool:
        return all(self.results(directions))


class Accuracy(NamedTuple):
    mean: float
    interval: tuple[float, float]
    p_value: float
    """Against chance, two-sided."""


@dataclass(frozen=True)
class Group:
    """One model's instances of one condition, or of one of its controls."""

    model: str
    condition: str
    control: str | None
    design: Design
    planned: int
    instances: Sequence[Instance]
    """Those that have been through the criterion, finished or not."""
    lost: int
    """How many ended before the criterion in an error or an overflow. Those that are only pending are not lost."""

    @property
    def name(self) -> str:
        return f"{self.condition}, {self.control}" if self.control else self.condition

    @property
    def learners(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.learned]

    @property
    def unfinished(self) -> int:
        return self.planned - sum(instance.finished for instance in self.instances)

    @property
    def has_fixed_words(self) -> bool:
        """Then its instances are no independent draws, and a prior association looks like learning."""
        return self.condition in FIXED_WORDS

    @property
    def tested(self) -> dict[str, Sequence[Instance]]:
        """By who they are. In a control nobody can truly learn, so passing the criterion sets nobody apart."""
        probed = [instance for instance in self.instances if instance.probes]
        if self.control:
            return {"all": probed}
        learners, others = ([instance for instance in probed if instance.learned == side] for side in (True, False))
        return {"learners": learners} | ({"non-learners": others} if others else {})

    def accuracy(self, instances: Sequence[Instance], relation: str) -> Accuracy | None:
        if not instances:
            return None
        results = [instance.results(self.design.directions(relation)) for instance in instances]
        shares = list(map(fmean, results))
        # Instances that all agree give the bootstrap no spread, and so each counts as one trial.
        interval = bootstrap(shares) if len(set(shares)) > 1 else wilson(shares[0], len(shares))
        return Accuracy(fmean(shares), interval, sign_flip(list(map(self.gain, results))))

    def gain(self, probes: Sequence[bool]) -> int:
        """Return how far these probes are above chance, as a whole number."""
        return self.design.classes * sum(probes) - len(probes)


def read_groups(model: str, rows: pa.Table, design: Design) -> list[Group]:
    """`rows` are one model's."""
    used = rows.select([name for name in rows.column_names if name not in _UNUSED]).to_pylist()
    groups = []
    for key, own in grouped(used, lambda row: (row["condition"], row["control"])).items():
        items = grouped(own, lambda row: row["instance"]).values()
        trained = [_instance(turns) for turns in items if turns[0]["status"] in REPLIED]
        lost = sum(turns[0]["status"] not in (*REPLIED, "pending") for turns in items)
        groups.append(Group(model, *key, design, len(items), trained, lost))
    return groups


def _instance(rows: Sequence[Mapping[str, Any]]) -> Instance:
    probes, replies, first = defaultdict(list), Counter[str](), rows[0]
    answered = [row for row in rows if row["status"] in REPLIED]
    for row in answered:
        if row["phase"] == "test":
            probes[row["direction"]].append(row["correct"])
        replies["all"] += 1
        replies["unintelligible"] += row["predicted"] is None
        replies["cut off"] += row["finish_reason"] == "length"
        replies["first option"] += row["predicted"] == row["comparisons"][0]
    distances = {name: distance for name in SETS if (distance := first[f"{name.lower()}_distance"]) is not None}
    training = [row for row in rows if row["phase"] == "train"]
    trials = tuple(word for row in training for word in (row["sample"], *row["comparisons"], row["gold"]))
    results, finished = [row["correct"] for row in training], len(answered) == len(rows)
    return Instance(
        number=first["instance"],
        learned=first["learned"],
        finished=finished,
        trials=trials,
        training=results,
        probes=dict(probes),
        first_guesses=_first_guesses(training),
        criterion=_criterion(answered),
        distances=distances,
        replies=replies,
    )


def _first_guesses(training: Sequence[Mapping[str, Any]]) -> dict[str, bool | None]:
    guesses: dict[str, bool | None] = {}
    for row in training:
        guesses.setdefault(row["direction"], _outcome(row))
    return guesses


def _criterion(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[bool | None]]:
    """The last answer to each trained pair is the one that the criterion judged, with probes or without."""
    last_answers = {}
    for row in rows:
        if row["phase"] != "test":
            last_answers[row["direction"], row["sample"]] = _outcome(row)
    by_direction = defaultdict(list)
    for (direction, _), outcome in last_answers.items():
        by_direction[direction].append(outcome)
    return dict(by_direction)


def _outcome(row: Mapping[str, Any]) -> bool | None:
    if row["predicted"] is None:
        return None
    return bool(row["correct"])
