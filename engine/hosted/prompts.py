"""Measures a request's prompt and its prefixes, and checks that the provider can take the request."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..calls import require_chosen_tool, require_fit, require_schema
from ..errors import RequestError, UsageError
from ..message import Span
from ..parsing.estimates import estimated_tokens
from ..request import Request
from .pricing import Route
from .protocol import HostedBackend, RequestTerms

_PREAMBLE_TOKENS = 512
"""A bound on the instructions that a provider adds to the prompt for a schema, and again for tools."""
_SEARCH_RESULT_TOKENS = 10_000
"""A bound on the results of one web search, which are billed as prompt."""
_PLAIN_TERMS = RequestTerms()


@dataclass(frozen=True, slots=True)
class Prefix:
    """The start of a prompt, up to the end of one of its spans. Other requests may share it."""

    id: str
    """A hash of its text."""
    spans: int
    tokens: int
    token_bound: int
    """A number that the provider's own count never exceeds."""


EMPTY_PREFIX = Prefix(id="", spans=0, tokens=0, token_bound=0)


@dataclass(frozen=True, slots=True)
class Prompt:
    """The measurements of a whole prompt."""

    prefixes: tuple[Prefix, ...]
    """Its nested prefixes, shortest first."""
    tokens: int
    token_bound: int
    """A number that the billed prompt tokens never exceed. It includes settings, tools and search results."""
    terms: RequestTerms = _PLAIN_TERMS


class PromptSizer:
    """Measures the requests of one model. A prefix that recurs is measured only once."""

    def __init__(self, backend: HostedBackend) -> None:
        self._backend = backend
        self._extend_cached = lru_cache(maxsize=16_384)(self._extend)
        self.default_settings: Mapping[str, Any] = {}
        """The study's own settings. These may be dropped if the provider lacks them, since the user gave none."""
        self.rows_differ = False
        """Whether rows have their own settings. If so, a setting that cannot be sent costs only its row."""

    def measure(self, request: Request) -> Prompt:
        """Return the size of a request's prompt and of each of its prefixes.

        Raises:
            RequestError: This request cannot be sent, or does not fit the context.
            UsageError: It cannot be sent, because of a setting that all rows share.
        """
        self.require_servable(request)

        *shared_spans, last_span = request.spans
        prefixes = []
        longest = EMPTY_PREFIX
        for span in shared_spans:
            longest = self._extend_cached(longest, span)
            prefixes.append(longest)
        last_size = self._backend.size(last_span, opening=not shared_spans)

        terms = self._backend.terms(request)
        if terms.batch_obstacle and self._backend.route is Route.BATCH:
            raise RequestError(f"{terms.batch_obstacle} Use another --route.")

        tokens = longest.tokens + last_size.tokens
        token_bound = longest.token_bound + last_size.token_bound
        token_bound += terms.setting_bytes + terms.searches * _SEARCH_RESULT_TOKENS
        if request.json_schema:
            token_bound += _PREAMBLE_TOKENS
        if request.tools:
            token_bound += _PREAMBLE_TOKENS
            tokens += estimated_tokens(request.tools)

        require_fit(tokens, request.max_tokens or 1, self._backend.context_limit)
        return Prompt(tuple(prefixes), tokens, token_bound, terms)

    def require_servable(self, request: Request) -> None:
        """Check that the provider can take the request with all the settings that the user gave."""
        require_chosen_tool(request)
        try:
            self._backend.vet(request)
            self._require_settings(request)
            if request.json_schema:
                require_schema(self._backend, request.json_schema)
        except UsageError as error:
            if self.rows_differ:
                raise RequestError(str(error)) from None
            raise

    def _require_settings(self, request: Request) -> None:
        for name, reason in self._backend.unsupported(request).items():
            if not self._is_study_default(request, name):
                raise UsageError(f"{reason} Leave {name} out, or add --drop-settings to ask without it.")

    def _is_study_default(self, request: Request, name: str) -> bool:
        """Return whether a setting came from the study. Any seed counts as its own, since that also draws its items."""
        if name not in self.default_settings:
            return False
        return name == "seed" or request.settings[name] == self.default_settings[name]

    def _extend(self, prefix: Prefix, span: Span) -> Prefix:
        """Return the prefix that consists of this one and one more span."""
        size = self._backend.size(span, opening=prefix.spans == 0)
        pieces = [tuple(piece) for piece in span]
        text_hash = hashlib.sha256(f"{prefix.id}{pieces!a}".encode()).hexdigest()
        return Prefix(
            id=text_hash[:32],
            spans=prefix.spans + 1,
            tokens=prefix.tokens + size.tokens,
            token_bound=prefix.token_bound + size.token_bound,
        )


def shape_of(request: Request, prompt: Prompt) -> str:
    """Return a request's shape: a text that lists the fields and roles that it uses, but not their values.

    A provider that accepts one request of a shape should accept the others.
    """
    words = set(request.settings) - {"sample", "unsent"}
    for message in request.messages:
        words.add(message.role)
        words.update(message.extras)
    words.add(f"ends:{request.messages[-1].role}")

    if request.endpoint:
        words.add(request.endpoint)
    if request.max_tokens == 1:
        words.add("one-token")
    if prompt.prefixes:
        words.add("prefix")
    return sys.intern(" ".join(sorted(words)))
