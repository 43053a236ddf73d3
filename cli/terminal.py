"""Results go to standard output, and everything else to standard error. Text is never read as markup."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..engine.report.terminal import Line
from ..engine.wording import printable

_MAX_LISTED = 8


class _SafeConsole(Console):
    """A console that shows control characters as escapes, also in a table's cell, so no text can drive the terminal."""

    def render_str(self, text: str, **options: Any) -> Text:
        lines = [printable(line) for line in text.split("\n")]
        return super().render_str("\n".join(lines), **options)


class _StandardError(_SafeConsole):
    """The console for messages. If they cannot be written, as to a closed pipe or a full disk, the run goes on."""

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class _StandardOutput(_SafeConsole):
    """The console for results. If its reader closes the pipe, the command goes on, and exits with the run's code."""

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


stdout = _StandardOutput(markup=False, highlight=False, emoji=False)
stderr = _StandardError(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str, *, style: str | None = None) -> None:
    """Print a message on standard error."""
    stderr.print(printable(text), style=style, soft_wrap=True)


def show(line: Line = "", *, style: str | None = None) -> None:
    """Print a line or a table of the results on standard output."""
    if isinstance(line, str):
        line = printable(line)
    stdout.print(line, style=style, soft_wrap=not isinstance(line, Table))


def show_list(lines: Sequence[str], what: str) -> None:
    """Print the first few lines, indented, and say how many more there are. `what` names one of them."""
    for line in lines[:_MAX_LISTED]:
        show(f"  {line}")
    if len(lines) > _MAX_LISTED:
        show(f"  and {len(lines) - _MAX_LISTED:,} more; --json lists every {what}")


def show_json(value: Any) -> None:
    try:
        print(json.dumps(value, indent=2), flush=True)
    except BrokenPipeError:
        stdout.on_broken_pipe()


def show_logs() -> None:
    """Send fanshot's log to standard error, and quieten the libraries that load models."""
    log = logging.getLogger("fanshot")
    log.handlers = [_LogHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not stderr.is_terminal:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send what libraries and their child processes print to standard error, so that `--json` stays JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"Warning: {record.getMessage()}", style="yellow")
        else:
            say(record.getMessage())
