"""What the hosted models of one run folder share: its budget, and its batches at the providers."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeGuard

from ..backend import Backend
from ..errors import UsageError
from ..items.shards import NO_BUDGET, Shard
from ..spec import RunSpec
from ..store.folder import RunFolder
from ..store.journal import Journal
from ..store.manifest import Manifest
from .batch_store import Batch, BatchStore, model_digest
from .cache_store import Cache, stored_caches
from .ledger import Ledger
from .pricing import Route
from .provider import HostedBackend

Queues = dict[str, dict[object, Sequence[Batch]]]
"""By model: the batches of each job that is at work. A sweep's folders share one queue at the provider."""


class Account:
    def __init__(
        self,
        folder: RunFolder,
        journal: Journal,
        budget_usd: float | None,
        shard: Shard | None = None,
        queues: Queues | None = None,
    ) -> None:
        self.folder, self.journal, self.budget_usd = folder, journal, budget_usd
        self.batches = BatchStore(journal, folder.batches, shard)
        self.queues: Queues = {} if queues is None else queues
        self.has_no_cap = False
        """The command at hand gave an infinite budget."""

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

    def has_open(self, identity: Mapping[str, Any]) -> bool:
        """Whether the model has a batch or a cache at its provider."""
        return bool(self.open_batches(identity) or self.open_caches(identity))

    async def hand_over(self, previous: Manifest, current: Manifest) -> None:
        """Refuse a command that would strand an open batch, or send its requests again."""
        models = {model_digest(job.identity) for job in current.jobs}
        for job in previous.jobs:
            if model_digest(job.identity) not in models and self.open_batches(job.identity):
                raise UsageError(
                    f"{job.model.label} has batches open at its provider, and this command changes it or leaves it "
                    "out; run `fanshot resume` or `fanshot cancel` on the folder first."
                )
        shard, is_new = self.batches.shard, current.work != previous.work
        for batch in self.open_batches():
            if shard and (is_new or batch.shard is None or batch.shard.count != shard.count):
                raise UsageError(
                    f"{self.folder.path} has batches open from before this split, whose requests it could send again; "
                    "collect them with `fanshot resume` and no --shard first."
                )
            if is_new and batch.shard:  # Other items would be split another way.
                batch.shard = None
                await self.batches.save(batch)


def kept_budget(given_usd: float | None, recorded_usd: float | None) -> float | None:
    """A budget holds until another is given. An infinite one lifts it."""
    if given_usd is None:
        return recorded_usd
    if not given_usd >= 0:
        raise UsageError(f"A budget of {given_usd} makes no sense; give dollars, such as --budget 5.")
    return None if given_usd == math.inf else given_usd


def charges(backend: Backend) -> TypeGuard[HostedBackend]:
    return hasattr(backend, "offers")


def require_price(backend: Backend, name: str) -> None:
    """Refuse a model that charges but has no known price, since no budget could be kept for it."""
    if charges(backend) and not backend.is_named_at_start and backend.top_rates(Route.LIVE, 0) is None:
        raise UsageError(
            f"No price is known for {name}, so no budget can be kept; check the name, or give --price IN,CACHED,OUT."
        )


def checked_budget(spec: RunSpec, recorded_usd: float | None) -> float | None:
    """The budget that holds for this command, provided that it can be kept."""
    if (budget_usd := kept_budget(spec.budget_usd, recorded_usd)) is None:
        return None
    if any(charges(job.backend) for job in spec.jobs):
        if spec.shard:
            raise UsageError(NO_BUDGET)
    elif spec.budget_usd is not None and not spec.inputs_cost_money:
        raise UsageError("--budget does not apply to local models, which have no price; leave it out.")
    for job in spec.jobs:
        require_price(job.backend, job.setup.label)
    return budget_usd
