"""Chooses and names the input's columns that are carried into the results, beside each row's reply."""

import logging
import re
from collections.abc import Collection

import pyarrow as pa

from ..store.results import PARSED, schema_of
from ..streaming.tables import StreamedTable
from ..study import Study
from .cells import Number
from .columnar import ColumnarTable
from .ids import tidy_id
from .records import InputTable
from .run_results import RUN_COLUMNS, distinguishing_columns, is_result

log = logging.getLogger(__name__)

_TRAILING_DECIMAL_ZERO = re.compile(r"\.\d+0$")


def carried_columns(
    table: InputTable, study: Study, leave_out: Collection[str], bulky: Collection[str] = ()
) -> StreamedTable:
    """Return the input's columns under their own names. One that the results use too, like `text`, is `input_text`.

    Args:
        table: The input.
        study: The study, whose columns the results have.
        leave_out: The keys of the columns that are not carried. If `id` is among them but differs from the items' ids,
            it is carried all the same as the last column, and the results show it as their id.
        bulky: The keys of the columns that are not carried if they hold too much text.
    """
    columns = table.columns({"", *leave_out} - {"id"}, bulky)
    keys = columns.schema.names
    for key in sorted(bulky):
        if key in table.spellings and key not in keys:
            log.info("The column %s is too large to repeat in the results; join them to the input by id.", key)

    taken_names = set(schema_of(study).names)
    if is_result(table.spellings):  # Its ids may gain a sample's number, so they are carried too.
        taken_names.update(RUN_COLUMNS, table.solved_columns)
    else:
        keys = [key for key in keys if key not in leave_out]

    keys_by_name = {}
    for key in keys:
        name = _free_name(key, taken_names, table.spellings)
        taken_names.add(name)
        if name == key:
            name = table.spellings[key]
        keys_by_name[name] = key

    if "id" in leave_out and _must_keep_own_ids(table, columns):
        keys_by_name["id"] = "id"
    return columns.select(keys_by_name)


def _free_name(key: str, taken_names: Collection[str], input_keys: Collection[str]) -> str:
    """Return the key, with `input_` before it as often as is needed to avoid every other column."""
    if key not in taken_names and not key.startswith(f"{PARSED}."):
        return key
    name = f"input_{key}"
    while name in taken_names or name in input_keys:
        name = f"input_{name}"
    return name


def _must_keep_own_ids(table: InputTable, columns: StreamedTable) -> bool:
    """Return whether the results need the input's column of ids as it is, so that they can be joined to the input."""
    if "id" not in columns.schema.names:
        return False

    id_type = columns.schema.field("id").type
    if id_type == pa.large_string() and not _has_untidy_ids(table, columns):  # The items' ids are the same.
        return False
    if is_result(table.spellings) and distinguishing_columns(table):  # Its ids alone do not tell its rows apart.
        return False
    if id_type == pa.float64():
        return not _has_id_with_trailing_zero(table)
    return True


def _has_untidy_ids(table: InputTable, columns: StreamedTable) -> bool:
    """Return whether a frame or a database gave some id spaces around it. In a typed file, those are only a slip."""
    if not isinstance(table, ColumnarTable):
        return False
    for batch in columns.batches():
        if any(given and given != tidy_id(given) for given in batch["id"].to_pylist()):
            return True
    return False


def _has_id_with_trailing_zero(table: InputTable) -> bool:
    """Return whether some id is like 1.10, which a column of floats would turn into 1.1."""
    for record in table.all_records():
        given = record.cells.get("id")
        if isinstance(given, Number) and _TRAILING_DECIMAL_ZERO.search(given):
            return True
    return False
