"""Anthropic's Message Batches. A batch has no name or metadata: only the ids in its results prove whose it is."""

import time
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, suppress
from typing import Any, BinaryIO
from urllib.parse import quote

from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import MissingError, TransientError, retrying
from ...engine.hosted.provider import BatchState, UnprovedError
from .batches import CLOCK_SKEW_SECONDS, MOST_PAGES, ApiBatches, required
from .documents import Document, at, count_at, text_at, time_at
from .errors import Fault, error_in
from .transport import Upload

_BATCHES = "/v1/messages/batches"
_ENDINGS = ("succeeded", "errored", "canceled", "expired")
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}


class AnthropicBatches(ApiBatches):
    most_requests, most_bytes = 100_000, 255_000_000

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        """The receipt is the newest batch before ours: a search need go no further back."""
        await self._check_model(f"/v1/models/{quote(self._client.dialect.model, safe='')}")
        return text_at(await self._http.get(_BATCHES, limit=1), "data", 0, "id")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        return required(await self._http.post(_BATCHES, Upload(lines, b'{"requests":[', b"]}", as_array=True)), "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        running = []
        for listed in await self._since(batch):
            name = required(listed, "id")
            if name in others or _count(listed, "processing", *_ENDINGS) != batch.requests:
                continue
            if at(listed, "processing_status") != "ended":
                running.append(name)
            elif await retrying()(self._is_ours, name, batch):
                return name
        if running:
            raise UnprovedError(f"Batch {running[0]} may be one whose creation went unanswered; its end will tell.")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"{_BATCHES}/{batch.remote_id}")
        if required(remote, "processing_status") != "ended":
            return BatchState(_count(remote, *_ENDINGS))
        succeeded = count_at(remote, "request_counts", "succeeded")
        return BatchState(batch.requests, time_at(remote, "ended_at") or time.time(), succeeded, [batch.name])

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{_BATCHES}/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        if batch.remote_id:
            await self._http.delete(f"{_BATCHES}/{batch.remote_id}")

    def _wrap(self, body: Document) -> Document:
        return {"params": body}

    def _unwrap(self, line: Any) -> Any:
        kind = at(line, "result", "type")
        if kind == "errored":
            error = error_in(at(line, "result", "error"))
            return Fault(_STATUSES.get(text_at(error, "type") or "", 500), error)
        return None if kind in ("canceled", "expired") else at(line, "result", "message") or {}

    def _lines(self, batch: Batch, state: BatchState) -> AsyncIterator[Any]:
        """Not from `results_url`, which behind a proxy names another origin."""
        return self._http.lines(f"{_BATCHES}/{state.outputs[0]}/results")

    async def _since(self, batch: Batch) -> list[Any]:
        """Newest first, back to the receipt."""
        found: list[Any] = []
        for _ in range(MOST_PAGES):
            page = await self._http.get(_BATCHES, limit=1000, after_id=required(found[-1], "id") if found else None)
            if not isinstance(page.get("data"), list):
                raise TransientError("The provider's listing was unreadable.")
            for listed in page["data"]:
                too_old = (time_at(listed, "created_at") or time.time()) < batch.begun_at - CLOCK_SKEW_SECONDS
                if too_old or required(listed, "id") == batch.receipt:
                    return found
                found.append(listed)
            if not page.get("has_more"):
                return found
        raise TransientError("The provider's listing had no end.")

    async def _is_ours(self, name: str, batch: Batch) -> bool:
        with suppress(MissingError):  # Its owner has deleted it.
            async with aclosing(self._http.lines(f"{_BATCHES}/{name}/results")) as lines:
                async for line in lines:
                    if line_id := text_at(line, "custom_id"):
                        return line_id.startswith(f"{batch.token}-")
            raise TransientError(f"The results of batch {name} were unreadable.")
        return False


def _count(remote: Any, *kinds: str) -> int:
    return sum(count_at(remote, "request_counts", kind) or 0 for kind in kinds)
