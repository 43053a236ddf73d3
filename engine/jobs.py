"""One model's share of a run, and the work on it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .backend import Backend
from .computing import ComputingModel
from .events import JobEnded, JobStarted, Listener, Routed
from .hosted.budget import Books
from .hosted.model import PassModel
from .hosted.provider import is_hosted
from .hosted.routing import default_routing
from .items.table import ItemTable
from .model import Model
from .plan import make_plan
from .scheduler import run_items
from .store.manifest import ModelSetup
from .store.rows import item_keys
from .study import Study
from .switch import Switch


@dataclass(frozen=True)
class Job:
    """One model, and the items that it is to solve."""

    setup: ModelSetup
    backend: Backend
    items: ItemTable
    draws: dict[str, Any] = field(default_factory=dict)
    follows: bool = False
    """Each of its items, named LABEL/ID, recalls the reply to that item of another job, and so it goes after them."""
    concurrency: int | None = None
    veto: str | None = None
    """Why its backend must not be started. Stored replies serve all the same."""


@dataclass(frozen=True, eq=False)
class Work:
    """A job in an open folder."""

    study: Study
    job: Job
    share: NDArray[np.intp]
    """The positions that this process solves, group by group."""
    books: Books
    switch: Switch
    emit: Listener
    day: date

    async def solve(self, *, wait: bool) -> None:
        """Without `wait`, it leaves once all that can be sent is on its way."""
        while True:
            self.emit(JobStarted(self.job.setup.label, len(self.share)))
            async with self._using(await self._planned_model(wait=wait)) as model:
                await model.settle()
                if await self._run_items(model) or not model.needs_new_plan:
                    await model.close_books()
                    return

    async def collect(self, *, wait: bool, cancel: bool = False, forget: bool = False) -> None:
        """Turn the open batches into rows, and send nothing."""
        backend = self.job.backend
        if is_hosted(backend) and any(batch.is_open for batch in self.books.batches.of_model(backend.identity)):
            self.emit(JobStarted(self.job.setup.label, len(self.share)))
            model = PassModel(backend, self.books, default_routing(backend), None, self.emit, wait=wait)
            async with self._using(model):
                await model.wind_down(cancel=cancel, forget=forget)
                await self._run_items(model)

    @asynccontextmanager
    async def _using(self, model: Model) -> AsyncIterator[Model]:
        model.borrow(self.switch)
        try:
            yield model
        finally:
            self.emit(JobEnded())
            await model.close()

    async def _planned_model(self, *, wait: bool) -> Model:
        job, backend, books = self.job, self.job.backend, self.books
        if not is_hosted(backend):
            return ComputingModel(backend, books.journal, job.concurrency, self.emit, self.day)
        batches = books.batches.of_model(backend.identity)
        plan = await make_plan(self.study, job.items, backend, books.journal, batches, self.share)
        assert plan.routing is not None
        sent = sum(len(batch.reserved) for batch in batches)
        if plan.quote and plan.requests > sent:
            self.emit(Routed(plan.quote, books.ledger.left_usd))
        books.ledger.move()
        return PassModel(backend, books, plan.routing, job.concurrency, self.emit, wait=wait)

    async def _run_items(self, model: Model) -> bool:
        keys = item_keys(self.study.name, self.study.version, self.job.backend.identity, self.job.items)
        return await run_items(self.study, self.job.items, self.share, keys, model, self.books.journal, self.emit)
