"""What a job would ask, found by solving its items with placeholder replies. Nothing is loaded or stored."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import ContextOverflowError
from .items.table import ItemTable
from .keys import KeyIndex
from .parsing.answers import strip_reasoning
from .parsing.choices import scored
from .request import TYPICAL_TOKENS, Reply, Request
from .solving import Record, solve
from .store.records import StoredReplies
from .study import Item, Study

_ITEMS_BETWEEN_YIELDS = 32
"""Planning yields to the event loop this often, for other jobs and for signals."""


@dataclass
class RouteQuote:
    """The dollars are None where there is no price."""

    route: str
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    low_usd: float | None = None
    """The cost with one token in each reply."""
    high_usd: float | None = None
    """The cost with every reply at its `max_tokens`, or at the ceiling."""
    expected_usd: float | None = None
    """Halfway to replies at their `max_tokens` or, where none is set, of a typical length. It picks the route."""
    no_hits_usd: float | None = None
    """As `high_usd`, if the cache never hits."""
    reserved_usd: float | None = None
    """What a budget sets aside for these requests, in all."""
    headroom_usd: float | None = None
    """What it sets aside for the dearest one, and so must have to spare until the end."""


@dataclass
class Quote:
    route: str
    reason: str
    routes: list[RouteQuote]
    tokens_estimated: bool
    assumptions: list[str]

    @property
    def chosen(self) -> RouteQuote:
        return next(quote for quote in self.routes if quote.route == self.route)


@dataclass
class Advice:
    """Another order of the prompts' parts that would share more, and the figures that its plan would have."""

    text: str
    template: str | None
    estimated: bool
    """The figures come from a sample of the items."""
    prompt_tokens_with_sharing: int
    route: str | None = None
    low_usd: float | None = None
    high_usd: float | None = None


@dataclass
class Plan:
    """Token counts cover `requests` only, and are 0 for a local backend without a tokenizer."""

    items: int
    finished_items: int = 0
    requests: int = 0
    """Distinct, not yet stored, and within the context."""
    prompt_tokens: int = 0
    prompt_tokens_with_sharing: int = 0
    prefix_sharing: str | None = None
    """How a local backend expects to share prefixes."""
    scoring_tokens: int = 0
    """What it computes for choices, beyond the prompts."""
    max_output_tokens: int = 0
    """With choices on a local model, the positions at which they are scored."""
    context_needed: int = 0
    """The context in which nothing would overflow."""
    overflow: list[str] = field(default_factory=list)
    """Item ids."""
    errors: dict[str, str] = field(default_factory=dict)
    """By item id."""
    depth: int = 0
    """The longest chain of requests in which each needs the reply before."""
    quote: Quote | None = None
    """The cost by each route, for a model that charges."""
    advice: Advice | None = None


class RequestSize(NamedTuple):
    prompt_tokens: int
    prefill_tokens: int
    """The prompt tokens that no earlier prompt has computed."""
    max_output_tokens: int
    scored_positions: int = 0
    scoring_tokens: int = 0


class Planner:
    """Takes the model's place in a study's `solve`: a stored reply is given, and any other request is counted."""

    def __init__(self, study: Study, stored: StoredReplies, measure: Callable[[Request, str], RequestSize]) -> None:
        """`measure` gets a request and its key, and raises what asking would raise before the call."""
        self.study, self._stored, self._measure = study, stored, measure
        self._plan, self._counted = Plan(items=0), KeyIndex()
        self._task = asyncio.current_task()
        self._depth = self._expected_output_tokens = 0

    async def plan(self, items: ItemTable, positions: NDArray[np.intp], is_finished: NDArray[np.bool_]) -> Plan:
        plan = self._plan
        plan.items, plan.finished_items = len(positions), int(is_finished.sum())
        for number, item in enumerate(items.read(positions[~is_finished]), start=1):
            if number % _ITEMS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            for row in await self._solve(item):
                if row["status"] == "context_overflow":
                    plan.overflow.append(item.id)
                elif row["status"] == "error":
                    plan.errors[item.id] = row["error"]
            plan.depth = max(plan.depth, self._depth)
        return plan

    async def conversation_tokens(self, items: Iterable[Item]) -> int:
        """The most that one of these items will put in the KV cache over its turns; 0 if none takes turns."""
        most = 0
        for item in items:
            self._plan.prompt_tokens_with_sharing = self._expected_output_tokens = 0
            await self._solve(item)
            if self._depth > 1:
                most = max(most, self._plan.prompt_tokens_with_sharing + self._expected_output_tokens)
        return most

    async def complete(self, request: Request) -> Reply:
        key = self._stored.key_of(request)
        if reply := self._stored.reply_to(request, key):
            return self._stored.checked(reply, request)
        if self._counted.get(raw := bytes.fromhex(key)) is None:
            self._count(request, key)
            self._counted.update([(raw, 0)])
        depth = self._depth + 1
        if asyncio.current_task() is not self._task:
            await asyncio.sleep(0)  # Calls made together all begin before one ends, and so add one to the depth.
        self._depth = max(self._depth, depth)
        reply, choices = self._placeholder(request, key), request.choices
        return scored(reply, choices, (-1.0 - (choice != reply.text) for choice in choices)) if choices else reply

    async def recall(self, key: str) -> Reply:
        reply = self._stored.recall(key)
        return strip_reasoning(reply) if reply else self._placeholder(self._item.request, key)

    async def _solve(self, item: Item) -> list[Record]:
        self._item, self._depth = item, 0
        return await solve(self.study, item, self)

    def _placeholder(self, request: Request, key: str) -> Reply:
        text = self.study.placeholder
        return Reply(text if isinstance(text, str) else text(self._item, request), "stop", key=key)

    def _count(self, request: Request, key: str) -> None:
        plan = self._plan
        try:
            tokens, prefill_tokens, max_tokens, scored_positions, scoring_tokens = self._measure(request, key)
        except ContextOverflowError as error:
            plan.context_needed = max(plan.context_needed, error.context_needed)
            raise
        plan.requests += 1
        plan.prompt_tokens += tokens
        plan.prompt_tokens_with_sharing += prefill_tokens
        plan.scoring_tokens += scoring_tokens
        plan.max_output_tokens += scored_positions or max_tokens
        plan.context_needed = max(plan.context_needed, tokens + (max_tokens if request.max_tokens else 1))
        self._expected_output_tokens += max_tokens if request.max_tokens else min(max_tokens, TYPICAL_TOKENS)
