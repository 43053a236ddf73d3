"""Running a study's `solve` on one item, and turning what it returns or raises into rows that can be stored."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from types import CoroutineType
from typing import Any

import pyarrow as pa

from .errors import ContextOverflowError, DeferredError, FailedError, FatalError, RequestError, UsageError, describe
from .reply import Reply
from .request import Request
from .study import UNASKABLE, Completer, Item, Row, Study

Record = dict[str, Any]
"""A row or a reply as the journal holds it."""

PENDING: Record = {"status": "pending"}

CONTEXT_LIMIT = "\0context_limit"
"""The entry of a stored row that holds the context which it did not fit. No study's column can have this name."""

INVALID_REQUEST = "invalid_request"
"""The `finish_reason` of an `error` row that cannot be served as it is written, so that trying again will not help."""

REPLIED = ("ok", "unusable")
"""The statuses of a row that has a reply. A study scores both, and the second as unintelligible."""

_NOT_IN_ROWS = ("top_logprobs", "unsplit")
"""These fields of a reply are bulky and in no column, so only the reply's own record has them."""


async def solve(
    study: Study, item: Item, model: Completer, store_stage: Callable[[list[Record]], None] = lambda rows: None
) -> list[Record]:
    """Return an item's rows. A fault of this item alone becomes one more row, with the status `error`.

    Args:
        study: The study whose `solve` is called.
        item: The item to solve.
        model: What the study asks.
        store_stage: After each stage that the study yields, this gets the rows so far and a pending one.

    Raises:
        DeferredError: The item waits for a reply.
        FatalError: The run must stop.
    """
    rows: list[Record] = []
    try:
        if UNASKABLE in item.data:
            raise RequestError(item.data[UNASKABLE])
        outcome = study.solve(item, model)
        # The first test is only a quick way to the usual case.
        if isinstance(outcome, CoroutineType) or not isinstance(outcome, AsyncIterator):
            return [_record(study, row) for row in await outcome]
        async for stage in outcome:
            rows += [_record(study, row) for row in stage]
            store_stage([*rows, PENDING])
        return rows
    except (FatalError, DeferredError):
        raise
    except Exception as error:
        return [*rows, _failure(error)]


def _record(study: Study, row: Row) -> Record:
    record = _reply_columns(row.reply, study)
    if row.columns:
        record.update(typed_columns(study, row.columns))
    return record


def _failure(error: Exception) -> Record:
    row: Record = {"status": "error", "error": describe(error)}
    if isinstance(error, RequestError):
        row["key"] = error.key
        if not isinstance(error, FailedError | ContextOverflowError):
            row["finish_reason"] = INVALID_REQUEST
    if isinstance(error, ContextOverflowError):
        row |= {"status": "context_overflow", "prompt_tokens": error.prompt_tokens, CONTEXT_LIMIT: error.context_limit}
    return row


def _reply_columns(reply: Reply, study: Study) -> Record:
    """Return the part of a row that comes from its reply."""
    record = reply_record(reply)
    if reply.context_limit:
        record[CONTEXT_LIMIT] = record.pop("context_limit")
    for name in _NOT_IN_ROWS:
        record.pop(name, None)
    for name in study.column_types:  # A study's own column, such as `reasoning`, takes the place of the reply's.
        record.pop(name, None)

    record["status"] = "ok"
    if reply.error:
        record["status"] = "unusable"
    return record


def typed_columns(study: Study, columns: Mapping[str, Any]) -> Record:
    """Convert values to the types of their columns now, so that a wrong one costs its row and not the whole table."""
    types = study.column_types
    undeclared = columns.keys() - types.keys()
    if undeclared:
        raise ValueError(f"the study declares no column {min(undeclared)!r}")

    typed = {}
    for name, value in columns.items():
        if _is_typed(value, types[name]):
            typed[name] = value
        else:
            typed[name] = pa.scalar(value, types[name]).as_py()
            _check_nothing_lost(name, value, typed[name])
    return typed


def _is_typed(value: Any, kind: pa.DataType) -> bool:
    """Return whether Arrow would plainly give the value back as it is. That holds for most, and is far quicker."""
    if value is None:
        return True
    if type(value) is str:
        return value.isascii() and pa.types.is_string(kind)  # Other text may hold half a surrogate pair.
    return type(value) is bool and pa.types.is_boolean(kind)


def _check_nothing_lost(column: str, given: Any, typed: Any) -> None:
    """Raise ValueError if Arrow changed a value to fit its column.

    Without an error, Arrow cuts a fraction to an integer, drops a struct's unknown fields, and splits text into a list.
    """
    if isinstance(given, pa.Scalar):  # Arrow takes one of its own only if it has the column's type.
        return

    if isinstance(typed, int) and typed != given:
        raise ValueError(f"the column {column!r} holds whole numbers, not {given}")

    if isinstance(typed, list):
        if isinstance(given, str):
            raise ValueError(f"the column {column!r} holds a list, not the text {given!r:.40}")
        for given_element, typed_element in zip(given, typed, strict=True):
            _check_nothing_lost(column, given_element, typed_element)

    if isinstance(typed, dict) and isinstance(given, Mapping):
        for field, value in given.items():
            if field not in typed:
                raise ValueError(f"the column {column!r} declares no field {field!r}")
            _check_nothing_lost(column, value, typed[field])


def reply_record(reply: Reply) -> Record:
    """Return the fields of a reply that are known."""
    return {name: value for name, value in vars(reply).items() if value is not None}


def check_study(study: Study, reserved: Iterable[str]) -> None:
    """Raise UsageError for a column that cannot be stored. `reserved` names the columns that all results have."""
    taken = set(reserved)
    for column in study.columns:
        if column.name in taken:
            raise UsageError(f"The results already have a column {column.name!r}; give the study's another name.")
        if not _fits_json(column.type):
            raise UsageError(
                f"The column {column.name!r} is {column.type}; use text, numbers, truth values or lists of those."
            )
        taken.add(column.name)


def _fits_json(kind: pa.DataType) -> bool:
    """Return whether values of this type survive being stored as JSON, as rows are."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_struct(kind):
        return all(_fits_json(kind.field(number).type) for number in range(kind.num_fields))
    return kind in (pa.bool_(), pa.string(), pa.large_string(), pa.float32(), pa.float64()) or pa.types.is_integer(kind)


def checked_item(item: Item, study: Study) -> Item:
    """Return a user's item with its data as plain JSON. A wrong value is refused now, not when results are written."""
    if not (isinstance(item, Item) and isinstance(item.id, str) and isinstance(item.request, Request)):
        raise UsageError(f"An item is Item(id, Request(...), data) with text for its id, not {item!r:.100}.")
    try:
        data = json.loads(json.dumps(item.data))
        typed_columns(study, {name: data.get(name) for name in study.column_types})
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"The data of item {item.id!r} must be JSON that fits the study's columns ({error})."
        ) from None
    return replace(item, data=data)
