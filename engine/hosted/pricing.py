"""What each route of a provider charges, and how its prompt cache behaves."""

from dataclasses import dataclass
from enum import StrEnum

HOUR_SECONDS = 3600
_CACHE_READ_FACTOR = 0.1
"""The usual price of a token that is read from the cache, as a multiple of the price of a plain token."""


class Route(StrEnum):
    """How a request is sent and billed. The fastest route comes first."""

    LIVE = "live"
    FLEX = "flex"
    BATCH = "batch"


@dataclass(frozen=True, slots=True)
class Rates:
    """Prices in USD per million tokens."""

    input: float
    cached: float
    """The price of prompt tokens that are read from the cache."""
    written: float
    """The price of prompt tokens that are written to the cache."""
    output: float

    def cost_usd(self, prompt: float, output: float, *, cached: float = 0, written: float = 0) -> float:
        """Return the cost of these numbers of tokens. `prompt` includes the `cached` and the `written` tokens."""
        plain = prompt - cached - written
        return (plain * self.input + cached * self.cached + written * self.written + output * self.output) / 1e6

    def worst_usd(self, prompt: int, output: int) -> float:
        """Return the cost of these numbers of tokens if every prompt token is billed at its highest price."""
        highest_prompt_price = max(self.input, self.cached, self.written)
        return (prompt * highest_prompt_price + output * self.output) / 1e6

    def times(self, factor: float) -> "Rates":
        """Return these prices multiplied by a factor."""
        if factor == 1:
            return self
        return Rates(self.input * factor, self.cached * factor, self.written * factor, self.output * factor)


@dataclass(frozen=True, slots=True)
class ImplicitCaching:
    """The rules of a provider's implicit cache, which stores the prefixes of the requests that it serves."""

    min_tokens: int
    """A prefix that is shorter than this is never cached."""
    lifetime_seconds: float
    block_tokens: int = 1
    """A prefix is cached in whole blocks of this size."""
    write_factor: float = 1
    """The price of a prefix's token on a miss, as a multiple of the price of a plain token."""
    hit_rate: float = 1
    """The share of requests that hit once the prefix is in the cache."""
    warmups: int = 1
    """How many requests must end before the others can hit. With 0, all requests are sent at once."""
    settle_seconds: float = 0
    """How long it takes after the warm-ups until the prefix can be read."""
    step_tokens: int = 1
    """How many tokens a nested prefix must add to be worth a warm-up of its own."""

    def pays(self, uses: int | None) -> bool:
        """Return whether it saves money to cache a prefix that `uses` requests share. None stands for many."""
        write_surcharge = self.write_factor - 1
        saving_per_use = self.hit_rate * (1 - _CACHE_READ_FACTOR) - (1 - self.hit_rate) * write_surcharge
        if saving_per_use <= 0:
            return False
        return uses is None or (uses - 1) * saving_per_use > write_surcharge


@dataclass(frozen=True, slots=True)
class ExplicitCaching:
    """The rules of explicit caches. One is created by its own call at the live price, and then always hits."""

    min_tokens: int
    storage_usd: float
    """The price of storing a million tokens for an hour."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What one route of one model offers, apart from its prices."""

    caching: ImplicitCaching | None
    confirmed: bool = True
    """The model is known to have this route at its price. An unconfirmed route is used only if the user names it."""
    explicit: ExplicitCaching | None = None
    exclusive: bool = False
    """A model that has this route has no other. An example is an Azure deployment for batches."""


@dataclass(frozen=True, slots=True)
class CostRange:
    """What some part of a job may cost. The costs of several parts can be added."""

    low_usd: float = 0
    """The cost if every reply has one token."""
    expected_usd: float = 0
    """The cost by which routes are compared."""
    high_usd: float = 0
    """The cost if every reply reaches its output limit."""
    no_hits_usd: float = 0
    """The same as `high_usd`, but with no hit in the implicit cache."""
    reserved_usd: float = 0
    """The sum of the worst cases that a budget reserves for the requests."""
    headroom_usd: float = 0
    """The largest single reservation. A budget must have this much to spare until the end."""

    def __add__(self, other: "CostRange") -> "CostRange":
        return CostRange(
            low_usd=self.low_usd + other.low_usd,
            expected_usd=self.expected_usd + other.expected_usd,
            high_usd=self.high_usd + other.high_usd,
            no_hits_usd=self.no_hits_usd + other.no_hits_usd,
            reserved_usd=self.reserved_usd + other.reserved_usd,
            headroom_usd=max(self.headroom_usd, other.headroom_usd),
        )


def explicit_cache_usd(tokens: int, seconds: float, *, input_usd: float, storage_usd: float) -> float:
    """Return the cost of creating an explicit cache and storing it. Both prices are per million tokens."""
    return tokens * (input_usd + storage_usd * seconds / HOUR_SECONDS) / 1e6
