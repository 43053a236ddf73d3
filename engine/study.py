"""A study is items and one function that turns an item into rows."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import pyarrow as pa

from .errors import DeferredError, FatalError
from .request import Reply, Request

THINKING_TOKENS = 4096
"""The room for a short answer from a model that reasons first."""
DEFAULT_LIMIT = "default_limit"
"""In an item's data: the study chose its `max_tokens`, and not the user."""
UNASKABLE = "\0unaskable"
"""In an item's data: why its row could not be made into a request. The item fails with that, and asks nothing."""
SUPPORTING = "\0supporting"
"""In an item's data: its rows go to the study's `finisher` and not to the results. Such items come before the rest."""
_CUT_OFF = "The reply reached the study's limit before it gave an answer."


@dataclass(frozen=True, slots=True)
class Item:
    """A unit of work. It holds all that solving it takes, so a resume needs nothing else."""

    id: str
    request: Request
    """The only request, or the one that opens a conversation."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """JSON. An entry named like one of the study's columns shows in the item's rows, answered or not."""


@dataclass(frozen=True, slots=True)
class Row:
    """A reply, and what the study made of it."""

    reply: Reply
    columns: Mapping[str, Any] = field(default_factory=dict)


class Completer(Protocol):
    async def complete(self, request: Request) -> Reply: ...

    async def recall(self, key: str) -> Reply:
        """The reply to another item's request, of any model in the run. This item waits until there is one."""


async def fork(model: Completer, requests: Iterable[Request]) -> list[Reply]:
    """Ask side by side. Unlike `asyncio.gather`, it leaves no call running when one fails."""
    outcomes = await asyncio.gather(*map(model.complete, requests), return_exceptions=True)
    if faults := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise max(faults, key=lambda fault: (isinstance(fault, FatalError), isinstance(fault, DeferredError)))
    return [outcome for outcome in outcomes if isinstance(outcome, Reply)]


Finisher = Callable[[Mapping[str, Any], dict[str, Any]], dict[str, Any]]
"""From an item's data and one of its stored rows, the row that the results show."""
SupportingRows = Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]
"""The stored rows of a job's supporting items, each with its item's data."""


@dataclass(frozen=True)
class Study:
    name: str
    solve: Callable[[Item, Completer], Awaitable[Sequence[Row]] | AsyncIterator[Sequence[Row]]]
    """Must ask the same requests whenever it gets the same replies, because resuming is replaying.

    It returns its rows, or yields them in stages. Those of a stage stand even if the item then fails or is stopped.
    """
    columns: Sequence[pa.Field] = ()
    """What it adds to the results table."""
    version: int = 1
    """Raising it scores stored replies afresh."""
    placeholder: str | Callable[[Item, Request], str] = ""
    """A reply's text while planning. It should lead a conversation down its longest path."""
    default_settings: Mapping[str, Any] = field(default_factory=dict)
    """What it samples with unless the user says otherwise. A hosted model may do without these, and only these."""
    prepare: Callable[[Mapping[str, Any], Item, Completer], Awaitable["Study | None"]] | None = None
    """Asks a local model what all items need, from the job's draws and one item. It may return another study."""
    notes: Callable[[Mapping[str, Any]], Sequence[str]] = lambda config: ()
    """From a run's config, what its plan and its status must say about the items."""
    for_job: Callable[[Mapping[str, Any]], "Study"] | None = None
    """From a job's draws, the study that solves its items. What all items share need then not be in each."""
    finisher: Callable[[Mapping[str, Any], SupportingRows], Finisher] | None = None
    """From a job's draws and supporting rows, what completes its other rows whenever the results are derived."""


async def _ask_once(item: Item, model: Completer) -> list[Row]:
    return [Row(await model.complete(item.request))]


ONE_REPLY = Study("run", _ask_once, [pa.field("sample", pa.int64())])
"""The study of plain prompts: `fanshot run` and `run_prompts`."""


def unusable_if_cut(reply: Reply, item: Item, prediction: object) -> Reply:
    """Unusable, if a limit that the user did not set cut it off before it named an answer."""
    is_cut = reply.finish_reason == "length" and prediction is None and item.data.get(DEFAULT_LIMIT)
    return replace(reply, error=_CUT_OFF) if is_cut and not reply.error else reply
