"""A run's money. It is recorded before it is spent, and what cannot be accounted for counts as spent."""

import asyncio
import math
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.compute as pc

from ..errors import BudgetError, UsageError
from ..events import Listener, Spent
from ..keys import KeyIndex, keys_in
from ..request import Reply, replace_reply
from ..store.journal import Journal, Kind
from ..store.records import add_reply
from ..wording import dollars
from .batch_store import Batch
from .cache_store import stored_caches
from .pricing import Route
from .provider import HostedBackend

_RECHECK_SECONDS = 0.5


@dataclass(frozen=True)
class Purchase:
    """What money is reserved for, in the words of the error that says that it does not fit."""

    name: str
    advice: str


REQUEST = Purchase("the next request", "A lower --max-tokens or a shorter prompt lowers that amount.")


@dataclass(frozen=True)
class Spending:
    """Over all of a folder's commands and models."""

    replies_usd: float
    unconfirmed_usd: float
    """The worst case of calls that may have been billed, but gave no reply with a cost."""
    reserved_usd: float
    """The worst case of open batches."""
    saved_by_cache_usd: float
    saved_by_route_usd: float
    unpriced_replies: int
    """Hosted replies whose cost is unknown."""
    explicit_caches_usd: float = 0
    """Making them and storing them, the open ones until they expire."""

    @property
    def spent_usd(self) -> float:
        return self.replies_usd + self.explicit_caches_usd + self.unconfirmed_usd


def read_spending(journal: Journal, batches: Iterable[Batch]) -> Spending:
    """A reply settles the reservation that it names, so no crash can come between the two."""
    sums = dict.fromkeys(("cost_usd", "saved_by_cache_usd", "saved_by_route_usd"), 0.0)
    unpriced, settled = 0, KeyIndex()
    for replies in journal.batches(Kind.REPLY):
        unpriced += pc.and_(replies["route"].is_valid(), replies["cost_usd"].is_null()).true_count
        for name in sums:
            sums[name] += pc.sum(replies[name], min_count=0).as_py()
        settled.update((reservation, 0) for reservation in replies["reservation"].drop_null().to_pylist())
    unsettled = sum(
        float(made["usd"].to_numpy()[settled.get_each(keys_in(made["key"])) < 0].sum())
        for made in journal.batches(Kind.RESERVATION)
    )
    lost = reserved = 0.0
    for batch in batches:
        lost += batch.lost_usd
        reserved += still_reserved_usd(batch, journal)
    cost, by_cache, by_route = sums.values()
    caches = 0.0
    for cache in stored_caches(journal):
        caches, lost = (caches + cache.usd, lost) if cache.name else (caches, lost + cache.usd)
    return Spending(cost, lost + unsettled, reserved, by_cache - caches, by_route, unpriced, caches)


def still_reserved_usd(batch: Batch, journal: Journal) -> float:
    return sum(usd for key, usd in batch.reserved.items() if not journal.has(Kind.REPLY, bytes.fromhex(key)))


class Ledger:
    def __init__(self, journal: Journal, batches: Iterable[Batch], budget_usd: float | None) -> None:
        self._journal, self._budget_usd = journal, budget_usd
        spending = read_spending(journal, batches)
        self._spent_usd, self._reserved_usd = spending.spent_usd, spending.reserved_usd
        self._calls: dict[bytes, float] = {}
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()
        self.listeners: list[Listener] = []
        self.watchers: list[Callable[[], bool]] = []
        """Each says whether some caller is waiting for an open batch, which will then be collected."""

    @property
    def room_usd(self) -> float:
        return math.inf if self._budget_usd is None else self._budget_usd - self._spent_usd - self._reserved_usd

    @property
    def has_budget(self) -> bool:
        return self._budget_usd is not None

    @property
    def left_usd(self) -> float | None:
        return None if self._budget_usd is None else self._budget_usd - self._spent_usd

    @property
    def room_may_grow(self) -> bool:
        return bool(self._calls) or any(watching() for watching in self.watchers)

    def move(self, *, reserved_usd: float = 0, spent_usd: float = 0) -> None:
        """Follow a change that the caller records."""
        self._reserved_usd += reserved_usd
        self._spent_usd += spent_usd
        for emit in self.listeners:
            emit(Spent(self._spent_usd, self._budget_usd))

    async def reserve(self, worst_usd: Callable[[float], float], purchase: Purchase = REQUEST) -> bytes:
        """Set aside a call's worst case. Calls in flight will give most of theirs back, so it waits for them.

        `worst_usd` is given the most that will ever be free, since some calls can make do with less.
        """
        async with self._queue:
            while (usd := worst_usd(math.inf if self.room_may_grow else self.room_usd)) > self.room_usd:
                if not self.room_may_grow:
                    raise self.shortfall(usd, purchase)
                self._settled.clear()
                with suppress(TimeoutError):  # A batch gives no signal.
                    await asyncio.wait_for(self._settled.wait(), _RECHECK_SECONDS)
            reservation = secrets.token_bytes(32)
            self._calls[reservation] = usd
            self._reserved_usd += usd
        try:
            if usd:
                self._journal.add(Kind.RESERVATION, reservation, {"usd": usd})
            if self._budget_usd is not None:
                await self._journal.synced()
        except asyncio.CancelledError:
            self.release(reservation)
            raise
        return reservation

    def release(self, reservation: bytes, billed_usd: float = 0) -> None:
        """The call gave no reply, and was billed just so much."""
        if self._calls[reservation] or billed_usd:
            self._journal.add(Kind.RESERVATION, reservation, {"usd": float(billed_usd)})
        self._settle(reservation, billed_usd)

    def forfeit(self, reservation: bytes) -> None:
        """What the call cost is unknown."""
        self._settle(reservation, self._calls[reservation])

    def store(
        self, reply: Reply, backend: HostedBackend, times: Iterable[float], reservation: bytes | None = None
    ) -> Reply:
        """Price a reply by its usage, at the dearest of these times, and queue it for the journal."""
        reply, savings = priced(reply, backend, times)
        add_reply(self._journal, reply, **savings, reservation=None if reply.cost_usd is None else reservation)
        if reservation is None:
            self.move(spent_usd=reply.cost_usd or 0)
        elif reply.cost_usd is None:
            self.forfeit(reservation)
        else:
            self._settle(reservation, reply.cost_usd)
        return reply

    def require_price(self, backend: HostedBackend) -> None:
        """A reply may show that a deployment holds another model than its name says."""
        if self.has_budget and backend.top_rates(Route.LIVE, 0) is None:
            raise UsageError(
                f"No price is known for the model behind {backend.identity['name']}, so no budget can be kept; "
                "give --price IN,CACHED,OUT."
            )

    def shortfall(self, needed_usd: float, purchase: Purchase = REQUEST) -> BudgetError:
        held = f" and {dollars(self._reserved_usd)} is held for open batches" if self._reserved_usd > 1e-9 else ""
        error = BudgetError(
            f"The budget of {dollars(self._budget_usd or 0)} has no room for {purchase.name}, which could cost up to "
            f"{dollars(needed_usd)}: {dollars(self._spent_usd)} counts as spent{held}. {purchase.advice}"
        )
        error.needed_usd = needed_usd
        return error

    def _settle(self, reservation: bytes, usd: float) -> None:
        self.move(reserved_usd=-self._calls.pop(reservation), spent_usd=usd)
        self._settled.set()


def priced(reply: Reply, backend: HostedBackend, times: Iterable[float]) -> tuple[Reply, dict[str, float]]:
    """The reply with its cost, and what the cache and the route saved. A cost that the provider states is the bill."""
    prompt, output = reply.prompt_tokens, reply.output_tokens
    if reply.cost_usd is not None:
        return reply, {}
    if prompt is None or output is None or not (full := backend.full_rates(prompt)):
        return reply, {}
    candidates = [rates for at in times if (rates := backend.rates(Route(reply.route or Route.LIVE), prompt, at))]
    rates = max(candidates, key=lambda rates: rates.input)
    cost = rates.cost_usd(prompt, output, cached=reply.cached_tokens or 0, written=reply.cache_write_tokens or 0)
    uncached = rates.cost_usd(prompt, output)
    savings = {"saved_by_cache_usd": uncached - cost, "saved_by_route_usd": full.cost_usd(prompt, output) - uncached}
    return replace_reply(reply, cost_usd=cost), savings
