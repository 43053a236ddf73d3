"""Batches that take their requests inline and have no name, as Anthropic's and OpenRouter's do.

If the answer to such a batch's creation is lost, only the line ids in its results can prove that it is ours.
"""

import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from typing import Any, BinaryIO, ClassVar

from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import MissingError, TransientError, retrying
from ...engine.hosted.protocol import UnidentifiedBatchError
from .batches import CLOCK_SKEW_SECONDS, ApiBatches
from .documents import text_at, time_at
from .listings import id_at


class UnlabelledBatches(ApiBatches):
    """Finds a batch again by its size, its age and its results."""

    batches_path: ClassVar[str]

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        """Return the id of the account's newest batch as the receipt. A search for ours need go no further back."""
        listing = await self._http.get(self.batches_path, limit=1)
        return text_at(listing, "data", 0, "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        running_ids = []
        async for listed in self._newest_first():
            remote_id = id_at(listed, "id")
            created_at = time_at(listed, "created_at") or time.time()
            if remote_id == batch.receipt or created_at < batch.begun_at - CLOCK_SKEW_SECONDS:
                break
            if remote_id in others or self._request_count(listed) not in (batch.requests, None):
                continue

            if not self._has_ended(listed):
                running_ids.append(remote_id)
            elif await retrying()(self._is_ours, remote_id, batch):
                return remote_id

        if running_ids:
            raise UnidentifiedBatchError(
                f"Batch {running_ids[0]} may be one whose creation went unanswered; its end will tell."
            )
        return None

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{self.batches_path}/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        """Delete the batch once its results have been read, since its requests cannot be deleted without them."""
        if batch.remote_id and batch.read_outputs is not None:
            await self._http.delete(f"{self.batches_path}/{batch.remote_id}")

    async def _is_ours(self, remote_id: str, batch: Batch) -> bool:
        try:
            async with aclosing(self._result_lines(remote_id)) as lines:
                async for line in lines:
                    line_id = text_at(line, self.id_field)
                    if line_id:
                        return line_id.startswith(f"{batch.token}-")
        except MissingError:  # Its owner has deleted it.
            return False
        raise TransientError(f"The results of batch {remote_id} were unreadable.")

    @abstractmethod
    def _newest_first(self) -> AsyncIterator[Any]:
        """Yield the account's batches, from the newest to the oldest."""

    @abstractmethod
    def _request_count(self, listed: Any) -> int | None:
        """Return a listed batch's size: None if it is not known yet, and 0 if it ended with no results to read."""

    @abstractmethod
    def _has_ended(self, listed: Any) -> bool: ...

    @abstractmethod
    def _result_lines(self, output: str) -> AsyncGenerator[Any]: ...
