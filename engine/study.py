"""A study is items and one function that turns an item into rows."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa

from .errors import DeferredError, FatalError
from .reply import Reply
from .request import Request

THINKING_TOKENS = 4096
"""The room for a short answer from a model that reasons first."""
DEFAULT_LIMIT = "default_limit"
"""The entry of an item's data which says that the study chose its `max_tokens`, and not the user."""
UNASKABLE = "\0unaskable"
"""The entry which says why an input row could not be made into a request. The item fails with that, unasked."""
SUPPORTING = "\0supporting"
"""The entry which sends an item's rows to the study's `finisher` and not to the results. Such items come first.

Its value is the study's own. `classify` keeps a held-out example's true label there.
"""
SETUP = "\0setup"
"""The entry which tells apart the items of one input row that a grid asks in several ways. They share their id."""
_CUT_OFF = "The reply reached the study's limit before it gave an answer."


@dataclass(frozen=True, slots=True)
class Item:
    """One unit of work. It holds all that solving it takes, so a resume needs nothing else.

    Example:
        Item("peru", Request("What is the capital of Peru?"), {"gold": "Lima"})
    """

    id: str
    """Its name in the results."""
    request: Request
    """The only request, or the one that opens a conversation."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """JSON. An entry named like one of the study's columns shows in the item's rows, answered or not."""


@dataclass(frozen=True, slots=True)
class Row:
    """One row of the results: a reply, and what the study made of it.

    Example:
        Row(reply, {"correct": "Lima" in reply.answer})
    """

    reply: Reply
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The values of the study's own columns."""


class Completer(Protocol):
    """The model that a study's `solve` is given. While a run is planned, a `Planner` takes its place.

    Example:
        async def solve(item: Item, model: Completer) -> list[Row]:
            return [Row(await model.complete(item.request))]
    """

    async def complete(self, request: Request) -> Reply:
        """Return the reply to a request, which is asked only if the run folder does not have it."""

    async def recall(self, key: str) -> Reply:
        """Return the reply to another item's request, of any model in the run. This item waits until there is one."""


async def fork(model: Completer, requests: Iterable[Request]) -> list[Reply]:
    """Ask several requests side by side. Unlike `asyncio.gather`, it leaves no call running when one fails."""
    outcomes = await asyncio.gather(*map(model.complete, requests), return_exceptions=True)
    for gravest_first in (FatalError, DeferredError, BaseException):
        for outcome in outcomes:
            if isinstance(outcome, gravest_first):
                raise outcome
    return [outcome for outcome in outcomes if isinstance(outcome, Reply)]


Finisher = Callable[[Mapping[str, Any], dict[str, Any]], dict[str, Any]]
"""Takes an item's data and one of its stored rows, and returns the row that the results show."""
SupportingRows = Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]
"""The stored rows of a job's supporting items, each with its item's data."""


@dataclass(frozen=True)
class Study:
    """A way to turn items into rows. The engine does the scheduling, sharing, batching and resuming.

    Example:
        async def solve(item: Item, model: Completer) -> list[Row]:
            reply = await model.complete(item.request)
            return [Row(reply, {"correct": item.data["gold"] in reply.answer})]

        study = Study("capitals", solve, columns=[pa.field("correct", pa.bool_())])
    """

    name: str
    solve: Callable[[Item, Completer], Awaitable[Sequence[Row]] | AsyncIterator[Sequence[Row]]]
    """Turns one item into its rows. It must ask the same requests whenever it gets the same replies, because a resume
    solves an unfinished item again from its stored replies.

    It returns its rows, or yields them in stages. The rows of a stage stand even if the item then fails or is stopped.
    """
    columns: Sequence[pa.Field] = ()
    """The columns that it adds to the results."""
    version: int = 1
    """Raising this number solves every item again from the stored replies, which scores them afresh."""
    placeholder: str | Callable[[Item, Request], str] = ""
    """The text of each reply while a run is planned. It should lead a conversation down its longest path."""
    default_settings: Mapping[str, Any] = field(default_factory=dict)
    """The sampling settings that are the study's own choice. A hosted model that lacks one may do without it."""
    notes: Callable[[Mapping[str, Any]], Sequence[str]] = lambda config: ()
    """Takes a run's configuration, and returns sentences that its plan and its status must show."""
    for_job: Callable[[Mapping[str, Any]], "Study"] | None = None
    """Takes a job's draws, and returns the study that solves its items. What all items share need not be in each."""
    finisher: Callable[[Mapping[str, Any], SupportingRows], Finisher] | None = None
    """Takes a job's draws and supporting rows, and returns what completes its other rows when results are written."""
    has_users_requests: bool = False
    """Whether each item is one request that the user wrote, and gives one row.

    The items' settings may then differ from row to row, and the results gain the columns that those settings call for,
    such as `parsed`.
    """

    @cached_property
    def column_types(self) -> Mapping[str, pa.DataType]:
        """The type of each of `columns`, by its name."""
        return {column.name: column.type for column in self.columns}


async def _ask_once(item: Item, model: Completer) -> list[Row]:
    return [Row(await model.complete(item.request))]


ONE_REPLY = Study("run", _ask_once, [pa.field("sample", pa.int64())], has_users_requests=True)
"""The study of `fanshot run` and `run_prompts`, which asks each prompt once."""


def unusable_if_cut(reply: Reply, item: Item, prediction: object) -> Reply:
    """Return the reply, marked unusable if the study's own limit cut it off before it gave a prediction."""
    was_cut = reply.finish_reason == "length" and item.data.get(DEFAULT_LIMIT)
    if was_cut and prediction is None and not reply.error:
        return replace(reply, error=_CUT_OFF)
    return reply
