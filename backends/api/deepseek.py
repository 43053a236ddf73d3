"""DeepSeek: OpenAI's protocol with no batches, a cache that needs two warm-ups, and dearer peak hours."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

from ...engine.hosted.terms import Caching, Route
from ...engine.request import Request
from ...engine.schemas import ANY_OBJECT
from .backend import ApiBackend
from .dialect import Dialect
from .documents import Document, count_at
from .errors import Diagnosis
from .openai import Compatible


def is_peak(utc: datetime) -> bool:
    """Chinese public holidays are off-peak too, but are not known here."""
    return utc.weekday() < 5 and (1 <= utc.hour < 4 or 6 <= utc.hour < 10)


class DeepSeek(Compatible):
    name = "deepseek"
    default_url = "https://api.deepseek.com"
    url_variable = "DEEPSEEK_BASE_URL"
    key_variables = ("DEEPSEEK_API_KEY",)
    diagnosis = Diagnosis(no_credit="insufficient balance", missing="model not exist|supported api model names")
    limit_header = None
    batches = None

    first_party = True
    reasoning_field = "thinking"

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.price_list, self.is_peak = "deepseek", is_peak
        # It stores a prefix when it sees two requests share it.
        caching = Caching(min_tokens=64, lifetime_seconds=3600, block_tokens=64, warmups=2, settle_seconds=3)
        self.routes = {Route.LIVE: caching}
        self.least_reasoning = {"thinking=disabled": {"type": "disabled"}}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """While it thinks, it accepts sampling settings and ignores them."""
        return {name: name for name in (["stop"] if reasons else ["temperature", "top_p", "stop"])}

    def schema_fields(self, schema: str) -> Document:
        """It can promise JSON, but no shape."""
        return super().schema_fields(schema) if schema == ANY_OBJECT else Dialect.schema_fields(self, schema)

    def _cached_tokens(self, usage: Any) -> int | None:
        return count_at(usage, "prompt_cache_hit_tokens")


backend = partial(ApiBackend, DeepSeek)
