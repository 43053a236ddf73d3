"""The ids of a table's rows, and the columns that are carried from it into the results."""

import logging
from collections.abc import Collection

from ..store.results import schema_of
from ..streaming.tables import StreamedTable
from ..study import Study
from .cells import is_blank
from .records import Record, Table

log = logging.getLogger(__name__)


class Ids:
    """The ids of one pass over a table. A row with none takes its count, which titles and blank lines do not shift."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._first_uses: dict[str, int] = {}

    def of(self, record: Record, column: str = "id") -> str:
        given = record.cells.get(column)
        if is_blank(given):
            name = str(len(self._first_uses) + 1)
        elif not (isinstance(given, str) and (name := str(given).strip()).isprintable()):
            raise ValueError(f"the {column} must be a number or printable text")
        if (first := self._first_uses.setdefault(name, record.number)) != record.number:
            whose = "this row has no id, and its count" if is_blank(given) else "the id"
            raise ValueError(f"{whose} {name!r} is already used on {self._table.unit} {first}; give each row its own")
        return name


def carried_columns(
    table: Table, study: Study, leave_out: Collection[str], bulky: Collection[str] = ()
) -> StreamedTable:
    """The input's columns under their own names. One that the results use too, such as `text`, becomes `input_text`."""
    columns = table.columns({"", *leave_out}, bulky)
    for name in sorted((table.spellings.keys() & bulky) - set(columns.schema.names)):
        log.info("The column %s is too large to repeat in the results; join them to the input by id.", name)
    ours, names = set(schema_of(study).names), []
    for key in columns.schema.names:
        name = key
        while name in ours or (name != key and name in table.spellings):
            name = f"input_{name}"
        ours.add(name)
        names.append(table.spellings[key] if name == key else name)
    return columns.renamed(names)
