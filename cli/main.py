"""The `fanshot` command."""

import io
import sys
from typing import Annotated

import typer

from .commands.audit import audit
from .commands.bench import bench
from .commands.blm import blm
from .commands.cancel import cancel
from .commands.classify import classify
from .commands.codes import codes
from .commands.download import download
from .commands.equivalence import equivalence
from .commands.export import export
from .commands.flare import flare
from .commands.report import report
from .commands.resume import resume
from .commands.run import run
from .commands.status import status
from .commands.sweep import sweep
from .proposals import launched
from .signals import exit_on_signals
from .terminal import say, show_logs

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for study in (run, classify, flare, equivalence, blm):
    app.command()(launched(study))
for command in (sweep, resume, status, export, report, codes, cancel, download, audit, bench):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("fanshot"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Resumable batch inference for prompts that share a long prefix."""


def main() -> None:
    exit_on_signals()
    show_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label or a name may lie outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if strange := [word for word in sys.argv[1:] if word.encode(errors="replace").decode() != word]:
        say(f"Error: The argument {strange[0]} is not UTF-8; rename or retype it.", style="red")
        sys.exit(2)
    try:
        app(prog_name="fanshot")
    except Exception as error:
        from ..engine import FanshotError, UsageError

        if not isinstance(error, FanshotError):
            raise
        say(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, UsageError) else 3)
