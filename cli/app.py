"""The commands as one typer application, and the exit code of each kind of error."""

import io
import logging
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import typer

from ..benchmarks.speed.bench.command import bench
from ..benchmarks.speed.gpu_check.command import gpu_check
from ..engine.errors import FanshotError, UsageError
from ..engine.report.terminal import Line
from ..engine.tasks.options import called_with, options_of
from ..engine.tasks.task import Task, all_tasks, find_task, task_names
from .arguments import add_command
from .commands import (
    CANCEL_OPTIONS,
    RESUME_OPTIONS,
    cancel,
    export,
    report,
    resume,
    run_task,
    status,
    study_command_options,
)
from .execute import ExitCode
from .lm_eval import LM_EVAL_OPTIONS, lm_eval
from .overview import empty_app
from .signals import exit_after_signal, handle_signals
from .sweep import SWEEP_OPTIONS, sweep
from .terminal import say, show, show_logs, stdout_reserved

log = logging.getLogger(__name__)

_STUDIES_LISTED_FIRST = ("run", "classify")


def make_app(first_word: str | None = None) -> typer.Typer:
    """Return the application. Importing a study takes time, so if the first word is a command, others are left out."""
    app = empty_app()
    add_command(app, "lm-eval", lm_eval, LM_EVAL_OPTIONS, lm_eval.__doc__)
    add_command(app, "sweep", sweep, SWEEP_OPTIONS, sweep.__doc__)
    add_command(app, "resume", resume, RESUME_OPTIONS, resume.__doc__)
    for function in (status, export, report):
        _add_function(app, function.__name__, function)
    add_command(app, "cancel", cancel, CANCEL_OPTIONS, cancel.__doc__)
    quiet_bench = stdout_reserved()(bench)  # What libraries print while it measures must not spoil `--json`.
    _add_function(app, "bench", quiet_bench)
    _add_function(app, "gpu-check", gpu_check)

    own_commands = {command.name: command for command in app.registered_commands}
    if first_word not in own_commands:
        app.registered_commands.clear()  # The help lists the studies first.
        _add_studies(app, first_word)
        app.registered_commands += own_commands.values()
    return app


def _add_studies(app: typer.Typer, first_word: str | None) -> None:
    """Add the study that the first word names, or else all of them, with their further commands."""
    if first_word in task_names():
        tasks = [find_task(first_word)]
    else:
        tasks = sorted(all_tasks(), key=lambda task: task.study.name not in _STUDIES_LISTED_FIRST)

    for task in tasks:
        try:
            _add_study(app, task)
        except UsageError as error:
            if task.study.name == first_word:
                raise
            log.warning("%s", error)

    for task in tasks:
        for function in task.commands:
            _add_function(app, function.__name__, function)


def _add_study(app: typer.Typer, task: Task) -> None:
    add_command(app, task.study.name, partial(run_task, task), study_command_options(task), task.dataset.__doc__)


def _add_function(app: typer.Typer, name: str, function: Callable[..., Iterable[Line] | None]) -> None:
    """Add a command whose options are a function's parameters. Whatever the function yields is printed."""

    def handler(values: dict[str, Any]) -> None:
        lines = called_with(function, values) or ()
        for line in lines:
            show(line)

    add_command(app, name, handler, options_of(function), function.__doc__)


def run_app() -> None:
    """Carry out the command in `sys.argv`. An error becomes one line on standard error and an exit code."""
    handle_signals()
    show_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label or a name may lie outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")

    words = sys.argv[1:]
    first_word = words[0] if words else None
    try:
        _check_words(words)
        with exit_after_signal(lambda: "Stopped. To carry on, repeat the command."):
            app = make_app(first_word)
            app(prog_name="fanshot")
    except SystemExit as ending:
        if not isinstance(ending.__context__, BrokenPipeError):  # A reader such as `head` has closed the pipe.
            raise
    except FanshotError as error:
        say(f"Error: {error}", style="red")
        if isinstance(error, UsageError):
            sys.exit(ExitCode.BAD_USAGE)
        sys.exit(ExitCode.INCOMPLETE)


def _check_words(words: list[str]) -> None:
    """Refuse what the parser would handle badly: text that is not UTF-8, and a header whose value it would print."""
    for word in words:
        if word.encode(errors="replace").decode() != word:
            raise UsageError(f"The argument {word} is not UTF-8; rename or retype it.")

    for flag, word in pairwise(words):
        if flag == "--header" and word.endswith(":"):
            raise UsageError("Put the header in quotes: --header 'NAME: VALUE'.")
