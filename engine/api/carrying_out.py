"""Carrying out the command of a Python call: to its end, or as a stream of rows."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..backend import Backend
from ..events import ItemDone
from ..loading.turns import require_free, turn_for_blocking_call
from ..runner import Progress
from ..solving import REPLIED, Record
from ..spec import Job, RunSpec
from ..store.results import FinishedRows
from ..tasks.commands import make_specs
from ..tasks.task import Command
from ..threads import is_inside_a_run
from .background import stream_call
from .execution import execute, plan_as_json
from .run import Run


@dataclass(frozen=True, slots=True)
class FinishedItem:
    run: RunSpec
    job: Job
    done: ItemDone


def carry_out(
    command: Command,
    on_item: Callable[[FinishedItem], None] | None = None,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
) -> pa.Table | dict[str, Any]:
    """Run a command and return its results, or return its plan. Other threads' calls with the same models go first.

    Args:
        command: What the program asks for.
        on_item: Is told of each item as it finishes, on the run's own thread.
        stop: Setting this event stops the run, as Ctrl-C does.
        progress: Where the jobs' events go, in place of a progress bar.
    """

    def tell(job: Job, done: ItemDone) -> None:
        if on_item:
            on_item(FinishedItem(run, job, done))

    backends = _backends_of(command)
    with turn_for_blocking_call(backends, stop):
        [run] = make_specs([command])
        if command.dry_run:
            return plan_as_json(run)
        results = execute(run, keep=backends, on_item=tell if on_item else None, stop=stop, progress=progress)

    if run.options.output:
        Run(run.folder.path).write_output(run.options.output)
    return results


def stream_rows(command: Command) -> Generator[dict[str, Any], None, None]:
    """Run a command on another thread, and yield its rows as they finish. Closing the generator stops the run."""

    def call(report: Callable[[FinishedItem], None], stop: threading.Event) -> None:
        carry_out(command, _without_repeats(report), stop)

    finished_rows = None
    with closing(stream_call(call)) as groups:
        for group in groups:
            if finished_rows is None:
                run = group[0].run
                finished_rows = FinishedRows(run.study, [job.items for job in run.jobs])

            rows_by_job: dict[Job, dict[int, list[Record]]] = defaultdict(dict)
            for item in group:
                rows_by_job[item.job][item.done.position] = list(item.done.rows)
            for job, rows_by_position in rows_by_job.items():
                yield from finished_rows.of_items(job.label, job.items, rows_by_position)


def _without_repeats(report: Callable[[FinishedItem], None]) -> Callable[[FinishedItem], None]:
    """Report each item once, although a job that a budget interrupted goes over its items again.

    Only an item that had failed, and then gets its reply, is reported a second time.
    """
    replied: dict[Job, set[int]] = defaultdict(set)
    failed: dict[Job, set[int]] = defaultdict(set)

    def report_once(item: FinishedItem) -> None:
        reported = failed[item.job]
        if all(row["status"] in REPLIED for row in item.done.rows):
            reported = replied[item.job]
        if item.done.position not in reported:
            reported.add(item.done.position)
            report(item)

    return report_once


def refuse_endless_wait(command: Command) -> None:
    """Refuse a study's call with a model that is in use, which may be that of the study's own run.

    A call on another thread would wait for its turn, since it cannot tell that a study made it.
    """
    if is_inside_a_run():
        require_free(_backends_of(command))


def _backends_of(command: Command) -> list[Backend]:
    [models] = command.models
    return list(models.backends)
