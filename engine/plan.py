"""What a run would ask, found by solving its items against a stand-in that loads and stores nothing."""

import asyncio
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .backend import Backend, ceiling_tokens, prepare_call
from .decoding.answers import interpreted, separated
from .decoding.choices import scored
from .errors import ContextOverflowError
from .hosted.batch_store import Batch
from .hosted.provider import is_hosted
from .hosted.routing import CacheHistory, CostEstimate, Quote, Routing
from .items.prefixes import SharingEstimate
from .items.table import ItemTable
from .keys import KeyIndex
from .request import TYPICAL_TOKENS, Reply, Request
from .store.journal import Journal, Kind
from .store.replies import StoredReplies
from .store.rows import item_keys
from .study import Item, Record, Study, solve

_ITEMS_AT_A_STRETCH = 32
"""Between two turns for the other jobs, and for a signal."""


@dataclass
class Plan:
    """Token counts cover `requests` only, and are 0 for a local backend without a tokenizer."""

    items: int
    finished_items: int = 0
    requests: int = 0
    """Distinct, not yet stored, and within the context."""
    prompt_tokens: int = 0
    prompt_tokens_with_sharing: int = 0
    max_output_tokens: int = 0
    context_needed: int = 0
    """The context in which nothing would overflow."""
    overflow: list[str] = field(default_factory=list)
    """Item ids."""
    errors: dict[str, str] = field(default_factory=dict)
    """By item id."""
    depth: int = 0
    """The longest chain of requests in which each needs the reply before."""
    quote: Quote | None = None
    routing: Routing | None = None
    """These two are for hosted models."""


async def make_plan(
    study: Study,
    items: ItemTable,
    backend: Backend,
    journal: Journal,
    batches: Sequence[Batch] = (),
    share: NDArray[np.intp] | None = None,
) -> Plan:
    """`batches` are the model's own, so far. `share` is a shard's positions."""
    keys, share = (
        item_keys(study.name, study.version, backend.identity, items),
        items.grouped() if share is None else share,
    )
    positions = share[~journal.has_each(Kind.ROWS, keys[share])]
    plan = Plan(items=len(share), finished_items=len(share) - len(positions))
    model = _StandIn(
        plan, study, backend, journal, {key for batch in batches if batch.is_open for key in batch.reserved}
    )
    for item in items.read(positions):
        for row in await model.solve(item):
            if row["status"] == "context_overflow":
                plan.overflow.append(item.id)
            elif row["status"] == "error":
                plan.errors[item.id] = row["error"]
        plan.depth = max(plan.depth, model.depth)
    if model.demand is not None:
        plan.quote, plan.routing = model.demand.decide(plan.depth, CacheHistory(batches))
        plan.prompt_tokens_with_sharing = plan.prompt_tokens - plan.quote.chosen.cached_tokens
    return plan


async def conversation_tokens(study: Study, items: Iterable[Item], backend: Backend, journal: Journal) -> int:
    """The most that one of these items will put in a local backend's cache over its turns; 0 if none takes turns."""
    plan, most = Plan(items=0), 0
    model = _StandIn(plan, study, backend, journal)
    for item in items:
        plan.prompt_tokens_with_sharing = model.expected_output_tokens = 0
        await model.solve(item)
        if model.depth > 1:
            most = max(most, plan.prompt_tokens_with_sharing + model.expected_output_tokens)
    return most


class _StandIn:
    def __init__(self, plan: Plan, study: Study, backend: Backend, journal: Journal, sent: Container[str] = ()) -> None:
        """`sent` are the keys in open batches."""
        self._plan, self._study, self._backend = plan, study, backend
        self._sharing = SharingEstimate()
        self._lookup = StoredReplies(backend, journal, sent.__contains__)
        self._task, self._solved = asyncio.current_task(), 0
        self._counted = KeyIndex()
        self.demand = CostEstimate(backend) if is_hosted(backend) else None
        self.depth = self.expected_output_tokens = 0

    async def solve(self, item: Item) -> list[Record]:
        self._item, self.depth, self._solved = item, 0, self._solved + 1
        if self._solved % _ITEMS_AT_A_STRETCH == 0:
            await asyncio.sleep(0)
        return await solve(self._study, item, self)

    async def recall(self, key: str) -> Reply:
        reply = self._lookup.recall(key)
        return separated(reply) if reply else self._placeholder(self._item.request, key)

    async def complete(self, request: Request) -> Reply:
        key = self._lookup.key_of(request)
        if reply := self._lookup.reply_to(request, key):
            return interpreted(reply, request)
        if self._counted.get(raw := bytes.fromhex(key)) is None:
            self._count(request, key)
            self._counted.update([(raw, 0)])
        depth = self.depth + 1
        if asyncio.current_task() is not self._task:
            await asyncio.sleep(0)  # Calls made together all begin before one ends, and so add one to the depth.
        self.depth = max(self.depth, depth)
        reply, choices = self._placeholder(request, key), request.choices
        return scored(reply, choices, (-1.0 - (choice != reply.text) for choice in choices)) if choices else reply

    def _placeholder(self, request: Request, key: str) -> Reply:
        text = self._study.placeholder
        return Reply(text if isinstance(text, str) else text(self._item, request), "stop", key=key)

    def _count(self, request: Request, key: str) -> None:
        plan = self._plan
        try:
            tokens, max_tokens = self._measure(request, key)
        except ContextOverflowError as error:
            plan.context_needed = max(plan.context_needed, error.context_needed)
            raise
        plan.requests += 1
        plan.prompt_tokens += tokens
        plan.max_output_tokens += max_tokens
        plan.context_needed = max(plan.context_needed, tokens + (max_tokens if request.max_tokens else 1))
        self.expected_output_tokens += max_tokens if request.max_tokens else min(max_tokens, TYPICAL_TOKENS)

    def _measure(self, request: Request, key: str) -> tuple[int, int]:
        """The prompt's tokens, and the output allowance."""
        if self.demand is not None:
            return self.demand.add(request), request.max_tokens or ceiling_tokens(self._backend)
        call = prepare_call(self._backend, request, key)
        self._plan.prompt_tokens_with_sharing += len(call.tokens) - self._sharing.shared_tokens(call.tokens)
        return len(call.tokens), call.max_tokens
