"""One command's work: each study's items for each of its models, from storing them to results.parquet."""

import gc
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple

from .assignment import Assignment
from .events import Event, Listener, ignore
from .hosted.budget import Books, Queues
from .hosted.provider import is_hosted
from .jobs import Work
from .recording import recorded
from .rounds import Rounds
from .store.earlier import restore_journal
from .store.journal import Journal
from .store.results import Results
from .switch import Switch

Audience = Callable[[Assignment], Listener]
"""Gives each job a listener of its own."""


def _nobody(assignment: Assignment) -> Listener:
    return ignore


async def run_assignments(
    assignments: Sequence[Assignment], *, wait: bool = True, audience: Audience = _nobody
) -> list[Journal]:
    """Store the items, solve them, and write the results, however that ends. Jobs may share a backend.

    The journals are returned for reading, which spares a second scan of them.
    """
    budgets = [assignment.vetted_budget() for assignment in assignments]
    async with _sharing(assignments) as shared, AsyncExitStack() as folders:  # Closing a model can be slow: last.
        journals, works = list[Journal](), list[Work]()
        for assignment, budget_usd in zip(assignments, budgets, strict=True):
            async with assignment.folder.turn():
                journals.append(await folders.enter_async_context(assignment.folder.opened(assignment.shard)))
                await restore_journal(
                    assignment.folder, assignment.folder.manifest_for(assignment.study.name), journals[-1]
                )
                works += _works(assignment, journals[-1], budget_usd, shared, audience)
                await folders.enter_async_context(recorded(assignment, works[-1].books, budget_usd))
        await Rounds(works, wait=wait).run()
    return journals


async def cancel_batches(assignment: Assignment, *, wait: bool, forget: bool, audience: Audience = _nobody) -> None:
    """Cancel the open batches, and keep what they finished."""
    folder, study = assignment.folder, assignment.study
    async with _sharing([assignment]) as shared, folder.opened() as journal:
        await restore_journal(folder, manifest := folder.manifest_for(study.name), journal)
        results = Results.of_folder(study, manifest, folder, journal)
        try:
            for work in _works(assignment, journal, None, shared, audience):
                await work.collect(wait=wait, cancel=True, forget=forget)
        finally:
            results.write(folder.results)


class _Shared(NamedTuple):
    """What the folders of one command have in common."""

    switches: Mapping[int, Switch]
    """By the `id` of their backends."""
    queues: Queues


@asynccontextmanager
async def _sharing(assignments: Sequence[Assignment]) -> AsyncIterator[_Shared]:
    switches = {id(job.backend): Switch(job.backend, job.veto) for each in assignments for job in each.jobs}
    async with AsyncExitStack() as cleanup:
        cleanup.enter_context(_rare_collections())
        for switch in switches.values():
            cleanup.push_async_callback(switch.off)
        yield _Shared(switches, {})


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Thousands of requests are alive at once. At its usual pace, the collector would take a third of the time."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 100_000), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _works(
    assignment: Assignment,
    journal: Journal,
    budget_usd: float | None,
    shared: _Shared,
    audience: Audience,
) -> list[Work]:
    def tell_of_spending(event: Event) -> None:
        for work in works:
            if is_hosted(work.job.backend):
                work.emit(event)

    books = Books(assignment.folder, journal, budget_usd, tell_of_spending, shared.queues, assignment.shard)
    day = assignment.folder.first_day()
    works = [
        Work(assignment.study, job, share, books, shared.switches[id(job.backend)], audience(assignment), day)
        for job, share in zip(assignment.jobs, assignment.shares, strict=True)
    ]
    return works
