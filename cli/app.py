"""The commands as one typer application, and the exit code of each kind of error."""

import io
import logging
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import pairwise
from typing import Annotated, Any

import typer

from ..engine.errors import FanshotError, UsageError
from ..engine.report.terminal import Line
from ..engine.tasks.options import called_with, options_of, with_options
from ..engine.tasks.task import Task, all_tasks, find_task, task_names
from .arguments import StrictCommand, with_checked_values
from .bench import bench
from .commands import cancel, export, report, resume, status, study_command
from .gpu_check import gpu_check
from .signals import exit_after_signal, handle_signals
from .sweep import sweep
from .terminal import say, show, show_logs

log = logging.getLogger(__name__)


_FIRST_STUDIES = ["run", "classify"]


def make_app(word: str | None = None) -> typer.Typer:
    """The application. Importing a study takes time, so if `word` names a command, other studies are left out."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    own = {
        command.__name__.replace("_", "-"): command
        for command in (sweep, resume, status, export, report, cancel, bench, gpu_check)
    }
    tasks: list[Task] = []
    if word not in own:
        tasks += [find_task(word)] if word in task_names() else all_tasks()
    for task in sorted(tasks, key=lambda task: task.study.name not in _FIRST_STUDIES):
        try:
            app.command(task.study.name, cls=StrictCommand)(with_checked_values(study_command(task)))
        except UsageError as error:
            if task.study.name == word:
                raise
            log.warning("%s", error)
    for name, function in ({each.__name__: each for task in tasks for each in task.commands} | own).items():
        app.command(name, cls=StrictCommand)(with_checked_values(_printing(function)))
    return app


def _printing(function: Callable[..., Iterable[Line] | None]) -> Callable[..., None]:
    def command(**values: Any) -> None:
        for line in called_with(function, values) or ():
            show(line)

    command.__doc__ = function.__doc__
    return with_options(command, options_of(function))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("fanshot"))
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Resumable batch inference for prompts that share a long prefix."""


def run_app() -> None:
    handle_signals()
    show_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label or a name may lie outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if strange := [word for word in sys.argv[1:] if word.encode(errors="replace").decode() != word]:
            raise UsageError(f"The argument {strange[0]} is not UTF-8; rename or retype it.")
        if any(flag == "--header" and word.endswith(":") for flag, word in pairwise(sys.argv)):
            raise UsageError("Put the header in quotes: --header 'NAME: VALUE'.")  # The parser would print the value.
        with exit_after_signal(lambda: "Stopped. To carry on, repeat the command."):
            make_app(next(iter(sys.argv[1:]), None))(prog_name="fanshot")
    except SystemExit as ending:
        if not isinstance(ending.__context__, BrokenPipeError):  # That is `head` having seen enough of the help.
            raise
    except FanshotError as error:
        say(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, UsageError) else 3)
