"""`mistral:`, which is Chat Completions with a few names of its own, and batch jobs."""

import time
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from itertools import count
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import BatchState, HostedCall
from ....engine.request import Request
from ..batches import filename, id_at
from ..documents import Document, at, count_at, time_at
from ..tools import NO_PARAMETERS
from .chat_completions import ERRORS, PENALTIES, TOOL_SETTINGS, ChatCompletions, same_names
from .openai_batches import FileBatches
from .wire import unwarmed

_CACHING = Caching(min_tokens=64, lifetime_seconds=300, block_tokens=64)
_ENDED = ("SUCCESS", "FAILED", "TIMEOUT_EXCEEDED", "CANCELLED")
_PAGE_SIZE = 100
_SETTINGS = (
    "temperature", "top_p", "top_k", "stop", *PENALTIES, "repetition_penalty", "top_logprobs", *TOOL_SETTINGS,
    "reasoning_effort",
)  # fmt: skip


class Mistral(ChatCompletions):
    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """Greedy decoding needs a top_p of 1, which is not every model's default."""
        body = super().body(call, dropped)
        if not (call.request.endpoint or call.request.temperature):
            body["top_p"] = 1
        return body

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        """Every function needs `parameters`, even one that takes none."""
        if name == "tools":
            value = [tool | {"function": {"parameters": NO_PARAMETERS} | tool["function"]} for tool in value]
        return super().setting_fields(name, value, request)


class MistralBatches(FileBatches):
    """A job is found again by the token in its metadata."""

    most_requests, most_bytes = 100_000, 200_000_000
    result_fields, batches_path = ("output_file", "error_file"), "/batch/jobs"

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(f"/models/{quote(self._backend.provider.model, safe=':')}")
        return await self._upload("/files", batch, lines, purpose="batch")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {
            "input_files": [batch.receipt],
            "endpoint": self._endpoint(batch.endpoint),
            "model": self._backend.provider.model,
        }
        return id_at(await self._create("/batch/jobs", body | {"metadata": {"fanshot": batch.token}}), "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._numbered_pages("/batch/jobs", fanshot=batch.token):
            if at(listed, "metadata", "fanshot") == batch.token:
                return id_at(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._remote(batch)
        status, succeeded = id_at(remote, "status"), count_at(remote, "succeeded_requests")
        done = count_at(remote, "completed_requests") or 0
        if status not in _ENDED:
            return BatchState(done)
        outputs = self._result_files(remote)
        failure = self._failure(batch, at(remote, "errors", 0)) if status == "FAILED" and not outputs else None
        return BatchState(done, time_at(remote, "completed_at") or time.time(), succeeded, outputs, failure=failure)

    def _files(self, batch: Batch) -> AsyncIterator[Any]:
        return self._numbered_pages("/files", purpose="batch", search=filename(batch))

    def _numbered_pages(self, path: str, **query: Any) -> AsyncIterator[Any]:
        numbers = count(1)

        def further(page: Document) -> Document | None:
            return {"page": next(numbers)} if len(page["data"]) >= _PAGE_SIZE else None

        return self._paged(path, "data", further, page=0, page_size=_PAGE_SIZE, **query)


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
    fallbacks={"prompt_cache": "prompt_cache"},
    group_field="prompt_cache_key",
    continuation_mark={"prefix": True},
    errors=replace(ERRORS, missing="invalid_model|invalid model"),
    rate_limit_headers={"requests": "x-ratelimit-{figure}-req-minute", "tokens": "x-ratelimit-{figure}-tokens-minute"},
)
