"""Keep live calls under the user's rate limits and those in a provider's headers, and back off after a 429.

A meter is one thing that is limited by the minute: `requests`, `tokens`, `input-tokens` or `output-tokens`.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

from asyncio_throttle.throttler import Throttler

from .concurrency import ConcurrencyLimit
from .documents import count_at
from .errors import seconds_in

MINUTE_SECONDS = 60.0
_USED_SHARE = 0.95
"""The share of a header's limit that is used, since other programs share it and token counts may be estimates."""
_TOKEN_METERS = ("tokens", "input-tokens", "output-tokens")


def header_names_like(template: str, *meters: str) -> dict[str, str]:
    """Return each meter's header name, from a template such as `x-ratelimit-{figure}-{meter}`.

    `{figure}` stays in the name, and later stands for `limit`, `remaining` or `reset`.
    """
    return {meter: template.replace("{meter}", meter) for meter in meters}


class _TokenBucket:
    """An allowance that refills at a steady rate. A larger request goes when the bucket is full, and leaves a debt."""

    def __init__(self, per_minute: float, capacity: float) -> None:
        self.per_minute = per_minute
        self.capacity = capacity
        self.level = capacity

    @property
    def level(self) -> float:
        elapsed_seconds = time.monotonic() - self._level_set_at
        refill = elapsed_seconds * self.per_minute / MINUTE_SECONDS
        return min(self.capacity, self._level + refill)

    @level.setter
    def level(self, tokens: float) -> None:
        self._level = tokens
        self._level_set_at = time.monotonic()

    def wait_seconds(self, tokens: float) -> float:
        missing_tokens = min(tokens, self.capacity) - self.level
        return missing_tokens * MINUTE_SECONDS / self.per_minute


class RateLimiter:
    """Decides when one backend's next live call may start."""

    def __init__(self, rpm: float | None, tpm: float | None, header_names: Mapping[str, str]) -> None:
        """Start with the user's limits.

        Args:
            rpm: The user's limit on requests a minute.
            tpm: The user's limit on tokens a minute.
            header_names: The provider's headers for each meter, as `header_names_like` gives them.
        """
        self._header_names = header_names
        self._users_rpm = rpm or math.inf
        self._request_throttler: Throttler | None = None
        self._set_rpm(self._users_rpm)

        self._users_buckets: dict[str, _TokenBucket] = {}
        if tpm:  # It holds a second's worth, so that no minute has much more than the user's figure.
            self._users_buckets["tokens"] = _TokenBucket(tpm, capacity=tpm / 60)
        self._providers_buckets: dict[str, _TokenBucket] = {}

        self._paused_until = 0.0
        self._halved_at = 0.0
        self._concurrency = ConcurrencyLimit(math.inf)

    def open(self) -> None:
        self._concurrency.open()

    def paced(self, tokens: Mapping[str, int]) -> AbstractAsyncContextManager[None]:
        """Return a block that is entered once the limits allow a call with these tokens on each meter."""

        async def pace() -> None:
            await self._wait_for(tokens)
            if self._request_throttler:  # It polls and is unfair, so only one call at a time waits on it.
                await self._request_throttler.acquire()
            self.use(tokens)

        return self._concurrency.admitted(pace=pace)

    def use(self, tokens: Mapping[str, int]) -> None:
        """Take these tokens from each meter. A negative amount gives back what an estimate took."""
        for meter, bucket in self._buckets():
            bucket.level -= tokens.get(meter, 0)

    def succeeded(self) -> None:
        """Allow one more call at once for each full round of calls that succeed."""
        self._concurrency.size += 1 / self._concurrency.size

    def throttled(self, sent_at: float, wait_seconds: float | None) -> None:
        """After a 429, make all calls wait, and halve how many go at once.

        A call that was sent before the last halving does not halve the number again.
        """
        self._pause(wait_seconds or 0)
        if sent_at > self._halved_at:
            in_use = min(self._concurrency.size, self._concurrency.in_flight)
            self._concurrency.size = max(1, in_use / 2)
            self._halved_at = time.monotonic()

    def learn(self, headers: Mapping[str, str]) -> None:
        """Adopt the limits in a response's headers."""
        self._learn_request_limit(headers)
        for meter in _TOKEN_METERS:
            self._learn_token_limit(headers, meter)

    def _learn_request_limit(self, headers: Mapping[str, str]) -> None:
        limit = count_at(self._figure(headers, "requests", "limit"))
        if limit:
            self._set_rpm(min(self._users_rpm, limit * _USED_SHARE))

        if count_at(self._figure(headers, "requests", "remaining")) != 0:
            return
        reset_seconds = seconds_in(self._figure(headers, "requests", "reset"))
        if reset_seconds:  # The reset is when the whole allowance is back. One request's worth comes sooner.
            self._pause(reset_seconds / (limit or 1))

    def _learn_token_limit(self, headers: Mapping[str, str], meter: str) -> None:
        limit = count_at(self._figure(headers, meter, "limit"))
        if not limit:
            return
        bucket = self._providers_buckets.setdefault(meter, _TokenBucket(limit, capacity=limit))
        bucket.per_minute = limit * _USED_SHARE
        bucket.capacity = limit * _USED_SHARE

        remaining = count_at(self._figure(headers, meter, "remaining"))
        if remaining is not None:
            bucket.level = min(bucket.level, remaining)

    def _figure(self, headers: Mapping[str, str], meter: str, figure: str) -> str | None:
        if meter not in self._header_names:
            return None
        return headers.get(self._header_names[meter].format(figure=figure))

    def _set_rpm(self, rpm: float) -> None:
        """Spread the requests over the minute, since providers also enforce their limits by the second."""
        if rpm == math.inf:
            return
        if self._request_throttler is None:
            self._request_throttler = Throttler(1)
        burst = max(1, int(rpm // 60))
        self._request_throttler.rate_limit = burst
        self._request_throttler.period = MINUTE_SECONDS * burst / rpm

    def _pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _buckets(self) -> list[tuple[str, _TokenBucket]]:
        return [*self._users_buckets.items(), *self._providers_buckets.items()]

    async def _wait_for(self, tokens: Mapping[str, int]) -> None:
        """Wait until any pause is over and every bucket has these tokens. The limits may change meanwhile."""
        while True:
            seconds = self._paused_until - time.monotonic()
            for meter, bucket in self._buckets():
                seconds = max(seconds, bucket.wait_seconds(tokens.get(meter, 0)))
            if seconds <= 0:
                return
            await asyncio.sleep(min(seconds, 1))
