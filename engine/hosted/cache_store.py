"""The run folder's records of explicit caches."""

import hashlib
from collections.abc import Iterator

from pydantic import BaseModel

from ..items.shards import Shard
from ..store.journal import Journal, Kind
from .pricing import explicit_cache_usd


class Cache(BaseModel):
    """The stored record of one explicit cache."""

    token: str
    """Our own name for the cache. It is sent to the provider, so that the cache can be found again."""
    model: str
    """The `model_digest` of the model that the cache belongs to."""
    shard: Shard | None = None
    prefix: str
    """The id of the prefix that the cache holds."""
    name: str | None = None
    """The provider's name for the cache. It is None until the creation is confirmed."""
    tokens: int
    """The provider's count of its tokens, or an upper bound until that is known."""
    input_usd: float
    """The price of creating it, per million tokens."""
    storage_usd: float
    """The price of storing it, per million tokens and hour."""
    begun_at: float
    ends_at: float
    """When it expires, or when it was deleted."""
    is_open: bool = True
    """Whether the provider may still have it."""

    @property
    def is_confirmed(self) -> bool:
        """Whether the provider is known to have created it."""
        return bool(self.name)

    @property
    def usd(self) -> float:
        """What it will have cost when it ends."""
        seconds = self.ends_at - self.begun_at
        return explicit_cache_usd(self.tokens, seconds, input_usd=self.input_usd, storage_usd=self.storage_usd)


def stored_caches(journal: Journal) -> Iterator[Cache]:
    """Yield the latest record of each cache."""
    for record in journal.latest(Kind.CACHE):
        yield Cache.model_validate_json(record["cache"])


def add_cache(journal: Journal, cache: Cache) -> None:
    """Queue a cache's record for the journal. It counts once the journal is synced."""
    key = hashlib.sha256(cache.token.encode()).digest()
    journal.add(Kind.CACHE, key, {"cache": cache.model_dump_json()})
