"""Storing an item's rows in the journal, and reading them back."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..items.table import ItemTable
from ..keys import Keys, digest, key_array, keys_in
from ..solving import CONTEXT_LIMIT, REPLIED, Record
from .journal import Journal, Kind

_CHUNK_ITEMS = 16_384
_decode = json.JSONDecoder().raw_decode


def item_keys(study: str, version: int, identity: Mapping[str, Any], items: ItemTable) -> Keys:
    """The journal's key for each item's rows: the same while the item, the model and the scoring are."""
    scope, digests = digest({"study": study, "version": version, "model": identity}), items.digests().tobytes()
    return key_array(hashlib.sha256(scope + digests[at : at + 32]).digest() for at in range(0, len(digests), 32))


def add_rows(journal: Journal, key: bytes, rows: list[Record]) -> None:
    """A reply that the context cut short leaves its item unfinished, since a longer context asks it again."""
    finished = all(row["status"] in REPLIED and CONTEXT_LIMIT not in row for row in rows)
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
