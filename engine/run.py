"""`Run`: a run folder, with its status, results, resume, export and report."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from .errors import UsageError
from .execution import execute, plan_as_json
from .features import Storage
from .items.shards import Shard
from .keys import digest
from .loading.setups import recorded_jobs, remember
from .options import RunOptions
from .report.page import ReportFolder, page_files
from .report.runs import RunData, read_run, told_apart
from .report.status import summarize, summarize_bill
from .report.usage import PLAIN_PAGE_REPLIES, plain_page
from .runner import Progress, Runner
from .spec import RunSpec
from .store.folder import RunFolder
from .store.journal import Journal, Kind
from .store.manifest import OWN_STUDY, Manifest
from .store.paths import local_path
from .store.results import Results, schema_of
from .tables.export import export_results, is_own_export, note_export
from .tasks.sources import stored_study
from .tasks.task import Task, task_names, task_of
from .threads import run_to_end

log = logging.getLogger(__name__)


class Run:
    """Get one from `open_run`. Reading needs no model, and works while the run is going."""

    def __init__(self, path: str | Path, journal: Journal | None = None) -> None:
        """`journal` is that of a command which has just written the results. Neither is then read a second time."""
        self.path = local_path(path)
        self._folder = RunFolder(self.path)
        self._fresh_journal = journal

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def status(self) -> dict[str, Any]:
        """What `fanshot status --json` prints."""
        folder, journal = self._folder, self._journal()
        if (manifest := folder.read_manifest()) and manifest.study is None and folder.journal.is_dir():
            return {"replies": journal.count(Kind.REPLY), **summarize_bill(folder, manifest, journal, None)}
        task, manifest = self.recorded()
        summary = summarize(folder, manifest, self._rows(journal), journal, task.summary)
        return summary | {"notes": list(task.study.notes(manifest.config))}

    def results(self) -> pa.Table:
        """The rows as they stand now, also where a kill has left results.parquet behind."""
        return pa.Table.from_batches(self._results(self._journal()).batches(carried=True))

    def resume(
        self,
        *,
        budget_usd: float | None = None,
        progress: bool = True,
        dry_run: bool = False,
        wait: bool = True,
        **options: Any,
    ) -> Any:
        """Ask what is not stored yet, and return the results or, with `dry_run`, the plan.

        It takes `shard`, `concurrency`, and those options of `load` that change no answer, such as `max_model_len`.
        """
        spec = self.spec(budget_usd=budget_usd, dry_run=dry_run, **options)
        return execute_spec(spec, progress=progress, dry_run=dry_run, wait=wait)

    def cancel(
        self, *, wait: bool = True, forget: bool = False, progress: Progress | None = None, **options: Any
    ) -> bool:
        """Cancel the batches at the provider, and keep what they finished. It returns whether any was open."""
        task, manifest = self.recorded()
        storage = Storage(self._folder, self._journal(), RunOptions())
        if records := [job for job in manifest.jobs if storage.open_work(job.identity)]:
            base_url = options.pop("base_url", None)
            spec = RunSpec(self._folder, task.study, recorded_jobs(self._folder, records, options, base_url))
            run_to_end(Runner(wait=wait, progress=progress).cancel(spec, forget=forget))
        return bool(records)

    def export(
        self,
        file: str | Path | BinaryIO,
        *,
        format: str | None = None,
        model: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the results as csv, tsv, jsonl, xlsx, parquet or openai. The default goes by the file's name."""
        target = local_path(file) if isinstance(file, str | os.PathLike) else file
        results = self._results(self._journal())
        export_results(self._folder, self.recorded()[1], results, target, format, model, overwrite=overwrite)

    def write_output(self, file: Path) -> None:
        """Export for `--output`, in place of what that wrote there before."""
        self.export(file, overwrite=is_own_export(self._folder, file))
        note_export(self._folder, file)

    def report(self, *others: "Run | str | Path", out: str | Path | None = None) -> Path:
        """Write the report, on this run and any `others` of its study, and return the page's path."""
        given = (run if isinstance(run, Run) else Run(run) for run in (self, *others))
        runs = list({run.path.resolve(): run for run in given}.values())
        if len(studies := sorted({run.recorded()[0].study.name for run in runs})) > 1:
            raise UsageError(f"These folders hold different studies ({', '.join(studies)}); report on one at a time.")
        task, target = self.recorded()[0], ReportFolder(local_path(out or self.path / "report"))
        sources = digest({"fanshot": version("fanshot"), "runs": [run._report_sources() for run in runs]}).hex()
        if not (self._fresh_journal and target.is_current(sources)):
            page, replies = (task.page, task.page_replies) if task.page else (plain_page, PLAIN_PAGE_REPLIES)
            target.write(page_files(page(told_apart([run.data(replies) for run in runs]))), sources)
        return target.index

    def spec(
        self,
        *,
        budget_usd: float | None = None,
        shard: str | None = None,
        concurrency: int | None = None,
        dry_run: bool = False,
        base_url: str | None = None,
        **options: Any,
    ) -> RunSpec:
        """What run.json records, with its models opened."""
        task, manifest = self.recorded()
        if task.study.name.startswith(OWN_STUDY):
            raise UsageError(f"The study in {self.path} is a Python program's own; run that program again to resume.")
        own_shard = Shard.parse(shard)
        jobs = recorded_jobs(self._folder, manifest.jobs, options, base_url, concurrency)
        for job in jobs:
            if not (job.start_refusal or dry_run):
                remember(job.setup, job.backend)
        return RunSpec(self._folder, task.study, jobs, manifest.config, budget_usd, own_shard)

    def recorded(self) -> tuple[Task, Manifest]:
        folder, manifest = self._folder, self._folder.read_manifest()
        if manifest and manifest.study is None and any(folder.batches.glob("*.json")):
            raise UsageError(
                f"A Python program sent the batches in {self.path}; run it again to collect them, "
                "or cancel them at the provider by the ids that `fanshot status` shows."
            )
        if manifest is None or manifest.study is None:
            raise UsageError(f"No run is recorded in {self.path}; check the path, or repeat the original command.")
        if manifest.study.startswith(OWN_STUDY):
            return Task(stored_study(folder, manifest), lambda: None), manifest
        if manifest.study not in task_names():
            raise UsageError(f"{self.path} holds the study {manifest.study!r}; install the package that has it.")
        return task_of(manifest.study, manifest.config), manifest

    def data(self, replies: int | None = None) -> RunData:
        """The run as a report reads it. Only each model's first `replies` keep their text."""
        journal = self._journal()
        return read_run(self._folder, self.recorded()[1], self._rows(journal), journal, replies)

    def _journal(self) -> Journal:
        if self._fresh_journal is None:
            return Journal(self._folder.journal)
        self._fresh_journal.catch_up()
        return self._fresh_journal

    def _results(self, journal: Journal) -> Results:
        task, manifest = self.recorded()
        return Results.of_folder(task.study, manifest, self._folder, journal)

    def _rows(self, journal: Journal) -> Iterator[pa.RecordBatch]:
        if self._fresh_journal:
            return self._folder.read_results(schema_of(self.recorded()[0].study).names)
        return self._results(journal).batches()

    def _report_sources(self) -> object:
        folder, manifest = self._folder, self.recorded()[1]
        codes = {path.name: ascii(path.read_bytes()) for path in folder.annotations.glob("*") if path.is_file()}
        return [folder.fingerprint(manifest), manifest.model_dump(mode="json"), folder.in_use(), codes]


def execute_spec(spec: RunSpec, *, progress: bool, dry_run: bool, wait: bool) -> Any:  # TRANSITIONAL
    if dry_run:
        return plan_as_json(spec)
    return execute(replace(spec, options=spec.options.model_copy(update={"progress": progress, "wait": wait})))
