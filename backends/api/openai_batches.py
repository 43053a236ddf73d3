"""OpenAI's Files and Batch. A batch is found again by the token in its metadata."""

import re
import time
from collections.abc import AsyncIterator, Collection
from typing import Any, BinaryIO
from urllib.parse import quote

from ...engine.errors import FatalError
from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import MissingError, TransientError
from ...engine.hosted.provider import BatchState
from .batches import CLOCK_SKEW_SECONDS, MOST_PAGES, ApiBatches, required
from .documents import Document, at, count_at, list_at, text_at, time_at
from .errors import Fault, error_in
from .transport import Upload

_ENDPOINT = "/v1/chat/completions"
_ENDED = ("completed", "failed", "expired", "cancelled")


class OpenAIBatches(ApiBatches):
    most_requests, most_bytes = 50_000, 199_000_000

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(f"/models/{quote(self._client.dialect.model, safe=':')}")
        edge = f"--fanshot-{batch.token}"  # A boundary begins a line, and each of ours begins with a brace.
        before = (
            f'{edge}\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
            f'{edge}\r\nContent-Disposition: form-data; name="file"; filename="{_filename(batch)}"\r\n'
            "Content-Type: application/jsonl\r\n\r\n"
        )
        form = Upload(lines, before.encode(), f"\r\n{edge}--\r\n".encode())
        headers = {"content-type": f"multipart/form-data; boundary={edge[2:]}"}
        return required(await self._http.json("POST", self._http.url("/files"), form, headers=headers), "id")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"input_file_id": batch.receipt, "endpoint": _ENDPOINT, "completion_window": "24h"}
        return required(await self._http.post("/batches", body | {"metadata": {"fanshot": batch.token}}), "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._listing("/batches", batch, limit=100):
            same_file = batch.receipt and at(listed, "input_file_id") == batch.receipt
            if same_file or at(listed, "metadata", "fanshot") == batch.token:
                return required(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"/batches/{batch.remote_id}")
        status, succeeded = required(remote, "status"), count_at(remote, "request_counts", "completed")
        done = (succeeded or 0) + (count_at(remote, "request_counts", "failed") or 0)
        if status not in _ENDED:
            return BatchState(done)
        ended_at = time_at(remote, f"{status}_at") or time.time()
        if status != "failed":
            return BatchState(done, ended_at, succeeded, _result_files(remote))
        fault = Fault(400, at(remote, "errors", "data", 0))
        if fault.matches("token_limit_exceeded"):
            limit = re.search(r"limit\D{0,12}(\d[\d,]*)", fault.message, re.IGNORECASE)
            return BatchState(
                0, ended_at, 0, queue_full=True, queue_limit=limit and count_at(limit[1].replace(",", ""))
            )
        error = self._client.explain(fault)
        error = self._client.unknown_model(error) if isinstance(error, MissingError) else error
        failure = error if isinstance(error, FatalError) else FatalError(f"Batch {batch.name} failed. {error}")
        return BatchState(done, ended_at, succeeded or 0, _result_files(remote), failure=failure)

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/batches/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        files = [batch.receipt] if batch.receipt else []
        if batch.remote_id:
            files += _result_files(await self._http.get(f"/batches/{batch.remote_id}"))
        for file in files:
            await self._http.delete(f"/files/{file}")
        # An upload whose answer was lost left a file too.
        listing = self._listing("/files", batch, purpose="batch", order="desc", limit=1000)
        for file in [required(listed, "id") async for listed in listing if at(listed, "filename") == _filename(batch)]:
            await self._http.delete(f"/files/{file}")

    def _wrap(self, body: Document) -> Document:
        return {"method": "POST", "url": _ENDPOINT, "body": body}

    def _unwrap(self, line: Any) -> Any:
        status, body = count_at(line, "response", "status_code"), at(line, "response", "body")
        if text_at(line, "error", "code") in ("batch_expired", "batch_cancelled"):
            return None
        if status not in (None, 200) or at(line, "error"):
            return Fault(status or 500, at(line, "error") or error_in(body))
        return body or {}

    async def _lines(self, batch: Batch, state: BatchState) -> AsyncIterator[Any]:
        for file in state.outputs:
            async for line in self._http.lines(f"/files/{file}/content"):
                yield line

    async def _listing(self, path: str, batch: Batch, **query: Any) -> AsyncIterator[Any]:
        """It stops at old entries only once it has seen that the newest come first, which nobody promises."""
        after = None
        for _ in range(MOST_PAGES):
            page = await self._http.get(path, **query, after=after)
            if not isinstance(page.get("data"), list):
                raise TransientError("The provider's listing was unreadable.")
            times = [time_at(listed, "created_at") or time.time() for listed in page["data"]]
            for listed in list_at(page, "data"):
                yield listed
            if not (page.get("has_more") and times) or times[-1] < min(times[0], batch.begun_at - CLOCK_SKEW_SECONDS):
                return
            after = required(page["data"][-1], "id")
        raise TransientError("The provider's listing had no end.")


def _filename(batch: Batch) -> str:
    return f"fanshot-{batch.token}.jsonl"


def _result_files(remote: Document) -> list[str]:
    return [required(remote, name) for name in ("output_file_id", "error_file_id") if remote.get(name)]
