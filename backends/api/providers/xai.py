"""`xai:`, which is Chat Completions with a stated cost, and batches that have counts in place of a status."""

import time
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from typing import Any, BinaryIO

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import ImplicitCaching, Route
from ....engine.hosted.protocol import BatchState, HostedCall
from ..batches import label
from ..documents import Document, at, count_at, text_at
from ..errors import ErrorResponse
from ..listings import by_cursor, id_at, paged
from .caching import unwarmed
from .chat_completions import ERRORS, ChatCompletions, same_names
from .gemini_batches import grpc_error
from .openai_batches import FileBatches

_CACHING = ImplicitCaching(min_tokens=128, lifetime_seconds=300, block_tokens=128)
_NEXT_PAGE = by_cursor("pagination_token", "pagination_token")


class Xai(ChatCompletions):
    """Chat Completions with a header that steers the requests of one prefix to one machine."""

    def call_headers(self, call: HostedCall) -> dict[str, str]:
        if call.group:
            return {"x-grok-conv-id": call.group}
        return {}


class XaiBatches(FileBatches):
    """xAI's batches. One is found again by its name, and holds its own results."""

    max_requests = 50_000
    max_bytes = 49_000_000
    result_id_field = "batch_request_id"
    result_file_fields = ()

    def _other_line_fields(self, endpoint: str | None) -> Document:
        return {"method": "POST", "url": self._endpoint_url(endpoint)}

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        return await self._upload_file("/files", batch, lines)

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        record = await self._post_creation(self.batches_path, {"name": label(batch), "input_file_id": batch.receipt})
        return id_at(record, "batch_id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in paged(self._http, self.batches_path, "batches", _NEXT_PAGE, limit=100):
            if at(listed, "name") == label(batch):
                return id_at(listed, "batch_id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        """Infer the state from the counts. They are all 0 while xAI reads the file, and after it has rejected that."""
        record = await self._fetch(batch)
        total = count_at(record, "state", "num_requests") or 0
        pending = count_at(record, "state", "num_pending") or 0
        succeeded = count_at(record, "state", "num_success") or 0
        rejection = text_at(record, "cancel_by_xai_message")
        if rejection and not total:
            return BatchState(0, time.time(), succeeded=0, failure=self._failure(batch, rejection))

        is_cut_short = rejection or at(record, "cancel_time")
        is_still_reading = total < batch.requests and not is_cut_short
        if pending or is_still_reading:
            return BatchState(total - pending)
        return BatchState(total, time.time(), succeeded, outputs=[batch.name])

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{self.batches_path}/{batch.remote_id}:cancel")

    def _listed_files(self, batch: Batch) -> AsyncIterator[Any]:
        return paged(self._http, "/files", "data", _NEXT_PAGE)

    def _result_lines(self, output: str) -> AsyncIterator[Any]:
        return paged(self._http, f"{self.batches_path}/{output}/results", "results", _NEXT_PAGE, limit=250)

    def _outcome_of(self, line: Any) -> Any:
        error = at(line, "batch_result", "error") or at(line, "error_message")
        if not error:
            return at(line, "batch_result", "response", "chat_get_completion") or {}
        if isinstance(error, dict):
            return grpc_error(error)

        response = ErrorResponse(400, error)
        if response.matches("batch (was )?(cancelled|expired)"):
            return None
        if response.matches("internal|unavailable|time.?out"):
            return replace(response, status=500)
        return response


XAI = Xai(
    name="xai",
    default_url="https://api.x.ai/v1",
    url_variable="XAI_BASE_URL",
    key_variables=("XAI_API_KEY",),
    api_path="/v1",
    is_known=True,  # It is not `first_party`, since its output limit does not cover reasoning.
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
