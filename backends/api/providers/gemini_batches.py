"""Gemini's batch mode."""

import re
import time
from collections.abc import AsyncIterator, Collection
from typing import Any, BinaryIO

from ....engine.errors import FatalError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import TransientError
from ....engine.hosted.protocol import BatchState, Coverage
from ..batches import ApiBatches, label
from ..client import Upload
from ..documents import Document, at, count_at, time_at
from ..errors import ErrorResponse, RejectedError
from ..listings import id_at
from .gemini_wire import listing

_ENDED_STATES = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_STATUS_BY_GRPC_CODE = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}


class GeminiBatches(ApiBatches):
    """A batch runs from an uploaded file. Both are found again by their display name."""

    # A file may hold 2 GB, but an upload that breaks begins again, and a batch that expires gives nothing.
    max_requests = 100_000
    max_bytes = 200_000_000
    id_field = "key"
    body_field = "request"

    @property
    def _model_path(self) -> str:
        return self._remote.provider.path.removesuffix(":generateContent")

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(self._model_path)
        upload = Upload(lines)
        address = await self._start_upload(batch, upload.size_bytes)

        headers = {"x-goog-upload-command": "upload, finalize", "x-goog-upload-offset": "0"}
        uploaded = await self._http.json("POST", self._http.on_origin(address), upload, headers=headers)
        return id_at(uploaded, "file", "name")

    async def _start_upload(self, batch: Batch, size_bytes: int) -> str:
        """Announce the file, and return the address to which its content goes."""
        headers = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(size_bytes),
            "x-goog-upload-header-content-type": "application/jsonl",
        }
        body = {"file": {"displayName": label(batch)}}
        async with self._http.call("POST", self._http.url("/upload/v1beta/files"), body, headers=headers) as response:
            address = response.headers.get("x-goog-upload-url")
        if not address:
            raise TransientError("The provider gave no address to upload to.")
        return address

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"batch": {"displayName": label(batch), "inputConfig": {"fileName": batch.receipt}}}
        record = await self._post_creation(f"{self._model_path}:batchGenerateContent", body)
        return id_at(record, "name")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in listing(self._http, "/v1beta/batches", "operations"):
            if at(listed, "metadata", "displayName") == label(batch):
                return id_at(listed, "name")
        return None

    async def check(self, batch: Batch) -> BatchState:
        record = await self._http.get(f"/v1beta/{batch.remote_id}")
        state = re.sub("^(BATCH|JOB)_STATE_", "", id_at(record, "metadata", "state"))
        counts = at(record, "metadata", "batchStats")
        succeeded = None
        if counts:  # A count of zero is left out.
            succeeded = count_at(counts, "successfulRequestCount") or 0
        done = (succeeded or 0) + (count_at(counts, "failedRequestCount") or 0)
        if state not in _ENDED_STATES:
            return BatchState(done)

        ended_at = time_at(record, "metadata", "endTime") or time.time()
        outputs = _result_files(record)
        if state == "SUCCEEDED":
            return BatchState(done, ended_at, succeeded, outputs, coverage=Coverage.EVERY)

        failure = None
        if state == "FAILED":
            cause = self._remote.explain(grpc_error(at(record, "error")))
            failure = FatalError(f"Batch {batch.name} failed. {cause}")
        return BatchState(done, ended_at, succeeded, outputs, failure=failure, coverage=Coverage.UNKNOWN)

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/v1beta/{batch.remote_id}:cancel", {})

    async def clean(self, batch: Batch) -> None:
        input_files = set()
        if batch.receipt:
            input_files.add(batch.receipt)
        async for listed in listing(self._http, "/v1beta/files", "files"):
            if at(listed, "displayName") == label(batch):
                input_files.add(id_at(listed, "name"))
        for file in input_files:
            await self._http.delete(f"/v1beta/{file}")

        for file in batch.read_outputs or ():
            try:
                await self._http.delete(f"/v1beta/{file}")
            except RejectedError:  # Google gives some result files longer names than its own file calls accept.
                await self._http.delete(f"/v1beta/{batch.remote_id}")

    def _result_lines(self, output: str) -> AsyncIterator[Any]:
        return self._http.lines(f"/v1beta/{output}:download", alt="media")

    def _outcome_of(self, line: Any) -> Any:
        error = at(line, "error") or at(line, "status")
        if error:
            return grpc_error(error)
        return at(line, "response") or {}


def _result_files(record: Document) -> list[str]:
    """Return the batch's one file of results, which a record may name in either of two places."""
    for output in (at(record, "metadata", "output"), at(record, "response")):
        if at(output, "responsesFile"):
            return [id_at(output, "responsesFile")]
    return []


def grpc_error(error: Any) -> ErrorResponse:
    """Return an error from a batch, whose code may be gRPC's, with the HTTP status that a live call would have had."""
    code = count_at(error, "code") or 500
    if code < 100:
        code = _STATUS_BY_GRPC_CODE.get(code, 500)
    return ErrorResponse(code, error)
