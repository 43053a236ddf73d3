"""The synchronous endpoints, which work alike for every provider."""

import asyncio
import time
from functools import partial
from random import Random

from .limits import Bucket
from .wire import ApiError, Route, json_response


class Live:
    """One provider's synchronous endpoints, with its rate limits."""

    def __init__(self, account, dialect):
        self.account = account
        self.dialect = dialect
        self.request_bucket = Bucket(account.rules, "requests")
        self.token_bucket = Bucket(account.rules, "tokens")
        self.random = Random(f"{account.rules.seed}:hits")

    def routes(self):
        for dialect in (self.dialect, *self.dialect.other_endpoints):
            yield Route("POST", dialect.complete_path, "complete", partial(self.complete, dialect))
        if self.dialect.model_path:
            yield Route("GET", self.dialect.model_path, "model", self.describe)

    async def describe(self, request, body):
        model = self.account.find_model(self.dialect, request.match_info["model"])
        return self.dialect.describe(model, self.account.rules.context_tokens)

    async def complete(self, dialect, request, body):
        """Answer one request. It is billed at once, and others can read what it caches only after the latency."""
        account = self.account
        account.require_credit(dialect)

        try:
            self._spend(self.request_bucket, 1)
            parsed = account.admit(dialect, body, "live", request.match_info.get("model"))
            dialect.read_headers(parsed, request.headers)
            reaches_cache = self.random.random() < account.rules.live_hit_rate
            cache_use = account.cache.look_up(parsed, lambda entry: reaches_cache)
            self._spend(self.token_bucket, dialect.metered_tokens(parsed, cache_use))
        except ApiError as error:
            error.headers |= self._limit_headers()
            raise

        headers = self._limit_headers()
        output = account.generate(parsed)
        charge = account.bill(parsed, cache_use, output)

        await asyncio.sleep(account.rules.latency)
        account.cache.store(parsed, cache_use)
        charge.ended = time.monotonic()
        return json_response(dialect.write(parsed, cache_use, output), headers=headers)

    def _spend(self, bucket, amount):
        shortage = bucket.take(amount)
        if shortage:
            raise self.dialect.throttled(shortage)

    def _limit_headers(self):
        headers = {}
        for bucket in (self.request_bucket, self.token_bucket):
            if bucket.limit:
                headers |= self.dialect.limit_headers(bucket)
        return {name: str(value) for name, value in headers.items()}
