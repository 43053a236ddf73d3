"""`groq:`, which is OpenAI's API with a smaller batch file, and limits on requests by the day."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import ImplicitCaching, Route
from ..listings import by_cursor, paged
from ..rate_limits import header_names_like
from ..strict_schemas import for_openai
from .chat_completions import ERRORS, TOOL_SETTINGS, ChatCompletions, same_names
from .openai_batches import FileBatches, OpenAIBatches


class GroqBatches(OpenAIBatches):
    """OpenAI's batches, with listings of Groq's own."""

    max_bytes = 99_000_000

    def _listed_batches(self, batch: Batch) -> AsyncIterator[Any]:
        return paged(self._http, "/batches", "data", by_cursor("cursor", "paging", "next_cursor"))

    def _listed_files(self, batch: Batch) -> AsyncIterator[Any]:
        return FileBatches._listed_files(self, batch)


GROQ = ChatCompletions(
    name="groq",
    default_url="https://api.groq.com/openai/v1",
    url_variable="GROQ_BASE_URL",
    key_variables=("GROQ_API_KEY",),
    api_path="/openai/v1",
    is_known=True,
    # Its flex tier has higher limits but the live price. It caches from 128 to 1,024 tokens up, by the model.
    routes={Route.LIVE: ImplicitCaching(min_tokens=1024, lifetime_seconds=7200, block_tokens=128), Route.BATCH: None},
    batches=GroqBatches,
    price_list="groq",
    unlisted_routes={Route.BATCH: r"llama-(3\.1-8b|3\.3-70b|4)"},
    limit_fields=("max_completion_tokens",),
    has_logprobs=False,
    sampling_fields=same_names("temperature", "top_p", "stop", "seed", *TOOL_SETTINGS, "reasoning_effort"),
    host_fields=same_names("user"),
    schema_conversion=for_openai,  # Its strict mode has the same rules.
    endpoint_paths={},
    errors=replace(ERRORS, no_credit=rf"{ERRORS.no_credit}|blocked_api_access|per day \((TPD|RPD)\)"),
    rate_limit_headers=header_names_like("x-ratelimit-{figure}-{meter}", "tokens"),  # Those on requests are by the day.
)
