"""Running a study's `solve` on one item, and turning what it returns or raises into rows that can be stored."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import CoroutineType
from typing import Any

import pyarrow as pa

from .errors import ContextOverflowError, DeferredError, FailedError, FatalError, RequestError, UsageError, describe
from .request import Reply, Request
from .study import UNASKABLE, Completer, Item, Row, Study

Record = dict[str, Any]

PENDING: Record = {"status": "pending"}

CONTEXT_LIMIT = "\0context_limit"
"""In a stored row: the context that it did not fit. No study's column can have this name."""

INVALID_REQUEST = "invalid_request"
"""The `finish_reason` of an `error` row that cannot be served as it is written, so that trying again will not help."""

REPLIED = ("ok", "unusable")
"""The statuses of a row that has a reply. A study scores both, and the second as unintelligible."""


async def solve(
    study: Study, item: Item, model: Completer, keep: Callable[[list[Record]], None] = lambda rows: None
) -> list[Record]:
    """The item's rows. Whatever goes wrong with this item alone becomes one more. `keep` gets them after each stage."""
    rows: list[Record] = []
    try:
        if UNASKABLE in item.data:
            raise RequestError(item.data[UNASKABLE])
        stages = study.solve(item, model)
        if isinstance(stages, CoroutineType) or not isinstance(stages, AsyncIterator):
            return _records(study, await stages)
        async for stage in stages:
            rows += _records(study, stage)
            keep([*rows, PENDING])
        return rows
    except (FatalError, DeferredError):
        raise
    except Exception as error:
        return [*rows, _failure(error)]


def _records(study: Study, rows: Sequence[Row]) -> list[Record]:
    return [{**_reply_columns(row.reply, study), **(row.columns and typed_columns(study, row.columns))} for row in rows]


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
    """What is bulky and in no column is stored only with the reply. A study's own `reasoning` column is its own."""
    record = reply_record(reply)
    if reply.context_limit:
        record[CONTEXT_LIMIT] = record.pop("context_limit")
    for name in ("top_logprobs", "unsplit", *(column.name for column in study.columns)):
        record.pop(name, None)
    record["status"] = "unusable" if reply.error else "ok"
    return record


def typed_columns(study: Study, columns: Mapping[str, Any]) -> Record:
    """Check values against the declared columns now, so that a wrong one costs its row and not the whole table."""
    types = {field.name: field.type for field in study.columns}
    if undeclared := sorted(columns.keys() - types.keys()):
        raise ValueError(f"the study declares no column {undeclared[0]!r}")
    return {name: pa.scalar(value, types[name]).as_py() for name, value in columns.items()}


def reply_record(reply: Reply) -> Record:
    """What is not known is left out."""
    return {name: value for name, value in vars(reply).items() if value is not None}


def check_study(study: Study, reserved: Iterable[str]) -> None:
    """Refuse columns that cannot be stored. `reserved` are the columns that the results have anyway."""
    names = [*reserved, *(column.name for column in study.columns)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"The results already have a column {twice[0]!r}; give the study's another name.")
    if odd := [column for column in study.columns if not _is_json(column.type)]:
        raise UsageError(
            f"The column {odd[0].name!r} is {odd[0].type}; use text, numbers, truth values or lists of those."
        )


def _is_json(kind: pa.DataType) -> bool:
    """Rows are stored as JSON."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_struct(kind):
        return all(_is_json(kind.field(number).type) for number in range(kind.num_fields))
    return kind in (pa.bool_(), pa.string(), pa.large_string(), pa.float32(), pa.float64()) or pa.types.is_integer(kind)


def checked_item(item: Item, study: Study) -> Item:
    """Unchecked, a wrong value would come to light only when the results are written."""
    if not (isinstance(item, Item) and isinstance(item.id, str) and isinstance(item.request, Request)):
        raise UsageError(f"An item is Item(id, Request(...), data) with text for its id, not {item!r:.100}.")
    try:
        data = json.loads(json.dumps(item.data))
        typed_columns(study, {field.name: data.get(field.name) for field in study.columns})
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"The data of item {item.id!r} must be JSON that fits the study's columns ({error})."
        ) from None
    return replace(item, data=data)
