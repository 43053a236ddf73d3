"""Sizing a request for a provider, and choosing its cache breakpoints: the prefixes that the provider is to cache."""

import hashlib
import sys
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ..backend import require_fit, require_schema
from ..errors import RequestError, UsageError
from ..message import SYSTEM_ROLES, Span
from ..parsing.estimates import estimated_tokens
from ..request import TYPICAL_TOKENS, Request
from .pricing import Caching, Route
from .provider import HostedBackend, HostedCall, Terms

_MOST_MARKS = 4
_SEAM_TOKENS = 16
_ESTIMATE_SLACK = 1.5
_SCHEMA_PREAMBLE_TOKENS = 512
"""A provider reads a schema or tools as prompt, and adds instructions of its own."""
_SEARCH_RESULT_TOKENS = 10_000
"""What one web search finds is billed as prompt."""
_PLAIN_TERMS = Terms()


@dataclass(frozen=True, slots=True)
class Prefix:
    """A prefix of a prompt. Its sizes count from the start of the prompt."""

    id: str
    spans: int
    tokens: int
    most_tokens: int


@dataclass(frozen=True, slots=True)
class Prompt:
    prefixes: tuple[Prefix, ...]
    tokens: int
    most_tokens: int
    terms: Terms = _PLAIN_TERMS


_NOTHING = Prefix("", 0, 0, 0)


class PromptSizer:
    """Measures requests, each prefix once."""

    def __init__(self, backend: HostedBackend) -> None:
        self._backend = backend
        self._extended = lru_cache(maxsize=16_384)(self._extend)
        self.default_settings: Mapping[str, Any] = {}
        self.rows_differ = False
        """Rows have settings of their own, so one that the provider cannot take costs only its row."""

    def measure(self, request: Request) -> Prompt:
        """A request that the provider cannot take is refused."""
        self.require_servable(request)
        *spans, tail = request.spans
        chain = [_NOTHING]
        for span in spans:
            chain.append(self._extended(chain[-1], span))
        tokens, most_tokens = self._backend.size(tail, opening=not spans)
        terms = self._backend.terms(request)
        if terms.batch_obstacle and self._backend.route is Route.BATCH:
            raise RequestError(f"{terms.batch_obstacle} Use another --route.")
        most_tokens += terms.setting_bytes + terms.searches * _SEARCH_RESULT_TOKENS
        for _ in filter(None, (request.json_schema, request.tools)):
            most_tokens += _SCHEMA_PREAMBLE_TOKENS
        tokens += estimated_tokens(request.tools) if request.tools else 0
        prompt = Prompt(tuple(chain[1:]), chain[-1].tokens + tokens, chain[-1].most_tokens + most_tokens, terms)
        require_fit(prompt.tokens, request.max_tokens or 1, self._backend.context_limit)
        return prompt

    def require_servable(self, request: Request) -> None:
        try:
            self._backend.vet(request)
            self._require_settings(request)
            if request.json_schema:
                require_schema(self._backend, request.json_schema)
        except UsageError as error:
            raise (RequestError(str(error)) if self.rows_differ else error) from None

    def _require_settings(self, request: Request) -> None:
        """Refuse to drop a setting that the user gave. Any seed may be a study's, since it also draws its items."""
        defaults = self.default_settings
        for name, reason in self._backend.unsupported(request).items():
            if name not in defaults or (name != "seed" and request.settings[name] != defaults[name]):
                raise UsageError(f"{reason} Leave {name} out, or add --drop-settings to ask without it.")

    def _extend(self, prefix: Prefix, span: Span) -> Prefix:
        size = self._backend.size(span, opening=not prefix.spans)
        name = hashlib.sha256(f"{prefix.id}{[tuple(piece) for piece in span]!a}".encode()).hexdigest()[:32]
        return Prefix(name, prefix.spans + 1, prefix.tokens + size.tokens, prefix.most_tokens + size.most_tokens)


def choose_breakpoints(
    prefixes: tuple[Prefix, ...], caching: Caching | None, uses: Mapping[str, int]
) -> tuple[Prefix, ...]:
    """The prefixes worth caching. One that the plan did not foresee is taken to be shared, as its study says."""
    if caching is None:
        return ()
    breakpoints = [_NOTHING]
    for prefix in prefixes:
        # A breakpoint below the provider's minimum is free, so one near it gets the benefit of the doubt.
        long_enough = min(prefix.most_tokens, prefix.tokens * _ESTIMATE_SLACK) >= caching.min_tokens
        adds_enough = prefix.tokens - breakpoints[-1].tokens >= caching.step_tokens
        if long_enough and adds_enough and caching.pays(uses.get(prefix.id)):
            breakpoints.append(prefix)
    # The first is the most widely shared, and a conversation reads and writes at the last two.
    return (*breakpoints[1:2], *breakpoints[2:][1 - _MOST_MARKS :])


def detachable(request: Request, prompt: Prompt) -> tuple[Prefix, ...]:
    """The prefixes that an explicit cache could hold: each has all the system text, and leaves some other text."""
    if request.tools or any(message.extras_json for message in request.messages):
        return ()
    role, first, last = "", 0, 0
    for number, span in enumerate(request.spans):
        for piece in span:
            role = piece.role or role
            if role in SYSTEM_ROLES and (piece.text or piece.role):
                first = number
            elif piece.text and not piece.text.isspace():
                last = number
    return prompt.prefixes[first:last]


def longest_among(prefixes: tuple[Prefix, ...], ids: Container[str]) -> Prefix | None:
    return next((prefix for prefix in reversed(prefixes) if prefix.id in ids), None)


def shape_of(request: Request, prompt: Prompt) -> str:
    """Requests of one shape have the same fields, so a provider that takes one of them should take the others."""
    words = {*request.settings, *(message.role for message in request.messages), f"ends:{request.messages[-1].role}"}
    words -= {"sample", "unsent"}
    words.update(name for message in request.messages for name in message.extras)
    if request.endpoint:
        words.add(request.endpoint)
    if request.max_tokens == 1:
        words.add("one-token")
    if prompt.prefixes:
        words.add("prefix")
    return sys.intern(" ".join(sorted(words)))


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A request that is ready to go by some route, less its text."""

    key: str
    prompt: Prompt
    breakpoints: tuple[Prefix, ...]
    max_tokens: int
    open_ended: bool = False
    """The request sets no limit, so `max_tokens` is a ceiling, which a small budget may lower."""
    lowered: bool = False
    """A budget has lowered the ceiling. A reply cut short by it is not kept, since a higher budget would let it end."""
    shape: str = ""
    explicit: Prefix | None = None
    """The prefix that is to come from an explicit cache. There are then no breakpoints."""
    endpoint: str | None = None
    """The one that serves it in a batch."""

    @property
    def least(self) -> "Outgoing":
        """This request with the lowest ceiling that it may be sent with."""
        return replace(self, max_tokens=min(self.max_tokens, TYPICAL_TOKENS)) if self.open_ended else self

    def within(self, room_usd: float, worst_usd: Callable[["Outgoing"], float]) -> "Outgoing":
        """This request with the highest ceiling whose worst case fits, or else the least."""
        least, least_usd, most_usd = self.least, worst_usd(self.least), worst_usd(self)
        if most_usd <= room_usd or most_usd == least_usd:
            return self
        share = max(0, room_usd - least_usd) / (most_usd - least_usd)
        max_tokens = least.max_tokens + int(share * (self.max_tokens - least.max_tokens))
        return replace(self, max_tokens=max_tokens, lowered=True)

    def worst_usd(self, backend: HostedBackend, route: Route, counted_tokens: Callable[[str], float]) -> float:
        """The provider's count of any whole prompt with some prefix bounds that prefix far better than its bytes."""
        most = self.prompt.most_tokens
        most = int(min([most, *(most - m.most_tokens + counted_tokens(m.id) + _SEAM_TOKENS for m in self.breakpoints)]))
        rates = backend.top_rates(route, most)
        if rates is None:
            return 0
        terms = self.prompt.terms
        output_tokens = max(self.max_tokens, backend.least_output_tokens)
        if route is Route.LIVE:
            rates = rates.times(terms.live_price_factor)
        if route is Route.BATCH:  # Live calls start slowly instead, which a batch cannot.
            output_tokens = max(output_tokens, terms.uncapped_tokens)
        return rates.worst_usd(most, output_tokens) + terms.search_fees_usd

    @property
    def batch_kind(self) -> tuple[str, str]:
        """The requests of a batch all have the same."""
        return self.endpoint or "", self.prompt.terms.batch_group

    def call(self, request: Request, route: Route, cache: str | None = None) -> HostedCall:
        """`cache` names the explicit cache of its prefix."""
        breakpoints = (self.explicit,) if cache and self.explicit else self.breakpoints
        first, last = (breakpoints[0], breakpoints[-1]) if breakpoints else (_NOTHING, _NOTHING)
        return HostedCall(
            request.with_max_tokens(self.max_tokens),
            self.key,
            tokens=[],
            open_ended=self.open_ended,
            route=route,
            breakpoints=tuple(prefix.spans for prefix in breakpoints),
            group=first.id,
            prompt_tokens=self.prompt.tokens,
            breakpoint_tokens=last.tokens,
            cache=cache,
        )
