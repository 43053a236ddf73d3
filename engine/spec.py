"""`RunSpec`: what is asked of one run folder, as data. Commands, sweep files, Python calls and resumes all make one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .backend import Backend, ModelSpec
from .errors import UsageError
from .items.sample import Reordering
from .items.shards import Shard, assign_shards
from .items.table import ItemTable
from .options import RunOptions
from .store.folder import RunFolder
from .store.journal import Journal, Kind
from .store.records import item_keys, stored_rows
from .study import Study

Positions = NDArray[np.intp]
"""Row numbers in a job's table of items."""


@dataclass(frozen=True, eq=False)
class Job:
    """One model, and the items that it is to solve."""

    model_spec: ModelSpec
    """How to load the model again. run.json records it."""
    backend: Backend
    items: ItemTable
    draws: dict[str, Any] = field(default_factory=dict)
    """What the study drew or chose for this model, such as symbol maps or the labels. run.json records it."""
    depends_on: Sequence[str] = ()
    """The labels of the jobs that must end before this one begins, because it reads their replies.

    Its item with the id LABEL/ID reads the reply to job LABEL's item ID, and so goes to the same shard.
    """
    concurrency: int | None = None
    """The most requests in flight. None leaves that to the backend."""
    start_refusal: str | None = None
    """Why its backend must not be started, if it must not. Its stored replies are used all the same."""

    def __post_init__(self) -> None:
        if self.concurrency is None:
            return
        if not isinstance(self.concurrency, int) or self.concurrency < 1:
            raise UsageError(f"concurrency must be a whole number from 1 up, not {self.concurrency!r}.")

    @property
    def label(self) -> str:
        """The model's name in the results."""
        return self.model_spec.label


@dataclass(frozen=True)
class RunSpec:
    """A folder, a study, and a job for each model."""

    folder: RunFolder
    study: Study
    jobs: Sequence[Job]
    """The jobs. One that depends on others comes after them."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The study's options. run.json records them."""
    options: RunOptions = field(default_factory=RunOptions)
    """The options of the whole run, such as its budget and its shard."""
    inputs_cost_money: bool = False
    """Whether making the items was paid for. A budget then has a use even if every model is free."""
    reordering: Reordering | None = None
    """Another order of the prompts' parts that may share more, for the advice to weigh."""

    @cached_property
    def positions(self) -> dict[Job, Positions]:
        """The items that this process solves for each job, ordered so that those which share a prefix are adjacent."""
        shard = self.options.shard
        if shard is None:
            return {job: job.items.grouped() for job in self.jobs}

        positions = {}
        own_items: dict[str, set[str]] = {}
        for job in self.jobs:
            if job.depends_on:
                is_own = _reads_any(job, own_items)
            else:
                is_own = _is_in_shard(job, shard)
            if any(job.label in other.depends_on for other in self.jobs):
                own_items[job.label] = set(job.items.ids().filter(is_own).tolist())
            grouped = job.items.grouped()
            positions[job] = grouped[is_own[grouped]]
        return positions

    def shard_is_complete(self, journal: Journal) -> bool:
        """Return whether no item of this process is left to try. One that overflowed its context counts as done."""
        for job, positions in self.positions.items():
            keys = item_keys(self.study.name, self.study.version, job.backend.identity, job.items)[positions]
            unfinished_keys = keys[~journal.has_each(Kind.FINISHED, keys)]
            for rows in stored_rows(journal, unfinished_keys, Kind.UNFINISHED):
                if rows is None or rows[-1]["status"] in ("error", "pending"):
                    return False
        return True


def _is_in_shard(job: Job, shard: Shard) -> NDArray[np.bool_]:
    """Mark a shard's items. Every shard must get the same split, so only the model's own tokenizer may count."""
    encode = None
    if job.backend.native_tokenizer:
        encode = job.backend.native_tokenizer.encode
    return np.equal(assign_shards(job.items, shard.count, encode), shard.index)


def _reads_any(job: Job, ids_by_label: Mapping[str, set[str]]) -> NDArray[np.bool_]:
    """Mark the items of a dependent job that read the reply to one of these items."""
    wanted: set[str] = set()
    for label in job.depends_on:
        wanted.update(f"{label}/{item_id}" for item_id in ids_by_label[label])
    return np.array([item_id in wanted for item_id in job.items.ids().tolist()], bool)
