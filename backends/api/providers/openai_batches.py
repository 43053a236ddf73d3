"""OpenAI's Files and Batch APIs, of which several other hosts have a dialect."""

import re
import time
from collections.abc import AsyncIterator, Collection
from typing import Any, BinaryIO, ClassVar
from urllib.parse import quote

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.protocol import BatchState, Coverage
from ..batches import CLOCK_SKEW_SECONDS, ApiBatches, filename
from ..documents import Document, at, count_at, list_at, text_at, time_at
from ..errors import ErrorResponse, error_in
from ..listings import NextQuery, by_last_id, id_at, paged, single_page

QUEUE_FULL = "token_limit_exceeded"
ENDED_STATUSES = ("completed", "failed", "expired", "cancelled")
_FAULT_OF_THE_REQUEST = "batch_client_error|invalid_request|context_length"
_MULTIPLIERS = {"K": 10**3, "M": 10**6, "B": 10**9}


class FileBatches(ApiBatches):
    """A batch that runs from an uploaded file, and whose results are files of OpenAI's lines."""

    batches_path: ClassVar[str] = "/batches"
    result_file_fields: ClassVar[tuple[str, ...]] = ("output_file_id", "error_file_id")

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(f"/models/{quote(self._model, safe=':')}")
        return await self._upload_file("/files", batch, lines, purpose="batch")

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{self.batches_path}/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        if batch.receipt:
            await self._http.delete(f"/files/{batch.receipt}")
        for output in batch.read_outputs or ():
            if output != batch.name:  # At xAI the results are part of the batch, and no file.
                await self._delete_result(output)

        stray_ids = []  # An upload whose answer was lost left a file too.
        async for listed in self._listed_files(batch):
            if at(listed, "filename") == filename(batch):
                stray_ids.append(id_at(listed, "id"))
        for file_id in stray_ids:
            await self._http.delete(f"/files/{file_id}")

    async def _delete_result(self, file_id: str) -> None:
        await self._http.delete(f"/files/{file_id}")

    def _endpoint_url(self, endpoint: str | None) -> str:
        """Return the endpoint as a batch names it."""
        return f"/v1{self._remote.provider.path_of(endpoint)}"

    async def _fetch(self, batch: Batch) -> Document:
        """Return the provider's record of the batch."""
        return await self._http.get(f"{self.batches_path}/{batch.remote_id}")

    def _result_files(self, record: Document) -> list[str]:
        return [id_at(record, field) for field in self.result_file_fields if record.get(field)]

    def _listed_files(self, batch: Batch) -> AsyncIterator[Any]:
        """Yield the account's files, or at least all that may be this batch's input."""
        return paged(self._http, "/files", "data", single_page)

    def _result_lines(self, output: str) -> AsyncIterator[Any]:
        return self._http.lines(f"/files/{output}/content")

    def _outcome_of(self, line: Any) -> Any:
        return outcome_of_line(line)


class OpenAIBatches(FileBatches):
    """OpenAI's batches. One is found again by its input file, or by the token in its metadata."""

    max_requests = 50_000
    max_bytes = 199_000_000

    def _other_line_fields(self, endpoint: str | None) -> Document:
        return {"method": "POST", "url": self._endpoint_url(endpoint)}

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        record = await self._http.post("/batches", self._creation_body(batch))
        return id_at(record, "id")

    def _creation_body(self, batch: Batch) -> Document:
        return {
            "input_file_id": batch.receipt,
            "endpoint": self._endpoint_url(batch.endpoint),
            "completion_window": "24h",
            "metadata": {"fanshot": batch.token},
        }

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._listed_batches(batch):
            has_our_file = batch.receipt and at(listed, "input_file_id") == batch.receipt
            if has_our_file or at(listed, "metadata", "fanshot") == batch.token:
                return id_at(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        record = await self._fetch(batch)
        status = id_at(record, "status").lower()
        succeeded = count_at(record, "request_counts", "completed")
        failed = count_at(record, "request_counts", "failed")
        done = (succeeded or 0) + (failed or 0)
        if status not in ENDED_STATUSES:
            return BatchState(done)

        ended_at = time_at(record, f"{status}_at") or time.time()
        outputs = self._result_files(record)
        if status == "completed":
            return BatchState(done, ended_at, succeeded, outputs, coverage=Coverage.EVERY)
        if status != "failed":
            return BatchState(done, ended_at, succeeded, outputs)

        errors = list_at(record, "errors", "data") or list_at(record, "errors")
        first_error = ErrorResponse(400, at(errors, 0))
        if first_error.matches(QUEUE_FULL):
            return BatchState(0, ended_at, succeeded=0, queue_full=True, queue_limit=queue_limit_in(first_error))
        return self._rejected(batch, errors, BatchState(done, ended_at, succeeded or 0, outputs))

    def _listed_batches(self, batch: Batch) -> AsyncIterator[Any]:
        return paged(self._http, "/batches", "data", back_to_start_of(batch), limit=100)

    def _listed_files(self, batch: Batch) -> AsyncIterator[Any]:
        return paged(self._http, "/files", "data", back_to_start_of(batch), purpose="batch", order="desc", limit=1000)


def outcome_of_line(line: Any) -> Any:
    """Read a result in OpenAI's form, as `ApiBatches._outcome_of` describes."""
    status = count_at(line, "response", "status_code")
    body = at(line, "response", "body")
    error = at(line, "error")
    if text_at(error, "code") in ("batch_expired", "batch_cancelled"):
        return None
    if status in (None, 200) and not error:
        return body or {}

    if not status and ErrorResponse(0, error).matches(_FAULT_OF_THE_REQUEST):
        status = 400
    return ErrorResponse(status or 500, error or error_in(body))


def back_to_start_of(batch: Batch) -> NextQuery:
    """Page through a listing until its entries are older than the batch.

    That the newest come first is not documented, so it stops early only on a page that shows that order.
    """
    next_page = by_last_id("after")

    def next_query(page: Document) -> Document | None:
        first_at = time_at(page["data"][0], "created_at") or time.time()
        last_at = time_at(page["data"][-1], "created_at") or time.time()
        if last_at < first_at and last_at < batch.begun_at - CLOCK_SKEW_SECONDS:
            return None
        return next_page(page)

    return next_query


def queue_limit_in(response: ErrorResponse) -> int | None:
    """Return the limit on queued tokens that an error gives. OpenAI writes it like 2,000,000, and Azure like 30K."""
    match = re.search(r"\blimit\b\D{0,12}(\d[\d,]{0,14})([KMB]\b)?", response.message, re.IGNORECASE)
    if not match:
        return None
    digits, suffix = match.groups(default="")
    return int(digits.replace(",", "")) * _MULTIPLIERS.get(suffix.upper(), 1)
