"""`mistral:`, which is Chat Completions with a few names of its own, and batch jobs."""

import time
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from itertools import count
from typing import Any, BinaryIO

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import ImplicitCaching, Route
from ....engine.hosted.protocol import BatchState, HostedCall
from ....engine.request import Request
from ..batches import filename
from ..documents import Document, at, count_at, time_at
from ..listings import id_at, paged
from ..tools import NO_PARAMETERS
from .caching import PROMPT_CACHE, unwarmed
from .chat_completions import ERRORS, PENALTIES, TOOL_SETTINGS, ChatCompletions, same_names
from .openai_batches import FileBatches

_CACHING = ImplicitCaching(min_tokens=64, lifetime_seconds=300, block_tokens=64)
_ENDED_STATUSES = ("SUCCESS", "FAILED", "TIMEOUT_EXCEEDED", "CANCELLED")
_PAGE_SIZE = 100
_SETTINGS = (
    "temperature", "top_p", "top_k", "stop", *PENALTIES, "repetition_penalty", "top_logprobs", *TOOL_SETTINGS,
    "reasoning_effort",
)  # fmt: skip


class Mistral(ChatCompletions):
    """Chat Completions with Mistral's rules for greedy decoding and for tools."""

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, dropped)
        if not (call.request.endpoint or call.request.temperature):
            body["top_p"] = 1  # Greedy decoding needs this, and it is not every model's default.
        return body

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "tools":
            value = [_with_parameters(tool) for tool in value]
        return super().setting_fields(name, value, request)


def _with_parameters(tool: Document) -> Document:
    """Give the function `parameters`, which Mistral needs even if it takes none."""
    function = {"parameters": NO_PARAMETERS} | tool["function"]
    return tool | {"function": function}


class MistralBatches(FileBatches):
    """Mistral's batch jobs. One is found again by the token in its metadata."""

    max_requests = 100_000
    max_bytes = 200_000_000
    batches_path = "/batch/jobs"
    result_file_fields = ("output_file", "error_file")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {
            "input_files": [batch.receipt],
            "endpoint": self._endpoint_url(batch.endpoint),
            "model": self._model,
            "metadata": {"fanshot": batch.token},
        }
        record = await self._post_creation(self.batches_path, body)
        return id_at(record, "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._numbered_pages(self.batches_path, fanshot=batch.token):
            if at(listed, "metadata", "fanshot") == batch.token:
                return id_at(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        record = await self._fetch(batch)
        status = id_at(record, "status")
        done = count_at(record, "completed_requests") or 0
        if status not in _ENDED_STATUSES:
            return BatchState(done)

        ended_at = time_at(record, "completed_at") or time.time()
        succeeded = count_at(record, "succeeded_requests")
        outputs = self._result_files(record)
        failure = None
        if status == "FAILED" and not outputs:
            failure = self._failure(batch, at(record, "errors", 0))
        return BatchState(done, ended_at, succeeded, outputs, failure=failure)

    def _listed_files(self, batch: Batch) -> AsyncIterator[Any]:
        return self._numbered_pages("/files", purpose="batch", search=filename(batch))

    def _numbered_pages(self, path: str, **query: Any) -> AsyncIterator[Any]:
        page_numbers = count(1)

        def next_query(page: Document) -> Document | None:
            if len(page["data"]) < _PAGE_SIZE:
                return None
            return {"page": next(page_numbers)}

        return paged(self._http, path, "data", next_query, page=0, page_size=_PAGE_SIZE, **query)


MISTRAL = Mistral(
    name="mistral",
    default_url="https://api.mistral.ai/v1",
    url_variable="MISTRAL_BASE_URL",
    key_variables=("MISTRAL_API_KEY",),
    api_path="/v1",
    is_known=True,
    first_party=True,
    routes={Route.LIVE: _CACHING, Route.BATCH: unwarmed(_CACHING)},
    batches=MistralBatches,
    price_list="mistral",
    unlisted_routes={Route.BATCH: ""},
    sampling_fields=same_names(*_SETTINGS) | {"seed": "random_seed", "dimensions": "output_dimension"},
    host_fields=same_names("metadata", "prompt_cache_key"),
    named_roles=("tool",),
    call_id_pattern="[a-zA-Z0-9]{9}",
    seeds=range(1 << 63),
    endpoint_paths={"embeddings": "/embeddings"},
    droppable_fields={PROMPT_CACHE: "prompt_cache"},
    group_field="prompt_cache_key",
    continuation_mark={"prefix": True},
    errors=replace(ERRORS, missing="invalid_model|invalid model"),
    rate_limit_headers={"requests": "x-ratelimit-{figure}-req-minute", "tokens": "x-ratelimit-{figure}-tokens-minute"},
)
