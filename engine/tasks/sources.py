"""Opening a task's input, which may be the folder of another run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ..errors import DeferredError, FanshotError
from ..store.folder import RunFolder
from ..store.journal import Journal
from ..store.manifest import OWN_STUDY, Manifest
from ..store.results import Results, study_columns_start
from ..streaming.scratch import ScratchList
from ..study import Completer, Item, Row, Study
from ..tables import Source, open_table
from ..tables.columnar import ColumnarTable
from ..tables.records import InputTable, NeededColumns, normalize_name
from .task import task_of


def open_source(
    source: Source, *alternatives: Sequence[str], encoding: str | None = None, include_hidden: bool = False
) -> InputTable:
    """Open a table as `open_table` does, except that a run which was killed or is going is read from its journal."""
    folder = run_named_by(source)
    manifest = None
    if folder:
        manifest = folder.read_manifest()
    if not (folder and manifest and manifest.study):
        return open_table(source, *alternatives, encoding=encoding, include_hidden=include_hidden)

    if folder.results_are_current(manifest):
        table = open_table(source, *alternatives)
    else:
        table = _StoredRows(str(source), folder, manifest, NeededColumns(alternatives))
    table.solved_columns = _solved_columns(folder, manifest, list(table.spellings))
    return table


def _solved_columns(folder: RunFolder, manifest: Manifest, columns: Sequence[str]) -> set[str]:
    """Return the study's columns that describe a model's answer. Those that its items fill describe the question."""
    try:
        items = folder.read_items(manifest.jobs[0].items)
    except FanshotError:  # The results can be read without the items.
        return set()

    carried = set(items.carried.schema.names) - {"id"}
    solved = set(columns[study_columns_start(columns) : len(columns) - len(carried)])
    first_item = range(len(items))[:1]
    for _, data in items.read_data(first_item):
        solved -= set(map(normalize_name, data))
    return solved


def run_named_by(source: Source) -> RunFolder | None:
    """Return the run whose folder or results.parquet this is, if any."""
    if not isinstance(source, Path):
        return None
    folder = RunFolder(source.parent)
    if source != folder.results:
        folder = RunFolder(source)
    if folder.path.is_dir() and folder.has_begun():
        return folder
    return None


def stored_study(folder: RunFolder, manifest: Manifest) -> Study:
    """Return the study with which a run's stored rows are read."""
    name = manifest.study or ""
    if not name.startswith(OWN_STUDY):
        return task_of(name, manifest.config).study
    columns = folder.result_columns()
    start = study_columns_start([column.name for column in columns])
    return Study(name, _unavailable, columns[start:], manifest.study_version)


async def _unavailable(item: Item, model: Completer) -> list[Row]:
    """Stand in for the `solve` of a user's own study, which is in their program. It leaves every item pending."""
    raise DeferredError("")


class _StoredRows(ColumnarTable):
    """A run's rows as they stand at one moment, so that every pass over them reads the same."""

    def __init__(self, name: str, folder: RunFolder, manifest: Manifest, needs: NeededColumns) -> None:
        results = Results.of_folder(stored_study(folder, manifest), manifest, folder, Journal(folder.journal))
        self._stored = ScratchList(results.batches(carried=True))
        super().__init__(name, self._stored[0].schema, needs)

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch.select(columns) for batch in self._stored)
