"""`LocalModel`: the `Model` of a backend that computes on this machine, which it keeps at its capacity."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import fields

from .backend import NO_SHARING, Backend, Call
from .calls import TokenizerThread, prepare_call
from .errors import FailedError, UsageError
from .events import Listener, Replied
from .features import Storage
from .item_queue import ItemQueue
from .items.prefixes import SharingEstimate, common_length
from .lazy_backend import LazyBackend
from .model import Model
from .plan import Plan, Planner, RequestSize
from .reply import Reply, replace_reply
from .request import Request
from .store.records import add_reply

log = logging.getLogger(__name__)

_TEXT_FIELDS = {field.name for field in fields(Reply) if field.type in (str, str | None)}
_MAX_COUNT = 2**40
"""No true count of tokens or dollars reaches this."""
_SAMPLED_ITEMS = 8
"""The number of items that are planned to learn how long a conversation gets."""
_PREVIEWED_RUNS = 8
_PREVIEWED_RUN_ITEMS = 4
"""A backend's preview has this many neighbouring items from each of `_PREVIEWED_RUNS` places in the job."""
_CONVERSATION_SHARE = 0.75
"""The share of the KV cache that conversations may fill. The rest is for shared prefixes and fragmentation."""


def model_class(backend: Backend) -> type[Model]:
    """Return the class of `Model` for a backend. It is `LocalModel` unless the backend names another."""
    return backend.model_class or LocalModel


class LocalModel(Model):
    """Tokenizes each request, also while the weights are loading, and sends it as soon as the backend has a slot."""

    runs_here = True

    def __init__(self, lazy: LazyBackend, storage: Storage, concurrency: int | None, emit: Listener) -> None:
        super().__init__(lazy, storage, concurrency, emit)
        self._slots = asyncio.Semaphore(self.concurrency)
        self._day = storage.folder.first_day()
        self._tokenizer_thread = TokenizerThread(self._backend, self._day)
        self._sharing = SharingEstimate()
        self._ceiling_tokens = self._backend.ceiling_tokens

    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        with self._awaiting_answer(key):
            async with self._slots:  # The slot is given up before the wait for the disk.
                call = await self._tokenizer_thread.prepared(request, key)
                shareable_tokens = self._sharing.shared_tokens(call.tokens)
                await self._start_backend()
                reply = self._ready_to_store(await self._backend.complete(call), call)
        add_reply(self._journal, reply)
        await self._journal.synced()
        self._emit(Replied(reply, shareable_tokens))
        return reply

    async def begin_round(self, queue: ItemQueue, *, wait: bool) -> None:
        await self._show_preview(queue)

    async def window(self, queue: ItemQueue, positions: Sequence[int]) -> int:
        """Open twice as many items as there are slots, since an item that waits for the disk leaves its slot.

        But open no more conversations than the KV cache can hold to their end. More would evict each other at every
        turn.
        """
        window = 2 * self.concurrency
        if not self._backend.keeps_conversations:
            return window

        step = len(positions) // _SAMPLED_ITEMS + 1
        sample = queue.job.items.read(positions[::step])
        conversation_tokens = await self._planner(queue).conversation_tokens(sample)
        if not conversation_tokens:
            return window

        await self._start_backend()
        cache_tokens = self._backend.cache_tokens()
        if cache_tokens is None:
            return window
        fitting = max(1, int(_CONVERSATION_SHARE * cache_tokens / conversation_tokens))
        if fitting < min(window, len(positions)):
            log.info("Running %d conversations at a time, which is what the cache holds.", fitting)
        return min(window, fitting)

    async def plan(self, queue: ItemQueue) -> Plan:
        await self._show_preview(queue)
        plan = await self._planner(queue).plan()
        plan.prefix_sharing = self._backend.prefix_sharing
        return plan

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._tokenizer_thread.close()

    async def _show_preview(self, queue: ItemQueue) -> None:
        """Show the backend a sample of the calls that the unfinished items begin with, if it wants one."""
        if not self._backend.wants_preview:
            return

        positions = queue.unfinished()
        step = max(_PREVIEWED_RUN_ITEMS, len(positions) // _PREVIEWED_RUNS)
        sample: list[int] = []
        for start in range(0, len(positions), step):
            sample += positions[start : start + _PREVIEWED_RUN_ITEMS].tolist()

        calls: list[Call] = []

        def note(request: Request, key: str) -> RequestSize:
            if planner.is_first_turn:  # A later turn would seem to share a prefix with the turn before it.
                calls.append(prepare_call(self._backend, request, key, self._day))
            return RequestSize(0, 0, 0)

        planner = Planner(queue, self._backend, self._stored, note)
        await planner.visit(queue.job.items.read(sample))
        if calls:
            self._backend.preview(calls)

    def _planner(self, queue: ItemQueue) -> Planner:
        backend = self._backend
        sharing = SharingEstimate()

        def measure(request: Request, key: str) -> RequestSize:
            call = prepare_call(backend, request, key, self._day)
            prefill_tokens = len(call.tokens)
            if backend.prefix_sharing != NO_SHARING:
                prefill_tokens -= sharing.shared_tokens(call.tokens)
            scoring_tokens = 0
            if call.choice_tokens:
                scoring_tokens = backend.scoring_tokens(call)
            positions = _scored_positions(call)
            return RequestSize(len(call.tokens), prefill_tokens, call.max_tokens, positions, scoring_tokens)

        return Planner(queue, backend, self._stored, measure)

    def _ready_to_store(self, reply: Reply, call: Call) -> Reply:
        """Return a backend's reply under its key, with the context limit if that is what cut it short."""
        if not isinstance(reply, Reply):
            raise UsageError(f"A backend's `complete` must return a Reply, not {reply!r:.100}.")
        if call.request.choices and reply.logprobs is None:
            raise UsageError("The model answered without log-probabilities, so it cannot score choices.")

        reply = _storable(reply, call.key)
        had_little_room = call.open_ended and call.max_tokens < self._ceiling_tokens
        if had_little_room and reply.finish_reason == "length" and self._backend.context_limit:
            return replace_reply(reply, context_limit=int(self._backend.context_limit))
        return reply


def _scored_positions(call: Call) -> int:
    """Return the number of positions at which a call's choices need logits. Those that begin alike share positions."""
    beginnings = sorted(choice[:-1] for choice in call.choice_tokens)
    if not beginnings:
        return 0
    shared_tokens = sum(map(common_length, beginnings, beginnings[1:]))
    return 1 + sum(map(len, beginnings)) - shared_tokens


def _storable(reply: Reply, key: str) -> Reply:
    """Return the reply under its key. A value that the journal cannot hold costs this row here, not the whole run."""
    changes = {"key": key}
    for name, value in vars(reply).items():
        if value is None:
            continue
        if name in _TEXT_FIELDS:
            if not isinstance(value, str):
                raise FailedError(f"The backend's reply has {value!r:.40} as its {name}, which must be text.")
            if not value.isascii():  # It may hold half a surrogate pair.
                changes[name] = value.encode(errors="replace").decode()
        elif isinstance(value, int | float) and not 0 <= value < _MAX_COUNT:
            raise FailedError(f"The backend's reply has {value!r:.40} as its {name}, which cannot be true.")
    return replace_reply(reply, **changes)
