"""`deepseek:`, which is Chat Completions with no batches, a cache that needs two warm-ups, and dearer peak hours."""

from dataclasses import replace
from datetime import datetime

from ....engine.hosted.pricing import Caching, Route
from ..documents import Document
from ..errors import ErrorPatterns
from ..model_facts import ModelFacts
from ..provider import Provider
from ..reply_format import ReplyFormat
from .chat_completions import PENALTIES, ChatCompletions, same_names


def is_peak(utc: datetime) -> bool:
    """Chinese public holidays are off-peak too, but are not known here."""
    return utc.weekday() < 5 and (1 <= utc.hour < 4 or 6 <= utc.hour < 10)


class DeepSeek(ChatCompletions):
    def with_facts(self, facts: ModelFacts) -> Provider:
        """While it thinks, it accepts sampling settings and ignores them."""
        return replace(self, facts=replace(facts, lacks_while_reasoning=("temperature", "top_p", *PENALTIES)))

    def schema_fields(self, form: ReplyFormat) -> Document:
        """It has only JSON mode, in which a format has no name."""
        return super().schema_fields(ReplyFormat(form.schema_json))

    def reasoning_level(self, word: str) -> dict[str, Document]:
        return {"thinking=disabled": {"thinking": {"type": "disabled"}}} if word == "none" else {}


DEEPSEEK = DeepSeek(
    name="deepseek",
    default_url="https://api.deepseek.com",
    url_variable="DEEPSEEK_BASE_URL",
    key_variables=("DEEPSEEK_API_KEY",),
    is_known=True,
    first_party=True,
    # It caches a prefix when it sees two requests share it.
    routes={Route.LIVE: Caching(min_tokens=64, lifetime_seconds=3600, block_tokens=64, warmups=2, settle_seconds=3)},
    price_list="deepseek",
    is_peak=is_peak,
    sampling_fields=same_names("temperature", "top_p", "stop", *PENALTIES, "top_logprobs", "tools", "tool_choice"),
    message_fields=same_names("detail", "reasoning_content"),
    has_schemas=False,
    endpoint_paths={},
    most_stops=16,
    reasoning_fields=("thinking",),
    continuation_mark={"prefix": True},  # It says so if that needs its /beta address.
    errors=ErrorPatterns(no_credit="insufficient balance", missing="model not exist|supported api model names"),
    rate_limit_headers={},
)
