"""Carrying out a run for a Python call, which blocks until the run ends."""

import json
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .. import kept_weights
from ..backend import Backend
from ..engine import Engine
from ..events import Event, ItemDone, Listener, ignore, progress_bar
from ..report.groups import counts
from ..runner import Progress, Runner
from ..spec import Job, RunSpec
from ..threads import LoopThread, run_to_end
from ..wording import counted, printable

log = logging.getLogger(__name__)

ItemListener = Callable[[Job, ItemDone], None]
"""Is told of each item that has its rows, on the run's own thread. It must return quickly."""


def plan_as_json(run: RunSpec) -> dict[str, Any]:
    """Return a run's plan, as `--dry-run --json` prints it."""
    plan = run_to_end(Engine.plan(run))
    return dict(json.loads(json.dumps(plan.as_json())))


def execute(
    run: RunSpec,
    *,
    keep: Sequence[Backend] = (),
    on_item: ItemListener | None = None,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
) -> pa.Table:
    """Carry out a run, and return its results.

    Args:
        run: What to do.
        keep: The program's own backends. If the run ends well, the last of them to load weights stays loaded.
        on_item: Is told of each item as it finishes, and first of those that were finished before.
        stop: Setting this event stops the run, as Ctrl-C does.
        progress: Where the jobs' events go, in place of a progress bar.

    Raises:
        KeyboardInterrupt: The run was stopped. What had finished is kept.
        FatalError: The run could not go on.
    """
    jobs = iter(run.jobs)

    def listener_for_next_job(_: RunSpec) -> Listener:
        show: Listener = ignore
        if progress:
            show = progress(run)
        elif run.options.progress:
            show = progress_bar()
        return _listener(next(jobs), show, on_item)

    kept = kept_weights.take(keep)
    if kept:
        loop = kept.loop
        runner = Runner(progress=listener_for_next_job, keep=keep, loaded=kept.backend)
    else:
        loop = LoopThread()
        runner = Runner(progress=listener_for_next_job, keep=keep)

    has_ended_well = False
    try:
        loop.run(runner.run([run]), stop)
        has_ended_well = True
    finally:
        if runner.left_loaded:  # So it is even after a stop that came too early or too late to reach the runner.
            kept_weights.keep(runner.left_loaded, loop)
        else:
            loop.close(wait=has_ended_well)

    results = pa.Table.from_batches(run.folder.read_results())
    _warn_of_unanswered_rows(results)
    return results


def _listener(job: Job, show: Listener, on_item: ItemListener | None) -> Listener:
    if on_item is None:
        return show

    def listen(event: Event) -> None:
        show(event)
        if isinstance(event, ItemDone):
            on_item(job, event)

    return listen


def _warn_of_unanswered_rows(results: pa.Table) -> None:
    """A Python call prints no summary, and its progress bar counts a failed row like any other."""
    unanswered = results.select(["status", "error"]).filter(pc.field("status") != "ok")
    if len(unanswered) == 0:
        return
    by_status = ", ".join(f"{rows:,} {status}" for status, rows in counts(unanswered["status"]).items())
    warning = f"No answer in {len(unanswered):,} of {counted(len(results), 'row')}: {by_status}."
    reasons = unanswered["error"].drop_null()
    if len(reasons):
        warning += f" The first reason: {printable(reasons[0].as_py())}"
    log.warning("%s", warning)
