"""The loop that every job runs in. It solves the job's unfinished items, and stores their rows.

- A *round* goes through all the queued items under one plan. Only a hosted model ever needs a second.
- A *pass* is the part of a round that is solved in one go: up to 50,000 new items, or those whose batch has ended.
- The *window* is the number of a pass's items that are open at a time.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np

from .errors import DeferredError, FatalError
from .events import ItemDone, Listener
from .item_queue import ItemQueue
from .model import Model
from .solving import PENDING, solve
from .store.journal import Journal, Kind
from .store.records import add_rows, has_only_earlier_rows, stored_rows
from .study import Item

_GRACE_SECONDS = 4
"""How long a stopped run waits for the items that have their reply to store their rows.

It must be longer than the time that a paid call in flight is given to finish.
"""


class Scheduler:
    """Runs one job. The scheduler calls the model, and the model never calls the scheduler.

    A local model takes its items in one round of passes. A hosted model also sends and collects batches between the
    passes, and asks for another round when its replies show that the plan was wrong.
    """

    def __init__(self, queue: ItemQueue, model: Model, journal: Journal, emit: Listener) -> None:
        self._queue = queue
        self.model = model
        self._journal = journal
        self._emit = emit

    async def run(self, *, wait: bool) -> None:
        """Solve the items. Without `wait`, return once all that is left is to wait for a provider."""
        await self._skip_finished()
        while True:
            await self.model.begin_round(self._queue, wait=wait)
            await self._run_passes(wait=wait)
            self._queue.requeue_deferred()
            if len(self._queue.queued) == 0 or not self.model.needs_another_round:
                break
        await self.model.end_job(wait=wait)

    async def collect(self, *, wait: bool, cancel: bool, forget: bool) -> None:
        """Make rows of the requests that are under way at a provider, and ask nothing new."""
        await self._skip_finished()
        await self.model.collect_open_work(wait=wait, cancel=cancel, forget=forget)
        await self._run_passes(wait=wait)

    async def _run_passes(self, *, wait: bool) -> None:
        while True:
            positions = await self.model.next_pass(self._queue, wait=wait)
            if positions is None:
                return
            window = await self.model.window(self._queue, positions)
            await self._solve_all(positions, window)
            await self.model.end_pass(self._queue)

    async def _solve_all(self, positions: Sequence[int], window: int) -> None:
        """Solve these items in order, with at most `window` of them open at a time."""
        items = zip(positions, self._queue.job.items.read(positions), strict=True)
        is_stopping = False

        async def work() -> None:
            # A worker keeps its item to the end, so a new conversation never displaces one that has begun.
            for position, item in items:
                await self._solve(position, item)
                if is_stopping:
                    return

        workers = [asyncio.create_task(work()) for _ in range(min(window, len(positions)))]
        try:
            if workers:
                ended, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
                for worker in ended:
                    worker.result()
            await self._journal.synced()
        except BaseException:
            is_stopping = True
            self.model.halt(FatalError("The run was stopped."))
            await self._stop_workers(workers)
            raise

    async def _solve(self, position: int, item: Item) -> None:
        """Solve one item and store its rows, or defer it until the reply that it waits for has come."""
        key = self._queue.keys[position].tobytes()
        store_rows = partial(add_rows, self._journal, key)
        try:
            rows = await solve(self._queue.study, item, self.model, store_stage=store_rows)
        except DeferredError as deferral:
            self._queue.deferred[position] = deferral.key
            if has_only_earlier_rows(self._journal, key):  # Those rows were wrong, or the item would not be waiting.
                store_rows([PENDING])
            return

        store_rows(rows)  # Rows need no sync: if they are lost, the stored replies give them again.
        self._emit(ItemDone(rows, position=position))
        if self._journal.is_behind:
            await self._journal.synced()

    async def _stop_workers(self, workers: Sequence[asyncio.Task[None]]) -> None:
        try:
            if workers:
                await asyncio.wait(workers, timeout=_GRACE_SECONDS)
        finally:  # A fault that hits two jobs at once cancels one of them during that wait.
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            await self._journal.flush()

    async def _skip_finished(self) -> None:
        """Report the items that earlier commands finished, and take them out of the queue."""
        queue = self._queue
        is_finished = np.zeros(len(queue.queued), bool)
        for number, rows in enumerate(stored_rows(self._journal, queue.keys[queue.queued], Kind.FINISHED)):
            if rows is not None:
                is_finished[number] = True
                self._emit(ItemDone(rows, stored=True, position=int(queue.queued[number])))
            if (number + 1) % queue.pass_items == 0:
                await asyncio.sleep(0)  # This lets a signal stop the run.
        queue.queued = queue.queued[~is_finished]
