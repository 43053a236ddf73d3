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
from .budget import Ledger, read_spending
from .cache_store import Cache, stored_caches
from .protocol import HostedBackend

Queues = dict[str, dict[object, Sequence[Batch]]]
"""For each model, the batches of each running job. The folders of a sweep share one queue at the provider."""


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
        """The folder's budget. It is opened late, because that reads every reply and local models do not need it."""
        return Ledger(self.journal, self.batches, self.budget_usd)

    def open_batches(self, identity: Mapping[str, Any] | None = None) -> list[Batch]:
        """Return the open batches of the model with this identity, or of every model."""
        if identity is None:
            return [batch for batch in self.batches if batch.is_open]
        return [batch for batch in self.batches.of_model(identity) if batch.is_open]

    def open_caches(self, identity: Mapping[str, Any]) -> list[Cache]:
        """Return the model's explicit caches that are still to be deleted, except those of another shard."""
        model = model_digest(identity)
        shard = self.batches.shard
        caches = []
        for cache in stored_caches(self.journal):
            is_ours = shard is None or shard == cache.shard
            if cache.is_open and cache.model == model and is_ours:
                caches.append(cache)
        return caches

    def open_work(self, identity: Mapping[str, Any] | None) -> set[str]:
        """Return the tokens of the open batches and, for one model, those of its caches too."""
        tokens = {batch.token for batch in self.open_batches(identity)}
        if identity is not None:
            tokens.update(cache.token for cache in self.open_caches(identity))
        return tokens

    async def complete_plan(self, run: RunSpec, plan: RunPlan, plan_job: JobPlanner) -> None:
        """Add to a dry run's plan what the folder has spent and reserved already."""
        spending = read_spending(self.journal, self.batches)
        plan.spent_usd = spending.spent_usd
        plan.reserved_usd = spending.reserved_usd

    async def before_recording(self, previous: Manifest, manifest: Manifest) -> None:
        """Refuse a command that would strand an open batch, or send its requests again."""
        self._require_models_with_open_batches(previous, manifest)
        await self._hand_over_shards(items_changed=manifest.work != previous.work)

    def _require_models_with_open_batches(self, previous: Manifest, manifest: Manifest) -> None:
        models = {model_digest(job.identity) for job in manifest.jobs}
        for job in previous.jobs:
            if model_digest(job.identity) not in models and self.open_batches(job.identity):
                raise UsageError(
                    f"{job.model.label} has batches open at its provider, and this command changes it or leaves it "
                    "out; run `fanshot resume` or `fanshot cancel` on the folder first."
                )

    async def _hand_over_shards(self, *, items_changed: bool) -> None:
        """Check that each open batch belongs to the present split into shards. Without --shard, take all over."""
        shard = self.batches.shard
        for batch in self.open_batches():
            if shard and (items_changed or batch.shard is None or batch.shard.count != shard.count):
                raise UsageError(
                    f"{self.folder.path} has batches open from before this split, whose requests it could send again; "
                    "collect them with `fanshot resume` and no --shard first."
                )
            if items_changed and batch.shard:  # Other items would be split another way.
                batch.shard = None
                await self.batches.save(batch)


def charges(backend: Backend) -> TypeGuard[HostedBackend]:
    """Return whether the backend is a hosted one, whose calls cost money."""
    return isinstance(backend, HostedBackend)
