"""From a table's rows to items: their ids, the rows that cannot be asked, and the columns that the results carry."""

import logging
import re
from bisect import bisect
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from ..errors import UsageError, describe
from ..store.results import COLUMNS, EMBEDDING, PARSED, schema_of
from ..streaming.tables import StreamedTable
from ..study import UNASKABLE, Study
from ..wording import printable
from .cells import Number, Unreadable, carried_text, is_blank, unreadable_parts
from .columnar import Columnar
from .objects import escaped
from .records import Record, Table
from .template import Template

log = logging.getLogger(__name__)

_OF_THE_REPLY = {
    "text", "reasoning", "tool_calls", PARSED, EMBEDDING, "predicted", "model_predicted", "correct", "confidence",
    "probability", "probabilities", "logprobs", "chosen", "stated_rule",
}  # fmt: skip
"""The columns of a run's results that hold a model's answer, or what a study made of it."""
_OF_THE_RUN = {
    *_OF_THE_REPLY, *(column.name for column in COLUMNS), "gold", "sample", "baseline_prefix", "baseline_all", "blend",
    "copied", "in_prefix", "prompt_id", "unreadable", "hints_needed", "explanation_key", "model_labelled_codes",
    "feedback", "learned",
}  # fmt: skip
"""These describe the run that wrote them. Under their own names, they would seem to describe the next run's model."""
_PARSED_COLUMN = re.compile(rf"(input_)*{PARSED}")
_ID_COLUMNS = ("id", "custom_id")
_INSPECTED_ROWS = 1000


class Ids:
    """The ids of one pass over a table. A row with none takes its count, which titles and blank lines do not shift.

    Where two rows would have one id, the one with the weaker claim has its place added, as in `7 (line 12)`. A count
    or the id of a damaged row gives way to the id of a sound row, and a later row to an earlier one.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._count = 0
        self._uses: dict[str, int | None] = {}
        """By each id in use, the sound row that gave it. None for a count, or for the id of a damaged row."""
        self._repeat: str | None = None
        """What is wrong with the latest row, if it repeats an id."""

    def of(self, record: Record, column: str = "id") -> str:
        self._count += 1
        self._repeat = None
        given = _given_id(record, column)
        if given:
            name = self._with_parts(given, record)
        else:
            count = self._count + bisect(self._table.hidden_rows, record.number)
            name = self._with_parts(str(count), record)

        is_claimed = bool(given) and not record.fault
        first = self._uses.get(name)
        if is_claimed and first is not None:
            self._repeat = f"the id {name!r} is already used on {self._table.unit} {first}; give each row its own"
        if not is_claimed and name in self._given_ids:
            name = self._with_place(name, record)
        while name in self._uses:
            name = self._with_place(name, record)
        self._uses[name] = record.number if is_claimed else None
        return name

    def check(self, record: Record) -> None:
        """Raise ValueError if this row, the latest given to `of`, is damaged or repeats an earlier row's id."""
        record.check()
        if self._repeat:
            raise ValueError(self._repeat)

    def _with_place(self, name: str, record: Record) -> str:
        return f"{name} ({self._table.unit} {record.number})"

    def _with_parts(self, name: str, record: Record) -> str:
        if not is_result(record.cells):
            return name
        return "/".join([name, *(carried_text(record.cells.get(part)) for part in self._parts)])

    @cached_property
    def _parts(self) -> list[str]:
        return _parts_of_id(self._table)

    @cached_property
    def _given_ids(self) -> set[str]:
        """The ids of all sound rows. A table whose first rows have none is not read an extra time for them."""
        first_rows = islice(self._table.all_records(), _INSPECTED_ROWS)
        if not any(record.cells.keys() & _ID_COLUMNS for record in first_rows):
            return set()
        names: set[str] = set()
        for record in self._table.all_records():
            if not record.fault:
                names.update(self._with_parts(_given_id(record, column), record) for column in _ID_COLUMNS)
        return names


def _given_id(record: Record, column: str) -> str:
    return _tidy_id(carried_text(record.cells.get(column)))


def _tidy_id(given: str) -> str:
    text = given.strip()
    if text.isprintable():
        return text
    return printable(text)


class Unaskable:
    """Counts them over one pass. The table is refused if the fault turns out to be that of a whole column or file."""

    def __init__(self, table: Table, fate: str = "cannot be asked") -> None:
        """`fate` ends the warning, as in "2 of the 9 rows are left out"."""
        self._table = table
        self._fate = fate
        self._count = 0
        self._first = ""
        self._object_columns: dict[str, Unreadable] = {}
        """The needed columns in which some row holds bytes or an object, each with the first of those."""

    def data(self, record: Record, error: Exception) -> dict[str, str]:
        """Note the row, and return the data that makes its item fail."""
        reason = self._reason(record, error)
        self._count += 1
        self._first = self._first or f"{self._table.place(record.number)}: {reason}."
        if record.fault:  # Its cells may not show which row it is.
            reason += f" ({self._table.unit} {record.number})"
        return {UNASKABLE: f"The row cannot be asked: {reason}."}

    def check(self, rows: int) -> None:
        for key, first in self._object_columns.items():
            if not any(_has_text(record.cells, key) for record in self._table.all_records()):
                column = self._table.spellings.get(key, key)
                raise UsageError(
                    f"{self._table.name}, column {column!r}: {first.reason}; convert the column to text, "
                    'or send images in "messages" as image_url parts.'
                )
        if self._count == rows:
            raise UsageError(self._first)
        if self._count:
            log.warning(
                "%s of the %s rows %s. The first is %s", f"{self._count:,}", f"{rows:,}", self._fate, self._first
            )

    def _reason(self, record: Record, error: Exception) -> str:
        """An unreadable cell says more about itself than the reader that tripped over it."""
        if not record.fault:
            for key in self._table.needs.keys_among(record.cells):
                for part in unreadable_parts(record.cells.get(key)):
                    if part.is_object:
                        self._object_columns.setdefault(key, part)
                    return part.reason
        reason = str(error) if isinstance(error, ValueError) else describe(error)
        return escaped(reason).removesuffix(".")


def _has_text(cells: Mapping[str, Any], key: str) -> bool:
    cell = cells.get(key)
    return not (is_blank(cell) or cell == [] or any(part.is_object for part in unreadable_parts(cell)))


def is_result(cells: Mapping[str, Any]) -> bool:
    """Whether the row is one of a run's results."""
    return "finish_reason" in cells and cells.keys() >= {"id", "model", "key", "status"}


def _parts_of_id(table: Table) -> list[str]:
    """The columns that, beside the id, tell the rows of a run's results apart."""
    seen: dict[str, set[str]] = {"model": set(), "sample": set()}
    for record in table.all_records():
        if is_result(record.cells) and not record.fault:
            for name, values in seen.items():
                values.add(carried_text(record.cells.get(name)))
    return [name for name, values in seen.items() if len(values) > 1]


def filled(template: Template, cells: Mapping[str, Any]) -> str:
    """An earlier run's reply is passed on only if it is an answer. A ValueError says why there is no prompt."""
    for column in template.columns:
        if column in _OF_THE_REPLY and is_result(cells) and cells["status"] != "ok":
            raise ValueError(f"its status is {carried_text(cells['status'])}, so it has no answer to pass on")
        if PARSED in column and _PARSED_COLUMN.fullmatch(column) and _lacks(column, cells):
            raise ValueError(f"it has no value in {column!r} to pass on")
    return template.fill(cells)


def _lacks(column: str, cells: Mapping[str, Any]) -> bool:
    """An export has only the column's fields, such as `parsed.product`."""
    return all(is_blank(cell) for key, cell in cells.items() if key.partition(".")[0] == column)


def carried_columns(
    table: Table, study: Study, leave_out: Collection[str], bulky: Collection[str] = ()
) -> StreamedTable:
    """The input's columns under their own names. One that the results use too, such as `text`, becomes `input_text`.

    If `id` is to be left out but differs from the items' ids, it comes last, and the results show it as their id.
    """
    columns = table.columns({"", *leave_out} - {"id"}, bulky)
    for name in sorted((table.spellings.keys() & bulky) - set(columns.schema.names)):
        log.info("The column %s is too large to repeat in the results; join them to the input by id.", name)

    keys = columns.schema.names
    taken = set(schema_of(study).names)
    if is_result(table.spellings):  # Its ids may gain a sample's number, so they are carried too.
        taken.update(_OF_THE_RUN, table.solved_columns)
    else:
        keys = [key for key in keys if key not in leave_out]
    sources = {}
    for key in keys:
        name = key
        while name in taken or name.startswith(f"{PARSED}.") or (name != key and name in table.spellings):
            name = f"input_{name}"
        taken.add(name)
        sources[table.spellings[key] if name == key else name] = key
    if "id" in leave_out and _shows_own_ids(table, columns):
        sources["id"] = "id"
    return columns.select(sources)


def _shows_own_ids(table: Table, columns: StreamedTable) -> bool:
    """Whether the results need the input's column of ids as it is, for a merge with the input to work."""
    schema = columns.schema
    if "id" not in schema.names:
        return False
    if schema.field("id").type == pa.large_string() and not _has_untidy_ids(table, columns):
        return False
    if is_result(table.spellings) and _parts_of_id(table):
        return False
    if schema.field("id").type == pa.float64():  # As a number, the id 1.10 would become 1.1.
        ids = (record.cells.get("id") for record in table.all_records())
        return not any(isinstance(given, Number) and re.search(r"\.\d+0$", given) for given in ids)
    return True


def _has_untidy_ids(table: Table, columns: StreamedTable) -> bool:
    """Whether a frame or a database gave some id spaces around it. In a file that people type, they are a slip."""
    if not isinstance(table, Columnar):
        return False
    for batch in columns.batches():
        if any(given and given != _tidy_id(given) for given in batch["id"].to_pylist()):
            return True
    return False
