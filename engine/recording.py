"""Writing run.json before a run, and results.parquet after it."""

import filecmp
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from .errors import UsageError
from .features import Storage
from .spec import RunSpec
from .store.earlier_results import keep_results
from .store.journal import Kind
from .store.manifest import JobRecord, Manifest, installed_versions
from .store.results import Results

log = logging.getLogger(__name__)


@asynccontextmanager
async def recording(run: RunSpec, storage: Storage) -> AsyncIterator[None]:
    """Record a run in its open folder, and write its results however the block ends. Enter under the folder's lock."""
    folder = run.folder
    previous = folder.manifest_for(run.study.name)
    manifest = _new_manifest(run, previous, storage.budget_usd)
    results = Results(run.study, manifest, [job.items for job in run.jobs], storage.journal)
    kept_copy = await _replace_manifest(run, storage, previous, manifest, results)

    progress_before = _progress(storage)
    was_refused = False
    ended_well = False
    try:
        yield
        ended_well = True
    except UsageError:
        was_refused = _progress(storage) == progress_before
        raise
    finally:
        await storage.journal.close()
        async with folder.lock():
            if ended_well:
                await folder.compact(storage.journal)
            # A command that could not even begin must not displace the one before. But other shards may have begun.
            if was_refused and previous.jobs and not run.options.shard:
                _put_back(run, storage, previous, kept_copy)
            # Pre-empted shards all arrive here at once, and the first one writes the results for the rest.
            elif not (folder.in_use() and folder.results_are_current(manifest)):
                results.write(folder)


def _new_manifest(run: RunSpec, previous: Manifest, budget_usd: float | None) -> Manifest:
    """Write each job's file of items, and return a manifest that refers to them."""
    records = [
        JobRecord(
            model=job.model_spec,
            identity=dict(job.backend.identity),
            context_limit=job.backend.context_limit,
            items=run.folder.write_items(job.items),
            draws=job.draws,
            depends_on=list(job.depends_on),
        )
        for job in run.jobs
    ]
    return Manifest(
        first_format=previous.first_format,
        day=run.folder.first_day(),
        study=run.study.name,
        study_version=run.study.version,
        config=dict(run.config),
        budget_usd=budget_usd,
        jobs=records,
        models_seen=previous.models_seen | {job.label: job.model_spec for job in run.jobs},
        versions=installed_versions(),
    )


async def _replace_manifest(
    run: RunSpec, storage: Storage, previous: Manifest, manifest: Manifest, results: Results
) -> Path | None:
    """Replace the previous command's run.json, and return the copy of its results if one had to be kept."""
    folder = run.folder
    is_shard = run.options.shard is not None
    has_other_work = manifest.work != previous.work
    if is_shard and has_other_work and folder.locks.others_write(surely=True):
        raise UsageError(
            f"The other shards in {folder.path} have other items or models; give them all one command, or wait."
        )
    for feature in storage.features:
        await feature.before_recording(previous, manifest)

    kept_copy = keep_results(folder, run.study, previous, manifest, storage.journal)
    if manifest != previous:
        folder.write_manifest(manifest)
    if kept_copy:
        log.warning("results.parquet covers the latest command. The results from before it stay in %s.", kept_copy)
    if is_shard and has_other_work and previous.jobs:
        log.warning("This shard's items or models are not those recorded, so every shard must run its command.")
    if has_other_work or kept_copy:
        results.write(folder)  # Otherwise a kill would leave the previous command's table standing.
    return kept_copy


def _put_back(run: RunSpec, storage: Storage, previous: Manifest, kept_copy: Path | None) -> None:
    """Restore the previous command's run.json and results. Only a new budget stays."""
    folder = run.folder
    folder.write_manifest(previous.model_copy(update={"budget_usd": storage.budget_usd}))
    Results.of_folder(run.study, previous, folder, storage.journal).write(folder)
    if kept_copy and filecmp.cmp(kept_copy, folder.results, shallow=False):
        kept_copy.unlink()


def _progress(storage: Storage) -> tuple[int, set[str]]:
    """Return a value that changes whenever the folder gains a reply or sends work elsewhere."""
    return storage.journal.count(Kind.REPLY), storage.open_work()
