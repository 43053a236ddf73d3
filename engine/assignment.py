"""What one command asks of one folder, and this process's share of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .backend import require_schema
from .errors import UsageError
from .hosted.budget import kept_budget, require_price
from .hosted.provider import is_hosted
from .items.shards import NO_BUDGET, Shard, divide
from .jobs import Job
from .store.credentials import credentials_in
from .store.folder import RunFolder
from .store.journal import Journal, Kind
from .store.manifest import Manifest
from .store.rows import item_keys, stored_rows
from .study import Study


@dataclass(frozen=True)
class Assignment:
    folder: RunFolder
    study: Study
    jobs: Sequence[Job]
    config: Mapping[str, Any] = field(default_factory=dict)
    budget_usd: float | None = None
    shard: Shard | None = None

    def vetted_budget(self) -> float | None:
        """The budget that holds. What cannot be done is refused here, before anything is written or sent."""
        for job in self.jobs:
            for schema in job.items.schemas():
                require_schema(job.backend, schema)
        recorded = self.folder.manifest_for(self.study.name)
        for job in self.jobs:
            _refuse_credentials(job, recorded)
        budget_usd = kept_budget(self.budget_usd, recorded.budget_usd)
        hosted = {job.setup.label: job.backend for job in self.jobs if is_hosted(job.backend)}
        if budget_usd is not None:
            if self.budget_usd is not None and not hosted:
                raise UsageError("--budget does not apply to local models, which have no price; leave it out.")
            if self.shard and hosted:
                raise UsageError(NO_BUDGET)
            for label, backend in hosted.items():
                require_price(backend, label)
        return budget_usd

    @cached_property
    def shares(self) -> list[NDArray[np.intp]]:
        """For each job, the positions that this process solves, group by group."""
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

    def share_is_complete(self, journal: Journal) -> bool:
        for job, share in zip(self.jobs, self.shares, strict=True):
            keys = item_keys(self.study.name, self.study.version, job.backend.identity, job.items)[share]
            for rows in stored_rows(journal, keys[~journal.has_each(Kind.ROWS, keys)], Kind.FAILURE):
                if rows is None or rows[-1]["status"] in ("error", "pending"):
                    return False
        return True


def _refuse_credentials(job: Job, recorded: Manifest) -> None:
    """One that run.json holds already is no new leak, and its replies' keys depend on it."""
    known = {text for old in recorded.jobs for text in credentials_in(old.model.arguments | old.identity).values()}
    for options in (job.setup.arguments, job.setup.pins, job.backend.identity):
        for path, text in credentials_in(options).items():
            if text not in known:
                raise UsageError(
                    f"{path} looks like a credential, and a model's options are recorded in run.json; "
                    "a key goes in its environment variable, such as OPENAI_API_KEY or HF_TOKEN."
                )


def _own_items(job: Job, shard: Shard) -> NDArray[np.bool_]:
    """A hosted model's tokenizer is no part of its identity, so two shards might not have the same."""
    tokenizer = None if is_hosted(job.backend) else job.backend.tokenizer
    owners = divide(job.items, shard.count, tokenizer.encode if tokenizer else None)
    return np.equal(owners, shard.index)
