"""`fanshot sweep`: several studies and models from one TOML file, as one plan or one run."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..engine.errors import UsageError, located
from ..engine.items.shards import Shard
from ..engine.runner import RunPlan, plan_run
from ..engine.spec import RunSpec
from ..engine.store.folder import RunFolder
from ..engine.tasks.commands import make_specs
from ..engine.tasks.task import folder_for
from ..engine.threads import run_to_end
from .execute import refresh_report, run_specs
from .options import DryRun, Json, NoWait, ShardOption
from .plans import show_plan, total_of
from .status import is_done, is_fruitless, show_status
from .sweep_file import read_sweep
from .terminal import say, show, show_json, stdout_reserved

SweepPath = Annotated[Path, Argument(metavar="FILE.toml", help="The models and the studies.", show_default=False)]
Root = Annotated[Path | None, Option(metavar="DIR", help="Holds a run folder for each study. [default: runs/FILE]")]


def sweep(
    file: SweepPath,
    out: Root = None,
    shard: ShardOption = None,
    dry_run: DryRun = False,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Run several studies on several models from one file.

    The file has `models`, and a [[studies]] table for each study, whose keys are its command's options. All of it is
    checked first. Hosted models run side by side, and local ones in turn, each loaded once. Repeating the command
    resumes.

    \b
    Example:
      fanshot sweep examples/local.toml
    """
    specs = _specs(file, out, Shard.parse(shard), dry_run=dry_run)
    if dry_run:
        _show_plans({name: run_to_end(plan_run(spec)) for name, spec in specs.items()}, as_json=json)
        return
    again = shlex.join(
        ["fanshot", "sweep", str(file), *(["--out", str(out)] if out else []), *(["--shard", shard] if shard else [])]
    )
    outcomes, shortfall = run_specs(list(specs.values()), again, wait=not no_wait)
    summaries = {}
    for name, (run, summary) in zip(specs, outcomes, strict=True):
        summaries[name] = summary
        if not json:
            _show_heading(name)
            show_status(summary, as_json=False)
        refresh_report(run)
    if json:
        show_json({"complete": all(summary["complete"] for summary in summaries.values()), "studies": summaries})
    if unfinished := [name for name, summary in summaries.items() if not is_done(summary)]:
        cause = f"{shortfall} Raise that study's budget in the file. " if shortfall else ""
        say(f"{cause}Incomplete: {', '.join(unfinished)}. To carry on: {again}", style="yellow")
        raise typer.Exit(3)
    if fruitless := [name for name, summary in summaries.items() if is_fruitless(summary)]:
        say(f"No row could be answered in: {', '.join(fruitless)}.", style="red")
        raise typer.Exit(2)


def _specs(file: Path, out: Path | None, shard: Shard | None, *, dry_run: bool) -> dict[str, RunSpec]:
    """Each study's spec, by its name. Paths in the file start from the file's own folder."""
    content, commands = read_sweep(file), []
    root = out or (file.parent / content.out if content.out else folder_for(file))
    _require_room(root, list(content.commands))
    for name, command in content.commands.items():
        with located(command.place):
            commands.append(replace(command, out=(root / name).absolute(), shard=shard, dry_run=dry_run))
    with chdir(file.parent), stdout_reserved():
        specs = make_specs(commands)
    return {
        name: replace(spec, folder=RunFolder(root / name)) for name, spec in zip(content.commands, specs, strict=True)
    }


def _require_room(root: Path, studies: Sequence[str]) -> None:
    """The sweep's folder holds runs, and is not one itself."""
    try:
        entries = [entry for entry in root.iterdir() if not entry.name.startswith(".")] if root.exists() else []
    except OSError as error:
        raise UsageError(f"Cannot use {root} as the sweep's folder ({error.strerror}); name another.") from None
    # A study's folder may be one that another shard is just beginning. If it is not, opening it says so.
    runs = [entry for entry in entries if RunFolder(entry).has_begun() or entry.name in studies]
    if RunFolder(root).has_begun() or (entries and not runs):
        raise UsageError(f"{root} is not a fanshot sweep and holds other things; name another folder.")


def _show_plans(plans: Mapping[str, RunPlan], *, as_json: bool) -> None:
    if as_json:
        show_json({"studies": {name: plan.as_json() for name, plan in plans.items()}})
        return
    for name, plan in plans.items():
        _show_heading(name)
        show()
        show_plan(plan)
    if quotes := [quote for plan in plans.values() for quote in plan.quotes]:
        show()
        show(f"The whole sweep: {total_of(quotes)}", style="bold")


def _show_heading(name: str) -> None:
    show()
    show(f"== {name} ==", style="bold")
