"""The models on offer, with prices in USD per million tokens."""

import math
from dataclasses import dataclass, replace

from .caches import HOUR, Blocks, Breakpoints, Units


@dataclass(frozen=True)
class Prices:
    """A model's prices on one route. A write price of 0 means that the model does not charge for such writes."""

    input: float
    read: float
    output: float
    write: float = 0
    write_hour: float = 0  # For a cache entry that lasts an hour.

    def times(self, factor):
        return Prices(*(price * factor for price in vars(self).values()))

    def write_price(self, lifetime_seconds):
        if lifetime_seconds == HOUR:
            return self.write_hour
        return self.write

    def usd(self, prompt_tokens, cache_use, output_tokens):
        """Return the cost of one request."""
        plain = cache_use.plain_tokens(prompt_tokens) * self.input
        reads = cache_use.cached_tokens * self.read
        writes = sum(tokens * self.write_price(seconds) for seconds, tokens in cache_use.written_by_lifetime.items())
        output = output_tokens * self.output
        return (plain + reads + writes + output) / 1e6


@dataclass(frozen=True)
class Model:
    """A model as one provider sells it."""

    name: str
    provider: str
    cache: Blocks | Breakpoints | Units | None
    routes: dict  # The `Prices` of each route that it has: "live", "flex" or "batch".
    caches_in_batches: bool = True
    halves_off_peak: bool = False
    least_tokens: int = 1  # The lowest output limit that it takes.
    # Its lowest setting for reasoning, where that is not the provider's usual one. "always" cannot be turned off.
    min_thinking: str | None = None
    family: str = ""  # The maker's name for it, where a reseller has another.
    takes_temperature: bool = True
    explicit_tokens: int | None = None  # The fewest that an explicit cache may hold. None if it has no such caches.
    storage_usd: float = 1.0  # For a million tokens in an explicit cache, per hour.
    responses_only: bool = False

    @property
    def maker_name(self):
        return self.family or self.name

    @property
    def always_reasons(self):
        return self.min_thinking == "always"

    def is_a(self, *models):
        """Return whether this is one of the models, whoever sells it."""
        return any(self.maker_name == model.name for model in models)

    def at(self, provider, name, *routes, **changes):
        """Return the model as another provider sells it, on these routes and at the same prices."""
        prices = {route: self.routes[route] for route in routes}
        resold = replace(self, provider=provider, name=name, family=self.name, routes=prices)
        return replace(resold, **changes)

    def policy(self, route):
        """Return the caching policy on a route, or None if nothing is cached there."""
        if route == "batch" and not self.caches_in_batches:
            return None
        return self.cache

    def warm_hit_rate(self, rules):
        """Return the chance that a batch reads what an earlier batch cached."""
        if self.provider == "mistral" and not rules.mistral_stays_warm:
            return rules.cold_hit_rate
        return rules.warm_hit_rate

    def prices(self, route, now):
        """Return the prices on a route at a time in UTC."""
        is_weekday = now.weekday() < 5
        is_peak = is_weekday and (1 <= now.hour < 4 or 6 <= now.hour < 10)
        if self.halves_off_peak and not is_peak:
            return self.routes[route].times(0.5)
        return self.routes[route]


def at_openrouter(model, name):
    """Return the model as OpenRouter sells it.

    The host behind OpenRouter may charge other than the listed price, so only the stated cost is the bill.
    """
    routes = {route: model.routes[route].times(1.02) for route in ("live", "batch")}
    return model.at("openrouter", name, routes=routes)


MINI = Model(
    "gpt-4o-mini",
    "openai",
    Blocks(block_tokens=128, minimum_tokens=1024, seconds=300),
    {"live": Prices(0.15, 0.075, 0.60), "batch": Prices(0.075, 0.075, 0.30)},
    caches_in_batches=False,
)
LUNA = Model(
    "gpt-6-luna",
    "openai",
    Breakpoints(minimum_tokens=1024, lookback=0),
    {"live": Prices(0.10, 0.01, 0.50, 0.125)} | dict.fromkeys(["flex", "batch"], Prices(0.05, 0.005, 0.25, 0.0625)),
    least_tokens=16,  # Source: recorded calls in github.com/TAIPANBOX/typryx
)
EMBEDDER = Model(
    "text-embedding-3-small", "openai", None, {"live": Prices(0.02, 0.02, 0), "batch": Prices(0.01, 0.01, 0)}
)
PLAIN = Model(
    "plain-model",
    "openai",
    Blocks(block_tokens=16, minimum_tokens=16, seconds=math.inf),
    {"live": Prices(1.0, 0.1, 2.0), "batch": Prices(0.5, 0.05, 1.0)},
)
FLASH = Model(
    "deepseek-flash",
    "deepseek",
    Units(seconds=12 * HOUR),
    {"live": Prices(0.30, 0.006, 1.20)},
    halves_off_peak=True,
)
HAIKU = Model(
    "claude-haiku-5-5",
    "anthropic",
    Breakpoints(minimum_tokens=512, lookback=19),
    {"live": Prices(0.10, 0.01, 0.50, 0.125, 0.20), "batch": Prices(0.05, 0.005, 0.25, 0.0625, 0.10)},
    takes_temperature=False,
)
LITE = Model(
    "gemini-3.1-flash-lite",
    "gemini",
    Blocks(block_tokens=128, minimum_tokens=4096, seconds=300),
    {"live": Prices(0.25, 0.025, 1.50)} | dict.fromkeys(["flex", "batch"], Prices(0.125, 0.0125, 0.75)),
    explicit_tokens=1024,  # Source: github.com/BerriAI/litellm/issues/17696
)
SONNET = Model(
    "claude-sonnet-5-5",
    "anthropic",
    Breakpoints(minimum_tokens=512, lookback=19),
    {"live": Prices(2.0, 0.2, 10.0, 2.5, 4.0), "batch": Prices(1.0, 0.1, 5.0, 1.25, 2.0)},
    min_thinking="between_tools",  # Source: pydantic-ai, profiles/anthropic.py
    takes_temperature=False,
)
OPUS = Model(
    "claude-opus-5-5",
    "anthropic",
    Breakpoints(minimum_tokens=512, lookback=19),
    {"live": Prices(4.0, 0.2, 20.0, 5.0, 8.0), "batch": Prices(2.0, 0.1, 10.0, 2.5, 4.0)},
    min_thinking="always",  # Source: pydantic-ai, profiles/anthropic.py
    takes_temperature=False,
)
THINKING_FLASH = Model(
    "gemini-3.7-flash",
    "gemini",
    Blocks(block_tokens=128, minimum_tokens=4096, seconds=300),
    {"live": Prices(0.75, 0.075, 3.75)} | dict.fromkeys(["flex", "batch"], Prices(0.375, 0.0375, 1.875)),
    min_thinking="always",  # Source of this and the next: pydantic-ai, profiles/google.py
    takes_temperature=False,
)
OLD_HAIKU = Model(
    "claude-haiku-4-5",
    "anthropic",
    Breakpoints(minimum_tokens=4096, lookback=19),  # Source: Anthropic's guide to prompt caching
    {"live": Prices(1.0, 0.1, 5.0, 1.25, 2.0), "batch": Prices(0.5, 0.05, 2.5, 0.625, 1.0)},
)
DEAR_FLASH = Model(
    "gemini-3.5-flash",
    "gemini",
    Blocks(block_tokens=128, minimum_tokens=4096, seconds=300),
    # Source of the flex and batch prices: LiteLLM's model_prices_and_context_window.json
    {"live": Prices(1.5, 0.15, 9.0)} | dict.fromkeys(["flex", "batch"], Prices(0.75, 0.075, 4.5)),
    takes_temperature=False,
)
PRO = Model(
    "gpt-5.5-pro",
    "openai",
    None,
    {"live": Prices(30, 30, 180)} | dict.fromkeys(["flex", "batch"], Prices(15, 15, 90)),
    least_tokens=16,
    min_thinking="always",
    responses_only=True,  # Source: LiteLLM's model_prices_and_context_window.json
)
SMALL = Model(
    "mistral-small-latest",
    "mistral",
    Blocks(block_tokens=64, minimum_tokens=64, seconds=300),  # Source: Mistral's guide to prompt caching
    {"live": Prices(0.15, 0.015, 0.6), "batch": Prices(0.075, 0.0075, 0.3)},
)
MISTRAL_EMBEDDER = Model(
    "mistral-embed", "mistral", None, {"live": Prices(0.1, 0.1, 0), "batch": Prices(0.05, 0.05, 0)}
)
LLAMA = Model(
    "llama-3.3-70b-versatile", "groq", None, {"live": Prices(0.59, 0.59, 0.79), "batch": Prices(0.295, 0.295, 0.395)}
)
OSS = Model(
    "openai/gpt-oss-120b",
    "groq",
    Blocks(block_tokens=128, minimum_tokens=1024, seconds=2 * HOUR),  # Source: console.groq.com/docs/prompt-caching
    {"live": Prices(0.33, 0.17, 0.71), "batch": Prices(0.165, 0.165, 0.355)},
    caches_in_batches=False,
    min_thinking="always",
)
TURBO = Model(
    "meta-llama/Llama-3.3-70B-Instruct-Turbo",
    "together",
    None,
    {"live": Prices(0.88, 0.88, 0.88), "batch": Prices(0.44, 0.44, 0.44)},
)
GROK = Model(
    "grok-4.3",
    "xai",
    Blocks(block_tokens=128, minimum_tokens=128, seconds=300),
    {"live": Prices(1.25, 0.2, 2.5), "batch": Prices(1.0, 0.16, 2.0)},
)
PROFILE = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1b2c3d4e5f6"
_RESOLD = [
    HAIKU.at("bedrock", PROFILE, "live"),
    LITE.at("gemini", "gemini-2.5-flash-lite", "live"),
    LUNA.at("azure", "gpt-6-luna", "live"),
    LUNA.at("azure", "prod", "live"),
    LUNA.at("azure", "gpt-4o-mini", "live"),  # A deployment keeps its name when its model is changed.
    LUNA.at("azure", "gpt-6-luna-batch", "batch"),
    at_openrouter(HAIKU, "anthropic/claude-haiku-5.5"),
    at_openrouter(LUNA, "openai/gpt-6-luna"),
    OSS.at("openrouter", "acme/thinker", "live"),
    OSS.at("groq", "acme/thinker", "live"),
    LLAMA.at("openrouter", "acme/plain", "live"),
    LLAMA.at("groq", "acme/plain", "live"),
    HAIKU.at("bedrock", "global.anthropic.claude-haiku-5-5", "live"),
    OLD_HAIKU.at("bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0", "live"),
    Model("us.meta.llama3-3-70b-instruct-v1:0", "bedrock", None, {"live": Prices(0.72, 0.72, 0.72)}),
    LITE.at("vertex", LITE.name, "live", "flex", explicit_tokens=4096),
    HAIKU.at("vertex", HAIKU.name, "live"),
    PRO.at("openai", "gpt-7-unheard-of", "live", "batch"),
]
_OWN = (MINI, LUNA, PRO, PLAIN, FLASH, HAIKU, OLD_HAIKU, SONNET, OPUS, LITE, DEAR_FLASH, THINKING_FLASH)
MODELS = {
    f"{model.provider}:{model.name}": model
    for model in (*_OWN, EMBEDDER, SMALL, MISTRAL_EMBEDDER, LLAMA, OSS, TURBO, GROK, *_RESOLD)
}
