"""Replies and rows as records of the journal: storing them, and finding those of a request or an item."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from ..backend import Backend
from ..items.table import ItemTable
from ..keys import Keys, digest, key_array, keyer, keys_in
from ..parsing.checks import check_reply
from ..request import Reply, Request
from ..solving import CONTEXT_LIMIT, REPLIED, Record, reply_record
from .earlier_keys import EarlierKeys, second_key
from .journal import EARLIER_ROWS, Journal, Kind
from .manifest import FORMAT

_FIELDS = [field.name for field in fields(Reply)]
_CHUNK_ITEMS = 16_384


def add_reply(journal: Journal, reply: Reply, **billing: Any) -> None:
    """Queue it. It counts once the journal is synced."""
    journal.add(Kind.REPLY, bytes.fromhex(reply.key), reply_record(reply) | billing)


def stored_reply(journal: Journal, key: str) -> Reply | None:
    if not journal.has(Kind.REPLY, raw := bytes.fromhex(key)) or (record := journal.get(Kind.REPLY, raw)) is None:
        return None
    values: Record = {name: record.get(name) for name in _FIELDS} | {"key": key}
    values |= {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
    if "reasoning" not in record and "think>" in record["text"]:
        values["unsplit"] = record["text"]
    return Reply(**values)


class StoredReplies:
    """Finds one model's stored replies."""

    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend = backend
        self._journal = journal
        self.key_of = keyer(backend.identity)
        self.is_waiting: Callable[[str], bool] = lambda key: False
        """Whether the reply to a key is on its way in a batch."""
        if journal.oldest_format < FORMAT:
            earlier = EarlierKeys(backend, journal, partial(stored_reply, journal), lambda key: self.is_waiting(key))
            self.key_of = earlier.key_of

    def reply_to(self, request: Request, key: str) -> Reply | None:
        if (reply := stored_reply(self._journal, key)) is None:
            return None
        if reply.context_limit and reply.context_limit < (self._backend.context_limit or reply.context_limit + 1):
            return None
        if request.choices and reply.logprobs == ():  # Restored from a results table, which has no scores.
            return None
        return reply

    def checked(self, reply: Reply, request: Request) -> Reply:
        """One of this model's replies as a study gets it: checked against its request."""
        return check_reply(reply, request, self._backend)

    def recall(self, key: str) -> Reply | None:
        """The reply under a plain request key, or under the key that replaced it because that reply was wrong."""
        reply = stored_reply(self._journal, key)
        if reply is None:
            return None
        return self.recall(second_key(key)) or reply


_decode = json.JSONDecoder().raw_decode


def item_keys(study: str, version: int, identity: Mapping[str, Any], items: ItemTable) -> Keys:
    """The journal's key for each item's rows: the same while the item, the model and the scoring are."""
    scope, digests = digest({"study": study, "version": version, "model": identity}), items.digests().tobytes()
    return key_array(hashlib.sha256(scope + digests[at : at + 32]).digest() for at in range(0, len(digests), 32))


def add_rows(journal: Journal, key: bytes, rows: list[Record]) -> None:
    """A reply that the context cut short leaves its item unfinished, since a longer context asks it again."""
    finished = all(row["status"] in REPLIED and CONTEXT_LIMIT not in row for row in rows)
    journal.add(Kind.FINISHED if finished else Kind.UNFINISHED, key, {"rows": json.dumps(rows)})


def has_only_earlier_rows(journal: Journal, key: bytes) -> bool:
    """Whether all that the results can show of this item is what an earlier format made of it."""
    if journal.oldest_format == FORMAT or journal.has(Kind.UNFINISHED, key):
        return False
    return any(journal.has(kind, key) for kind in EARLIER_ROWS)


def stored_rows(journal: Journal, keys: Keys, *kinds: Kind) -> Iterator[list[Record] | None]:
    """Each item's rows, from the first of these kinds that has any."""
    for start in range(0, len(keys), _CHUNK_ITEMS):
        chunk, found = keys[start : start + _CHUNK_ITEMS], dict[bytes, str]()
        for kind in reversed(kinds):
            for batch in journal.batches(kind, chunk):
                found.update(zip(keys_in(batch["key"]).tolist(), batch["rows"].to_pylist(), strict=True))
        yield from (_decode(found[key])[0] if key in found else None for key in chunk.tolist())


def overflowed_keys(journal: Journal) -> set[str]:
    """The keys of the requests that did not fit their context when they were last tried."""
    rows = (row for record in journal.latest(Kind.UNFINISHED) for row in json.loads(record["rows"]))
    return {row["key"] for row in rows if row["status"] == "context_overflow"}
