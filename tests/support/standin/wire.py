"""The parts of HTTP and JSON that all providers share: routes, errors, ids, times and pages."""

import json
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web

RAW_BODY = web.RequestKey("raw_body", bytes)
DAY = 86_400


class Route(NamedTuple):
    """One endpoint of a provider."""

    method: str
    path: str
    step: str | None  # The kind of call, by which tests find it in the log and inject faults.
    handler: Callable  # async (request, parsed body) -> JSON value or response
    needs_key: bool = True
    takes_faults: bool = True


class ApiError(Exception):
    """A refusal, already in its provider's shape."""

    def __init__(self, status, body, headers=None):
        super().__init__(status, body)
        self.status = status
        self.body = body
        self.headers = dict(headers or {})

    def response(self):
        return json_response(self.body, self.status, self.headers)


def dump(value):
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def parse(data):
    """Return the JSON value in `data`, or None if it is not JSON."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def split_lines(data):
    if not data:
        return []
    return data.removesuffix(b"\n").split(b"\n")


def join_lines(lines):
    return b"".join(line + b"\n" for line in lines)


def parse_lines(data):
    return [parse(line) for line in split_lines(data)]


def dump_lines(values):
    return join_lines(map(dump, values))


def json_response(value, status=200, headers=None):
    response = web.Response(body=dump(value), status=status, content_type="application/json")
    response.headers.update(headers or {})
    return response


def new_id(prefix=""):
    return prefix + secrets.token_hex(12)


def rfc3339(timestamp):
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def whole_seconds(timestamp):
    if timestamp is None:
        return None
    return int(timestamp)


def hint_seconds(seconds):
    """Return a wait as a provider states it, in whole seconds. Shorter waits keep a fraction, or tests would crawl."""
    if seconds >= 1:
        return str(math.ceil(seconds))
    milliseconds = math.ceil(seconds * 1000)
    return f"{milliseconds / 1000:g}"


@dataclass
class Page:
    """One page of a list of things that have an `id`."""

    items: list
    has_more: bool

    @property
    def first_id(self):
        if not self.items:
            return None
        return self.items[0].id

    @property
    def last_id(self):
        if not self.items:
            return None
        return self.items[-1].id

    @property
    def next_cursor(self):
        if not self.has_more:
            return None
        return self.last_id


def take_page(dialect, items, after, size, max_size):
    """Return the `Page` of up to `size` items that follow the id `after`. The size may be a query's text."""
    if not str(size).isdigit() or not 1 <= int(size) <= max_size:
        raise dialect.error(400, f"The page size must be between 1 and {max_size}.")
    size = int(size)

    if after:
        ids = [item.id for item in items]
        if after not in ids:
            raise dialect.error(400, f"The pagination cursor '{after}' is not valid.")
        items = items[ids.index(after) + 1 :]
    return Page(items[:size], has_more=len(items) > size)
