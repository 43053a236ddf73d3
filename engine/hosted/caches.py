"""One job's explicit caches. Each is recorded at its full cost before it is made, and deleted after its last use."""

import asyncio
import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Container
from typing import Any, cast

from ..errors import FanshotError, RequestError, describe
from ..request import Request
from .account import Account
from .batch_store import model_digest
from .cache_store import Cache, add_cache
from .faults import CacheGoneError, ThrottledError, TransientError, maybe_billed
from .findings import Findings
from .ledger import Purchase
from .pricing import Route
from .prompts import Outgoing, Prefix
from .provider import LAST_SECONDS, CacheService, HostedBackend, RemoteCache
from .routing import Routing

log = logging.getLogger(__name__)

_MOST_FAILURES = 3
"""After so many in a row, requests go without a cache."""


class ExplicitCaches:
    def __init__(self, backend: HostedBackend, account: Account, findings: Findings) -> None:
        self._backend, self._account, self._findings = backend, account, findings
        self._open = {cache.prefix: cache for cache in account.open_caches(backend.identity)} if backend.caches else {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._uses_left: Counter[str] = Counter()
        self._failures = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    def follow(self, routing: Routing) -> None:
        self._routing = routing
        self._uses_left = Counter({prefix: plan.uses for prefix, plan in routing.explicit.items()})

    async def name_for(self, request: Request, outgoing: Outgoing) -> str | None:
        """The name of the request's cache, which is made or extended if need be. None if the provider makes none."""
        if (prefix := outgoing.explicit) is None:
            return None
        async with self._locks[prefix.id]:
            seconds = self._routing.explicit[prefix.id].seconds
            if (cache := await self._living(prefix.id)) and cache.ends_at - time.time() < seconds / 2:
                cache = await self._extended(cache, seconds)
            if cache is None and prefix.tokens >= self._findings.explicit_min_tokens:
                cache = await self._create(request, outgoing, prefix, seconds)
            return cache.name if cache else None

    async def used(self, prefix: Prefix) -> None:
        """A live request is done with its cache. If the plan's count proves low, the next cache stays to the end."""
        self._uses_left[prefix.id] -= 1
        if self._uses_left[prefix.id] == 0:
            await self._delete(prefix.id)

    async def lost(self, name: str) -> None:
        """The provider says that it has no such cache."""
        for cache in [cache for cache in self._open.values() if cache.name == name]:
            await self._save(cache, is_open=False)

    async def delete_all(self, but: Container[str] = ()) -> None:
        """`but` are prefixes that are still needed. Those of open batches are kept too."""
        in_batches = {name for batch in self._account.open_batches(self._backend.identity) for name in batch.caches}
        for prefix in [prefix for prefix in self._open if prefix not in but and prefix not in in_batches]:
            await self._delete(prefix)

    @property
    def _purchase(self) -> Purchase:
        if self._routing.route is Route.BATCH:
            return Purchase("an explicit cache", "Most of that is storage; with --route live or flex it is far less.")
        return Purchase("an explicit cache", "A shorter shared prefix lowers that amount.")

    @property
    def _service(self) -> CacheService:
        return cast(CacheService, self._backend.caches)

    async def _living(self, prefix: str) -> Cache | None:
        """The prefix's cache, if the provider should still have it. One that cannot be found counts in full."""
        if (cache := self._open.get(prefix)) is None:
            return None
        if cache.ends_at > time.time():
            if cache.name:
                return cache
            if remote := await self._service.find(cache.token):
                return await self._confirm(cache, remote)
        await self._save(cache, is_open=False)
        return None

    async def _create(self, request: Request, outgoing: Outgoing, prefix: Prefix, seconds: float) -> Cache | None:
        rates, explicit = self._backend.rates(Route.LIVE, prefix.tokens), self._routing.offers[Route.LIVE].explicit
        assert rates
        assert explicit
        unmade = Cache(
            token=secrets.token_hex(8),
            model=model_digest(self._backend.identity),
            shard=self._account.batches.shard,
            prefix=prefix.id,
            tokens=0,
            input_usd=rates.input,
            storage_usd=explicit.storage_usd,
            begun_at=(now := time.time()),
            ends_at=now + seconds,
        )
        cache = await self._save(unmade, tokens=prefix.most_tokens)
        try:
            remote = await self._service.create(cache.token, outgoing.call(request, Route.LIVE, cache.token), seconds)
        except FanshotError as error:
            if not maybe_billed(error):
                await self._save(cache, tokens=0, is_open=False)
            self._failures += not isinstance(error, ThrottledError)
            if isinstance(error, TransientError) and self._failures < _MOST_FAILURES:
                raise
            is_its_fault = isinstance(error, RequestError) and not isinstance(error, TransientError)
            why = f"No explicit cache could be made. {error}"
            self._findings.no_explicit_cache(why, prefix.tokens if is_its_fault else None)
            return None
        self._failures = 0
        return await self._confirm(cache, remote)

    async def _confirm(self, cache: Cache, remote: RemoteCache) -> Cache:
        return await self._save(cache, name=remote.name, tokens=remote.tokens or cache.tokens)

    async def _extended(self, cache: Cache, seconds: float) -> Cache | None:
        longer = await self._save(cache, ends_at=time.time() + seconds)
        try:
            await self._service.extend(cache.name or "", seconds)
        except CacheGoneError:
            await self._save(longer, ends_at=cache.ends_at, is_open=False)
            return None
        return longer

    async def _delete(self, prefix: str) -> None:
        async with self._locks[prefix]:
            try:
                if cache := await self._living(prefix):
                    await self._service.delete(cache.name or "")
                    await self._save(cache, ends_at=min(cache.ends_at, time.time() + LAST_SECONDS), is_open=False)
            except FanshotError as error:
                log.warning("A cache stays at the provider until a resume, or until it expires. %s", describe(error))

    async def _save(self, cache: Cache, **changes: Any) -> Cache:
        """Return the changed record once it is synced. What it adds to the cost must fit the budget."""
        changed, ledger = cache.model_copy(update=changes), self._account.ledger
        if (usd := changed.usd - cache.usd) > 0:
            ledger.release(await ledger.reserve(lambda room_usd: usd, self._purchase))
        add_cache(self._account.journal, changed)
        ledger.move(spent_usd=usd)
        self._open.pop(cache.prefix, None)
        if changed.is_open:
            self._open[cache.prefix] = changed
        await self._account.journal.synced()
        return changed
