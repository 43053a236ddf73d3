"""What the hosted models of one run folder share: its budget, and its batches at the providers."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeGuard

from ..backend import Backend
from ..errors import UsageError
from ..features import Feature, JobPlanner, Storage
from ..plan import RunPlan
from ..spec import RunSpec
from ..store.manifest import Manifest
from .batch_store import Batch, BatchStore, model_digest
from .cache_store import Cache, stored_caches
from .ledger import Ledger, read_spending
from .provider import HostedBackend

Queues = dict[str, dict[object, Sequence[Batch]]]
"""By model: the batches of each job that is at work. A sweep's folders share one queue at the provider."""


class Account(Feature):
    """The money of one open folder, and what its models have open at their providers."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self.folder = storage.folder
        self.journal = storage.journal
        self.budget_usd = storage.budget_usd
        self.batches = BatchStore(storage.journal, storage.folder.batches, storage.options.shard)
        self.queues: Queues = storage.command_state.setdefault("batch queues", {})
        self.has_no_cap = storage.options.budget_usd == math.inf
        """Whether the command at hand gave an infinite budget."""

    @cached_property
    def ledger(self) -> Ledger:
        """Opening it reads every reply, which a run of local models is spared."""
        return Ledger(self.journal, self.batches, self.budget_usd)

    def open_batches(self, identity: Mapping[str, Any] | None = None) -> list[Batch]:
        """The open batches of every model, or of the one with this identity."""
        return [b for b in (self.batches if identity is None else self.batches.of_model(identity)) if b.is_open]

    def open_caches(self, identity: Mapping[str, Any]) -> list[Cache]:
        """The model's explicit caches that are still to be deleted, less those of another shard."""
        model, shard = model_digest(identity), self.batches.shard
        return [c for c in stored_caches(self.journal) if c.is_open and c.model == model and shard in (None, c.shard)]

    def open_work(self, identity: Mapping[str, Any] | None) -> set[str]:
        """Return the tokens of the open batches and, for one model, those of its caches too."""
        tokens = {batch.token for batch in self.open_batches(identity)}
        if identity is not None:
            tokens.update(cache.token for cache in self.open_caches(identity))
        return tokens

    async def complete_plan(self, run: RunSpec, plan: RunPlan, plan_job: JobPlanner) -> None:
        spending = read_spending(self.journal, self.batches)
        plan.spent_usd = spending.spent_usd
        plan.reserved_usd = spending.reserved_usd

    async def before_recording(self, previous: Manifest, manifest: Manifest) -> None:
        """Refuse a command that would strand an open batch, or send its requests again."""
        models = {model_digest(job.identity) for job in manifest.jobs}
        for job in previous.jobs:
            if model_digest(job.identity) not in models and self.open_batches(job.identity):
                raise UsageError(
                    f"{job.model.label} has batches open at its provider, and this command changes it or leaves it "
                    "out; run `fanshot resume` or `fanshot cancel` on the folder first."
                )
        shard, is_new = self.batches.shard, manifest.work != previous.work
        for batch in self.open_batches():
            if shard and (is_new or batch.shard is None or batch.shard.count != shard.count):
                raise UsageError(
                    f"{self.folder.path} has batches open from before this split, whose requests it could send again; "
                    "collect them with `fanshot resume` and no --shard first."
                )
            if is_new and batch.shard:  # Other items would be split another way.
                batch.shard = None
                await self.batches.save(batch)


def charges(backend: Backend) -> TypeGuard[HostedBackend]:
    return hasattr(backend, "offers")
