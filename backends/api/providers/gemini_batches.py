"""Gemini's batch mode."""

import re
import time
from collections.abc import AsyncIterator, Collection
from typing import Any, BinaryIO

from ....engine.errors import FatalError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import TransientError
from ....engine.hosted.provider import BatchState, Coverage
from ..batches import ApiBatches, id_at, label
from ..client import Upload
from ..documents import Document, at, count_at, time_at
from ..errors import ErrorResponse, RejectedError
from .gemini_wire import listing

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_STATUSES = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}
"""Errors in a batch carry gRPC's codes."""


class GeminiBatches(ApiBatches):
    """A batch runs from an uploaded file. Both are found again by their display name."""

    # A file may hold 2 GB, but an upload that breaks begins again, and a batch that expires gives nothing.
    most_requests, most_bytes = 100_000, 200_000_000
    id_field, body_field = "key", "request"

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(self._model_path)
        upload, http = Upload(lines), self._http
        starting = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(upload.size),
            "x-goog-upload-header-content-type": "application/jsonl",
        }
        file = {"file": {"displayName": label(batch)}}
        async with http.call("POST", http.url("/upload/v1beta/files"), file, headers=starting) as response:
            address = response.headers.get("x-goog-upload-url")
        if not address:
            raise TransientError("The provider gave no address to upload to.")
        sending = {"x-goog-upload-command": "upload, finalize", "x-goog-upload-offset": "0"}
        return id_at(await http.json("POST", http.on_origin(address), upload, headers=sending), "file", "name")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"batch": {"displayName": label(batch), "inputConfig": {"fileName": batch.receipt}}}
        return id_at(await self._create(f"{self._model_path}:batchGenerateContent", body), "name")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in listing(self._http, "/v1beta/batches", "operations"):
            if at(listed, "metadata", "displayName") == label(batch):
                return id_at(listed, "name")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"/v1beta/{batch.remote_id}")
        state = re.sub("^(BATCH|JOB)_STATE_", "", id_at(remote, "metadata", "state"))
        counts = at(remote, "metadata", "batchStats")
        succeeded = (count_at(counts, "successfulRequestCount") or 0) if counts else None
        done = (succeeded or 0) + (count_at(counts, "failedRequestCount") or 0)
        if state not in _ENDED:
            return BatchState(done)
        failure = FatalError(f"Batch {batch.name} failed. {self._backend.explain(grpc_error(at(remote, 'error')))}")
        ended_at = time_at(remote, "metadata", "endTime") or time.time()
        return BatchState(
            done,
            ended_at,
            succeeded,
            _result_files(remote),
            failure=failure if state == "FAILED" else None,
            coverage=Coverage.EVERY if state == "SUCCEEDED" else Coverage.UNKNOWN,
        )

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/v1beta/{batch.remote_id}:cancel", {})

    async def clean(self, batch: Batch) -> None:
        files = listing(self._http, "/v1beta/files", "files")
        ours = [id_at(listed, "name") async for listed in files if at(listed, "displayName") == label(batch)]
        for file in {*ours, *filter(None, [batch.receipt])}:
            await self._http.delete(f"/v1beta/{file}")
        for file in batch.read_outputs or ():
            try:
                await self._http.delete(f"/v1beta/{file}")
            except RejectedError:  # Google names some result files longer than its own file calls accept.
                await self._http.delete(f"/v1beta/{batch.remote_id}")

    @property
    def _model_path(self) -> str:
        return self._backend.provider.path.removesuffix(":generateContent")

    def _unwrap(self, line: Any) -> Any:
        if error := at(line, "error") or at(line, "status"):
            return grpc_error(error)
        return at(line, "response") or {}

    def _lines(self, output: str) -> AsyncIterator[Any]:
        return self._http.lines(f"/v1beta/{output}:download", alt="media")


def _result_files(remote: Document) -> list[str]:
    outputs = [at(remote, "metadata", "output"), at(remote, "response")]
    return [id_at(output, "responsesFile") for output in outputs if at(output, "responsesFile")][:1]


def grpc_error(error: Any) -> ErrorResponse:
    code = count_at(error, "code") or 500
    return ErrorResponse(code if code >= 100 else _STATUSES.get(code, 500), error)
