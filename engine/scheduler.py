"""Solves one job's unfinished items: a bounded window of them at a time, prefix group by prefix group."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .errors import DeferredError, FatalError
from .events import ItemDone, Listener, ignore
from .plan import Plan, Planner
from .solving import PENDING, solve
from .spec import Job
from .store.journal import Journal, Kind
from .store.records import add_rows, has_only_earlier_rows, item_keys, stored_rows
from .study import Completer, Item, Study

_GRACE_SECONDS = 4


class Haltable(Completer, Protocol):
    def halt(self, reason: FatalError) -> None:
        """Fail every call that has no answer yet, and all later ones."""


class Scheduler:
    pass_items = 50_000
    """New items in one pass. A model can send batches between passes, so that few requests wait for them in memory."""

    def __init__(
        self, study: Study, job: Job, positions: NDArray[np.intp], journal: Journal, emit: Listener = ignore
    ) -> None:
        """`positions` are those of the items that this process solves, in order."""
        if study.for_job:
            study = study.for_job(job.draws)
        self.study, self.items = study, job.items
        self.queued, self._draws = positions, job.draws
        self.deferred: dict[int, str] = {}
        """The items that wait for a reply from a batch or from another item, each with that reply's key."""
        self._keys = item_keys(study.name, study.version, job.backend.identity, job.items)
        self._positions, self._journal, self._emit = positions, journal, emit

    async def prepared(self, model: Completer) -> Study:
        """The study, once it has asked what all its items need."""
        if self.study.prepare is None or not len(self.queued):
            return self.study
        return await self.study.prepare(self._draws, next(self.items.read(self.queued[:1])), model) or self.study

    async def run_pass(self, model: Haltable, positions: Sequence[int], window: int) -> None:
        """Solve these items, `window` at a time. When stopped, items that have their reply get time to store rows."""
        queue, stopping = zip(positions, self.items.read(positions), strict=True), False

        async def work() -> None:
            # A worker keeps its item to the end, so a begun conversation is never displaced by a new one.
            for position, item in queue:
                await self._solve(position, item, model)
                if stopping:
                    return

        workers = [asyncio.create_task(work()) for _ in range(min(window, len(positions)))]
        try:
            ended, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION) if workers else ((), ())
            for worker in ended:
                worker.result()
            await self._journal.synced()
        except BaseException:
            stopping = True
            model.halt(FatalError("The run was stopped."))
            await self._wind_down(workers)
            raise

    async def _solve(self, position: int, item: Item, model: Completer) -> None:
        journal, key = self._journal, self._keys[position].tobytes()
        try:
            rows = await solve(self.study, item, model, keep=partial(add_rows, journal, key))
        except DeferredError as waiting:
            self.deferred[position] = waiting.key
            if has_only_earlier_rows(journal, key):  # They were not right, or it would not be waiting.
                add_rows(journal, key, [PENDING])
            return
        add_rows(journal, key, rows)  # They need no sync: if they are lost, the stored replies give them again.
        self._emit(ItemDone(rows))
        if journal.is_behind:
            await journal.synced()

    async def _wind_down(self, workers: Sequence[asyncio.Task[None]]) -> None:
        try:
            await asyncio.wait(workers, timeout=_GRACE_SECONDS)
        finally:  # A fault that hits two jobs at once also cancels one of them here.
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            await self._journal.flush()

    async def skip_finished(self) -> None:
        """Report the items that earlier commands finished, and leave the others queued."""
        finished = np.zeros(len(self.queued), bool)
        for number, rows in enumerate(stored_rows(self._journal, self._keys[self.queued], Kind.FINISHED)):
            if rows is not None:
                finished[number] = True
                self._emit(ItemDone(rows, stored=True))
            if number % self.pass_items == self.pass_items - 1:
                await asyncio.sleep(0)  # For a signal.
        self.queued = self.queued[~finished]

    def take_queued(self) -> list[int]:
        """The items of the next pass."""
        taken, self.queued = self.queued[: self.pass_items], self.queued[self.pass_items :]
        return list(taken.tolist())

    def take_deferred(self, is_waiting: Callable[[str], bool]) -> list[int]:
        """The items that can go on. Solving one again replays it from its stored replies."""
        ready = [position for position, key in self.deferred.items() if not is_waiting(key)]
        for position in ready:
            del self.deferred[position]
        return ready

    def requeue_deferred(self) -> None:
        """Put the items that are deferred back in the queue, in their first order."""
        left = np.isin(self._positions, [*self.deferred, *self.queued.tolist()])
        self.queued, self.deferred = self._positions[left], {}

    async def plan(self, planner: Planner) -> Plan:
        """What solving the queued items would ask."""
        planner.study = await self.prepared(planner)
        return await planner.plan(
            self.items, self.queued, self._journal.has_each(Kind.FINISHED, self._keys[self.queued])
        )
