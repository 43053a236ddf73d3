"""A model that computes its answers itself, and so is simply kept full."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import date

from .backend import Backend, KeepsConversations, ceiling_tokens
from .errors import UsageError
from .events import Listener, Replied, ignore
from .items.prefixes import SharingEstimate
from .items.table import ItemTable
from .model import Model
from .plan import conversation_tokens
from .preparing import Preparer
from .request import Reply, Request, amended
from .store.journal import Journal
from .store.replies import add_reply
from .study import Study

log = logging.getLogger(__name__)

_REHEARSED_ITEMS = 8
_CACHE_SHARE = 0.75
"""The rest is for shared prefixes, and for the gaps between conversations."""


class ComputingModel(Model):
    def __init__(
        self,
        backend: Backend,
        journal: Journal,
        concurrency: int | None,
        emit: Listener = ignore,
        day: date | None = None,
    ) -> None:
        super().__init__(backend, journal, concurrency, emit)
        self._slots = asyncio.Semaphore(self.concurrency)
        self._preparer = Preparer(backend, day)
        self._sharing, self._ceiling_tokens = SharingEstimate(), ceiling_tokens(backend)

    async def window_for(self, study: Study, items: ItemTable, positions: Sequence[int]) -> int:
        """No more conversations than the cache can hold to their end. Any more would evict each other at every turn."""
        window = await super().window_for(study, items, positions)
        if not isinstance(self._backend, KeepsConversations):
            return window
        sample = positions[:: len(positions) // _REHEARSED_ITEMS + 1]
        if not (tokens := await conversation_tokens(study, items.read(sample), self._backend, self._journal)):
            return window
        await self._started()
        if (room := self._backend.cache_tokens()) is None:
            return window
        fitting = max(1, int(_CACHE_SHARE * room / tokens))
        if fitting < min(window, len(positions)):
            log.info("Running %d conversations at a time, which is what the cache holds.", fitting)
        return min(window, fitting)

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._preparer.close()

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        with self._awaiting_answer(key):
            async with self._slots:
                call = await self._preparer.prepared(request, key)
                shareable_tokens = self._sharing.shared_tokens(call.tokens)
                await self._started()
                reply = await self._backend.complete(call)
                if request.choices and reply.logprobs is None:
                    raise UsageError("The model answered without log-probabilities, so it cannot score choices.")
                reply = amended(reply, key=key, text=reply.text.encode(errors="replace").decode())
                if call.open_ended and reply.finish_reason == "length" and call.max_tokens < self._ceiling_tokens:
                    reply = amended(reply, context_limit=self._backend.context_limit)
        add_reply(self._journal, reply)
        await self._journal.synced()
        self._emit(Replied(reply, shareable_tokens))
        return reply
