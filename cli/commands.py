"""The commands. Each parses its options, calls the engine and prints."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer
from typer import Argument, Option

from ..engine.api import open_run
from ..engine.errors import UsageError
from ..engine.items.shards import Shard
from ..engine.store.folder import RunFolder
from ..engine.tables.export import check_output
from ..engine.tasks.commands import make_specs
from ..engine.tasks.options import called_with, options_of, with_options
from ..engine.tasks.task import Command, Task
from .execute import execute, refresh_report, watched
from .options import (
    ConfirmedUrl,
    Execution,
    Folder,
    Headers,
    Json,
    ModelOptions,
    Out,
    Output,
    PollSeconds,
    load_options,
    models_of,
    sampling_options,
    sampling_settings,
)
from .status import resume_command, show_status
from .terminal import say, show, stdout_reserved

Target = Annotated[
    Path | None, Option("--out", "-o", metavar="FILE", help="Where to write. [default: standard output]")
]
Format = Annotated[
    str | None,
    Option("--format", metavar="NAME", help="csv, tsv, jsonl, xlsx, parquet or openai. [default: by the file's name]"),
]
OnlyModel = Annotated[str | None, Option(metavar="NAME", help="Only this model's rows.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Run folders of one study.", show_default=False)]
ReportOut = Annotated[Path | None, Option(metavar="DIR", help="Where to write. [default: report/ in the first folder]")]
ExitAtOnce = Annotated[bool, typer.Option("--no-wait", help="Exit at once. A resume collects what they finished.")]
Forget = Annotated[
    bool,
    typer.Option("--forget", help="Give up batches that the provider cannot show. Their worst case counts as spent."),
]


def study_command(task: Task) -> Callable[..., None]:
    """`fanshot run`, `fanshot flare` and every other that a task registers."""

    def command(**values: Any) -> None:
        how, names = called_with(Execution, values), values["model"] or ()
        asked = Command(
            task,
            {name: values[name] for name in task.options},
            sampling_settings(task, values),
            [models_of({name: name for name in names}, values)],
            values["out"],
            how.budget,
            Shard.parse(how.shard),
            how.dry_run,
            output=None if "output" in task.options else values["output"],
        )
        with stdout_reserved():
            specs = make_specs([asked])
        for spec in specs:
            execute(spec, how, asked.output)

    def leading(models: ModelOptions, out: Out = None, output: Output = None) -> None: ...

    first = options_of(leading, leave_out={"output"} & task.options.keys())
    groups = [first, task.options, sampling_options(task), options_of(Execution)]
    if taken := [name for name in task.options if sum(name in group for group in groups) > 1]:
        raise UsageError(f"The study {task.study.name} has an option {taken[0]!r}, which fanshot has too; rename it.")
    command.__doc__ = task.dataset.__doc__
    return with_options(command, {name: option for group in groups for name, option in group.items()})


def resume(*, path: Folder, base_url: ConfirmedUrl = None, output: Output = None, how: Execution) -> None:
    """Carry on with a run, collecting its batches and asking only what it has not stored.

    It needs neither the input files nor the original options. Options given here replace the recorded ones.
    To change what is asked, such as --max-tokens, repeat the original command with the new value.

    \b
    Example:
      fanshot resume runs/flare
    """
    given: dict[str, Any] = {
        "budget_usd": how.budget,
        "shard": how.shard,
        "concurrency": how.concurrency,
        "dry_run": how.dry_run,
    }
    with stdout_reserved():
        spec = open_run(path).spec(base_url=base_url, **given, **load_options(vars(how)))
    if output:
        check_output(spec.folder, output, len(spec.jobs), spec.config)
    execute(spec, how, output)


def status(path: Folder, json: Json = False) -> None:
    """Show how far a run has come, also while it is running.

    It loads no model, calls no provider and changes nothing.

    \b
    Example:
      fanshot status runs/flare
    """
    show_status(open_run(path).status(), json)


def export(
    path: Folder, out: Target = None, form: Format = None, model: OnlyModel = None, overwrite: Overwrite = False
) -> None:
    """Write a run's results for a spreadsheet or another program.

    The run may be unfinished or still going. If it came from an OpenAI batch file, JSON Lines are that batch's output
    file, unless you give --format jsonl.

    \b
    Examples:
      fanshot export runs/tickets --out predictions.xlsx
      fanshot export runs/batch --format openai > output.jsonl
    """
    with nullcontext(out) if out and out != Path("-") else _standard_output() as target:
        open_run(path).export(target, format=form, model=model, overwrite=overwrite)


def report(paths: Folders, out: ReportOut = None) -> None:
    """Write a page, tables and figures from stored results.

    The runs may be unfinished or still going. It loads no model and calls no provider, and prints the page's path.

    \b
    Example:
      fanshot report runs/small runs/large --out comparison
    """
    show(str(open_run(paths[0]).report(*paths[1:], out=out)))


def cancel(
    path: Folder,
    no_wait: ExitAtOnce = False,
    forget: Forget = False,
    poll_seconds: PollSeconds = None,
    base_url: ConfirmedUrl = None,
    header: Headers = None,
    json: Json = False,
) -> None:
    """Cancel a run's batches at the provider, and keep what they finished.

    It waits until the provider has stopped them, which can take ten minutes, and sends nothing.

    \b
    Example:
      fanshot cancel runs/flare
    """
    run, options = open_run(path), load_options({"poll_seconds": poll_seconds, "header": header})
    with watched([RunFolder(path)], resume_command(path)) as progress:
        was_open = run.cancel(wait=not no_wait, forget=forget, progress=progress, base_url=base_url, **options)
    if not was_open:
        say("No batch is open, so there is nothing to cancel.")
    show_status(summary := run.status(), json)
    if was_open:
        refresh_report(run)
    if summary["batches"]:
        raise typer.Exit(3)


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else the flush at exit fails again.
        if not isinstance(error, BrokenPipeError):  # That is `head` having seen enough.
            raise UsageError(f"Cannot write to standard output ({error.strerror}).") from None
