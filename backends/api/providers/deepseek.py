"""`deepseek:`, which is Chat Completions with no batches, a cache that needs two warm-ups, and dearer peak hours."""

from dataclasses import replace
from datetime import datetime

from ....engine.hosted.pricing import ImplicitCaching, Route
from ..documents import Document
from ..errors import ErrorPatterns
from ..model_facts import ModelFacts
from ..provider import Provider
from ..reply_format import ReplyFormat
from .chat_completions import PENALTIES, ChatCompletions, same_names


def is_peak(utc: datetime) -> bool:
    """Return whether this is one of the dearer hours. Chinese public holidays are off-peak, but are not known here."""
    is_weekday = utc.weekday() < 5
    return is_weekday and (1 <= utc.hour < 4 or 6 <= utc.hour < 10)


class DeepSeek(ChatCompletions):
    """Chat Completions with DeepSeek's own switch for reasoning."""

    def with_facts(self, facts: ModelFacts) -> Provider:
        # While it reasons, it accepts these settings and ignores them.
        facts = replace(facts, lacks_while_reasoning=("temperature", "top_p", *PENALTIES))
        return replace(self, facts=facts)

    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        # It has only JSON mode, in which a format has no name or other options.
        return super().schema_fields(ReplyFormat(reply_format.schema_json))

    def reasoning_level(self, word: str) -> dict[str, Document]:
        if word == "none":
            return {"thinking=disabled": {"thinking": {"type": "disabled"}}}
        return {}


DEEPSEEK = DeepSeek(
    name="deepseek",
    default_url="https://api.deepseek.com",
    url_variable="DEEPSEEK_BASE_URL",
    key_variables=("DEEPSEEK_API_KEY",),
    is_known=True,
    first_party=True,
    # It caches a prefix when it sees two requests share it.
    routes={
        Route.LIVE: ImplicitCaching(min_tokens=64, lifetime_seconds=3600, block_tokens=64, warmups=2, settle_seconds=3)
    },
    price_list="deepseek",
    is_peak=is_peak,
    sampling_fields=same_names("temperature", "top_p", "stop", *PENALTIES, "top_logprobs", "tools", "tool_choice"),
    message_fields=same_names("detail", "reasoning_content"),
    has_schemas=False,
    endpoint_paths={},
    max_stops=16,
    reasoning_fields=("thinking",),
    continuation_mark={"prefix": True},  # If that needs its /beta address, its error says so.
    errors=ErrorPatterns(no_credit="insufficient balance", missing="model not exist|supported api model names"),
    rate_limit_headers={},
)
