"""Chooses the prefixes that a provider is asked to cache, and forecasts how many tokens will hit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...request import Request
from ..pricing import CostRange, ImplicitCaching
from ..prompts import Prefix, Prompt

_MAX_BREAKPOINTS = 4
_ESTIMATE_SLACK = 1.5
"""The factor by which the provider's count of a prefix may exceed our estimate."""


@dataclass(frozen=True)
class PrefixDemand:
    """How a job's requests share their prefixes."""

    uses: Mapping[str, int]
    """How many requests have each prefix, by its id."""
    nameable: Mapping[tuple[Prefix, ...], int]
    """How many requests have each result of `CacheStrategy.nameable_prefixes`."""
    is_conversational: bool
    """Some prefixes hold earlier replies, for which a plan has only placeholders."""


@dataclass(frozen=True)
class CacheForecast:
    """How the prompt tokens of some requests should be billed."""

    cached_tokens: float = 0
    written_tokens: float = 0
    """The tokens that are billed at the higher price for writing to the cache."""
    guaranteed_tokens: float = 0
    """Those of the cached tokens whose hits are certain."""
    written_tokens_if_no_hits: float = 0


@dataclass(frozen=True)
class CachePlan:
    """How a job uses the provider's implicit cache on one route."""

    rules: ImplicitCaching | None
    """The cache's rules, or None if nothing is cached on this route."""
    uses: Mapping[str, int]
    """How many requests have each prefix. A prefix that is not listed is taken to be shared, as its study says."""

    @property
    def own_cost(self) -> CostRange:
        """What the caching costs apart from the requests."""
        return CostRange()

    @property
    def assumptions(self) -> Sequence[str]:
        """Sentences for the user about that cost."""
        return ()

    def named_prefix(self, request: Request, prompt: Prompt) -> Prefix | None:
        """Return the prefix that this request names instead of sending it, if there is one."""
        return None

    def breakpoints(self, prefixes: tuple[Prefix, ...]) -> tuple[Prefix, ...]:
        """Return those of a prompt's prefixes that are worth caching, shortest first."""
        if self.rules is None:
            return ()

        chosen = []
        covered_tokens = 0
        for prefix in prefixes:
            # A breakpoint below the provider's minimum is free, so a prefix that may just reach it gets one.
            possible_tokens = min(prefix.token_bound, prefix.tokens * _ESTIMATE_SLACK)
            is_long_enough = possible_tokens >= self.rules.min_tokens
            adds_enough = prefix.tokens - covered_tokens >= self.rules.step_tokens
            if is_long_enough and adds_enough and self.rules.pays(self.uses.get(prefix.id)):
                chosen.append(prefix)
                covered_tokens = prefix.tokens

        # The first is the most widely shared, and a conversation reads and writes at the last two.
        while len(chosen) > _MAX_BREAKPOINTS:
            del chosen[1]
        return tuple(chosen)

    def forecast(
        self, prefixes: tuple[Prefix, ...], nameable: tuple[Prefix, ...], requests: int, earlier_uses: Counter[str]
    ) -> CacheForecast:
        """Forecast the cache's hits and writes for some requests that have the same prefixes.

        Args:
            prefixes: The prefixes of each request.
            nameable: Those of them that the strategy could store under a name.
            requests: How many requests there are.
            earlier_uses: How many requests have used each prefix before these. It is updated to include these.
        """
        rules = self.rules
        if rules is None:
            return CacheForecast()

        cached_tokens = 0.0
        covered_tokens = 0
        for prefix in self.breakpoints(prefixes):
            if prefix.tokens < rules.min_tokens:
                continue
            warmups_left = max(0, max(1, rules.warmups) - earlier_uses[prefix.id])
            warm_requests = max(0, requests - warmups_left)
            whole_block_tokens = prefix.tokens - prefix.tokens % rules.block_tokens
            cached_tokens += (whole_block_tokens - covered_tokens) * warm_requests * rules.hit_rate
            covered_tokens = whole_block_tokens
            earlier_uses[prefix.id] += requests

        if rules.write_factor <= 1:
            return CacheForecast(cached_tokens)
        cacheable_tokens = covered_tokens * requests
        return CacheForecast(
            cached_tokens, written_tokens=cacheable_tokens - cached_tokens, written_tokens_if_no_hits=cacheable_tokens
        )
