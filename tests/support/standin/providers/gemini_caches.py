"""Gemini's explicit caches. Source, unless another is named: ai.google.dev/api/caching."""

import time
from dataclasses import dataclass

from ..caches import HOUR
from ..models import Model
from ..wire import Route, new_id, rfc3339
from .gemini import without_empty
from .gemini_files import paginate

CACHE_FIELDS = {"model", "displayName", "ttl", "contents", "systemInstruction"}


@dataclass
class ExplicitCache:
    """A prefix that a client has stored, and that its requests name in place of sending it."""

    id: str
    model: Model
    body: dict
    tokens: int
    created_at: float
    expires_at: float
    skipped_seconds: float  # How far the test had moved the caches' clock when this was made.
    deleted: bool = False

    def is_alive(self, skipped_seconds):
        """Return whether it can be used, given how far the test has moved the caches' clock by now."""
        now = time.time() + skipped_seconds - self.skipped_seconds
        return not self.deleted and now < self.expires_at

    @property
    def usd(self):
        """The cost of making it, and of storing it until its expiry even if it is deleted before.

        That is the dearer of two readings. Source: discuss.ai.google.dev/t/114069 and /t/81267.
        """
        hours = (self.expires_at - self.created_at) / HOUR
        return self.tokens * (self.model.routes["live"].input + self.model.storage_usd * hours) / 1e6


class GeminiCaches:
    """The endpoints for explicit caches, at Gemini and at Vertex."""

    def __init__(self, account, dialect):
        self.account = account
        self.dialect = dialect

    def routes(self):
        path = self.dialect.caches_path
        return [
            Route("POST", path, "cache", self.create),
            Route("GET", path, "list", self.list_caches),
            Route("PATCH", path + "/{id}", "delete", self.update),
            Route("DELETE", path + "/{id}", "delete", self.delete),
        ]

    async def create(self, request, body):
        account = self.account
        dialect = self.dialect
        account.require_credit(dialect)
        body = dialect.normalize(body)
        if body.keys() - CACHE_FIELDS:
            raise account.violation(dialect, f"Unknown names at 'cached_content': {sorted(body)}")

        model = account.find_model(dialect, body["model"].removeprefix(dialect.model_prefix))
        if not (account.rules.explicit_caching and model.explicit_tokens):
            raise dialect.error(429, "TotalCachedContentStorageTokensPerModelFreeTier limit exceeded: limit=0")

        tokens, _ = dialect.read_prompt(body).turn_ends[-1]
        if tokens < model.explicit_tokens:
            counts = f"total_token_count={tokens}, min_total_token_count={model.explicit_tokens}"
            raise dialect.error(400, f"Cached content is too small. {counts}")

        now = time.time()
        expires_at = now + ttl_seconds(body)
        cache = ExplicitCache(new_id(), model, body, tokens, now, expires_at, account.cache.skipped_seconds)
        account.explicit_caches[cache.id] = cache
        return cache_object(cache)

    async def list_caches(self, request, body):
        skipped_seconds = self.account.cache.skipped_seconds
        alive = [cache for cache in self.account.explicit_caches.values() if cache.is_alive(skipped_seconds)]
        page = paginate(self.dialect, alive, request.query, default_size=10)
        caches = [cache_object(cache) for cache in page.items]
        return without_empty({"cachedContents": caches, "nextPageToken": page.next_cursor})

    async def update(self, request, body):
        cache = self.account.find_explicit_cache(self.dialect, request.match_info["id"])
        cache.expires_at = time.time() + ttl_seconds(body)
        return cache_object(cache)

    async def delete(self, request, body):
        cache = self.account.find_explicit_cache(self.dialect, request.match_info["id"])
        cache.deleted = True
        return {}


def ttl_seconds(body):
    return float(body.get("ttl", "3600s").removesuffix("s"))


def cache_object(cache):
    """Source: pydantic-ai's recordings."""
    return {
        "name": f"cachedContents/{cache.id}",
        "model": cache.body["model"],
        "displayName": cache.body.get("displayName", ""),
        "createTime": rfc3339(cache.created_at),
        "expireTime": rfc3339(cache.expires_at),
        "usageMetadata": {"totalTokenCount": cache.tokens},
    }
