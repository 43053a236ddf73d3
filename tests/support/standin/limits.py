"""Rate limits, as token buckets."""

import time
from dataclasses import dataclass


@dataclass
class Shortage:
    """Why a rate limit refuses a call, and how long the client should wait."""

    unit: str  # "requests" or "tokens"
    limit: int
    used: int
    wanted: int
    seconds: float | None  # None when no wait would be long enough.


class Bucket:
    """One rate limit. It tracks what was spent, not what is left, so that a test may change the limit at any time."""

    def __init__(self, rules, unit):
        self.rules = rules
        self.unit = unit
        self.spent = 0
        self.drained_at = time.monotonic()

    @property
    def limit(self):
        if self.unit == "requests":
            return self.rules.rpm
        return self.rules.tpm

    @property
    def remaining(self):
        self._drain()
        return max(int(self.limit - self.spent), 0)

    @property
    def reset_seconds(self):
        self._drain()
        return self._seconds_to_drain(self.spent)

    def take(self, amount):
        """Spend `amount` and return None, or return the `Shortage` that prevents it."""
        if not self.limit:
            return None

        self._drain()
        excess = self.spent + amount - self.limit
        if excess <= 0:
            self.spent += amount
            return None

        wait_seconds = None
        if amount <= self.limit:
            wait_seconds = self._seconds_to_drain(excess)
        return Shortage(self.unit, self.limit, round(self.spent), amount, wait_seconds)

    def _seconds_to_drain(self, amount):
        return amount / self.limit * self.rules.minute_seconds

    def _drain(self):
        now = time.monotonic()
        drained = (now - self.drained_at) / self._seconds_to_drain(1)
        self.spent = max(self.spent - drained, 0)
        self.drained_at = now
