"""What is asked of one run folder, as data. A command, a sweep file, a Python call and run.json each make one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .backend import Backend, native_tokenizer
from .errors import UsageError
from .items.sample import Reordering
from .items.shards import Shard, divide
from .items.table import ItemTable
from .store.folder import RunFolder
from .store.journal import Journal, Kind
from .store.manifest import ModelSetup
from .store.records import item_keys, stored_rows
from .study import Study


@dataclass(frozen=True)
class Job:
    """One model, and the items that it is to solve."""

    setup: ModelSetup
    backend: Backend
    items: ItemTable
    draws: dict[str, Any] = field(default_factory=dict)
    """What the study drew at random for this model, to be recorded."""
    follows: bool = False
    """A judge's job, which runs last: its item LABEL/ID reads model LABEL's reply to item ID."""
    concurrency: int | None = None
    veto: str | None = None
    """Why its backend must not be started. Stored replies serve all the same."""

    def __post_init__(self) -> None:
        if not (self.concurrency is None or (isinstance(self.concurrency, int) and self.concurrency >= 1)):
            raise UsageError(f"concurrency must be a whole number from 1 up, not {self.concurrency!r}.")


@dataclass(frozen=True)
class RunSpec:
    folder: RunFolder
    study: Study
    jobs: Sequence[Job]
    config: Mapping[str, Any] = field(default_factory=dict)
    """The study's options, to be recorded."""
    budget_usd: float | None = None
    shard: Shard | None = None
    inputs_cost_money: bool = False
    """Making the items was paid for, so a budget has a use even if every model is free."""
    reordering: Reordering | None = None
    """An order of the prompts' parts that may share more, for the plan to weigh."""

    @cached_property
    def positions(self) -> list[NDArray[np.intp]]:
        """For each job, the positions of its items (under a shard, of that shard's), ordered by prefix group."""
        grouped = [job.items.grouped() for job in self.jobs]
        if self.shard is None:
            return grouped
        own = {n: _own_items(job, self.shard) for n, job in enumerate(self.jobs) if not job.follows}
        if followers := [n for n, job in enumerate(self.jobs) if job.follows]:
            solvers = ((self.jobs[n], chosen) for n, chosen in own.items())
            names = {
                f"{j.setup.label}/{name}" for j, chosen in solvers for name in j.items.ids().filter(chosen).tolist()
            }
            own |= {n: np.array([name in names for name in self.jobs[n].items.ids().tolist()]) for n in followers}
        return [positions[own[n][positions]] for n, positions in enumerate(grouped)]

    def shard_is_complete(self, journal: Journal) -> bool:
        for job, positions in zip(self.jobs, self.positions, strict=True):
            keys = item_keys(self.study.name, self.study.version, job.backend.identity, job.items)[positions]
            for rows in stored_rows(journal, keys[~journal.has_each(Kind.FINISHED, keys)], Kind.UNFINISHED):
                if rows is None or rows[-1]["status"] in ("error", "pending"):
                    return False
        return True


def _own_items(job: Job, shard: Shard) -> NDArray[np.bool_]:
    """Every shard must work out the same split, so it rests only on what is in the model's identity."""
    tokenizer = native_tokenizer(job.backend)
    return np.equal(divide(job.items, shard.count, tokenizer.encode if tokenizer else None), shard.index)
