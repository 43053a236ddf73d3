"""Replies and rows as records of the journal: storing them, and finding those of a request or an item."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from ..backend import Backend, reasons
from ..items.table import ItemTable
from ..keys import Keys, digest, key_array, keyer, keys_in
from ..parsing.answers import is_stopped_in_reasoning, strip_reasoning, with_answer_alone
from ..parsing.checks import check_reply
from ..request import Reply, Request
from ..solving import CONTEXT_LIMIT, REPLIED, Record, reply_record
from .journal import EARLIER_ROWS, Journal, Kind
from .manifest import FORMAT

_FIELDS = [field.name for field in fields(Reply)]
_DEFAULT_MAX_TOKENS = 512
"""Format 1 put this in the key of a request that set none."""

_SHORT_LIMITS, _LEAST_ROOM_TO_REASON = range(2, 129), 1000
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


def is_of_format_1(journal: Journal, key: str) -> bool:
    return journal.format_of(Kind.REPLY, bytes.fromhex(key)) == 1


class StoredReplies:
    """Finds one model's stored replies."""

    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend, self._journal, self._key_of = backend, journal, keyer(backend.identity)
        self._extra_body = backend.identity.get("extra_body") or {}
        self.key_of = self._key_of
        if journal.oldest_format < FORMAT:
            self.key_of = self._key_among_earlier_replies
        self.is_waiting: Callable[[str], bool] = lambda key: False
        """Whether the reply to a key is on its way in a batch."""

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
        return check_reply(reply, request, self._extra_body)

    def recall(self, key: str) -> Reply | None:
        """The reply under a plain request key, or under the key that replaced it because that reply was wrong."""
        reply = stored_reply(self._journal, key)
        if reply is None:
            return None
        return self.recall(second_key(key)) or reply

    def _key_among_earlier_replies(self, request: Request) -> str:
        """The request's key, or a new one if an earlier format stored a wrong reply under it."""
        if request.schema_options and self._was_asked_without_schema_options(request):
            request = request.without("schema_options")
        key = self._key_of(request)
        if self._journal.oldest_format == 1:
            key = self._key_since_format_1(request)
        if self._was_wrong_up_to_format_2(request, key):
            return second_key(key)
        return key

    def _was_asked_without_schema_options(self, request: Request) -> bool:
        """Earlier formats sent a schema bare. The reply stands unless a host would have shown it a description."""
        bare_key = self._key_among_earlier_replies(request.without("schema_options"))
        reply = stored_reply(self._journal, bare_key)
        has_description = "description" in request.json_setting("schema_options")
        if reply is None:
            return self.is_waiting(bare_key) and not has_description
        return not (has_description and reply.route)

    def _was_wrong_up_to_format_2(self, request: Request, key: str) -> bool:
        """Whether the stored reply answers another request than this one, such as a prompt that lost its tools."""
        if self._journal.format_of(Kind.REPLY, bytes.fromhex(key)) not in (1, 2):
            return False
        if self._journal.has(Kind.REPLY, bytes.fromhex(second_key(key))):
            return True
        reply = stored_reply(self._journal, key)
        return reply is not None and self._is_judged_wrong("wrong_in_format_2", request, reply)

    def _is_judged_wrong(self, method: str, request: Request, reply: Reply) -> bool:
        """An API backend and a local model's tokenizer each know what an earlier format did wrongly for them."""
        for part in (self._backend, self._backend.tokenizer):
            judge = getattr(part, method, None)
            if judge and judge(request, reply):
                return True
        return False

    def _key_since_format_1(self, request: Request) -> str:
        """A reply that format 1 asked and read rightly keeps its key. The request of any other gets a new one."""
        key = self._key_of(request)
        if request.max_tokens is None:
            capped = self._key_of(request.with_max_tokens(_DEFAULT_MAX_TOKENS))
            reply = stored_reply(self._journal, capped)
            ended = reply and with_answer_alone(reply, request).finish_reason != "length"
            return capped if self.is_waiting(capped) or (ended and not self._is_wrong(request, capped)) else key
        if reasons(self._backend) and request.max_tokens >= _LEAST_ROOM_TO_REASON:
            key = self._ended_early(request) or key
        return second_key(key) if self._is_wrong(request, key) else key

    def _ended_early(self, request: Request) -> str | None:
        """The key of a reply that was whole within the short limit which a study then gave such a model too."""
        for key in (self._key_of(request.with_max_tokens(limit)) for limit in _SHORT_LIMITS):
            reply = stored_reply(self._journal, key)
            if reply and reply.finish_reason == "stop" and is_of_format_1(self._journal, key):
                return key
        return None

    def _is_wrong(self, request: Request, key: str) -> bool:
        if not (is_of_format_1(self._journal, key) and (reply := stored_reply(self._journal, key))):
            return False
        stopped_in_reasoning = request.stop and is_stopped_in_reasoning(strip_reasoning(reply))
        return bool(stopped_in_reasoning) or self._is_judged_wrong("wrong_in_format_1", request, reply)


def second_key(key: str) -> str:
    return digest({"replaces": key}).hex()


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
