"""From run folders to a report: on demand, and at the end of a run."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from ..engine.errors import UsageError, describe
from ..engine.report.folder import ReportFolder
from ..engine.report.page import page_files
from ..engine.report.runs import RunData, read_run, told_apart
from ..engine.store.folder import RunFolder
from ..engine.store.journal import Journal
from ..engine.store.results import Results, schema_of
from ..engine.store.segments import segment_files
from .studies import StudyView, recorded_run, view_of
from .terminal import say


def write_report(paths: Sequence[Path], out: Path | None = None) -> Path:
    """From items and journal alone. Returns the page's path."""
    folders = list({path.resolve(): RunFolder(path) for path in paths}.values())
    view, target = _view(folders), ReportFolder(out or paths[0] / "report")
    sources = _fingerprint(folders)  # Taken first, so that what a run adds meanwhile makes the report stale.
    runs = told_apart([_read(folder, view.text_rows) for folder in folders])
    target.write(page_files(view.page(runs)), sources)
    return target.index


def refresh_report(folder: RunFolder, journal: Journal) -> None:
    """After a run, from the results that it has just written. Of shards, the last to end does it."""
    if folder.in_use():
        return
    try:
        view, target, sources = _view([folder]), ReportFolder(folder.path / "report"), _fingerprint([folder])
        if not target.is_current(sources):
            study, manifest = recorded_run(folder)
            journal.catch_up()
            run = read_run(folder, manifest, folder.read_results(schema_of(study).names), journal, view.text_rows)
            target.write(page_files(view.page([run])), sources)
        say(f"Report: {target.index}")
    except Exception as error:  # The results are safe by now, and no fault here may fail the run.
        say(
            "Warning: The results are stored, but the report was not written; `fanshot report` tries again. "
            + describe(error),
            style="yellow",
        )


def _view(folders: Sequence[RunFolder]) -> StudyView:
    studies = sorted({recorded_run(folder)[0].name for folder in folders})
    if len(studies) > 1:
        raise UsageError(f"These folders hold different studies ({', '.join(studies)}); report on one at a time.")
    return view_of(studies[0])


def _read(folder: RunFolder, text_rows: int | None) -> RunData:
    study, manifest = recorded_run(folder)
    journal = Journal(folder.journal)
    return read_run(folder, manifest, Results.of_folder(study, manifest, folder, journal).batches(), journal, text_rows)


def _fingerprint(folders: Sequence[RunFolder]) -> str:
    """Items are named by their content, and segments only grow."""
    state = hashlib.sha256(version("fanshot").encode())
    for folder in folders:
        setup = recorded_run(folder)[1].model_dump(mode="json")
        segments = {path.name: stat.st_size for path, stat in segment_files(folder.journal).items()}
        state.update(json.dumps([setup, segments, folder.in_use()], sort_keys=True).encode())
        for sheet in sorted(path for path in folder.path.glob("codes/*") if path.is_file()):
            state.update(sheet.name.encode(errors="replace") + sheet.read_bytes())
    return state.hexdigest()
