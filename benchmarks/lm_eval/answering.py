"""Running an evaluation's requests in its folder.

lm-eval asks for each kind of request in a call of its own. The folder's run is that of `run_prompts`, and grows by each
call's items, so that its results cover the whole evaluation.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...engine import Backend, Command, Dataset, FatalError, Item, Run, Task
from ...engine.items.table import ItemTable
from ...engine.keys import keyer
from ...engine.loading.opening import ModelGroup
from ...engine.options import RunOptions
from ...engine.solving import REPLIED
from ...engine.store.folder import RunFolder
from ...engine.study import ONE_REPLY
from ...engine.tasks.task import JobInputs
from ...engine.wording import counted, printable

CarryOut = Callable[[Command], Any]
"""Runs a command, and returns its results as an Arrow table."""
ResultRow = dict[str, Any]
_READ_COLUMNS = ("key", "status", "error", "text", "logprobs", "is_greedy")


class Answering:
    """Gets the rows for items, from the run folder if they are there and otherwise from the model."""

    def __init__(self, backend: Backend, out: Path, options: RunOptions, carry_out: CarryOut) -> None:
        self._backend = backend
        self._out = out
        self._options = options
        self._carry_out = carry_out
        self._key_of = keyer(backend.identity)
        self._items: dict[str, Item] = {}
        """The items of all calls so far, by their ids."""

    def rows_for(self, items: Sequence[Item]) -> list[ResultRow]:
        """Return each item's row.

        Raises:
            FatalError: Some item has no reply. lm-eval cannot leave one out, and would count it as a wrong answer.
        """
        all_items = self._items | {item.id: item for item in items}
        keys = [self._key_of(item.request) for item in items]

        rows = self._stored_rows()
        if self._options.dry_run or not rows.keys() >= set(keys):
            results = self._carry_out(self._command(list(all_items.values())))
            _require_replies(results)
            rows = _replied_rows(results)

        self._items = all_items
        return [rows[key] for key in keys]

    def _stored_rows(self) -> dict[str, ResultRow]:
        """Return the rows of the run that the folder records.

        A repeated evaluation's first call has fewer items than that run. Running them would displace its results.
        """
        manifest = RunFolder(self._out).read_manifest()
        if manifest is None or not manifest.jobs:
            return {}
        return _replied_rows(Run(self._out).results())

    def _command(self, items: Sequence[Item]) -> Command:
        table = ItemTable.build(lambda: items)
        dataset = Dataset(lambda backend: JobInputs(table, {}))
        models = ModelGroup(backends=[self._backend])
        return Command(Task(ONE_REPLY, lambda: dataset), {}, {}, [models], self._out, self._options)


def _replied_rows(results: pa.Table) -> dict[str, ResultRow]:
    """Return the rows that have a reply, by their keys."""
    replied = results.filter(pc.field("status").isin(REPLIED))
    columns = [name for name in _READ_COLUMNS if name in results.column_names]
    return {row["key"]: row for row in replied.select(columns).to_pylist()}


def _require_replies(results: pa.Table) -> None:
    unanswered = results.select(["id", "status", "error"]).filter(~pc.field("status").isin(REPLIED))
    if len(unanswered) == 0:
        return

    message = f"No reply has come for {len(unanswered):,} of {counted(len(results), 'request')}, so nothing is scored."
    failed = unanswered.drop_null()
    if len(failed):
        message += f" The first to fail is {failed['id'][0]}: {printable(failed['error'][0].as_py())}"
    raise FatalError(f"{message} What finished is kept.")
