"""The cache strategy for providers that sell explicit caches.

An explicit cache is billed for as long as it is stored. So each one is recorded at its full cost before it is created,
and is deleted after its last use.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...errors import FanshotError, RequestError, describe
from ...request import Request
from ..account import Account
from ..batch_store import model_digest
from ..budget import Purchase
from ..cache_store import Cache, add_cache
from ..faults import CacheGoneError, ThrottledError, TransientError, maybe_billed, retrying
from ..prepared import PreparedRequest
from ..pricing import Offer, Route
from ..prompts import Prefix, Prompt
from ..protocol import BILLED_SECONDS_AFTER_DELETE, CacheService, HostedBackend, RemoteCache
from ..replanning import Replanning
from .explicit_plan import ExplicitPlan, ExplicitPlanner, PlannedCache, detachable_prefixes
from .observations import NEVER_TOKENS, next_length_to_try
from .plan import CachePlan, PrefixDemand
from .strategy import CacheStrategy

log = logging.getLogger(__name__)

_MAX_FAILED_CREATES = 3
"""After this many creations in a row have failed, requests go without an explicit cache."""
_LIVE_CACHE = Purchase("an explicit cache", "A shorter shared prefix lowers that amount.")
_BATCH_CACHE = Purchase("an explicit cache", "That includes hours of storage, which --route live or flex avoids.")


def cache_strategy_for(backend: HostedBackend, account: Account, replanning: Replanning) -> CacheStrategy:
    """Return the strategy that suits the backend's provider."""
    if backend.caches is None:
        return CacheStrategy(replanning)
    return ExplicitStrategy(backend, backend.caches, account, replanning)


class ExplicitStrategy(CacheStrategy):
    """Creates an explicit cache for each prefix where that is cheapest, and uses the implicit cache for the others."""

    def __init__(self, backend: HostedBackend, service: CacheService, account: Account, replanning: Replanning) -> None:
        super().__init__(replanning)
        self._backend = backend
        self._service = service
        self._account = account
        self._replanning = replanning

        self._open = {cache.prefix: cache for cache in account.open_caches(backend.identity)}
        """The caches that the provider may have, including those of earlier commands, by prefix id."""
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._planned: Mapping[str, PlannedCache] = {}
        self._uses_left: Counter[str] = Counter()
        self._is_for_batches = False
        self._failed_creates = 0
        self._min_tokens = 0
        """The provider has refused a cache, so no prefix that is shorter than this gets one."""

    # Planning

    def corrected(self, offer: Offer) -> Offer:
        offer = super().corrected(offer)
        if offer.explicit is None:
            return offer
        min_tokens = max(offer.explicit.min_tokens, self._min_tokens)
        return replace(offer, explicit=replace(offer.explicit, min_tokens=min_tokens))

    def nameable_prefixes(self, request: Request, prompt: Prompt) -> tuple[Prefix, ...]:
        return detachable_prefixes(request, prompt)

    def plan(self, route: Route, offer: Offer, demand: PrefixDemand) -> CachePlan:
        if offer.explicit and self._backend.rates(route, 0):
            caches = ExplicitPlanner(self._backend, route, offer).choose_caches(demand)
            if caches:
                return ExplicitPlan(offer.caching, demand.uses, route, caches)
        return super().plan(route, offer, demand)

    def min_hit_rate(self, live: Offer) -> float:
        """Return a stricter limit than usual, because an explicit cache can take over from the implicit one."""
        if live.caching and live.explicit:
            return 0.9 * live.caching.hit_rate
        return super().min_hit_rate(live)

    def follow(self, plan: CachePlan) -> None:
        self._planned = {}
        if isinstance(plan, ExplicitPlan):
            self._planned = plan.caches
            self._is_for_batches = plan.route is Route.BATCH
        self._uses_left = Counter({prefix_id: cache.uses for prefix_id, cache in self._planned.items()})

    # Sending

    async def name_for_call(self, request: Request, prepared: PreparedRequest) -> str | None:
        """Return the name of the request's cache, after creating or extending it if that is needed."""
        prefix = prepared.named_prefix
        if prefix is None:
            return None

        async with self._locks[prefix.id]:
            lifetime_seconds = self._planned[prefix.id].lifetime_seconds
            cache = await self._find_alive(prefix.id)
            if cache is not None and cache.ends_at - time.time() < lifetime_seconds / 2:
                cache = await self._extend(cache, lifetime_seconds)
            if cache is None and prefix.tokens >= self._min_tokens:
                cache = await self._create(request, prepared, prefix, lifetime_seconds)

        if cache is None:
            return None
        return cache.name

    async def names_for_batch(
        self, requests: Iterable[PreparedRequest], read: Callable[[PreparedRequest], Request]
    ) -> dict[str, str]:
        one_per_prefix = {prepared.named_prefix.id: prepared for prepared in requests if prepared.named_prefix}
        names = {}
        for prefix_id, prepared in one_per_prefix.items():
            try:
                name: str | None = await retrying()(self.name_for_call, read(prepared), prepared)
            except RequestError as error:
                self._replan_without_caches(f"No explicit cache could be made. {error}")
                continue
            if name:
                names[prefix_id] = name
        return names

    async def call_answered(self, prepared: PreparedRequest) -> None:
        """Delete a cache after its last planned use. If more uses follow, their new cache stays until the job ends."""
        if prepared.named_prefix is None or self._is_for_batches:
            return
        prefix_id = prepared.named_prefix.id
        self._uses_left[prefix_id] -= 1
        if self._uses_left[prefix_id] == 0:
            await self._delete(prefix_id)

    async def call_failed(self, name: str, error: BaseException) -> None:
        if not isinstance(error, CacheGoneError):
            return
        for cache in list(self._open.values()):
            if cache.name == name:
                await self._save(cache, is_open=False)

    def batch_line_failed(self, error: FanshotError) -> None:
        if isinstance(error, CacheGoneError):
            self._replan_without_caches("An explicit cache expired before its batch had run.")

    # Cleaning up

    @property
    def has_stored_prefixes(self) -> bool:
        return bool(self._open)

    async def release(self, *, keep_planned: bool = False) -> None:
        needed: set[str] = set()
        if keep_planned:
            needed.update(self._planned)
        for batch in self._account.open_batches(self._backend.identity):
            needed.update(batch.caches)

        for prefix_id in list(self._open):
            if prefix_id not in needed:
                await self._delete(prefix_id)

    # The life of one cache

    async def _find_alive(self, prefix_id: str) -> Cache | None:
        """Return the prefix's cache if the provider should still have it. One that cannot be found counts in full."""
        cache = self._open.get(prefix_id)
        if cache is None:
            return None

        if cache.ends_at > time.time():
            if cache.is_confirmed:
                return cache
            remote = await self._service.find(cache.token)
            if remote is not None:
                return await self._confirm(cache, remote)

        await self._save(cache, is_open=False)
        return None

    async def _create(
        self, request: Request, prepared: PreparedRequest, prefix: Prefix, lifetime_seconds: float
    ) -> Cache | None:
        """Record a new cache at its worst case, and then create it. Return None if the job must do without."""
        cache = await self._save(self._empty_record(prefix, lifetime_seconds), tokens=prefix.token_bound)
        call = prepared.call(request, Route.LIVE, cache.token)
        try:
            remote = await self._service.create(cache.token, call, lifetime_seconds)
        except FanshotError as error:
            if not maybe_billed(error):
                await self._save(cache, tokens=0, is_open=False)
            if not isinstance(error, ThrottledError):
                self._failed_creates += 1
            if isinstance(error, TransientError) and self._failed_creates < _MAX_FAILED_CREATES:
                raise

            min_tokens = NEVER_TOKENS
            if isinstance(error, RequestError) and not isinstance(error, TransientError):
                min_tokens = next_length_to_try(prefix.tokens)  # This prefix may just have been too short.
            self._replan_without_caches(f"No explicit cache could be made. {error}", min_tokens)
            return None

        self._failed_creates = 0
        return await self._confirm(cache, remote)

    def _empty_record(self, prefix: Prefix, lifetime_seconds: float) -> Cache:
        """Return the record of a new cache with no tokens, which therefore costs nothing yet."""
        rates = self._backend.rates(Route.LIVE, prefix.tokens)
        rules = self._backend.offers[Route.LIVE].explicit
        assert rates is not None
        assert rules is not None

        now = time.time()
        return Cache(
            token=secrets.token_hex(8),
            model=model_digest(self._backend.identity),
            shard=self._account.batches.shard,
            prefix=prefix.id,
            tokens=0,
            input_usd=rates.input,
            storage_usd=rules.storage_usd,
            begun_at=now,
            ends_at=now + lifetime_seconds,
        )

    async def _confirm(self, cache: Cache, remote: RemoteCache) -> Cache:
        return await self._save(cache, name=remote.name, tokens=remote.tokens or cache.tokens)

    async def _extend(self, cache: Cache, lifetime_seconds: float) -> Cache | None:
        """Record a later expiry, and then ask for it. Return None if the cache is already gone."""
        extended = await self._save(cache, ends_at=time.time() + lifetime_seconds)
        try:
            await self._service.extend(cache.name or "", lifetime_seconds)
        except CacheGoneError:
            await self._save(extended, ends_at=cache.ends_at, is_open=False)
            return None
        return extended

    async def _delete(self, prefix_id: str) -> None:
        async with self._locks[prefix_id]:
            try:
                cache = await self._find_alive(prefix_id)
                if cache is None:
                    return
                await self._service.delete(cache.name or "")
                billed_until = min(cache.ends_at, time.time() + BILLED_SECONDS_AFTER_DELETE)
                await self._save(cache, ends_at=billed_until, is_open=False)
            except FanshotError as error:
                log.warning("A cache stays at the provider until a resume, or until it expires. %s", describe(error))

    async def _save(self, cache: Cache, **changes: Any) -> Cache:
        """Change a cache's record, and return the new record once it is synced.

        Raises:
            BudgetError: The change adds more to the cost than the budget has room for.
        """
        ledger = self._account.ledger
        changed = cache.model_copy(update=changes)
        added_usd = changed.usd - cache.usd
        if added_usd > 0:
            # The reservation only waits for room. From here on, the cache's own record counts the cost.
            purchase = _BATCH_CACHE if self._is_for_batches else _LIVE_CACHE
            reservation = await ledger.reserve(lambda room_usd: added_usd, purchase)
            ledger.settle_without_reply(reservation)

        add_cache(self._account.journal, changed)
        ledger.add_to_totals(spent_usd=added_usd)
        self._open.pop(cache.prefix, None)
        if changed.is_open:
            self._open[cache.prefix] = changed

        await self._account.journal.synced()
        return changed

    def _replan_without_caches(self, reason: str, min_tokens: int = NEVER_TOKENS) -> None:
        """Ask for a new plan, in which no prefix that is shorter than `min_tokens` gets an explicit cache."""
        self._min_tokens = max(self._min_tokens, min_tokens)
        self._replanning.reason = reason
