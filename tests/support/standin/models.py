"""The models on offer, with prices in USD per million tokens."""

import math
from dataclasses import astuple, dataclass

from .caches import HOUR, Blocks, Breakpoints, Units


@dataclass(frozen=True)
class Prices:
    input: float
    read: float
    output: float
    write: float = 0
    write_hour: float = 0

    def usd(self, prompt_tokens, use, output_tokens):
        fresh_tokens = prompt_tokens - use.cached_tokens - use.written.total()
        writes = sum(tokens * (self.write_hour if life == HOUR else self.write) for life, tokens in use.written.items())
        return (fresh_tokens * self.input + use.cached_tokens * self.read + writes + output_tokens * self.output) / 1e6


@dataclass(frozen=True)
class Model:
    name: str
    provider: str
    cache: Blocks | Breakpoints | Units
    routes: dict
    caches_in_batches: bool = True
    halves_off_peak: bool = False
    least_tokens: int = 1  # The lowest output limit that it takes.
    least_thinking: str | None = None  # Where it is not the provider's usual one. "always" cannot be turned off.

    def policy(self, route):
        return self.cache if route != "batch" or self.caches_in_batches else None

    def prices(self, route, now):
        listed = self.routes[route]
        is_peak = now.weekday() < 5 and (1 <= now.hour < 4 or 6 <= now.hour < 10)
        return Prices(*(price / 2 for price in astuple(listed))) if self.halves_off_peak and not is_peak else listed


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
    least_tokens=16,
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
)
LITE = Model(
    "gemini-3.1-flash-lite",
    "gemini",
    Blocks(block_tokens=128, minimum_tokens=4096, seconds=300),
    {"live": Prices(0.25, 0.025, 1.50)} | dict.fromkeys(["flex", "batch"], Prices(0.125, 0.0125, 0.75)),
)
SONNET = Model(
    "claude-sonnet-5-5",
    "anthropic",
    Breakpoints(minimum_tokens=512, lookback=19),
    {"live": Prices(2.0, 0.2, 10.0, 2.5, 4.0), "batch": Prices(1.0, 0.1, 5.0, 1.25, 2.0)},
    least_thinking="between_tools",
)
OPUS = Model(
    "claude-opus-5-5",
    "anthropic",
    Breakpoints(minimum_tokens=512, lookback=19),
    {"live": Prices(4.0, 0.2, 20.0, 5.0, 8.0), "batch": Prices(2.0, 0.1, 10.0, 2.5, 4.0)},
    least_thinking="always",
)
THINKING_FLASH = Model(
    "gemini-3.7-flash",
    "gemini",
    Blocks(block_tokens=128, minimum_tokens=4096, seconds=300),
    {"live": Prices(0.75, 0.075, 3.75)} | dict.fromkeys(["flex", "batch"], Prices(0.375, 0.0375, 1.875)),
    least_thinking="always",
)
MODELS = {model.name: model for model in (MINI, LUNA, PLAIN, FLASH, HAIKU, SONNET, OPUS, LITE, THINKING_FLASH)}
