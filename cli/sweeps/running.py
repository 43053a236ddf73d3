"""From a sweep file to an assignment for each study, and from those to one plan or one run."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from ...engine.assignment import Assignment
from ...engine.errors import UsageError
from ...engine.store.folder import RunFolder
from ..casting import Cast
from ..execute import carry_out, report, summary_of
from ..models import OpenBackends
from ..options import folder_for
from ..plans import Forecast
from ..proposals import Proposal
from ..quotes import total_of
from ..reports import refresh_report
from ..summary import is_done, is_fruitless
from ..terminal import say, show, show_json
from .keys import COMMANDS, options_of
from .reading import ModelEntry, StudyEntry, SweepFile, read_sweep


def run_sweep(
    file: Path, out: Path | None, *, dry_run: bool, wait: bool, as_json: bool, shard: str | None = None
) -> None:
    sweep = read_sweep(file)
    root = out or (file.parent / sweep.out if sweep.out else folder_for(file))
    _require_room(root, [study.name for study in sweep.studies])
    assignments = _assignments(sweep, file.parent, root, {"dry_run": dry_run, "shard": shard})
    if dry_run:
        _show_forecasts({name: Forecast.of(assignment) for name, assignment in assignments.items()}, as_json=as_json)
        return
    again = shlex.join(
        ["fanshot", "sweep", str(file), *(["--out", str(out)] if out else []), *(["--shard", shard] if shard else [])]
    )
    journals, shortfall = carry_out(list(assignments.values()), again, wait=wait)
    summaries = {}
    for (name, assignment), journal in zip(assignments.items(), journals, strict=True):
        if as_json:
            summaries[name] = summary_of(assignment, journal)
            refresh_report(assignment.folder, journal)
        else:
            _show_heading(name)
            summaries[name] = report(assignment, journal, as_json=False)
    unfinished = [name for name, summary in summaries.items() if not is_done(summary)]
    if as_json:
        show_json({"complete": all(summary["complete"] for summary in summaries.values()), "studies": summaries})
    if unfinished:
        cause = f"{shortfall} Raise that study's budget in the file. " if shortfall else ""
        say(f"{cause}Incomplete: {', '.join(unfinished)}. To carry on: {again}", style="yellow")
        raise typer.Exit(3)
    if fruitless := [name for name, summary in summaries.items() if is_fruitless(summary)]:
        say(f"No row could be answered in: {', '.join(fruitless)}.", style="red")
        raise typer.Exit(2)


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


def _assignments(sweep: SweepFile, base: Path, root: Path, fixed: Mapping[str, Any]) -> dict[str, Assignment]:
    """Paths in the file start from the file's own folder. Every input is read before any model is opened."""
    folders = {study.name: (root / study.name).absolute() for study in sweep.studies}
    proposals, casts, assignments = {}, {}, {}
    opened: OpenBackends = {}
    with chdir(base), _notes_said_once():
        for study in sweep.studies:
            with _within(study):
                proposals[study.name] = _proposals(study, sweep.models, {"out": folders[study.name], **fixed})
        for study in sweep.studies:
            with _within(study):
                casts[study.name] = Cast(proposals[study.name], opened)
        for study in sweep.studies:
            with _within(study):
                assignments[study.name] = casts[study.name].assignment()
                assignments[study.name].vetted_budget()
    return {name: replace(made, folder=RunFolder(root / name)) for name, made in assignments.items()}


def _proposals(study: StudyEntry, listed: Sequence[ModelEntry], fixed: Mapping[str, Any]) -> list[Proposal]:
    """One for each model, since each has options of its own. A judge has those under which it is listed, if it is."""

    def propose(model: ModelEntry, **more: Any) -> Proposal:
        defaults = {name: option.default for name, option in options_of(study.command).items()}
        given = {**study.options, **model.options, **fixed, **more, "model": [model.name]}
        proposal = COMMANDS[study.command](**defaults | given)
        assert proposal is not None
        return proposal

    proposals = [replace(propose(model), judge=None, labels={model.label: model.name}) for model in study.models]
    if name := study.options.get("judge"):
        judge = next((model for model in listed if model.label == name), ModelEntry(name, name, {}))
        proposals.append(replace(propose(judge, judge=judge.name), labels={}))
    return proposals


@contextmanager
def _within(study: StudyEntry) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{study.place}, study {study.name}: {error}") from error


@contextmanager
def _notes_said_once() -> Iterator[None]:
    """A study's inputs are read once for each of its models."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        said.add(record.getMessage())
        return len(said) > count

    handlers = logging.getLogger("fanshot").handlers
    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)


def _show_forecasts(forecasts: Mapping[str, Forecast], *, as_json: bool) -> None:
    if as_json:
        show_json({"studies": {name: forecast.as_json() for name, forecast in forecasts.items()}})
        return
    for name, forecast in forecasts.items():
        _show_heading(name)
        show()
        forecast.show()
    if quotes := [quote for forecast in forecasts.values() for quote in forecast.quotes]:
        show()
        show(f"The whole sweep: {total_of(quotes)}", style="bold")


def _show_heading(name: str) -> None:
    show()
    show(f"== {name} ==", style="bold")
