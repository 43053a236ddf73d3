"""Downloads the results of a batch that has ended, stores its replies, and works out which results are missing."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...errors import FanshotError
from ...reply import Reply
from ...store.journal import Kind
from ..account import Account
from ..batch_store import Batch
from ..budget import has_reply, reply_cost_usd
from ..faults import maybe_billed, retrying
from ..pricing import Route
from ..protocol import BatchService, BatchState, Coverage, HostedBackend

_MAX_DOWNLOADS = 3
"""A download can be cut short and still look whole. Another download is cheaper than asking again."""
_REPLIES_PER_SYNC = 2048

Failures = dict[str, FanshotError]
"""The errors of those requests in a batch that got no reply, by key."""

OnReply = Callable[[Reply, bool], None]
"""Is called with each reply that is stored, and with whether its batch was a warm-up."""


@dataclass
class BatchResults:
    """What the downloads of one batch have brought. The replies themselves are in the journal."""

    batch: Batch
    state: BatchState
    failures: Failures = field(default_factory=dict)
    """The requests whose line is an error."""
    cut_short: set[str] = field(default_factory=set)
    """The requests whose reply reached a ceiling that the budget had lowered. Such a reply is not kept."""
    unanswered: list[str] = field(default_factory=list)
    """The requests that got no reply of any kind."""

    @property
    def answered_count(self) -> int:
        return self.batch.requests - len(self.unanswered)

    @property
    def without_line(self) -> list[str]:
        """The requests that have neither a reply nor an error."""
        return [key for key in self.unanswered if key not in self.failures]

    @property
    def lost(self) -> list[str]:
        """The unanswered requests that count as billed.

        If the provider says how many it billed but not which, the most expensive ones are assumed.
        """
        in_doubt = self._in_doubt
        in_doubt.sort(key=lambda key: self.batch.reserved[key], reverse=True)
        if self.state.succeeded is None:
            return in_doubt
        billed_without_reply = max(0, self.state.succeeded - self.answered_count)
        return in_doubt[:billed_without_reply]

    @property
    def is_incomplete(self) -> bool:
        """Whether some request has no line although, by what the provider says of the batch, it should have one."""
        if not self.without_line:
            return False
        if self.state.coverage is Coverage.BILLED:
            return (self.state.succeeded or 0) > self.answered_count
        return self.state.coverage is Coverage.EVERY

    @property
    def shows_no_work(self) -> bool:
        """Whether there is neither a reply nor an error from a request that may have run."""
        return self.answered_count == 0 and not any(key in self.failures for key in self._in_doubt)

    @property
    def _in_doubt(self) -> list[str]:
        """The unanswered requests that may have been billed."""
        return [key for key in self.unanswered if key not in self.failures or maybe_billed(self.failures[key])]


class ResultReader:
    """Reads the results of one model's batches."""

    def __init__(self, backend: HostedBackend, service: BatchService, account: Account, on_reply: OnReply) -> None:
        self._backend = backend
        self._service = service
        self._journal = account.journal
        self._ledger = account.ledger
        self._on_reply = on_reply

    async def read(self, batch: Batch, state: BatchState) -> BatchResults:
        """Download a batch's results, and return once its replies are synced. It is safe to do this again."""
        results = BatchResults(batch, state)
        downloads = 1 if batch.incomplete_since else _MAX_DOWNLOADS
        for _ in range(downloads):
            await retrying()(self._download, results)
            not_stored = [key for key in batch.reserved if not has_reply(self._journal, key)]
            results.unanswered = [key for key in not_stored if key not in results.cut_short]
            if not results.lost:
                break
        return results

    def summarize_replies(self, batch: Batch) -> list[str]:
        """Put the counts of a batch's stored replies in its record, and return the keys of those with no known cost."""
        stored = self._journal.get_many(Kind.REPLY, map(bytes.fromhex, batch.reserved))
        unpriced = []
        for key, reply in stored.items():
            batch.has_replies = True
            if reply["cost_usd"] is None:
                unpriced.append(key.hex())

            read_tokens = reply["cached_tokens"] or 0
            written_tokens = reply["cache_write_tokens"] or 0
            if read_tokens or written_tokens:
                batch.cache_tries += 1
            if read_tokens > written_tokens:
                batch.cache_hits += 1
        return unpriced

    async def read_costs(self, batch: Batch, state: BatchState) -> list[float | None]:
        """Return the cost of each reply in a batch without storing any. An unknown cost is None."""
        costs_usd = []
        async for _, result in self._service.collect(batch, state):
            if isinstance(result, Reply):
                reply = replace(result, route=Route.BATCH.value)
                costs_usd.append(reply_cost_usd(reply, self._backend, _billing_times(state)))
        return costs_usd

    async def _download(self, results: BatchResults) -> None:
        batch = results.batch
        stored: set[str] = set()
        try:
            async for key, result in self._service.collect(batch, results.state):
                if key not in batch.reserved or key in stored or has_reply(self._journal, key):
                    continue
                if not isinstance(result, Reply):
                    results.failures[key] = result
                elif key in batch.lowered and result.finish_reason == "length":
                    results.cut_short.add(key)
                else:
                    self._store(key, result, batch, results.state)
                    stored.add(key)
                    if len(stored) % _REPLIES_PER_SYNC == 0:
                        await self._journal.synced()
        finally:
            await self._journal.synced()

    def _store(self, key: str, reply: Reply, batch: Batch, state: BatchState) -> None:
        """Queue a reply for the journal, and replace its reservation by its cost."""
        dropped_settings = ",".join(batch.dropped_settings) or None
        reply = replace(reply, key=key, route=Route.BATCH.value, dropped_settings=dropped_settings)
        reply = self._ledger.add_reply(reply, self._backend, _billing_times(state))
        self._on_reply(reply, batch.is_warmup)
        self._ledger.add_to_totals(reserved_usd=-batch.reserved[key])


def _billing_times(state: BatchState) -> list[float]:
    """Return the moments whose prices apply to a batch. That is only the one at which it ended."""
    return [state.ended_at or time.time()]
