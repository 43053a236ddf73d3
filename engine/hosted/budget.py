"""A run folder's budget and spending.

Money is recorded before it is spent. Each attempt at a call first reserves its worst case, and the reply then settles
the reservation at the real cost. A reservation that nothing settles counts as spent.
"""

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
from ..reply import Reply, replace_reply
from ..store.journal import Journal, Kind
from ..store.records import add_reply
from ..wording import dollars
from .batch_store import Batch
from .cache_store import stored_caches
from .pricing import Route
from .protocol import HostedBackend

_RECHECK_SECONDS = 0.5
"""How often a waiting reservation looks at the budget again, because a batch that ends does not wake it."""


@dataclass
class Spending:
    """What a folder has spent, over all its commands and models."""

    replies_usd: float = 0.0
    unconfirmed_usd: float = 0.0
    """What calls with no priced reply count as: their cost where that is known, and otherwise their worst case."""
    reserved_usd: float = 0.0
    """The worst case of the open batches."""
    saved_by_cache_usd: float = 0.0
    saved_by_route_usd: float = 0.0
    unpriced_replies: int = 0
    """How many hosted replies have an unknown cost."""
    explicit_caches_usd: float = 0.0
    """The cost of creating and storing explicit caches. An open one is counted until it expires."""

    @property
    def spent_usd(self) -> float:
        return self.replies_usd + self.explicit_caches_usd + self.unconfirmed_usd


@dataclass(frozen=True)
class Purchase:
    """What a reservation is for, in the words of the error that is raised if it does not fit."""

    name: str
    advice: str
    """A sentence that says how the user can lower the amount."""


NEXT_REQUEST = Purchase("the next request", "A lower --max-tokens or a shorter prompt lowers that amount.")


class Ledger:
    """Keeps the calls of one command within the folder's budget."""

    def __init__(self, journal: Journal, batches: Iterable[Batch], budget_usd: float | None) -> None:
        """Read what the folder has spent so far. A `budget_usd` of None sets no limit."""
        self._journal = journal
        self._budget_usd = budget_usd

        spending = read_spending(journal, batches)
        self._spent_usd = spending.spent_usd
        self._reserved_usd = spending.reserved_usd

        self._open_reservations: dict[bytes, float] = {}
        self._reserving = asyncio.Lock()
        self._settled = asyncio.Event()
        self.listeners: list[Listener] = []
        self.watchers: list[Callable[[], bool]] = []
        """Each returns whether some caller is waiting for an open batch, which will then be collected."""

    @property
    def has_budget(self) -> bool:
        return self._budget_usd is not None

    @property
    def left_usd(self) -> float | None:
        """The part of the budget that is not spent, or None if there is no budget."""
        if self._budget_usd is None:
            return None
        return self._budget_usd - self._spent_usd

    @property
    def room_usd(self) -> float:
        """The part of the budget that is neither spent nor reserved."""
        if self._budget_usd is None:
            return math.inf
        return self._budget_usd - self._spent_usd - self._reserved_usd

    @property
    def room_may_grow(self) -> bool:
        """Whether a call in flight, or a batch that is being polled, may yet give back part of its reservation."""
        return bool(self._open_reservations) or any(is_watching() for is_watching in self.watchers)

    def add_to_totals(self, *, reserved_usd: float = 0, spent_usd: float = 0) -> None:
        """Add to the totals in memory, and tell the listeners. The caller must write the record of the change."""
        self._reserved_usd += reserved_usd
        self._spent_usd += spent_usd
        for emit in self.listeners:
            emit(Spent(self._spent_usd, self._budget_usd))

    async def reserve(self, worst_usd: Callable[[float], float], purchase: Purchase = NEXT_REQUEST) -> bytes:
        """Set aside a call's worst case. Under a budget, the reservation is synced when this returns.

        If the amount does not fit, this waits for the calls in flight, which will give most of theirs back.

        Args:
            worst_usd: Returns the amount to reserve. It is given the most room that there will ever be, because
                a request with no output limit can be sent with a lower one.
            purchase: What the money is for.

        Returns:
            The reservation's id, which must be passed to `add_reply`, `settle_without_reply` or `forfeit`.

        Raises:
            BudgetError: The amount does not fit, and waiting would not help.
        """
        async with self._reserving:
            usd = await self._wait_for_room(worst_usd, purchase)
            reservation = secrets.token_bytes(32)
            self._open_reservations[reservation] = usd
            self._reserved_usd += usd

        try:
            if usd:
                self._journal.add(Kind.RESERVATION, reservation, {"usd": usd})
            if self.has_budget:
                await self._journal.synced()
        except asyncio.CancelledError:
            self.settle_without_reply(reservation)
            raise
        return reservation

    def add_reply(
        self, reply: Reply, backend: HostedBackend, times: Iterable[float], reservation: bytes | None = None
    ) -> Reply:
        """Price a reply, queue it for the journal, and settle its reservation.

        Args:
            reply: The reply as the provider gave it.
            backend: The source of the prices.
            times: The moments at which the reply may have been billed. The most expensive one counts.
            reservation: The live call's reservation. A reply from a batch has none.

        Returns:
            The reply with its `cost_usd`.
        """
        reply, savings = _price(reply, backend, times)
        if reservation is None:
            add_reply(self._journal, reply, **savings, reservation=None)
            self.add_to_totals(spent_usd=reply.cost_usd or 0)
        elif reply.cost_usd is None:
            add_reply(self._journal, reply, **savings, reservation=None)
            self.forfeit(reservation)
        else:
            add_reply(self._journal, reply, **savings, reservation=reservation)
            self._settle(reservation, reply.cost_usd)
        return reply

    def settle_without_reply(self, reservation: bytes, billed_usd: float = 0) -> None:
        """Settle the reservation of a call that left no reply to store, and whose cost is known."""
        if self._open_reservations[reservation] or billed_usd:
            self._journal.add(Kind.RESERVATION, reservation, {"usd": float(billed_usd)})
        self._settle(reservation, billed_usd)

    def forfeit(self, reservation: bytes) -> None:
        """Count a whole reservation as spent, because the call's cost is unknown."""
        self._settle(reservation, self._open_reservations[reservation])

    def require_price(self, backend: HostedBackend) -> None:
        """Check that a budget can be kept. A reply may show that a deployment holds a model with no known price."""
        if self.has_budget and backend.max_rates(Route.LIVE, 0) is None:
            raise UsageError(
                f"No price is known for the model behind {backend.identity['name']}, so no budget can be kept; "
                "give --price IN,CACHED,OUT."
            )

    def shortfall(self, needed_usd: float, purchase: Purchase = NEXT_REQUEST) -> BudgetError:
        """Return the error that says that this amount does not fit the budget."""
        used = f"{dollars(self._spent_usd)} counts as spent"
        if self._reserved_usd > 1e-9:
            used += f" and {dollars(self._reserved_usd)} is held for open batches"

        error = BudgetError(
            f"The budget of {dollars(self._budget_usd or 0)} has no room for {purchase.name}, which could cost up to "
            f"{dollars(needed_usd)}: {used}. {purchase.advice}"
        )
        error.needed_usd = needed_usd
        return error

    async def _wait_for_room(self, worst_usd: Callable[[float], float], purchase: Purchase) -> float:
        """Return the amount to reserve, once it fits."""
        while self.room_may_grow:
            usd = worst_usd(math.inf)
            if usd <= self.room_usd:
                return usd
            self._settled.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._settled.wait(), _RECHECK_SECONDS)

        usd = worst_usd(self.room_usd)
        if usd > self.room_usd:
            raise self.shortfall(usd, purchase)
        return usd

    def _settle(self, reservation: bytes, usd: float) -> None:
        reserved_usd = self._open_reservations.pop(reservation)
        self.add_to_totals(reserved_usd=-reserved_usd, spent_usd=usd)
        self._settled.set()


def read_spending(journal: Journal, batches: Iterable[Batch]) -> Spending:
    """Add up what a folder has spent from its records.

    A reply's record names the reservation that it settles, so no crash can store one without the other.
    """
    spending = Spending()

    settled = KeyIndex()
    for replies in journal.batches(Kind.REPLY):
        spending.replies_usd += pc.sum(replies["cost_usd"], min_count=0).as_py()
        spending.saved_by_cache_usd += pc.sum(replies["saved_by_cache_usd"], min_count=0).as_py()
        spending.saved_by_route_usd += pc.sum(replies["saved_by_route_usd"], min_count=0).as_py()
        is_unpriced = pc.and_(replies["route"].is_valid(), replies["cost_usd"].is_null())
        spending.unpriced_replies += is_unpriced.true_count
        settled.update((reservation, 0) for reservation in replies["reservation"].drop_null().to_pylist())

    for reservations in journal.batches(Kind.RESERVATION):
        is_unsettled = settled.get_each(keys_in(reservations["key"])) < 0
        spending.unconfirmed_usd += float(reservations["usd"].to_numpy()[is_unsettled].sum())

    for batch in batches:
        spending.unconfirmed_usd += batch.lost_usd
        spending.reserved_usd += still_reserved_usd(batch, journal)

    for cache in stored_caches(journal):
        if cache.is_confirmed:
            spending.explicit_caches_usd += cache.usd
        else:
            spending.unconfirmed_usd += cache.usd

    spending.saved_by_cache_usd -= spending.explicit_caches_usd
    return spending


def has_reply(journal: Journal, key: str) -> bool:
    """Return whether the journal has a reply to the request with this key."""
    return journal.has(Kind.REPLY, bytes.fromhex(key))


def still_reserved_usd(batch: Batch, journal: Journal) -> float:
    """Return the worst case of those requests in a batch that have no stored reply."""
    return sum(usd for key, usd in batch.reserved.items() if not has_reply(journal, key))


def reply_cost_usd(reply: Reply, backend: HostedBackend, times: Iterable[float]) -> float | None:
    """Return what a reply cost at the most expensive of these times, or None if that is unknown."""
    priced_reply, _ = _price(reply, backend, times)
    return priced_reply.cost_usd


def _price(reply: Reply, backend: HostedBackend, times: Iterable[float]) -> tuple[Reply, dict[str, float]]:
    """Return the reply with its cost, and what the cache and the route saved. A provider's own figure is kept."""
    prompt_tokens = reply.prompt_tokens
    output_tokens = reply.output_tokens
    if reply.cost_usd is not None or prompt_tokens is None or output_tokens is None:
        return reply, {}
    peak_live_rates = backend.peak_live_rates(prompt_tokens)
    if peak_live_rates is None:
        return reply, {}

    route = Route(reply.route or Route.LIVE)
    possible_rates = [backend.rates(route, prompt_tokens, moment) for moment in times]
    rates = max(filter(None, possible_rates), key=lambda rates: rates.input)

    cached_tokens = reply.cached_tokens or 0
    written_tokens = reply.cache_write_tokens or 0
    cost_usd = rates.cost_usd(prompt_tokens, output_tokens, cached=cached_tokens, written=written_tokens)
    uncached_usd = rates.cost_usd(prompt_tokens, output_tokens)
    full_usd = peak_live_rates.cost_usd(prompt_tokens, output_tokens)

    savings = {"saved_by_cache_usd": uncached_usd - cost_usd, "saved_by_route_usd": full_usd - uncached_usd}
    return replace_reply(reply, cost_usd=cost_usd), savings
