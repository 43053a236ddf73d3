"""The rows to label. A fault in one of them costs that row."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from ...streaming.scratch import ScratchList
from ...streaming.tables import chunked
from ...tables.ids import RowIds
from ...tables.records import InputTable, quote_names
from ...tables.run_results import fill_template
from ...tables.template import Template
from ...tables.unaskable import UnaskableRows
from .examples import label_in
from .labels import class_of, label_key, tidy

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024
"""Each row has a score for every label, so a chunk is kept small."""


class InputRow(NamedTuple):
    """One row to label.

    Attributes:
        id: The id of its item.
        text: The text to label.
        gold: The class that the table gives it, if any.
        fault: The data that makes its item fail. It is empty if the row can be asked.
    """

    id: str
    text: str
    gold: str | None
    fault: dict[str, Any]


class InputRows:
    """A table's rows, read once and kept on disk."""

    def __init__(self, table: InputTable, template: Template, label_column: str, labels: tuple[str, ...]) -> None:
        self.count = 0
        self._table = table
        self._template = template
        self._label_column = label_column
        self._has_read_unlabelled = False
        self._labels = labels
        self._respelt: set[str] = set()
        rows = self._read()
        self._chunks = ScratchList(chunked(rows, lambda row: len(row.text)))
        if self._respelt:
            respelt = ", ".join(sorted(self._respelt))
            log.warning("%s has labels in another case or form than the examples: %s.", table.name, respelt)

    @cached_property
    def has_unlabelled(self) -> bool:
        """Whether a row lacks a label. Rows past the limit count, so that a trial agrees with the full run."""
        if self._has_read_unlabelled or self._table.limit is None:
            return self._has_read_unlabelled
        whole = copy(self._table)
        whole.limit = None
        for record in whole.all_records():
            with suppress(ValueError):
                record.check()
                fill_template(self._template, record.cells)
                if label_in(record.cells, self._label_column) is None:
                    return True
        return False

    def chunks(self) -> Iterator[list[InputRow]]:
        """Yield all the rows in order, a small list at a time."""
        for stored in self._chunks:
            for start in range(0, len(stored), _ROWS_AT_ONCE):
                yield list(stored[start : start + _ROWS_AT_ONCE])

    def _read(self) -> Iterator[InputRow]:
        ids = RowIds(self._table)
        unaskable = UnaskableRows(self._table)
        for record in self._table.all_records():
            self.count += 1
            row_id = ids.of(record)
            gold = None
            try:
                ids.check(record)
                gold = self._class_of(label_in(record.cells, self._label_column))
                text = fill_template(self._template, record.cells).strip()
            except ValueError as error:
                yield InputRow(row_id, "", gold, unaskable.data(record, error))
                continue
            if gold is None:
                self._has_read_unlabelled = True
            yield InputRow(row_id, text, gold, {})
        unaskable.check(self.count)

    def _class_of(self, label: str | None) -> str | None:
        """Return the class of a row's label, or raise ValueError if no example has that label."""
        if label is None:
            return None
        found = class_of(label, self._labels)
        if found is None:
            hint = self._hint(label)
            raise ValueError(f"no example has the label {label!r} ({hint}); mend it, add an example, or empty the cell")
        if found != tidy(label):
            self._respelt.add(f"{tidy(label)!r} counts as {found!r}")
        return found

    def _hint(self, label: str) -> str:
        """Name the known label that is most like this unknown one, or else list them all."""
        by_key = {label_key(known): known for known in self._labels}
        near = get_close_matches(label_key(label), by_key, n=1)
        if near:
            return f"the nearest is {by_key[near[0]]!r}"
        return f"they have {quote_names(self._labels)}"
