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

_LISTED = 8


class _Inert(Console):
    """No text drives the terminal, whether it is printed directly or stands in a table's cell."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


class _Commentary(_Inert):
    """A run goes on when nobody is listening: a closed pipe or a full log costs only the messages."""

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class _Results(_Inert):
    def on_broken_pipe(self) -> None:
        """Whoever reads has seen enough. The command goes on, and its exit code is the run's."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


stdout = _Results(markup=False, highlight=False, emoji=False)
stderr = _Commentary(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str, *, style: str | None = None) -> None:
    stderr.print(printable(text), style=style, soft_wrap=True)


def show(line: Line = "", *, style: str | None = None) -> None:
    stdout.print(printable(line) if isinstance(line, str) else line, style=style, soft_wrap=not isinstance(line, Table))


def show_list(lines: Sequence[str], what: str) -> None:
    for line in lines[:_LISTED]:
        show(f"  {line}")
    if len(lines) > _LISTED:
        show(f"  and {len(lines) - _LISTED:,} more; --json lists every {what}")


def show_json(value: Any) -> None:
    try:
        print(json.dumps(value, indent=2), flush=True)
    except BrokenPipeError:
        stdout.on_broken_pipe()


def show_logs() -> None:
    log = logging.getLogger("fanshot")
    log.handlers, log.propagate = [_Handler()], False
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


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"Warning: {record.getMessage()}", style="yellow")
        else:
            say(record.getMessage())
