"""A folder says what is asked before a command works on it, and has the results afterwards."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from .assignment import Assignment
from .errors import UsageError
from .hosted.batch_store import model_digest
from .hosted.budget import Books
from .jobs import Job
from .store.earlier import keep_results
from .store.folder import RunFolder
from .store.journal import Kind
from .store.manifest import JobRecord, Manifest, installed_versions
from .store.results import Results

log = logging.getLogger(__name__)


@asynccontextmanager
async def recorded(assignment: Assignment, books: Books, budget_usd: float | None) -> AsyncIterator[None]:
    """Enter it during the turn in which the folder was opened, so that no other shard comes between."""
    folder, study, jobs, journal = assignment.folder, assignment.study, assignment.jobs, books.journal
    previous = folder.manifest_for(study.name)
    _refuse_to_strand_batches(books, previous, jobs)
    manifest = Manifest(
        first_format=previous.first_format,
        day=folder.first_day(),
        study=study.name,
        study_version=study.version,
        config=dict(assignment.config),
        budget_usd=budget_usd,
        jobs=[_store(folder, job) for job in jobs],
        models_seen=previous.models_seen | {job.setup.label: job.setup for job in jobs},
        versions=installed_versions(),
    )
    results, is_new = Results(study, manifest, [job.items for job in jobs], journal), manifest.work != previous.work
    await _keep_shards_apart(assignment, books, is_new=is_new)
    kept = None if results.are_in(folder.results) else keep_results(folder, study, previous, manifest, journal)
    if manifest != previous:
        folder.write_manifest(manifest)
    if kept:
        log.warning("results.parquet covers the latest command. The results from before it stay in %s.", kept)
    if is_new and assignment.shard and previous.jobs:
        log.warning("This shard's items or models are not those recorded, so every shard must run its command.")
    if is_new or kept:
        results.write(folder.results)  # Else a kill would leave the previous command's table standing.
    progress_before, could_begin = _progress(books), True
    try:
        yield
    except UsageError:
        could_begin = _progress(books) != progress_before
        raise
    finally:
        async with folder.turn():
            if previous.jobs and not could_begin and not assignment.shard:
                # A command that could not even begin does not displace the one before. Other shards may have begun.
                results = Results.of_folder(study, previous, folder, journal)
                folder.write_manifest(previous.model_copy(update={"budget_usd": budget_usd}))
            else:
                kept = None
            await journal.see_others()
            # Pre-empted shards all come here at once, and the first writes for the rest.
            if not (folder.in_use() and results.are_in(folder.results)):
                results.write(folder.results)
            if kept and kept.read_bytes() == folder.results.read_bytes():  # They were not replaced after all.
                kept.unlink()


def _progress(books: Books) -> tuple[int, set[str]]:
    return books.journal.count(Kind.REPLY), {batch.token for batch in books.batches if batch.is_open}


async def _keep_shards_apart(assignment: Assignment, books: Books, *, is_new: bool) -> None:
    """A split holds while any of its shards runs, or has a batch open."""
    shard, folder = assignment.shard, assignment.folder
    if shard and is_new and folder.locks.others_write(surely=True):
        raise UsageError(
            f"The other shards in {folder.path} have other items or models; give them all one command, or wait."
        )
    for batch in (batch for batch in books.batches if batch.is_open):
        if shard and (is_new or batch.shard is None or batch.shard.count != shard.count):
            raise UsageError(
                f"{folder.path} has batches open from before this split, whose requests it could send again; "
                "collect them with `fanshot resume` and no --shard first."
            )
        if is_new and batch.shard:
            batch.shard = None
            await books.batches.save(batch)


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
