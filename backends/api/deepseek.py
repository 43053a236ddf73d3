"""DeepSeek: OpenAI's protocol with no batches, a cache that needs two warm-ups, and dearer peak hours."""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial

from ...engine.hosted.pricing import Caching, Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import Request
from ...engine.schemas import ANY_OBJECT
from .backend import ApiBackend
from .dialect import Dialect
from .documents import Document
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
    most_stops = 16

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.price_list, self.is_peak = "deepseek", is_peak
        # It stores a prefix when it sees two requests share it.
        caching = Caching(min_tokens=64, lifetime_seconds=3600, block_tokens=64, warmups=2, settle_seconds=3)
        self.routes = {Route.LIVE: caching}
        self.no_reasoning, self.least_reasoning = {"thinking=disabled": {"thinking": {"type": "disabled"}}}, {}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """While it thinks, it accepts sampling settings and ignores them."""
        return {name: name for name in (["stop"] if reasons else ["temperature", "top_p", "stop"])}

    def schema_fields(self, schema: str) -> Document:
        """It can promise JSON, but no shape."""
        return super().schema_fields(schema) if schema == ANY_OBJECT else Dialect.schema_fields(self, schema)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """It continues a message that is marked as a prefix, and says so if that needs its /beta address."""
        body = {name: value for name, value in super().body(call, dropped).items() if name not in self._continuing}
        if body["messages"][-1]["role"] == "assistant":
            body["messages"][-1]["prefix"] = True
        return body


backend = partial(ApiBackend, DeepSeek)
