"""One command's work: each study's items for each of its models, from storing them to results.parquet."""

import gc
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .backend import require_schema
from .errors import UsageError
from .events import Event, Listener, ignore
from .folder import RunFolder
from .hosted.books import Books, Queues
from .hosted.ledger import kept_budget, require_price
from .hosted.provider import is_hosted
from .hosted.records import model_digest
from .jobs import Job, Work
from .journal import Journal, Kind
from .manifest import JobRecord, Manifest, installed_versions
from .results import Results
from .rounds import Rounds
from .study import Study
from .switch import Switch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    """What one folder is to hold."""

    folder: RunFolder
    study: Study
    jobs: Sequence[Job]
    config: Mapping[str, Any] = field(default_factory=dict)
    budget_usd: float | None = None

    def vetted_budget(self) -> float | None:
        """The budget that holds. What cannot be done is refused here, before anything is written or sent."""
        for job in self.jobs:
            for schema in job.items.schemas():
                require_schema(job.backend, schema)
        return _budget_for(self.jobs, self.budget_usd, self.folder.manifest_for(self.study.name))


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
        journals = [await folders.enter_async_context(assignment.folder.opened()) for assignment in assignments]
        works: list[Work] = []
        for assignment, journal, budget_usd in zip(assignments, journals, budgets, strict=True):
            works += _works(assignment, journal, budget_usd, shared, audience)
            folders.enter_context(_recorded(assignment, works[-1].books, budget_usd))
        await Rounds(works, wait=wait).run()
    return journals


async def cancel_batches(assignment: Assignment, *, wait: bool, forget: bool, audience: Audience = _nobody) -> None:
    """Cancel the open batches, and keep what they finished."""
    folder, study = assignment.folder, assignment.study
    async with _sharing([assignment]) as shared, folder.opened() as journal:
        results = Results.of_folder(study, folder.manifest_for(study.name), folder, journal)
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
    switches = {id(job.backend): Switch(job.backend) for assignment in assignments for job in assignment.jobs}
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

    books = Books(assignment.folder, journal, budget_usd, tell_of_spending, shared.queues)
    works = [
        Work(assignment.study, job, books, shared.switches[id(job.backend)], audience(assignment))
        for job in assignment.jobs
    ]
    return works


@contextmanager
def _recorded(assignment: Assignment, books: Books, budget_usd: float | None) -> Iterator[None]:
    """The folder says what is asked before the block, and has the results after it."""
    folder, study, jobs, journal = assignment.folder, assignment.study, assignment.jobs, books.journal
    previous = folder.manifest_for(study.name)
    _refuse_to_strand_batches(books, previous, jobs)
    manifest = Manifest(
        study=study.name,
        study_version=study.version,
        config=dict(assignment.config),
        budget_usd=budget_usd,
        jobs=[_store(folder, job) for job in jobs],
        models_seen=previous.models_seen | {job.setup.label: job.setup for job in jobs},
        versions=installed_versions(),
    )
    results = Results(study, manifest, [job.items for job in jobs], journal)
    if manifest != previous:
        _warn_of_items_left_out(folder, previous, jobs)
        folder.write_manifest(manifest)
        results.write(folder.results)  # Else a kill would leave the previous command's table standing.
    work_before = _work_done(journal, books)
    try:
        yield
    except UsageError:
        if previous.jobs and _work_done(journal, books) == work_before:
            # A command that could not even begin does not displace the one before.
            results = Results.of_folder(study, previous, folder, journal)
            folder.write_manifest(previous.model_copy(update={"budget_usd": budget_usd}))
        raise
    finally:
        results.write(folder.results)


def _budget_for(jobs: Sequence[Job], given_usd: float | None, recorded: Manifest) -> float | None:
    budget_usd = kept_budget(given_usd, recorded.budget_usd)
    hosted = {job.setup.label: job.backend for job in jobs if is_hosted(job.backend)}
    if budget_usd is not None:
        if given_usd is not None and not hosted:
            raise UsageError("--budget does not apply to local models, which have no price; leave it out.")
        for label, backend in hosted.items():
            require_price(backend, label)
    return budget_usd


def _work_done(journal: Journal, books: Books) -> tuple[int, set[str]]:
    return journal.count(Kind.REPLY), {batch.token for batch in books.batches if batch.is_open}


def _refuse_to_strand_batches(books: Books, previous: Manifest, jobs: Sequence[Job]) -> None:
    current = {model_digest(job.backend.identity) for job in jobs}
    for record in previous.jobs:
        if model_digest(record.identity) not in current and any(
            b.is_open for b in books.batches.of_model(record.identity)
        ):
            raise UsageError(
                f"{record.model.label} has batches open at its provider, and this command changes it or leaves it out; "
                "run `fanshot resume` or `fanshot cancel` on the folder first."
            )


def _store(folder: RunFolder, job: Job) -> JobRecord:
    return JobRecord(
        model=job.setup,
        identity=dict(job.backend.identity),
        context_limit=job.backend.context_limit,
        items=folder.write_items(job.items),
        draws=job.draws,
        follows=job.follows,
    )


def _warn_of_items_left_out(folder: RunFolder, previous: Manifest, jobs: Sequence[Job]) -> None:
    current, left_out = {job.setup.label: job.items for job in jobs}, 0
    for record in previous.jobs:
        with suppress(UsageError):  # Damaged items are about to be replaced.
            before, now = folder.read_items(record.items), current.get(record.model.label)
            left_out += len(before) if now is None else before.count_missing_from(now)
    if left_out:
        log.warning(
            "results.parquet covers the latest command, which leaves out %d of the items before. "
            "Their replies stay stored, and repeating the earlier command brings them back.",
            left_out,
        )
