"""What a model's earlier batches have shown about the provider's cache and limits."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..batch_store import Batch, Purpose
from ..pricing import ImplicitCaching

TRIAL_REQUESTS = 100
"""The size of the trial batch that measures the cache's hit rate before the rest is sent. A miss can cost double."""
_TRIES_BEFORE_RATE = 20
"""A measured hit rate is not used until it rests on this many replies."""
_LIMIT_MEMORY_SECONDS = 2 * 86_400
"""An account's limits change, so what a rejected batch showed about them is forgotten after this long."""


@dataclass(frozen=True)
class BatchHistory:
    """Answers questions about a list of batch records."""

    batches: Sequence[Batch] = ()

    @property
    def trial(self) -> Batch | None:
        """The trial batch, unless there is none or it never ran."""
        for batch in self.batches:
            if batch.purpose is Purpose.TRIAL and (batch.is_open or batch.has_run):
                return batch
        return None

    @property
    def trial_ended(self) -> bool:
        return self.trial is not None and not self.trial.is_open

    @property
    def accepted_shapes(self) -> set[str]:
        """The shapes of the batches that have brought a reply, or that were sent after a first call had."""
        shapes: set[str] = set()
        for batch in self.batches:
            if batch.has_replies or (batch.is_open and batch.purpose is not Purpose.FIRST):
                shapes.update(batch.shapes)
        return shapes

    @property
    def open_shapes(self) -> set[str]:
        """The shapes of the batches that are still open."""
        shapes: set[str] = set()
        for batch in self.batches:
            if batch.is_open:
                shapes.update(batch.shapes)
        return shapes

    @property
    def open_tokens(self) -> int:
        """How many prompt tokens the open batches have in the provider's queue."""
        return sum(batch.tokens for batch in self.batches if batch.is_open)

    def warm_prefixes(self, caching: ImplicitCaching) -> set[str]:
        """Return the ids of the prefixes that a batch has used within the cache's lifetime."""
        warm_since = time.time() - caching.lifetime_seconds
        prefix_ids: set[str] = set()
        for batch in self.batches:
            if batch.ended_at is not None and batch.ended_at > warm_since:
                prefix_ids.update(batch.samples)
        return prefix_ids

    def corrected(self, caching: ImplicitCaching) -> ImplicitCaching:
        """Return the cache's rules with the measured hit rate, if that is lower than chance can explain."""
        measured = [batch for batch in self.batches if not batch.is_warmup]
        tries = sum(batch.cache_tries for batch in measured)
        hits = sum(batch.cache_hits for batch in measured)
        if caching.write_factor <= 1 or tries < _TRIES_BEFORE_RATE:
            return caching

        expected_hits = tries * caching.hit_rate
        standard_deviation = math.sqrt(expected_hits * (1 - caching.hit_rate))
        if hits < expected_hits - 3 * standard_deviation:
            return replace(caching, hit_rate=hits / tries)
        return caching

    def max_batch_requests(self, now: float) -> float:
        """Return how many requests a batch may hold: half as many as the smallest that was rejected for its size."""
        limit = math.inf
        for batch in self.batches:
            if not batch.too_large or now - batch.begun_at > _LIMIT_MEMORY_SECONDS:
                continue
            limit = min(limit, math.ceil(batch.requests / 2))
            if batch.requests == 1:  # This one request explains the rejections before it.
                limit = math.inf
        return limit

    def max_queued_tokens(self, now: float) -> float:
        """Return how many tokens, by our own count, fit in the provider's queue.

        A batch that found the queue full lowers the limit. Each one that goes through raises it again.
        """
        recent = [batch for batch in self.batches if batch.ended_at and now - batch.ended_at < _LIMIT_MEMORY_SECONDS]
        recent.sort(key=lambda batch: batch.begun_at)

        limit = math.inf
        stated_limit = math.inf
        for batch in recent:
            if batch.queue_full:
                stated_limit = 0.9 * (batch.queue_limit or math.inf)
                if stated_limit < batch.queued_tokens:
                    limit = min(limit, stated_limit)
                else:
                    limit = min(limit, batch.queued_tokens / 2)
            elif not batch.is_warmup:
                limit = min(limit * 1.2, stated_limit)
        return limit
