"""What `fanshot --help` and `fanshot --version` print. Neither needs the engine, which is slow to import."""

from importlib.metadata import entry_points
from typing import Annotated

import typer

from .. import __version__

_SUMMARIES = {
    "classify": "Label a table's rows from your labelled examples.",
    "run": "Answer a file of prompts, computing what they share once.",
    "blm": "Test whether a model finds the rules behind Blackbird Language Matrices.",
    "equivalence": "Teach a model word pairs by feedback, and test what it derives.",
    "flare": "Test which formal languages a model learns from examples.",
    "codes": "Let people code the explanations of a blm run.",
    "download": "Download the published FLaRe data into your cache, and print its folder.",
    "audit": "Check a data folder's labels against the exact checkers.",
    "lm-eval": "Run any of lm-eval's tasks, computing their shared examples once.",
    "sweep": "Run several studies on several models from one file.",
    "resume": "Carry on with a run, collecting its batches and asking only what it has not stored.",
    "status": "Show how far a run has come, also while it is running.",
    "export": "Write a run's results for a spreadsheet or another program.",
    "report": "Write a page, tables and figures from stored results.",
    "cancel": "Cancel a run's batches at the provider, and keep what they finished.",
    "bench": "Time fanshot beside its peers and the machine's floor.",
    "gpu-check": "Check and time a GPU in under nine minutes, offline and with random weights.",
}
"""The first sentence of each built-in command's help. A test holds these to the commands' own docstrings."""


def empty_app() -> typer.Typer:
    """Return the application with its own options, and with no command yet."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    return app


def overview_app() -> typer.Typer:
    """Return an application that can list the built-in commands, but carries out none of them."""
    app = empty_app()
    for name, summary in _SUMMARIES.items():
        app.command(name, help=summary)(lambda: None)
    return app


def is_enough_for(words: list[str]) -> bool:
    """Return whether `overview_app` can answer this command line. It cannot list another package's study."""
    if words == ["--version"]:
        return True
    if words not in ([], ["--help"]):
        return False
    return entry_points(group="fanshot.studies").names <= _SUMMARIES.keys()


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        print(__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Resumable batch inference for prompts that share a long prefix."""
