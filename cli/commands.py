"""The commands, except `sweep`. Each is given its checked values, calls the engine and prints.

A command's docstring is its help.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from ..engine.api.functions import open_run
from ..engine.errors import UsageError
from ..engine.loading.opening import ModelGroup
from ..engine.options import Flag, HelpGroup, Option, Options, RunOptions
from ..engine.store.folder import RunFolder
from ..engine.tasks.commands import make_specs
from ..engine.tasks.task import Command, Task
from .execute import ExitCode, execute, refresh_report, watched
from .options import (
    MODEL_OPTIONS,
    RUN_OPTIONS,
    Folder,
    Json,
    StudyCommandOptions,
    pick,
    sampling_options,
    sampling_settings,
)
from .status import resume_command, show_status
from .terminal import say, show, stdout_reserved

ConfirmedUrl = Annotated[
    str | None, Flag("The run's own server. Naming it lets your key go there.", "URL", HelpGroup.HOSTED)
]


def study_command_options(task: Task) -> dict[str, Option]:
    """Return the options of a study's command: the task's own, and those that every such command has."""
    shared = {**StudyCommandOptions.declared(), **MODEL_OPTIONS, **sampling_options(task), **RUN_OPTIONS}
    shared = {name: option for name, option in shared.items() if not option.flag.hidden}
    if "output" in task.options:  # A task may give --output a meaning of its own.
        del shared["output"]

    taken = shared.keys() | {option.key for option in shared.values()}
    for name in task.options:
        if name in taken:
            raise UsageError(f"The study {task.study.name} has an option {name!r}, which fanshot has too; rename it.")
    return {**task.options, **shared}


def run_task(task: Task, values: dict[str, Any]) -> None:
    """Carry out `fanshot run`, `fanshot flare`, or the command of any other task."""
    shared = {name: value for name, value in values.items() if name not in task.options}
    own = StudyCommandOptions(**pick(shared, StudyCommandOptions.declared()))
    run_options = RunOptions(**pick(shared, RUN_OPTIONS))
    names = {name: name for name in own.model or ()}
    models = ModelGroup(names, pick(shared, MODEL_OPTIONS))

    command = Command(task, pick(values, task.options), sampling_settings(task, values), [models], own.out, run_options)
    with stdout_reserved():
        specs = make_specs([command])
    for spec in specs:
        execute(spec, as_json=own.as_json)


class _ResumeOptions(Options):
    path: Folder
    base_url: ConfirmedUrl = None
    as_json: Json = False


_RESUMABLE_MODEL_OPTIONS = {name: option for name, option in MODEL_OPTIONS.items() if not option.flag.changes_answers}
RESUME_OPTIONS = {**_RESUMABLE_MODEL_OPTIONS, **RUN_OPTIONS, **_ResumeOptions.declared()}


def resume(values: dict[str, Any]) -> None:
    """Carry on with a run, collecting its batches and asking only what it has not stored.

    It needs neither the input files nor the options that shape the requests. Options given here replace the recorded
    ones. -o, --shard, --concurrency and --no-wait are not recorded, so give those again if you want them.
    To change what is asked, such as --max-tokens, repeat the original command with the new value.

    \b
    Example:
      fanshot resume runs/flare
    """
    own = _ResumeOptions(**pick(values, _ResumeOptions.declared()))
    run_options = RunOptions(**pick(values, RUN_OPTIONS))
    model_options = {**pick(values, _RESUMABLE_MODEL_OPTIONS), "base_url": own.base_url}
    with stdout_reserved():
        spec = open_run(own.path).spec(run_options, model_options)
    execute(spec, as_json=own.as_json)


def status(path: Folder, as_json: Json = False) -> None:
    """Show how far a run has come, also while it is running.

    It loads no model, calls no provider and changes nothing.

    \b
    Example:
      fanshot status runs/flare
    """
    show_status(open_run(path).status(), as_json)


def export(
    path: Folder,
    out: Annotated[Path | None, Flag("The file to write. [default: standard output]", "FILE", short_name="-o")] = None,
    format: Annotated[
        str | None, Flag("csv, tsv, jsonl, xlsx, parquet or openai. [default: by the file's name]", "NAME")
    ] = None,
    model: Annotated[str | None, Flag("Write only this model's rows.", "NAME")] = None,
    overwrite: Annotated[bool, Flag("Replace the file if it exists.")] = False,
) -> None:
    """Write a run's results for a spreadsheet or another program.

    The run may be unfinished or still going. If it came from an OpenAI batch file, JSON Lines are that batch's output
    file, unless you give --format jsonl.

    \b
    Examples:
      fanshot export runs/tickets --out predictions.xlsx
      fanshot export runs/batch --format openai > output.jsonl
    """
    run = open_run(path)
    if out and out != Path("-"):
        run.export(out, format=format, model=model, overwrite=overwrite)
        return

    with _standard_output() as stream:
        run.export(stream, format=format, model=model, overwrite=overwrite)


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Otherwise the flush at exit fails again.
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` may close the pipe, which is no fault.
            raise UsageError(f"Cannot write to standard output ({error.strerror}).") from None


def report(
    paths: Annotated[list[Path], Flag("Run folders of one study.", "DIR...", positional=True)],
    out: Annotated[Path | None, Flag("The folder to write. [default: report/ in the first run folder]", "DIR")] = None,
) -> None:
    """Write a page, tables and figures from stored results.

    The runs may be unfinished or still going. It loads no model and calls no provider, and prints the page's path.

    \b
    Example:
      fanshot report runs/small runs/large --out comparison
    """
    first, *others = paths
    page = open_run(first).report(*others, out=out)
    show(str(page))


class _CancelOptions(Options):
    path: Folder
    wait: Annotated[
        bool, Flag("Exit at once. A resume collects what the batches finished.", name="--no-wait", negated=True)
    ] = True
    forget: Annotated[
        bool, Flag("Give up batches that the provider cannot show. Their worst case counts as spent.")
    ] = False
    base_url: ConfirmedUrl = None
    as_json: Json = False


_CANCEL_MODEL_OPTIONS = {name: MODEL_OPTIONS[name] for name in ("poll_seconds", "headers")}
CANCEL_OPTIONS = {**_CancelOptions.declared(), **_CANCEL_MODEL_OPTIONS}


def cancel(values: dict[str, Any]) -> None:
    """Cancel a run's batches at the provider, and keep what they finished.

    It waits until the provider has stopped them, which can take ten minutes, and sends nothing.

    \b
    Example:
      fanshot cancel runs/flare
    """
    own = _CancelOptions(**pick(values, _CancelOptions.declared()))
    model_options = pick(values, _CANCEL_MODEL_OPTIONS)
    run = open_run(own.path)
    with watched([RunFolder(own.path)], resume_command(own.path)) as progress:
        was_open = run.cancel(
            wait=own.wait, forget=own.forget, progress=progress, base_url=own.base_url, **model_options
        )

    if not was_open:
        say("No batch is open, so there is nothing to cancel.")
    summary = run.status()
    show_status(summary, own.as_json)
    if was_open:
        refresh_report(run)
    if summary["batches"]:
        raise typer.Exit(ExitCode.INCOMPLETE)
