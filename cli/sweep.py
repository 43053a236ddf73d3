"""`fanshot sweep`: several studies and models from one TOML file, as one plan or one run."""

import shlex
from collections.abc import Collection, Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from ..engine.engine import Engine
from ..engine.errors import UsageError, located
from ..engine.options import Flag, Options, RunOptions
from ..engine.spec import RunSpec
from ..engine.store.folder import RunFolder
from ..engine.tasks.commands import make_specs
from ..engine.tasks.task import folder_for
from ..engine.threads import run_to_end
from .execute import ExitCode, Outcome, exit_with, refresh_report, run_specs
from .options import RUN_OPTIONS, Json, pick
from .plans import show_plan, total_cost
from .status import has_no_answer, is_done, show_status
from .sweep_file import read_sweep
from .terminal import say, show, show_json, stdout_reserved


class _SweepOptions(Options):
    file: Annotated[Path, Flag("The file that lists the models and the studies.", "FILE.toml", positional=True)]
    out: Annotated[Path | None, Flag("The parent of the studies' run folders. [default: runs/FILE]", "DIR")] = None
    as_json: Json = False


_NOT_FOR_A_WHOLE_SWEEP = ("budget_usd", "concurrency", "output", "progress")
"""The file gives a budget for each study and a concurrency for each model, and no one file can hold all the results."""
_SWEEP_RUN_OPTIONS = {name: option for name, option in RUN_OPTIONS.items() if name not in _NOT_FOR_A_WHOLE_SWEEP}
SWEEP_OPTIONS = {**_SweepOptions.declared(), **_SWEEP_RUN_OPTIONS}


def sweep(values: dict[str, Any]) -> None:
    """Run several studies on several models from one file.

    The file has `models`, and a [[studies]] table for each study, whose keys are its command's options. All of it is
    checked first. Hosted models run side by side, and local ones in turn, each loaded once. Repeating the command
    resumes.

    \b
    Example:
      fanshot sweep examples/local.toml
    """
    own = _SweepOptions(**pick(values, _SweepOptions.declared()))
    run_values = pick(values, _SWEEP_RUN_OPTIONS)
    run_options = RunOptions(**run_values)
    specs = _make_specs(own.file, own.out, run_values)
    if run_options.dry_run:
        _show_plans(specs, as_json=own.as_json)
        return

    resume = _resume_command(own, run_options)
    outcome = run_specs(list(specs.values()), resume)
    summaries = dict(zip(specs, outcome.summaries, strict=True))
    for name, run in zip(specs, outcome.runs, strict=True):
        if not own.as_json:
            _show_heading(name)
            show_status(summaries[name], as_json=False)
        refresh_report(run)

    if own.as_json:
        is_complete = all(summary["complete"] for summary in outcome.summaries)
        show_json({"complete": is_complete, "studies": summaries})
    _exit(outcome, summaries, resume)


def _make_specs(file: Path, out: Path | None, run_values: Mapping[str, Any]) -> dict[str, RunSpec]:
    """Return each study's spec by its name. Paths in the file start from the file's own folder."""
    content = read_sweep(file)
    if out:
        root = out
    elif content.out:
        root = file.parent / content.out
    else:
        root = folder_for(file)
    _check_root(root, content.commands)

    commands = []
    for name, command in content.commands.items():
        run_options = command.run_options.model_copy(update=run_values)
        with located(command.place):
            commands.append(replace(command, out=(root / name).absolute(), run_options=run_options))

    with chdir(file.parent), stdout_reserved():
        specs = make_specs(commands)

    # Messages name each folder as the user did, so it becomes relative again.
    named_specs = zip(content.commands, specs, strict=True)
    return {name: replace(spec, folder=RunFolder(root / name)) for name, spec in named_specs}


def _check_root(root: Path, studies: Collection[str]) -> None:
    """Check that the sweep's folder is new or holds runs, and that it is not a run folder itself."""
    entries = []
    try:
        if root.exists():
            entries = [entry for entry in root.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        raise UsageError(f"Cannot use {root} as the sweep's folder ({error.strerror}); name another.") from None

    # A study's folder may be one that another shard is just beginning. If it is not, opening it says so.
    holds_runs = any(RunFolder(entry).has_begun() or entry.name in studies for entry in entries)
    if RunFolder(root).has_begun() or (entries and not holds_runs):
        raise UsageError(f"{root} is not a fanshot sweep and holds other things; name another folder.")


def _resume_command(own: _SweepOptions, run_options: RunOptions) -> str:
    words = ["fanshot", "sweep", str(own.file)]
    if own.out:
        words += ["--out", str(own.out)]
    if run_options.shard:
        words += ["--shard", str(run_options.shard)]
    return shlex.join(words)


def _exit(outcome: Outcome, summaries: Mapping[str, dict[str, Any]], resume: str) -> None:
    """Name the studies that are incomplete or have no answer, and exit with the code for that."""
    code = outcome.exit_code(is_sweep=True)
    if code == ExitCode.INCOMPLETE:
        names = [name for name, summary in summaries.items() if not is_done(summary)]
        notice = f"Incomplete: {', '.join(names)}. To carry on: {resume}"
        if outcome.budget_stop:
            notice = f"{outcome.budget_stop} Raise that study's budget in the file. {notice}"
        say(notice, style="yellow")
    elif code == ExitCode.BAD_USAGE:
        names = [name for name, summary in summaries.items() if has_no_answer(summary)]
        say(f"No row could be answered in: {', '.join(names)}.", style="red")
    exit_with(code)


def _show_plans(specs: Mapping[str, RunSpec], *, as_json: bool) -> None:
    plans = {name: run_to_end(Engine.plan(spec)) for name, spec in specs.items()}
    if as_json:
        show_json({"studies": {name: plan.as_json() for name, plan in plans.items()}})
        return

    quotes = []
    for name, plan in plans.items():
        _show_heading(name)
        show()
        show_plan(plan)
        quotes += plan.quotes
    if quotes:
        show()
        show(f"The whole sweep: {total_cost(quotes)}", style="bold")


def _show_heading(name: str) -> None:
    show()
    show(f"== {name} ==", style="bold")
