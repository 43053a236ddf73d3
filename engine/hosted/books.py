"""What the hosted models of one folder share."""

from collections.abc import Sequence
from functools import cached_property

from ..events import Listener, ignore
from ..folder import RunFolder
from ..journal import Journal
from ..shards import Shard
from .ledger import Ledger
from .records import Batch, BatchBook

Queues = dict[str, dict[object, Sequence[Batch]]]
"""By model: the batches of each job that is at work. A sweep's folders share one queue at the provider."""


class Books:
    def __init__(
        self,
        folder: RunFolder,
        journal: Journal,
        budget_usd: float | None,
        emit: Listener = ignore,
        queues: Queues | None = None,
        shard: Shard | None = None,
    ) -> None:
        self.folder, self.journal, self.batches = folder.path, journal, BatchBook(journal, folder.batches, shard)
        self._budget_usd, self._emit = budget_usd, emit
        self.queues: Queues = {} if queues is None else queues

    @cached_property
    def ledger(self) -> Ledger:
        """Opening it reads every reply, which a run of local models is spared."""
        return Ledger(self.journal, self.batches, self._budget_usd, self._emit)
