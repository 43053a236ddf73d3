"""Storing replies in the journal, and finding the one that answers a request."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from ..backend import Backend, reasons
from ..decoding.answers import interpreted, is_stopped_in_reasoning, separated
from ..keys import digest, keyer
from ..request import Reply, Request
from ..solving import Record, reply_record
from .journal import Journal, Kind

_FIELDS = [field.name for field in fields(Reply)]
_DEFAULT_MAX_TOKENS = 512
"""Format 1 put this in the key of a request that set none."""

_SHORT_LIMITS, _LEAST_ROOM_TO_REASON = range(2, 129), 1000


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
    record = journal.get(Kind.REPLY, bytes.fromhex(key))
    return record is not None and "reasoning" not in record


class StoredReplies:
    """One model's."""

    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend, self._journal, self._key_of = backend, journal, keyer(backend.identity)
        self.key_of = self._key_since_format_1 if journal.has_format_1 else self._key_of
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

    def recall(self, key: str) -> Reply | None:
        """By a key that was worked out from its request alone."""
        return stored_reply(self._journal, second_key(key)) or stored_reply(self._journal, key)

    def _key_since_format_1(self, request: Request) -> str:
        """A reply that format 1 asked and read rightly keeps its key. The request of any other gets a new one."""
        key = self._key_of(request)
        if request.max_tokens is None:
            capped = self._key_of(request.limited(_DEFAULT_MAX_TOKENS))
            reply = stored_reply(self._journal, capped)
            ended = reply and interpreted(reply, request).finish_reason != "length"
            return capped if self.is_waiting(capped) or (ended and not self._is_wrong(request, capped)) else key
        if reasons(self._backend) and request.max_tokens >= _LEAST_ROOM_TO_REASON:
            key = self._ended_early(request) or key
        return second_key(key) if self._is_wrong(request, key) else key

    def _ended_early(self, request: Request) -> str | None:
        """The key of a reply that was whole within the short limit which a study then gave such a model too."""
        for key in (self._key_of(request.limited(limit)) for limit in _SHORT_LIMITS):
            reply = stored_reply(self._journal, key)
            if reply and reply.finish_reason == "stop" and is_of_format_1(self._journal, key):
                return key
        return None

    def _is_wrong(self, request: Request, key: str) -> bool:
        if not (is_of_format_1(self._journal, key) and (reply := stored_reply(self._journal, key))):
            return False
        stopped_in_reasoning = request.stop and is_stopped_in_reasoning(separated(reply))
        # An API backend and a local model's tokenizer each know what else was done wrongly for them.
        judges = (getattr(part, "wrong_in_format_1", None) for part in (self._backend, self._backend.tokenizer))
        return bool(stopped_in_reasoning) or any(judge(request, reply) for judge in judges if judge)


def second_key(key: str) -> str:
    return digest({"replaces": key}).hex()
