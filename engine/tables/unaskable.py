"""Keeps track of the rows that cannot be asked. Each costs only itself, unless the fault is that of the whole file."""

import logging
from typing import Any

from ..errors import UsageError, describe
from ..study import UNASKABLE
from .cells import Unreadable, is_blank, unreadable_parts
from .objects import escape_surrogates
from .records import InputRecord, InputTable

log = logging.getLogger(__name__)


class UnaskableRows:
    """Counts the rows that cannot be asked, during one pass over a table.

    Args:
        table: The table.
        fate: What the warning says of these rows, such as "are left out" in "2 of the 9 rows are left out".
    """

    def __init__(self, table: InputTable, fate: str = "cannot be asked") -> None:
        self._table = table
        self._fate = fate
        self._count = 0
        self._first_fault = ""
        self._first_object_by_column: dict[str, Unreadable] = {}
        """The needed columns in which some row holds bytes or another object, each with the first of those."""

    def data(self, record: InputRecord, error: Exception) -> dict[str, str]:
        """Count a row that raised this error, and return the data that makes its item fail with the reason."""
        reason = self._reason(record, error)
        self._count += 1
        if not self._first_fault:
            self._first_fault = f"{self._table.place(record.number)}: {reason}."

        if record.fault:  # The cells of a damaged row may not show which row it is.
            reason += f" ({self._table.unit} {record.number})"
        return {UNASKABLE: f"The row cannot be asked: {reason}."}

    def check(self, rows: int) -> None:
        """Warn of the rows that cannot be asked, at the end of a pass over this many rows.

        Raises:
            UsageError: No row can be asked, or a needed column holds objects and no text.
        """
        for key, first_object in self._first_object_by_column.items():
            if not any(_is_text(record.cells.get(key)) for record in self._table.all_records()):
                column = self._table.spellings.get(key, key)
                raise UsageError(
                    f"{self._table.name}, column {column!r}: {first_object.reason}; convert the column to text, "
                    'or send images in "messages" as image_url parts.'
                )

        if self._count == rows:
            raise UsageError(self._first_fault)
        if self._count:
            counts = f"{self._count:,} of the {rows:,} rows"
            log.warning("%s %s. The first is %s", counts, self._fate, self._first_fault)

    def _reason(self, record: InputRecord, error: Exception) -> str:
        """Say why the row cannot be asked. An unreadable cell explains that better than the error that it caused."""
        if not record.fault:
            for key in self._table.needs.keys_among(record.cells):
                for part in unreadable_parts(record.cells.get(key)):
                    if part.is_object:
                        self._first_object_by_column.setdefault(key, part)
                    return part.reason

        reason = describe(error)
        if isinstance(error, ValueError):
            reason = str(error)
        return escape_surrogates(reason).removesuffix(".")


def _is_text(cell: Any) -> bool:
    """Return whether a cell has some content, and no bytes or other objects."""
    if is_blank(cell) or cell == []:
        return False
    return not any(part.is_object for part in unreadable_parts(cell))
