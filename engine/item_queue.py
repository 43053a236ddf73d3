"""`ItemQueue`: which of a job's items are still to be solved, and which wait for a reply from elsewhere."""

from collections.abc import Callable

import numpy as np

from .spec import Job, Positions
from .store.journal import Journal, Kind
from .store.records import item_keys
from .study import Study


class ItemQueue:
    """The scheduler solves these items in passes, and the job's model says which go into each pass."""

    pass_items = 50_000
    """The most new items in one pass. A hosted model sends batches between passes, so few requests wait in memory."""

    def __init__(self, study: Study, job: Job, positions: Positions, journal: Journal) -> None:
        """Queue the items at these positions, in this order."""
        if study.for_job:
            study = study.for_job(job.draws)
        self.study = study
        self.job = job
        self.queued = positions
        """The items that have not been tried yet."""
        self.deferred: dict[int, str] = {}
        """The items that wait for a reply from a batch or from another item, each with that reply's key."""
        self.keys = item_keys(study.name, study.version, job.backend.identity, job.items)
        """The journal's key for the rows of each item in the table."""
        self._first_order = positions
        self._journal = journal

    def unfinished(self) -> Positions:
        """Return the queued items that the journal has no finished rows for."""
        is_finished = self._journal.has_each(Kind.FINISHED, self.keys[self.queued])
        return self.queued[~is_finished]

    def take_queued(self) -> list[int]:
        """Remove the next pass of new items from the queue, and return it."""
        taken = self.queued[: self.pass_items]
        self.queued = self.queued[self.pass_items :]
        return list(taken.tolist())

    def take_deferred(self, is_waiting: Callable[[str], bool]) -> list[int]:
        """Remove the deferred items whose reply is no longer on its way, and return them.

        Solving such an item again replays it from its stored replies.
        """
        ready = [position for position, key in self.deferred.items() if not is_waiting(key)]
        for position in ready:
            del self.deferred[position]
        return ready

    def requeue_deferred(self) -> None:
        """Put the deferred items back in the queue, in their first order."""
        is_left = np.isin(self._first_order, [*self.deferred, *self.queued.tolist()])
        self.queued = self._first_order[is_left]
        self.deferred = {}
