"""Replies and rows as records of the journal: storing them, and finding those of a request or an item."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from ..backend import Backend
from ..items.table import ItemTable
from ..keys import KEY, Keys, digest, key_array, keyer, keys_in
from ..reply import Reply
from ..request import Request
from ..solving import CONTEXT_LIMIT, REPLIED, Record, reply_record
from .formats import FORMAT, migrations
from .journal import Journal, Kind

_REPLY_FIELDS = [field.name for field in fields(Reply)]
_ITEMS_PER_READ = 16_384
_decode_json = json.JSONDecoder().raw_decode
"""This is `json.loads` without its search for surrounding spaces, which stored rows never have."""


def add_reply(journal: Journal, reply: Reply, **billing: Any) -> None:
    """Queue a reply under its key. It counts as stored once the journal is synced."""
    journal.add(Kind.REPLY, bytes.fromhex(reply.key), reply_record(reply) | billing)


def stored_reply(journal: Journal, key: str) -> Reply | None:
    """Return the reply that is stored under a key, if there is one."""
    record = journal.get(Kind.REPLY, bytes.fromhex(key))
    if record is None:
        return None
    values: Record = {}
    for name in _REPLY_FIELDS:
        value = record.get(name)
        if isinstance(value, list):
            value = tuple(value)
        values[name] = value
    values["key"] = key
    return Reply(**values)


class StoredReplies:
    """Where one model looks for a reply before it asks its backend. A feature may replace or wrap it."""

    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend = backend
        self._journal = journal
        self._key_of = keyer(backend.identity)
        self.is_waiting: Callable[[str], bool] = lambda key: False
        """Tells whether the reply to a key is on its way in a batch. A hosted model sets it."""

    def key_of(self, request: Request) -> str:
        """Return the key under which the reply to a request is stored, or will be."""
        return self._key_of(request)

    def reply_at(self, key: str) -> Reply | None:
        """Return whatever reply is stored under a key."""
        return stored_reply(self._journal, key)

    def reply_to(self, request: Request, key: str) -> Reply | None:
        """Return the stored reply to a request, unless asking again would give a better one."""
        reply = self.reply_at(key)
        if reply is None:
            return None
        if reply.context_limit:  # The context cut it short, so a longer context asks it again.
            context_limit = self._backend.context_limit
            if not context_limit or context_limit > reply.context_limit:
                return None
        if request.choices and reply.logprobs == ():  # It was restored from a results table, which has no scores.
            return None
        return reply

    def recall(self, key: str) -> Reply | None:
        """Return the reply to another item's request, given by its plain key."""
        return self.reply_at(key)


def item_keys(study: str, version: int, identity: Mapping[str, Any], items: ItemTable) -> Keys:
    """Return the journal's key for each item's rows. It stays the same while the item, the model and the study do."""
    scope = digest({"study": study, "version": version, "model": identity})
    digests = items.digests().tobytes()
    starts = range(0, len(digests), KEY.itemsize)
    return key_array(hashlib.sha256(scope + digests[start : start + KEY.itemsize]).digest() for start in starts)


def add_rows(journal: Journal, key: bytes, rows: list[Record]) -> None:
    """Queue an item's rows. It is finished if every row has a reply that the context did not cut short."""
    kind = Kind.FINISHED
    for row in rows:
        if row["status"] not in REPLIED or CONTEXT_LIMIT in row:
            kind = Kind.UNFINISHED
    journal.add(kind, key, {"rows": json.dumps(rows)})


def stored_rows(journal: Journal, keys: Keys, *kinds: str) -> Iterator[list[Record] | None]:
    """Yield each item's rows from the first of these kinds of record that it has, or None if it has none."""
    for start in range(0, len(keys), _ITEMS_PER_READ):
        chunk = keys[start : start + _ITEMS_PER_READ]
        rows_json: dict[bytes, str] = {}
        for kind in reversed(kinds):
            for batch in journal.batches(kind, chunk):
                rows_json.update(zip(keys_in(batch["key"]).tolist(), batch["rows"].to_pylist(), strict=True))
        for key in chunk.tolist():
            if key in rows_json:
                yield _decode_json(rows_json[key])[0]
            else:
                yield None


def shown_rows(journal: Journal, keys: Keys) -> Iterator[list[Record] | None]:
    """Yield the rows that the results show for each item: its finished ones, else its latest, else an old format's."""
    if journal.oldest_format == FORMAT:
        yield from stored_rows(journal, keys, Kind.FINISHED, Kind.UNFINISHED)
        return
    earlier = migrations()
    for rows in stored_rows(journal, keys, Kind.FINISHED, Kind.UNFINISHED, *earlier.row_kinds):
        if rows is not None:
            rows = list(map(earlier.upgrade_row, rows))
        yield rows


def has_only_earlier_rows(journal: Journal, key: bytes) -> bool:
    """Return whether all that the results can show of this item is what an earlier format made of it."""
    if journal.oldest_format == FORMAT or journal.has(Kind.UNFINISHED, key):
        return False
    return any(journal.has(kind, key) for kind in migrations().row_kinds)


def overflowed_keys(journal: Journal) -> set[str]:
    """Return the keys of the requests that did not fit their context when they were last tried."""
    keys = set()
    for record in journal.latest(Kind.UNFINISHED):
        for row in json.loads(record["rows"]):
            if row["status"] == "context_overflow":
                keys.add(row["key"])
    return keys
