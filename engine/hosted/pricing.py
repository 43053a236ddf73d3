"""What each route of a provider charges, and how its prompt cache behaves."""

from dataclasses import dataclass
from enum import StrEnum

_READ_FACTOR = 0.1


class Route(StrEnum):
    """How a request is sent and billed, in order of how long an answer takes."""

    LIVE = "live"
    FLEX = "flex"
    BATCH = "batch"


@dataclass(frozen=True, slots=True)
class Rates:
    """USD a million tokens."""

    input: float
    cached: float
    written: float
    output: float

    def cost_usd(self, prompt: float, output: float, *, cached: float = 0, written: float = 0) -> float:
        """`prompt` includes the tokens read from the cache and those written to it."""
        plain = prompt - cached - written
        return (plain * self.input + cached * self.cached + written * self.written + output * self.output) / 1e6

    def times(self, factor: float) -> "Rates":
        if factor == 1:
            return self
        return Rates(self.input * factor, self.cached * factor, self.written * factor, self.output * factor)

    def worst_usd(self, prompt: int, output: int) -> float:
        return (prompt * max(self.input, self.cached, self.written) + output * self.output) / 1e6


@dataclass(frozen=True, slots=True)
class Caching:
    min_tokens: int
    """A shorter prefix is never cached."""
    lifetime_seconds: float
    block_tokens: int = 1
    write_factor: float = 1
    """What a cached token costs on a miss, as a multiple of a plain one."""
    hit_rate: float = 1
    """The share of requests that read a prefix once it is there."""
    warmups: int = 1
    """How many requests must end before the others can hit. With none, all are sent at once."""
    settle_seconds: float = 0
    """How long after those the prefix takes to become readable."""
    step_tokens: int = 1
    """The least that a nested prefix must add to be worth a warm-up of its own."""

    def pays(self, uses: int | None) -> bool:
        """Whether to cache a prefix that so many requests share. None stands for many."""
        saving = self.hit_rate * (1 - _READ_FACTOR) - (1 - self.hit_rate) * (self.write_factor - 1)
        return saving > 0 and (uses is None or (uses - 1) * saving > self.write_factor - 1)


@dataclass(frozen=True, slots=True)
class ExplicitCaching:
    """A cache that is made by a call of its own, at the live price of its tokens. Each request that names it hits."""

    min_tokens: int
    storage_usd: float
    """For a million tokens and an hour."""


@dataclass(frozen=True, slots=True)
class Offer:
    """One route of one model."""

    caching: Caching | None
    confirmed: bool = True
    """The model is known to have this route at its price. Any other is taken only when asked for by name."""
    explicit: ExplicitCaching | None = None
    exclusive: bool = False
    """A model that has this route has no other, as an Azure deployment for batches."""
