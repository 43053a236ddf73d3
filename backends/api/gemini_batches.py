"""Gemini's batch mode, from an uploaded file. A batch and its files are found again by their display name."""

import re
import time
from collections.abc import AsyncIterator, Collection
from typing import Any, BinaryIO

from ...engine.errors import FatalError
from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import TransientError
from ...engine.hosted.provider import BatchState
from .batches import MOST_PAGES, ApiBatches, required
from .documents import Document, at, count_at, list_at, text_at, time_at
from .errors import Fault, RejectedError
from .transport import Upload

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_STATUSES = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}
"""Errors in a batch carry gRPC's codes."""


class GeminiBatches(ApiBatches):
    # A file may hold 2 GB, but an upload that breaks begins again, and a batch that expires gives nothing.
    most_requests, most_bytes = 100_000, 200_000_000
    id_field = "key"

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(self._model_path)
        upload, http = Upload(lines), self._http
        starting = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(upload.size),
            "x-goog-upload-header-content-type": "application/jsonl",
        }
        file = {"file": {"displayName": _display_name(batch)}}
        async with http.call("POST", http.url("/upload/v1beta/files"), file, headers=starting) as response:
            address = response.headers.get("x-goog-upload-url")
        if not address:
            raise TransientError("The provider gave no address to upload to.")
        sending = {"x-goog-upload-command": "upload, finalize", "x-goog-upload-offset": "0"}
        return required(await http.json("POST", http.on_origin(address), upload, headers=sending), "file", "name")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"batch": {"displayName": _display_name(batch), "inputConfig": {"fileName": batch.receipt}}}
        return required(await self._http.post(f"{self._model_path}:batchGenerateContent", body), "name")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._listing("batches", "operations"):
            if at(listed, "metadata", "displayName") == _display_name(batch):
                return required(listed, "name")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"/v1beta/{batch.remote_id}")
        state = re.sub("^(BATCH|JOB)_STATE_", "", required(remote, "metadata", "state"))
        counts = at(remote, "metadata", "batchStats")
        succeeded = (count_at(counts, "successfulRequestCount") or 0) if counts else None
        done = (succeeded or 0) + (count_at(counts, "failedRequestCount") or 0)
        if state not in _ENDED:
            return BatchState(done)
        failure = FatalError(f"Batch {batch.name} failed. {self._client.explain(_fault(at(remote, 'error')))}")
        ended_at = time_at(remote, "metadata", "endTime") or time.time()
        return BatchState(
            done, ended_at, succeeded, _result_files(remote), failure=failure if state == "FAILED" else None
        )

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/v1beta/{batch.remote_id}:cancel", {})

    async def clean(self, batch: Batch) -> None:
        listing = self._listing("files", "files")
        ours = [
            required(listed, "name") async for listed in listing if at(listed, "displayName") == _display_name(batch)
        ]
        for file in {*ours, *filter(None, [batch.receipt])}:
            await self._http.delete(f"/v1beta/{file}")
        for file in _result_files(await self._http.get(f"/v1beta/{batch.remote_id}")) if batch.remote_id else ():
            try:
                await self._http.delete(f"/v1beta/{file}")
            except RejectedError:  # Google names some result files longer than its own file calls accept.
                await self._http.delete(f"/v1beta/{batch.remote_id}")

    @property
    def _model_path(self) -> str:
        return self._client.dialect.path.removesuffix(":generateContent")

    def _wrap(self, body: Document) -> Document:
        return {"request": body}

    def _unwrap(self, line: Any) -> Any:
        if error := at(line, "error") or at(line, "status"):
            return _fault(error)
        return at(line, "response") or {}

    async def _lines(self, batch: Batch, state: BatchState) -> AsyncIterator[Any]:
        for file in state.outputs:
            async for line in self._http.lines(f"/v1beta/{file}:download", alt="media"):
                yield line

    async def _listing(self, path: str, field: str) -> AsyncIterator[Any]:
        page_token = None
        for _ in range(MOST_PAGES):
            page = await self._http.get(f"/v1beta/{path}", pageSize=100, pageToken=page_token)
            if "error" in page or not isinstance(page.get(field, []), list):  # An empty listing has no field at all.
                raise TransientError("The provider's listing was unreadable.")
            for listed in list_at(page, field):
                yield listed
            if not (page_token := text_at(page, "nextPageToken")):
                return
        raise TransientError("The provider's listing had no end.")


def _display_name(batch: Batch) -> str:
    return f"fanshot-{batch.token}"


def _result_files(remote: Document) -> list[str]:
    outputs = [at(remote, "metadata", "output"), at(remote, "response")]
    return [required(output, "responsesFile") for output in outputs if at(output, "responsesFile")][:1]


def _fault(error: Any) -> Fault:
    code = count_at(error, "code") or 500
    return Fault(code if code >= 100 else _STATUSES.get(code, 500), error)
