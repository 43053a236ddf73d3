"""Replies, to the journal and back."""

from dataclasses import fields
from typing import Any

from .journal import Journal, Kind
from .request import Reply
from .segments import Record

_FIELDS = [field.name for field in fields(Reply)]


def reply_record(reply: Reply) -> Record:
    """What is not known is left out."""
    return {name: value for name, value in vars(reply).items() if value is not None}


def amended(reply: Reply, **changes: Any) -> Reply:
    """`dataclasses.replace`, at a tenth of its cost. Every reply passes here once or more."""
    copy = object.__new__(Reply)
    vars(copy).update(vars(reply), **changes)
    return copy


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
