"""Planning run specs, or running them under the live display and then reporting on them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import typer

from ..engine.api.run import Run
from ..engine.engine import Engine
from ..engine.errors import BudgetError, FatalError, UsageError, describe
from ..engine.events import Listener
from ..engine.runner import Progress, Runner
from ..engine.spec import RunSpec
from ..engine.store.folder import RunFolder
from ..engine.store.journal import Journal
from ..engine.tasks.task import task_of
from ..engine.threads import run_to_end
from .plans import show_plan
from .progress import Display
from .signals import exit_after_signal
from .status import has_no_answer, is_done, resume_command, show_status
from .terminal import say, show_json, stdout_reserved

log = logging.getLogger(__name__)


class ExitCode(IntEnum):
    """The exit codes of docs/runs.md, other than those of signals and of failed checks."""

    COMPLETE = 0
    BAD_USAGE = 2
    """Bad usage, input or set-up, which a run with no answer at all also points to."""
    INCOMPLETE = 3


@dataclass(frozen=True)
class Outcome:
    """How a command's runs ended. The lists are in the order of its specs."""

    runs: list[Run]
    summaries: list[dict[str, Any]]
    """Each run's status, as `--json` prints it."""
    budget_stop: str | None
    """The reason, if a budget stopped some of the work."""

    def exit_code(self, *, is_sweep: bool = False) -> ExitCode:
        """Return the command's exit code. A run whose rows all failed is bad usage, but a sweep is then incomplete."""
        is_incomplete = not all(is_done(summary) for summary in self.summaries)
        if self.budget_stop or (is_incomplete and is_sweep):
            return ExitCode.INCOMPLETE
        if any(has_no_answer(summary) for summary in self.summaries):
            return ExitCode.BAD_USAGE
        if is_incomplete:
            return ExitCode.INCOMPLETE
        return ExitCode.COMPLETE


def execute(spec: RunSpec, *, as_json: bool) -> None:
    """Show a spec's plan, or else run it, show its summary and write its report."""
    options = spec.options
    if options.dry_run:
        plan = run_to_end(Engine.plan(spec))
        if as_json:
            show_json(plan.as_json())
        else:
            show_plan(plan)
        return

    resume = resume_command(spec.folder.path, options.shard, options.output)
    outcome = run_specs([spec], resume)
    [run] = outcome.runs
    [summary] = outcome.summaries
    if options.output:
        run.write_output(options.output)

    stop_notice = None
    if outcome.budget_stop:
        stop_notice = f"{outcome.budget_stop} To carry on: {resume} --budget USD"
    show_status(summary, as_json, stop_notice)
    refresh_report(run)
    exit_with(outcome.exit_code())


def exit_with(code: ExitCode) -> None:
    if code != ExitCode.COMPLETE:
        raise typer.Exit(code)


def run_specs(specs: Sequence[RunSpec], resume: str) -> Outcome:
    """Run the specs under the live display. `resume` is the command with which the user can carry on."""
    folders = [spec.folder for spec in specs]
    budget_stop = None
    try:
        with watched(folders, resume) as progress:
            journals = run_to_end(Runner(progress=progress).run(specs))
    except BudgetError as error:
        journals = [Journal(folder.journal) for folder in folders]
        budget_stop = str(error)
    except UsageError:
        raise
    except FatalError:
        _report_on_what_finished(folders)
        raise

    runs = []
    summaries = []
    for spec, journal in zip(specs, journals, strict=True):
        run = Run(spec.folder.path, journal)
        summary = run.status()
        summary["results"] = str(spec.folder.results)
        if spec.options.shard:
            summary["shard"] = str(spec.options.shard)
            summary["shard_complete"] = spec.shard_is_complete(journal)
        runs.append(run)
        summaries.append(summary)
    return Outcome(runs, summaries, budget_stop)


def _report_on_what_finished(folders: Sequence[RunFolder]) -> None:
    """After a fatal error, write the report of each folder whose results could still be written."""
    for folder in folders:
        manifest = folder.read_manifest()
        if manifest and folder.results_are_current(manifest):
            refresh_report(Run(folder.path, Journal(folder.journal)))


@contextmanager
def watched(folders: Sequence[RunFolder], resume: str) -> Iterator[Progress]:
    """Show the live display during a block. If the block's work is stopped, tell the user how to carry on."""

    def stop_notice() -> str:
        notice = "Stopped. The run is incomplete, and what finished is kept."
        if any(_has_open_batches(folder) for folder in folders):
            notice += " Its batches keep running at the provider."
        return f"{notice} To carry on: {resume}"

    def listener_for(spec: RunSpec) -> Listener:
        heading = ""
        if len(folders) > 1:
            heading = f"{spec.folder.path.name}: "
        return display.listener(heading, task_of(spec.study.name).is_correct)

    try:
        with exit_after_signal(stop_notice), stdout_reserved(), Display() as display:
            yield listener_for
    except (UsageError, BudgetError):
        raise
    except FatalError as error:
        raise FatalError(f"{error} To carry on: {resume}") from error


def _has_open_batches(folder: RunFolder) -> bool:
    return any(folder.batches.glob("*.json"))


def refresh_report(run: Run) -> None:
    """Write the report after a run. If the run has shards, the last one to end does it."""
    try:
        if not RunFolder(run.path).in_use():
            say(f"Report: {run.report()}")
    except Exception as error:  # The results are safe by now, and no fault here may fail the run.
        log.warning(
            "The results are stored, but the report was not written; `fanshot report` tries again. %s", describe(error)
        )
