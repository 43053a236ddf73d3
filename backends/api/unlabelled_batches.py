"""Batches that take their requests inline and have no name. Only the ids in its results prove whose one is."""

import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, suppress
from typing import Any, BinaryIO, ClassVar

from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import MissingError, TransientError, retrying
from ...engine.hosted.provider import UnprovedError
from .batches import CLOCK_SKEW_SECONDS, ApiBatches, id_at
from .documents import text_at, time_at


class UnlabelledBatches(ApiBatches):
    batches_path: ClassVar[str]

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        """The receipt is the newest batch before ours: a search need go no further back."""
        return text_at(await self._http.get(self.batches_path, limit=1), "data", 0, "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        running = []
        async for listed in self._newest_first():
            name, created_at = id_at(listed, "id"), time_at(listed, "created_at") or time.time()
            if name == batch.receipt or created_at < batch.begun_at - CLOCK_SKEW_SECONDS:
                break
            if name in others or self._size(listed) not in (batch.requests, None):
                continue
            if not self._has_ended(listed):
                running.append(name)
            elif await retrying()(self._is_ours, name, batch):
                return name
        if running:
            raise UnprovedError(f"Batch {running[0]} may be one whose creation went unanswered; its end will tell.")
        return None

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{self.batches_path}/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        """The requests and the results can only be deleted together."""
        if batch.remote_id and batch.read_outputs is not None:
            await self._http.delete(f"{self.batches_path}/{batch.remote_id}")

    async def _is_ours(self, name: str, batch: Batch) -> bool:
        with suppress(MissingError):  # Its owner has deleted it.
            async with aclosing(self._lines(name)) as lines:
                async for line in lines:
                    if line_id := text_at(line, self.id_field):
                        return line_id.startswith(f"{batch.token}-")
            raise TransientError(f"The results of batch {name} were unreadable.")
        return False

    @abstractmethod
    def _newest_first(self) -> AsyncIterator[Any]: ...

    @abstractmethod
    def _size(self, listed: Any) -> int | None:
        """None if it is not known yet, and 0 for one that ended with no results to tell by."""

    @abstractmethod
    def _has_ended(self, listed: Any) -> bool: ...

    @abstractmethod
    def _lines(self, output: str) -> AsyncGenerator[Any]: ...
