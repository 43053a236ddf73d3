"""Plans: what a run would ask, found by solving its items with placeholder replies. Nothing is loaded or stored."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from .backend import Backend
from .errors import ContextOverflowError
from .item_queue import ItemQueue
from .keys import KeyIndex
from .parsing.answers import strip_reasoning
from .parsing.checks import check_reply
from .parsing.choices import scored
from .reply import Reply
from .request import TYPICAL_TOKENS, Request, require_request
from .solving import Record, solve
from .spec import Job
from .store.records import StoredReplies
from .study import Item

_ITEMS_BETWEEN_YIELDS = 32
"""Planning yields to the event loop this often, so that other jobs and signals get their turn."""


@dataclass
class RouteQuote:
    """What a hosted model's requests would cost by one route. The dollars are None where there is no price."""

    route: str
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    low_usd: float | None = None
    """The cost if each reply has one token."""
    high_usd: float | None = None
    """The cost if each reply reaches its `max_tokens`, or the ceiling where it has none."""
    expected_usd: float | None = None
    """The cost that picks the route. Replies count half their `max_tokens`, or half a typical length."""
    no_hits_usd: float | None = None
    """The same as `high_usd`, if the provider's cache never hits."""
    reserved_usd: float | None = None
    """What a budget sets aside for all these requests together."""
    headroom_usd: float | None = None
    """What a budget sets aside for the dearest request, and so must have to spare until the end."""


@dataclass
class Quote:
    """What a hosted model's requests would cost by each route, and which route they would take."""

    route: str
    reason: str
    """Why that route was chosen."""
    routes: list[RouteQuote]
    tokens_estimated: bool
    """Whether the tokens were estimated, because the model's tokenizer is not at hand."""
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
    """Whether the figures come from a sample of the items."""
    prompt_tokens_with_sharing: int
    route: str | None = None
    low_usd: float | None = None
    high_usd: float | None = None


@dataclass
class Plan:
    """What one job would ask. The token counts cover its `requests`, and are 0 for a local model with no tokenizer."""

    items: int
    finished_items: int = 0
    requests: int = 0
    """The number of different requests that have no stored reply and that fit the context."""
    prompt_tokens: int = 0
    prompt_tokens_with_sharing: int = 0
    """The prompt tokens that are left to compute if each shared prefix is computed once."""
    prefix_sharing: str | None = None
    """How a local backend expects to share prefixes."""
    scoring_tokens: int = 0
    """The tokens that a local backend computes for choices, beyond the prompts."""
    max_output_tokens: int = 0
    """The sum of the replies' limits. Choices on a local model count the positions at which they are scored."""
    context_needed: int = 0
    """The shortest context in which no request would overflow."""
    overflow: list[str] = field(default_factory=list)
    """The ids of the items that do not fit the context."""
    errors: dict[str, str] = field(default_factory=dict)
    """By item id, why an item cannot be asked."""
    depth: int = 0
    """The length of the longest chain of requests in which each needs the reply to the one before."""
    quote: Quote | None = None
    """The cost by each route, for a model that charges."""
    advice: Advice | None = None


@dataclass
class RunPlan:
    """The plan of each job in a run, and the folder's money so far."""

    plans: Sequence[tuple[Job, Plan]]
    budget_usd: float | None
    notes: Sequence[str]
    """What the study has to say about its items."""
    spent_usd: float = 0
    reserved_usd: float = 0
    """The most that the open batches can still cost."""

    @property
    def quotes(self) -> list[Quote]:
        """The quotes of the hosted models that have something left to ask."""
        return [plan.quote for _, plan in self.plans if plan.quote and plan.requests]

    def as_json(self) -> dict[str, Any]:
        """Return what `--dry-run --json` prints."""
        models = []
        for job, plan in self.plans:
            figures = asdict(plan)
            quote = figures.pop("quote") or {}
            models.append({"model": job.label, "context_limit": job.backend.context_limit, **figures, **quote})
        return {
            "models": models,
            "budget_usd": self.budget_usd,
            "spent_usd": self.spent_usd,
            "reserved_usd": self.reserved_usd,
            "notes": list(self.notes),
        }


class RequestSize(NamedTuple):
    """What one request adds to a plan."""

    prompt_tokens: int
    prefill_tokens: int
    """The prompt tokens that no earlier prompt has computed."""
    max_output_tokens: int
    scored_positions: int = 0
    scoring_tokens: int = 0


Measure = Callable[[Request, str], RequestSize]
"""Returns the size of a request, given with its key. It raises what asking would raise before the call is sent."""


class Planner:
    """Takes the model's place in a study's `solve`. It gives a stored reply where there is one, and counts the rest."""

    def __init__(self, queue: ItemQueue, backend: Backend, stored: StoredReplies, measure: Measure) -> None:
        self._queue = queue
        self._study = queue.study
        self._backend = backend
        self._stored = stored
        self._measure = measure

        self._plan = Plan(items=len(queue.queued))
        self._counted_keys = KeyIndex()
        self._task = asyncio.current_task()
        self._item_depth = 0
        self._expected_output_tokens = 0

    async def plan(self) -> Plan:
        """Return what solving the queued items would ask."""
        unfinished = self._queue.unfinished()
        plan = self._plan
        plan.finished_items = plan.items - len(unfinished)

        for number, item in enumerate(self._queue.job.items.read(unfinished), start=1):
            if number % _ITEMS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            for row in await self._solve(item):
                if row["status"] == "context_overflow":
                    plan.overflow.append(item.id)
                elif row["status"] == "error":
                    plan.errors[item.id] = row["error"]
            plan.depth = max(plan.depth, self._item_depth)
        return plan

    async def conversation_tokens(self, items: Iterable[Item]) -> int:
        """Return the most tokens that one of these items puts in the KV cache over its turns; 0 if none has turns."""
        longest = 0
        for item in items:
            self._plan.prompt_tokens_with_sharing = 0
            self._expected_output_tokens = 0
            await self._solve(item)
            if self._item_depth > 1:
                longest = max(longest, self._plan.prompt_tokens_with_sharing + self._expected_output_tokens)
        return longest

    async def visit(self, items: Iterable[Item]) -> None:
        """Solve these items, so that `measure` sees their requests."""
        for item in items:
            await self._solve(item)

    @property
    def is_first_turn(self) -> bool:
        """Whether the request that is being measured needs no reply that is still to come."""
        return self._item_depth == 0

    async def complete(self, request: Request) -> Reply:
        require_request(request)
        key = self._stored.key_of(request)
        stored = self._stored.reply_to(request, key)
        if stored:
            return check_reply(stored, request, self._backend)

        key_bytes = bytes.fromhex(key)
        if self._counted_keys.get(key_bytes) is None:
            self._count(request, key)
            self._counted_keys.update([(key_bytes, 0)])

        depth = self._item_depth + 1
        if asyncio.current_task() is not self._task:
            await asyncio.sleep(0)  # Calls that are made together all begin before one ends, and so have one depth.
        self._item_depth = max(self._item_depth, depth)

        reply = self._placeholder(request, key)
        if not request.choices:
            return reply
        logprobs = dict.fromkeys(request.choices, -2.0)
        if reply.text in logprobs:  # The placeholder names the choice that wins.
            logprobs[reply.text] = -1.0
        return scored(reply, request.choices, [logprobs[choice] for choice in request.choices])

    async def recall(self, key: str) -> Reply:
        reply = self._stored.recall(key)
        if reply:
            return strip_reasoning(reply)
        return self._placeholder(self._item.request, key)

    async def _solve(self, item: Item) -> list[Record]:
        self._item = item
        self._item_depth = 0
        return await solve(self._study, item, self)

    def _placeholder(self, request: Request, key: str) -> Reply:
        text = self._study.placeholder
        if not isinstance(text, str):
            text = text(self._item, request)
        return Reply(text, "stop", key=key)

    def _count(self, request: Request, key: str) -> None:
        plan = self._plan
        try:
            size = self._measure(request, key)
        except ContextOverflowError as error:
            plan.context_needed = max(plan.context_needed, error.context_needed)
            raise

        plan.requests += 1
        plan.prompt_tokens += size.prompt_tokens
        plan.prompt_tokens_with_sharing += size.prefill_tokens
        plan.scoring_tokens += size.scoring_tokens
        plan.max_output_tokens += size.scored_positions or size.max_output_tokens
        if request.max_tokens:
            plan.context_needed = max(plan.context_needed, size.prompt_tokens + size.max_output_tokens)
            self._expected_output_tokens += size.max_output_tokens
        else:  # A reply with no limit needs room for only one token, and is expected to have a typical length.
            plan.context_needed = max(plan.context_needed, size.prompt_tokens + 1)
            self._expected_output_tokens += min(size.max_output_tokens, TYPICAL_TOKENS)
