"""Where a host charges something other than the listed price: for a region, a faster tier, web searches or batches."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .documents import at, count_at, list_at, of_type, text_at


@dataclass(frozen=True)
class Region:
    """Addresses at which a host keeps inference inside one region."""

    url_pattern: str
    price_list: str
    factor: float
    """The multiple of the listed price that is charged there."""
    model_pattern: str = ""
    """Matches the models that cost more there."""
    has_batches: bool = False
    """Whether the host promises that batches stay in the region too."""


_REGIONS = (
    # OpenAI charges it for the models that it has released since March 2026.
    Region(
        r"https://(mtls-)?[a-z]{2}\.api\.openai\.com(/|$)",
        "openai",
        1.1,
        model_pattern=r"gpt-(5\.[4-9]|[6-9]|rosalind|chat-latest)",
        has_batches=True,
    ),
    Region(r"https://[a-z]{2}-api\.together\.(ai|xyz)(/|$)", "together", 1.25),
    Region(r"https://api\.[a-z]{2}\.mistral\.ai(/|$)", "mistral", 1.1),
    Region(r"https://[a-z]{2}\.openrouter\.ai(/|$)", "openrouter", 1),
    Region(r"https://[\w.-]+\.googleapis\.com/.*/locations/(?!global$)", "google", 1.1, model_pattern="claude"),
)
_BATCH_SHARES = {
    r"https://api\.deepinfra\.com(/|$)": 0.8,
    r"https://api\.(moonshot|kimi)\.(ai|cn|com)(/|$)": 0.6,
}
"""The share of the live price that a batch costs, by a pattern for the server's address."""
_US_ONLY_FACTOR = 1.1
"""What Claude costs when it runs only in the United States, as a multiple of its listed price."""
_TIER_PATHS = (
    ("service_tier",),
    ("serviceTier", "type"),
    ("usageMetadata", "trafficType"),
    ("usageMetadata", "serviceTier"),
)
"""Where the hosts name a service tier, in a request or in a response."""
_SEARCH_TOOL = re.compile("web_search|google_?search", re.IGNORECASE)
_ASSUMED_SEARCHES = 10
"""The worst case of a request that sets no limit on its web searches."""
_SEARCH_MODEL = re.compile(r":online$|-search-(preview|api)\b")
_FAST_TIER = re.compile("ultrafast|fast|priority", re.IGNORECASE)


def region_at(url: str) -> Region | None:
    """Return the region that this address keeps inference in, if it does."""
    for region in _REGIONS:
        if re.match(region.url_pattern, url):
            return region
    return None


def batch_share_at(url: str) -> float:
    """Return the share of the live price that a batch costs at a compatible server. An unknown one charges it all."""
    for pattern, share in _BATCH_SHARES.items():
        if re.match(pattern, url):
            return share
    return 1


def fast_tier_in(document: Any) -> str | None:
    """Return the dearer service tier that a request asks for or that a reply was served by, if any."""
    for path in _TIER_PATHS:
        match = _FAST_TIER.search(text_at(document, *path) or "")
        if match:
            return match[0].lower()
    return None


def max_web_searches(fields: Mapping[str, Any], model: str) -> int:
    """Return how many searches to allow for in the worst case of a request with these settings."""
    searches = 0
    for tool in list_at(fields, "tools"):
        if not isinstance(tool, dict):
            continue
        names = [text_at(tool, "type") or "", *tool]  # Gemini names a tool by its key.
        if any(_SEARCH_TOOL.search(name) for name in names):
            searches += count_at(tool, "max_uses") or count_at(fields, "max_tool_calls") or _ASSUMED_SEARCHES
    if always_searches(fields, model):
        searches += 1
    return searches


def always_searches(fields: Mapping[str, Any], model: str) -> bool:
    """Return whether a request with these settings is charged for one search, which its reply does not show."""
    has_plugin = any(at(plugin, "id") == "web" for plugin in list_at(fields, "plugins"))
    return has_plugin or "web_search_options" in fields or _SEARCH_MODEL.search(model) is not None


def web_searches_in(reply_document: Any) -> int:
    """Return how many searches the provider's own tool made for a reply, in the form of Anthropic, OpenAI or Gemini."""
    counted = count_at(reply_document, "usage", "server_tool_use", "web_search_requests") or 0
    calls = of_type(list_at(reply_document, "output"), "web_search_call")
    queries = list_at(reply_document, "candidates", 0, "groundingMetadata", "webSearchQueries")
    return counted + len(calls) + len(queries)


class LocationSurcharge:
    """What a model costs for where it runs, as a multiple of its listed price."""

    def __init__(self, url: str, model: str, price_list: str | None, extra_body: Mapping[str, Any]) -> None:
        self._address_factor = 1.0
        region = region_at(url)
        if region and re.search(region.model_pattern, model):
            self._address_factor = region.factor
        # Claude runs where the request says, or else where the workspace's default says. Only a reply shows that.
        self._has_geography = price_list == "anthropic"
        self._geography = text_at(extra_body, "inference_geo")

    @property
    def factor(self) -> float:
        """The multiple that is expected, by what is known so far."""
        if self._has_geography and self._geography == "us":
            return _US_ONLY_FACTOR
        return self._address_factor

    @property
    def max_factor(self) -> float:
        """The highest multiple that the next request may be charged."""
        if self._has_geography and self._geography is None:
            return _US_ONLY_FACTOR
        return self.factor

    def learn(self, reply_document: Any) -> None:
        """Note where a response says that it was computed."""
        if self._has_geography:
            self._geography = text_at(reply_document, "usage", "inference_geo") or self._geography or "global"
