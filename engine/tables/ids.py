"""Gives each row of a table an id that no other row has."""

from bisect import bisect
from functools import cached_property
from itertools import islice

from ..wording import printable
from .cells import carried_text
from .records import InputRecord, InputTable
from .run_results import distinguishing_columns, is_result

_ID_COLUMNS = ("id", "custom_id")
_INSPECTED_ROWS = 1000


class RowIds:
    """Assigns the ids during one pass over a table.

    A row with no id of its own takes its count among the rows, which titles and blank lines do not shift. In a run's
    results, the model and the sample are added to the id where they differ, as in `7/small/2`.

    Where two rows would have the same id, one of them has its place added, as in `7 (line 12)`. A count or the id of a
    damaged row gives way to the id of an intact row, and otherwise a later row gives way to an earlier one.
    """

    def __init__(self, table: InputTable) -> None:
        self._table = table
        self._row_count = 0
        self._owners: dict[str, int | None] = {}
        """For each id in use, the number of the intact row that gave it. None for a count or a damaged row's id."""
        self._repeat_fault: str | None = None
        """What is wrong with the latest row, if it repeats an id."""

    def of(self, record: InputRecord, column: str = "id") -> str:
        """Return the id of the next row, whose own id, if it has one, is in this column."""
        self._row_count += 1
        self._repeat_fault = None

        own_id = _own_id(record, column)
        if own_id:
            row_id = self._with_model_and_sample(own_id, record)
        else:
            hidden_rows_above = bisect(self._table.hidden_rows, record.number)
            row_id = self._with_model_and_sample(str(self._row_count + hidden_rows_above), record)

        owner = None
        if own_id and not record.fault:
            owner = record.number
            earlier_owner = self._owners.get(row_id)
            if earlier_owner is not None:
                self._repeat_fault = (
                    f"the id {row_id!r} is already used on {self._table.unit} {earlier_owner}; give each row its own"
                )
        elif row_id in self._ids_of_intact_rows:
            row_id = self._with_place(row_id, record)

        while row_id in self._owners:
            row_id = self._with_place(row_id, record)
        self._owners[row_id] = owner
        return row_id

    def check(self, record: InputRecord) -> None:
        """Raise ValueError if this row, the latest given to `of`, is damaged or repeats an earlier row's id."""
        record.check()
        if self._repeat_fault:
            raise ValueError(self._repeat_fault)

    def _with_place(self, row_id: str, record: InputRecord) -> str:
        return f"{row_id} ({self._table.unit} {record.number})"

    def _with_model_and_sample(self, row_id: str, record: InputRecord) -> str:
        if not is_result(record.cells):
            return row_id
        additions = [carried_text(record.cells.get(column)) for column in self._distinguishing_columns]
        return "/".join([row_id, *additions])

    @cached_property
    def _distinguishing_columns(self) -> list[str]:
        return distinguishing_columns(self._table)

    @cached_property
    def _ids_of_intact_rows(self) -> set[str]:
        """The own ids of all intact rows. A table with none in its first rows is spared the extra pass that takes."""
        first_rows = islice(self._table.all_records(), _INSPECTED_ROWS)
        if not any(record.cells.keys() & _ID_COLUMNS for record in first_rows):
            return set()

        ids = set()
        for record in self._table.all_records():
            if record.fault:
                continue
            for column in _ID_COLUMNS:
                ids.add(self._with_model_and_sample(_own_id(record, column), record))
        return ids


def tidy_id(given: str) -> str:
    """Return an id without the spaces around it, and with its control characters as escapes."""
    text = given.strip()
    if text.isprintable():
        return text
    return printable(text)


def _own_id(record: InputRecord, column: str) -> str:
    return tidy_id(carried_text(record.cells.get(column)))
