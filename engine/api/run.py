"""`Run`: a run folder, with its status, results, resume, export and report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypedDict, Unpack, overload

import pyarrow as pa

from ... import __version__
from ..errors import UsageError
from ..features import Storage
from ..keys import digest
from ..loading.consent import remember_consent
from ..loading.resuming import recorded_jobs
from ..options import RunKeywords, RunOptions
from ..report.page import ReportFolder, page_files
from ..report.runs import RunData, read_run, with_distinct_names
from ..report.status import summarize, summarize_bill
from ..report.usage import PLAIN_PAGE_REPLIES, plain_page
from ..runner import Progress, Runner
from ..spec import RunSpec
from ..store.folder import RunFolder
from ..store.journal import Journal, Kind
from ..store.manifest import OWN_STUDY, Manifest
from ..store.paths import local_path
from ..store.results import Results, schema_of
from ..tables.export import check_output, export_results, is_own_export, note_export
from ..tasks.sources import stored_study
from ..tasks.task import Task, task_names, task_of
from ..threads import run_to_end
from .execution import execute, plan_as_json


class ReachKeywords(TypedDict, total=False):
    """The keywords of `load` that it takes to reach a run's provider. `base_url` only confirms the run's server."""

    base_url: str | None
    headers: Mapping[str, str] | None
    timeout: float | None
    poll_seconds: float


class ResumeKeywords(RunKeywords, ReachKeywords, total=False):
    """The keywords of `Run.resume`: the run's, and those of `load` that have a flag and change no answer."""

    max_model_len: int | None
    device: str | None
    memory_gib: float | None
    cuda_graphs: bool
    tensor_parallel_size: int | None
    data_parallel_size: int | None
    shared_attention: bool | None
    engine_args: Mapping[str, Any] | None
    ray: int | None
    ray_address: str | None
    ray_gpus: float | None
    route: str
    price: Sequence[float] | None
    drop_settings: bool
    off_peak: bool
    rpm: float | None
    tpm: float | None
    queue_tokens: int | None
    batch_hit_rate: float | None


class Run:
    """A run folder, as `open_run` returns it. Reading one needs no model, and works while the run is going.

    Args:
        path: The run folder.
        journal: The journal of a command that has just written the results. With it, neither is read a second time.

    Example:
        run = open_run("runs/capitals")
        if not run.status()["complete"]:
            run.resume()
        run.export("capitals.xlsx")
    """

    def __init__(self, path: str | os.PathLike[str], journal: Journal | None = None) -> None:
        self.path = local_path(path)
        self._folder = RunFolder(self.path)
        self._fresh_journal = journal

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def status(self) -> dict[str, Any]:
        """Report how far the run has come. This loads no model, and works while the run is going.

        Returns:
            What `fanshot status --json` prints: whether the run is complete, its rows by status, and its bill.

        Raises:
            UsageError: The folder is damaged, or the package that has its study is not installed.

        Example:
            print(open_run("runs/capitals").status()["complete"])
        """
        journal = self._journal()
        manifest = self._folder.read_manifest()
        if manifest and manifest.study is None and self._folder.journal.is_dir():  # It has served only direct calls.
            return {"replies": journal.count(Kind.REPLY), **summarize_bill(self._folder, manifest, journal, None)}

        task, manifest = self.recorded()
        rows = self._rows(journal)
        summary = summarize(self._folder, manifest, rows, journal, task.summary, with_text=task.summary_reads_text)
        summary["notes"] = list(task.study.notes(manifest.config))
        return summary

    def results(self) -> pa.Table:
        """Read the rows as they stand now. They come from the journal, so they are current after a kill too.

        Returns:
            An Arrow table with the columns of results.parquet. An item with no reply yet is `pending`.

        Raises:
            UsageError: The folder is damaged, or has served only direct calls.

        Example:
            frame = open_run("runs/capitals").results().to_pandas()
        """
        results = self._results(self._journal())
        return pa.Table.from_batches(results.batches(carried=True))

    @overload
    def resume(self, *, dry_run: Literal[False] = False, **keywords: Unpack[ResumeKeywords]) -> pa.Table: ...
    @overload
    def resume(self, *, dry_run: Literal[True], **keywords: Unpack[ResumeKeywords]) -> dict[str, Any]: ...
    @overload
    def resume(self, *, dry_run: bool, **keywords: Unpack[ResumeKeywords]) -> pa.Table | dict[str, Any]: ...
    def resume(self, *, dry_run: bool = False, **keywords: Unpack[ResumeKeywords]) -> pa.Table | dict[str, Any]:
        """Ask what is not stored yet. This needs neither the input files nor the options that shape the requests.

        The folder does not record `output`, `shard`, `concurrency` or `wait`, so give those again if you want them.

        Args:
            dry_run: If true, return the plan, and ask and write nothing.
            **keywords: The options of the run, such as `budget_usd`, and those of `load` that change no answer, such
                as `max_model_len`.

        Returns:
            The results as an Arrow table. With `dry_run`, it returns the plan as a dict.

        Raises:
            UsageError: An option would change the answers, or only the original program can resume the run.
            BudgetError: The budget is reached. What finished is kept.
            FatalError: A fault would hit every item, such as a full disk. What finished is kept.

        Example:
            table = open_run("runs/tickets").resume(budget_usd=5)
        """
        model_options: dict[str, Any] = dict(keywords)
        run_values = {name: model_options.pop(name) for name in RunOptions.declared() if name in keywords}
        options = RunOptions(**run_values, dry_run=dry_run)

        spec = self.spec(options, model_options)
        if dry_run:
            return plan_as_json(spec)
        results = execute(spec)
        if options.output:
            self.write_output(options.output)
        return results

    def cancel(
        self,
        *,
        wait: bool = True,
        forget: bool = False,
        progress: Progress | None = None,
        **model_options: Unpack[ReachKeywords],
    ) -> bool:
        """Cancel the run's batches at the provider, and keep what they finished.

        Args:
            wait: Whether to wait until the provider has stopped them, which can take ten minutes.
            forget: Whether to give up batches that the provider cannot show. Their worst case counts as spent.
            progress: Makes the listener for each job's events. The command line uses it for its display.
            **model_options: What it takes to reach the provider, such as `headers`.

        Returns:
            Whether any batch was open.

        Raises:
            UsageError: The model cannot be loaded as it was, or its server has not been confirmed with `base_url`.

        Example:
            open_run("runs/tickets").cancel(wait=False)
        """
        task, manifest = self.recorded()
        options = RunOptions(wait=wait)
        storage = Storage(self._folder, self._journal(), options)
        records = [job for job in manifest.jobs if storage.open_work(job.identity)]
        if not records:
            return False

        jobs = recorded_jobs(self._folder, records, model_options)
        spec = RunSpec(self._folder, task.study, jobs, options=options)
        run_to_end(Runner(progress=progress).cancel(spec, forget=forget))
        return True

    def export(
        self,
        file: str | os.PathLike[str] | BinaryIO,
        *,
        format: str | None = None,
        model: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the results for a spreadsheet or another program.

        Args:
            file: A path, or a binary stream.
            format: csv, tsv, jsonl, xlsx, parquet or openai. The default goes by the file's name.
            model: The label of the one model whose rows to write. The default is all of them.
            overwrite: Whether to replace the file if it exists.

        Raises:
            UsageError: The file exists or cannot be written, or the format or the model is unknown.

        Example:
            open_run("runs/tickets").export("tickets.xlsx")
        """
        target = local_path(file) if isinstance(file, str | os.PathLike) else file
        _, manifest = self.recorded()
        results = self._results(self._journal())
        export_results(self._folder, manifest, results, target, format, model, overwrite=overwrite)

    def report(self, *others: "Run | str | os.PathLike[str]", out: str | os.PathLike[str] | None = None) -> Path:
        """Write the report: a page with tables and figures.

        Args:
            *others: Further runs of the same study, to compare with this one.
            out: The folder to write. The default is report/ in this run's folder.

        Returns:
            The path of the page.

        Raises:
            UsageError: The runs are of different studies, or the folder cannot be written.

        Example:
            page = open_run("runs/small").report("runs/large", out="comparison")
        """
        runs = _distinct_runs([self, *others])
        studies = sorted({run.recorded()[0].study.name for run in runs})
        if len(studies) > 1:
            raise UsageError(f"These folders hold different studies ({', '.join(studies)}); report on one at a time.")

        target = ReportFolder(local_path(out or self.path / "report"))
        sources = digest({"fanshot": __version__, "runs": [run._report_sources() for run in runs]}).hex()
        if self._fresh_journal and target.is_current(sources):
            return target.index

        task, _ = self.recorded()
        if task.page:
            page = task.page(with_distinct_names([run.data(task.page_replies) for run in runs]))
        else:
            page = plain_page(with_distinct_names([run.data(PLAIN_PAGE_REPLIES) for run in runs]))
        target.write(page_files(page), sources)
        return target.index

    # The members below serve the command line and the engine, and are not public.

    def spec(self, options: RunOptions, model_options: Mapping[str, Any]) -> RunSpec:
        """Return the spec of a resume: what run.json records, with its models opened under these keywords of `load`."""
        task, manifest = self.recorded()
        if task.study.name.startswith(OWN_STUDY):
            raise UsageError(f"The study in {self.path} is a Python program's own; run that program again to resume.")

        jobs = recorded_jobs(self._folder, manifest.jobs, model_options, options.concurrency)
        if options.output:
            check_output(self._folder, options.output, len(jobs), manifest.config)
        if not options.dry_run:
            for job in jobs:
                if job.start_refusal is None:
                    remember_consent(job.model_spec, job.backend)
        return RunSpec(self._folder, task.study, jobs, manifest.config, options=options)

    def write_output(self, file: Path) -> None:
        """Export for `--output`. A file that an earlier `--output` of this run wrote is replaced."""
        self.export(file, overwrite=is_own_export(self._folder, file))
        note_export(self._folder, file)

    def data(self, replies: int | None = None) -> RunData:
        """Return the run as a report reads it. Only each model's first `replies` rows keep their text."""
        _, manifest = self.recorded()
        journal = self._journal()
        return read_run(self._folder, manifest, self._rows(journal), journal, replies)

    def recorded(self) -> tuple[Task, Manifest]:
        """Return the run's task and its run.json, or raise UsageError if the folder holds no study that is known."""
        manifest = self._folder.read_manifest()
        if manifest and manifest.study is None and any(self._folder.batches.glob("*.json")):
            raise UsageError(
                f"A Python program sent the batches in {self.path}; run it again to collect them, "
                "or cancel them at the provider by the ids that `fanshot status` shows."
            )
        if manifest and manifest.study is None and self._folder.journal.is_dir():
            raise UsageError(
                f"No run is recorded in {self.path}, which has served only an Engine's direct calls. "
                "Repeat those calls to get their stored replies."
            )
        if manifest is None or manifest.study is None:
            raise UsageError(f"No run is recorded in {self.path}; check the path, or repeat the original command.")

        if manifest.study.startswith(OWN_STUDY):
            return Task(stored_study(self._folder, manifest), lambda: None), manifest
        if manifest.study not in task_names():
            raise UsageError(f"{self.path} holds the study {manifest.study!r}; install the package that has it.")
        return task_of(manifest.study, manifest.config), manifest

    def _journal(self) -> Journal:
        if self._fresh_journal is None:
            return Journal(self._folder.journal)
        self._fresh_journal.catch_up()
        return self._fresh_journal

    def _results(self, journal: Journal) -> Results:
        task, manifest = self.recorded()
        return Results.of_folder(task.study, manifest, self._folder, journal)

    def _rows(self, journal: Journal) -> Iterator[pa.RecordBatch]:
        """Return the rows without the input's columns. A command that has just written results.parquet reads that."""
        if self._fresh_journal:
            task, _ = self.recorded()
            return self._folder.read_results(schema_of(task.study).names)
        return self._results(journal).batches()

    def _report_sources(self) -> object:
        """Return all that the report depends on, as JSON. A command skips the report if this has not changed."""
        folder = self._folder
        _, manifest = self.recorded()
        annotations = {path.name: ascii(path.read_bytes()) for path in folder.annotations.glob("*") if path.is_file()}
        return [folder.fingerprint(manifest), manifest.model_dump(mode="json"), folder.in_use(), annotations]


def _distinct_runs(given: Sequence[Run | str | os.PathLike[str]]) -> list[Run]:
    """Return a `Run` for each folder, once however often and however it is named."""
    runs = {}
    for entry in given:
        run = entry if isinstance(entry, Run) else Run(entry)
        runs[run.path.resolve()] = run
    return list(runs.values())
