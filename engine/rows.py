"""An item's rows, from what a study returned or raised to the journal and back."""

import hashlib
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from types import CoroutineType
from typing import Any

import pyarrow as pa

from .errors import ContextOverflowError, FatalError, RequestError, SetAsideError, describe
from .index import Keys, key_array, keys_in
from .items import ItemTable
from .journal import Journal, Kind
from .keys import digest
from .replies import reply_record
from .request import Reply
from .segments import Record
from .study import Completer, Item, Row, Study

PENDING: Record = {"status": "pending"}
REPLIED = ("ok", "unusable")
"""The statuses of a row that has a reply. A study scores both, and the second as unintelligible."""
_CHUNK_ITEMS = 16_384
_decode = json.JSONDecoder().raw_decode


def item_keys(study: str, version: int, identity: Mapping[str, Any], items: ItemTable) -> Keys:
    """The journal's key for each item's rows: the same while the item, the model and the scoring are."""
    scope, digests = digest({"study": study, "version": version, "model": identity}), items.digests().tobytes()
    return key_array(hashlib.sha256(scope + digests[at : at + 32]).digest() for at in range(0, len(digests), 32))


async def solve(
    study: Study, item: Item, model: Completer, keep: Callable[[list[Record]], None] = lambda rows: None
) -> list[Record]:
    """The item's rows. Whatever goes wrong with this item alone becomes one more. `keep` gets them after each stage."""
    rows: list[Record] = []
    try:
        stages = study.solve(item, model)
        if isinstance(stages, CoroutineType) or not isinstance(stages, AsyncIterator):
            return _records(study, await stages)
        async for stage in stages:
            rows += _records(study, stage)
            keep([*rows, PENDING])
        return rows
    except (FatalError, SetAsideError):
        raise
    except Exception as error:
        return [*rows, _failure(error)]


def add_rows(journal: Journal, key: bytes, rows: list[Record]) -> None:
    """A reply that the context cut short leaves its item unfinished, since a longer context asks it again."""
    finished = all(row["status"] in REPLIED and "context_limit" not in row for row in rows)
    journal.add(Kind.ROWS if finished else Kind.FAILURE, key, {"rows": json.dumps(rows)})


def stored_rows(journal: Journal, keys: Keys, *kinds: Kind) -> Iterator[list[Record] | None]:
    """Each item's rows, from the first of these kinds that has any."""
    for start in range(0, len(keys), _CHUNK_ITEMS):
        chunk, found = keys[start : start + _CHUNK_ITEMS], dict[bytes, str]()
        for kind in reversed(kinds):
            for batch in journal.batches(kind, chunk):
                found.update(zip(keys_in(batch["key"]).tolist(), batch["rows"].to_pylist(), strict=True))
        yield from (_decode(found[key])[0] if key in found else None for key in chunk.tolist())


def overflowed_keys(journal: Journal) -> set[str]:
    """Of the requests that did not fit their context when they were last tried."""
    rows = (row for record in journal.latest(Kind.FAILURE) for row in json.loads(record["rows"]))
    return {row["key"] for row in rows if row["status"] == "context_overflow"}


def _records(study: Study, rows: Sequence[Row]) -> list[Record]:
    return [{**_shown(row.reply, study), **(row.columns and typed_columns(study, row.columns))} for row in rows]


def _failure(error: Exception) -> Record:
    row: Record = {"status": "error", "error": describe(error)}
    if isinstance(error, RequestError):
        row["key"] = error.key
    if isinstance(error, ContextOverflowError):
        row.update(status="context_overflow", prompt_tokens=error.prompt_tokens, context_limit=error.context_limit)
    return row


def _shown(reply: Reply, study: Study) -> Record:
    """What is bulky and in no column is stored only with the reply. A study's own `reasoning` column is its own."""
    record = reply_record(reply)
    for name in ("top_logprobs", "unsplit", *(field.name for field in study.columns)):
        record.pop(name, None)
    record["status"] = "unusable" if reply.error else "ok"
    return record


def typed_columns(study: Study, columns: Mapping[str, Any]) -> Record:
    """Check values against the declared columns now, so that a wrong one costs its row and not the whole table."""
    types = {field.name: field.type for field in study.columns}
    if undeclared := sorted(columns.keys() - types.keys()):
        raise ValueError(f"the study declares no column {undeclared[0]!r}")
    return {name: pa.scalar(value, types[name]).as_py() for name, value in columns.items()}
