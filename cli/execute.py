"""What every command that asks a model does once its items are ready: plan them, or run them and report."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

import typer

from ..engine.assignment import Assignment
from ..engine.errors import BudgetError, FatalError, UsageError
from ..engine.run import Audience, run_assignments
from ..engine.store.journal import Journal
from ..engine.store.results import schema_of
from ..engine.store.timing import timed
from .options import Execution
from .plans import Forecast
from .progress import Display
from .reports import refresh_report
from .signals import run_until_signal
from .studies import view_of
from .summary import is_done, is_fruitless, resume_command, show_summary, summarize
from .terminal import show_json, stdout_reserved

T = TypeVar("T")


def execute(assignment: Assignment, how: Execution) -> None:
    if how.dry_run:
        forecast = Forecast.of(assignment)
        show_json(forecast.as_json()) if how.json else forecast.show()
        return
    resume = resume_command(assignment.folder.path, assignment.shard)
    [journal], shortfall = carry_out([assignment], resume, wait=not how.no_wait)
    stopped = shortfall and f"{shortfall} To carry on: {resume} --budget USD"
    if is_fruitless(summary := report(assignment, journal, how.json, stopped)) and not stopped:
        raise typer.Exit(2)
    if not is_done(summary) or stopped:
        raise typer.Exit(3)


def carry_out(assignments: Sequence[Assignment], resume: str, *, wait: bool) -> tuple[list[Journal], str | None]:
    """The journals, and the reason if a budget stopped some of the work. `resume` is the command that carries on."""
    try:
        return watched(
            assignments, resume, lambda audience: run_assignments(assignments, wait=wait, audience=audience)
        ), None
    except BudgetError as error:
        return [Journal(assignment.folder.journal) for assignment in assignments], str(error)
    except UsageError:
        raise
    except FatalError:
        for folder in (assignment.folder for assignment in assignments if assignment.folder.results_are_current()):
            refresh_report(folder, Journal(folder.journal))
        raise


def watched(assignments: Sequence[Assignment], resume: str, work: Callable[[Audience], Coroutine[Any, Any, T]]) -> T:
    """Run under the live display, until the end or a signal."""
    folders = [assignment.folder for assignment in assignments]

    async def run() -> T:
        with stdout_reserved(), Display() as display:
            return await work(
                lambda a: display.listener(
                    f"{a.folder.path.name}: " if folders[1:] else "", view_of(a.study.name).score
                )
            )

    def farewell() -> str:
        left_open = any(any(folder.batches.glob("*.json")) for folder in folders)
        batches = " Its batches keep running at the provider." * left_open
        return f"Stopped. The run is incomplete, and what finished is kept.{batches} To carry on: {resume}"

    try:
        with ExitStack() as timers:
            for folder in folders:
                timers.enter_context(timed(folder))
            return run_until_signal(run(), farewell=farewell)
    except (UsageError, BudgetError):
        raise
    except FatalError as error:
        raise FatalError(f"{error} To carry on: {resume}") from error


def summary_of(assignment: Assignment, journal: Journal) -> dict[str, Any]:
    """From the results that the run has just written."""
    study, folder, shard = assignment.study, assignment.folder, assignment.shard
    rows, running = folder.read_results(schema_of(study).names), bool(shard) and folder.in_use()
    summary = summarize(study, folder, rows, journal, running=running, written=True)
    return summary | ({"shard": str(shard), "shard_complete": assignment.share_is_complete(journal)} if shard else {})


def report(assignment: Assignment, journal: Journal, as_json: bool, stopped: str | None = None) -> dict[str, Any]:
    show_summary(summary := summary_of(assignment, journal), as_json, stopped)
    refresh_report(assignment.folder, journal)
    return summary
