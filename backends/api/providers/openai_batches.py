"""OpenAI's Files and Batch APIs, of which several other hosts have a dialect."""

import re
import time
from collections.abc import AsyncIterator, Collection
from typing import Any, BinaryIO, ClassVar
from urllib.parse import quote

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.provider import BatchState, Coverage
from ..batches import CLOCK_SKEW_SECONDS, ApiBatches, filename, id_at
from ..documents import Document, at, count_at, list_at, text_at, time_at
from ..errors import ErrorResponse, error_in

QUEUE_FULL = "token_limit_exceeded"
_ENDED = ("completed", "failed", "expired", "cancelled")


class FileBatches(ApiBatches):
    """A batch runs from an uploaded file, and its results are files of OpenAI's lines."""

    result_fields: ClassVar[tuple[str, ...]] = ("output_file_id", "error_file_id")
    batches_path: ClassVar[str] = "/batches"

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{self.batches_path}/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        if batch.receipt:
            await self._http.delete(f"/files/{batch.receipt}")
        for file in batch.read_outputs or ():
            if file != batch.name:  # At xAI the results are part of the batch, and no file.
                await self._delete_result(file)
        # An upload whose answer was lost left a file too.
        for file in [id_at(each, "id") async for each in self._files(batch) if at(each, "filename") == filename(batch)]:
            await self._http.delete(f"/files/{file}")

    async def _delete_result(self, file: str) -> None:
        await self._http.delete(f"/files/{file}")

    def _endpoint(self, endpoint: str | None) -> str:
        return f"/v1{self._backend.provider.path_of(endpoint)}"

    async def _remote(self, batch: Batch) -> Document:
        return await self._http.get(f"{self.batches_path}/{batch.remote_id}")

    def _result_files(self, remote: Document) -> list[str]:
        return [id_at(remote, name) for name in self.result_fields if remote.get(name)]

    def _files(self, batch: Batch) -> AsyncIterator[Any]:
        return self._paged("/files", "data", lambda page: None)

    def _unwrap(self, line: Any) -> Any:
        return unwrap_line(line)

    def _lines(self, output: str) -> AsyncIterator[Any]:
        return self._http.lines(f"/files/{output}/content")


class OpenAIBatches(FileBatches):
    """A batch is found again by the token in its metadata."""

    most_requests, most_bytes = 50_000, 199_000_000

    def _other_fields(self, endpoint: str | None) -> Document:
        return {"method": "POST", "url": self._endpoint(endpoint)}

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(f"/models/{quote(self._backend.provider.model, safe=':')}")
        return await self._upload("/files", batch, lines, purpose="batch")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        return id_at(await self._http.post("/batches", self._creation(batch)), "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._batches(batch):
            same_file = batch.receipt and at(listed, "input_file_id") == batch.receipt
            if same_file or at(listed, "metadata", "fanshot") == batch.token:
                return id_at(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._remote(batch)
        status, succeeded = id_at(remote, "status").lower(), count_at(remote, "request_counts", "completed")
        done = (succeeded or 0) + (count_at(remote, "request_counts", "failed") or 0)
        if status not in _ENDED:
            return BatchState(done)
        ended_at, outputs = time_at(remote, f"{status}_at") or time.time(), self._result_files(remote)
        if status == "completed":
            return BatchState(done, ended_at, succeeded, outputs, coverage=Coverage.EVERY)
        if status != "failed":
            return BatchState(done, ended_at, succeeded, outputs)
        errors = list_at(remote, "errors", "data") or list_at(remote, "errors")
        response = ErrorResponse(400, at(errors, 0))
        if response.matches(QUEUE_FULL):
            return BatchState(0, ended_at, 0, queue_full=True, queue_limit=queue_limit_in(response))
        return self._rejected(batch, errors, BatchState(done, ended_at, succeeded or 0, outputs))

    def _creation(self, batch: Batch) -> Document:
        body = {"input_file_id": batch.receipt, "endpoint": self._endpoint(batch.endpoint), "completion_window": "24h"}
        return body | {"metadata": {"fanshot": batch.token}}

    def _batches(self, batch: Batch) -> AsyncIterator[Any]:
        return self._paged("/batches", "data", lambda page: after_last(page, batch), limit=100)

    def _files(self, batch: Batch) -> AsyncIterator[Any]:
        query = {"purpose": "batch", "order": "desc", "limit": 1000}
        return self._paged("/files", "data", lambda page: after_last(page, batch), **query)


def unwrap_line(line: Any) -> Any:
    status, body = count_at(line, "response", "status_code"), at(line, "response", "body")
    code = text_at(line, "error", "code")
    if code in ("batch_expired", "batch_cancelled"):
        return None
    if status not in (None, 200) or at(line, "error"):
        is_the_requests = ErrorResponse(0, at(line, "error")).matches(
            "batch_client_error|invalid_request|context_length"
        )
        return ErrorResponse(status or (400 if is_the_requests else 500), at(line, "error") or error_in(body))
    return body or {}


def after_last(page: Document, batch: Batch) -> Document | None:
    """It stops at old entries only once it has seen that the newest come first, which is not documented."""
    first, last = (time_at(listed, "created_at") or time.time() for listed in (page["data"][0], page["data"][-1]))
    is_past = last < min(first, batch.begun_at - CLOCK_SKEW_SECONDS)
    return {"after": id_at(page["data"][-1], "id")} if page.get("has_more") and not is_past else None


def queue_limit_in(response: ErrorResponse) -> int | None:
    """OpenAI writes it like 2,000,000, and Azure like 30K."""
    if limit := re.search(r"\blimit\b\D{0,12}(\d[\d,]{0,14})([KMB]\b)?", response.message, re.IGNORECASE):
        return int(limit[1].replace(",", "")) * {"K": 10**3, "M": 10**6, "B": 10**9}.get((limit[2] or "").upper(), 1)
    return None
