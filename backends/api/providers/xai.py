"""`xai:`, which is Chat Completions with a stated cost, and batches that have counts in place of a status."""

import time
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from typing import Any, BinaryIO

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import BatchState, HostedCall
from ..batches import cursor_at, id_at, label
from ..documents import Document, at, count_at, text_at
from ..errors import ErrorResponse
from .chat_completions import ERRORS, ChatCompletions, same_names
from .gemini_batches import grpc_error
from .openai_batches import FileBatches
from .wire import unwarmed

_CACHING = Caching(min_tokens=128, lifetime_seconds=300, block_tokens=128)
_NEXT_PAGE = cursor_at("pagination_token", "pagination_token")


class Xai(ChatCompletions):
    def call_headers(self, call: HostedCall) -> dict[str, str]:
        return {"x-grok-conv-id": call.group} if call.group else {}


class XaiBatches(FileBatches):
    """A batch is found again by its name."""

    most_requests, most_bytes = 50_000, 49_000_000
    result_id_field, result_fields = "batch_request_id", ()

    def _other_fields(self, endpoint: str | None) -> Document:
        return {"method": "POST", "url": self._endpoint(endpoint)}

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        return await self._upload("/files", batch, lines)

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"name": label(batch), "input_file_id": batch.receipt}
        return id_at(await self._create("/batches", body), "batch_id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._paged("/batches", "batches", _NEXT_PAGE, limit=100):
            if at(listed, "name") == label(batch):
                return id_at(listed, "batch_id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        """All counts are 0 while it reads the file, and after it has rejected that."""
        remote = await self._remote(batch)
        total, pending, succeeded = (count_at(remote, "state", f"num_{n}") for n in ("requests", "pending", "success"))
        rejection, is_cancelled = text_at(remote, "cancel_by_xai_message"), bool(at(remote, "cancel_time"))
        if rejection and not total:
            return BatchState(0, time.time(), 0, failure=self._failure(batch, rejection))
        if pending or not (is_cancelled or rejection or (total or 0) >= batch.requests):
            return BatchState((total or 0) - (pending or 0))
        return BatchState(total or 0, time.time(), succeeded or 0, [batch.name])

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/batches/{batch.remote_id}:cancel")

    def _files(self, batch: Batch) -> AsyncIterator[Any]:
        return self._paged("/files", "data", _NEXT_PAGE)

    def _unwrap(self, line: Any) -> Any:
        error = at(line, "batch_result", "error") or at(line, "error_message")
        if not error:
            return at(line, "batch_result", "response", "chat_get_completion") or {}
        if isinstance(error, dict):
            return grpc_error(error)
        response = ErrorResponse(400, error)
        if response.matches("batch (was )?(cancelled|expired)"):
            return None
        return replace(response, status=500) if response.matches("internal|unavailable|time.?out") else response

    def _lines(self, output: str) -> AsyncIterator[Any]:
        return self._paged(f"/batches/{output}/results", "results", _NEXT_PAGE, limit=250)


XAI = Xai(
    name="xai",
    default_url="https://api.x.ai/v1",
    url_variable="XAI_BASE_URL",
    key_variables=("XAI_API_KEY",),
    api_path="/v1",
    is_known=True,  # But not first_party: its limit does not cover reasoning.
    maker="xai",
    routes={Route.LIVE: _CACHING, Route.BATCH: unwarmed(_CACHING)},
    batches=XaiBatches,
    price_list="x-ai",
    unlisted_routes={Route.BATCH: r"grok-4\.[5-7]"},
    discount=0.8,
    endpoint_paths={},
    host_fields=same_names("user"),
    limit_fields=("max_completion_tokens",),
    errors=replace(ERRORS, no_credit="available credits|spending limit", bad_key="incorrect API key"),
    rate_limit_headers={},  # Their window is not documented.
)
