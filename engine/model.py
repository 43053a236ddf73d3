"""`Model`: a backend behind a run folder. Every request goes through `Model.complete`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar

from .backend import Backend
from .errors import ContextOverflowError, DeferredError, FailedError, FatalError, RequestError, UsageError, describe
from .events import BackendReady, BackendStarting, Listener
from .features import Storage
from .item_queue import ItemQueue
from .lazy_backend import LazyBackend
from .parsing.answers import strip_reasoning
from .parsing.checks import check_reply
from .parsing.choices import NO_SCORES
from .plan import Plan
from .reply import Reply
from .request import Request, require_request
from .store.records import overflowed_keys

_MAX_UNSCORED_REPLIES = 3


class Model(ABC):
    """What a study asks. It answers from the journal when it can, and otherwise asks its backend and stores the reply.

    It is a `LocalModel`, unless the backend names another subclass as its `model_class`, as hosted backends do.
    """

    runs_here: ClassVar[bool]
    """Whether it computes on this machine. Such models take turns, while the others run side by side."""
    charges: ClassVar[bool] = False
    """Whether its replies cost money, so that a budget applies."""

    def __init__(self, lazy: LazyBackend, storage: Storage, concurrency: int | None, emit: Listener) -> None:
        self.concurrency = concurrency or lazy.backend.capacity
        self._lazy = lazy
        self._backend = lazy.backend
        self._journal = storage.journal
        self._stored = storage.stored_replies(lazy.backend)
        self._emit = emit

        self._in_flight: dict[str, asyncio.Task[Reply]] = {}
        """By key, the calls whose reply is not synced yet."""
        self._unanswered: set[str] = set()
        """The keys of those that the backend has not answered yet."""
        self._halted: FatalError | None = None
        self._is_starting = False
        self._is_ready = False
        self._has_scored = False
        self._unscored_replies = 0

    # What a study calls

    async def complete(self, request: Request) -> Reply:
        """Return the reply to a request: the stored one, else that of the same call in flight, else a new one.

        Args:
            request: What to ask.

        Returns:
            The reply, checked against the request. It is synced to the disk by then.

        Raises:
            RequestError: This request failed. Nothing is stored, so asking again tries again.
            FatalError: Every request would fail.
            TypeError: `request` is not a `Request`.

        Example:
            reply = await model.complete(Request("What is the capital of Peru?", max_tokens=10))
        """
        require_request(request)
        key = self._stored.key_of(request)
        if key not in self._in_flight:
            stored = self._stored.reply_to(request, key)
            if stored:
                return check_reply(stored, request, self._backend)
            self._in_flight[key] = asyncio.create_task(self._ask_and_store(request, key))
            self._in_flight[key].add_done_callback(lambda task: self._forget(key, task))

        reply = await asyncio.shield(self._in_flight[key])  # A caller that leaves must not cancel it for the others.
        reply = check_reply(reply, request, self._backend)
        if request.choices:
            self._require_scores(reply)
        return reply

    async def recall(self, key: str) -> Reply:
        """Return the stored reply to another item's request. If there is none yet, this item is deferred.

        Only the key is at hand, so the reply is not checked against its request.
        """
        reply = self._stored.recall(key)
        if reply:
            return strip_reasoning(reply)
        if key in self._overflowed_keys:
            raise ContextOverflowError("The request whose reply it needs did not fit its model's context.")
        raise DeferredError(key)

    # What the scheduler calls, in this order

    async def begin_round(self, queue: ItemQueue, *, wait: bool) -> None:
        """Get ready to solve the queued items. A hosted model plans them and picks its route."""

    async def next_pass(self, queue: ItemQueue, *, wait: bool) -> list[int] | None:
        """Take the items to solve next from the queue, or return None if the round is over."""
        return queue.take_queued() or None

    @abstractmethod
    async def window(self, queue: ItemQueue, positions: Sequence[int]) -> int:
        """Return how many of these items may be open at a time."""

    async def end_pass(self, queue: ItemQueue) -> None:
        """Act on the requests that the pass has deferred. A hosted model sends them as batches."""

    @property
    def needs_another_round(self) -> bool:
        """Whether the items that are left must be planned and tried again."""
        return False

    async def end_job(self, *, wait: bool) -> None:
        """Clean up after the last round."""

    # What the scheduler calls for `fanshot cancel`, and when a run is stopped

    async def collect_open_work(self, *, wait: bool, cancel: bool, forget: bool) -> None:
        """Ask nothing from now on, and collect or cancel the work that is under way at a provider."""

    def halt(self, reason: FatalError) -> None:
        """Fail every call that has no answer yet, and all later ones. Answers on their way to the disk are kept.

        A paid call in flight first gets a few seconds to finish; see `hosted/live/attempts.py`.
        """
        if self._halted is None:
            self._halted = reason
            for key in self._unanswered:
                self._in_flight[key].cancel()

    # What the engine and the runner call

    @abstractmethod
    async def plan(self, queue: ItemQueue) -> Plan:
        """Return what solving the queued items would ask. Nothing is started or stored."""

    @classmethod
    def instance_key(cls, backend: Backend) -> Hashable:
        """Return a value that is equal for backends which must never be asked side by side in one folder."""
        return backend.instance_id

    @classmethod
    def require_price(cls, backend: Backend, name: str) -> None:
        """Raise UsageError if no budget can be kept for the backend, because its price is not known."""

    def require_same_options(self, backend: Backend) -> None:
        """Raise UsageError if this model cannot serve another backend that has the same `instance_key`."""

    def can_afford(self, usd: float) -> bool:
        """Return whether the folder's budget has this much room now."""
        return True

    async def close(self) -> None:
        """Stop the calls in flight. The backend is left open, since another job may need it."""
        self.halt(FatalError("The model is closed."))
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)

    # What subclasses define and use

    @abstractmethod
    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        """Ask the backend inside `_awaiting_answer`, add the reply to the journal, and return once that is synced."""

    async def _start_backend(self) -> None:
        if not self._is_starting:
            self._is_starting = True
            self._emit(BackendStarting(loads_weights=self.runs_here and not self._lazy.needs_closing))
        await self._lazy.start()
        if not self._is_ready:
            self._is_ready = True
            self._emit(BackendReady())

    @contextmanager
    def _awaiting_answer(self, key: str) -> Iterator[None]:
        """Let `halt` interrupt the block, and turn whatever the block raises into one of fanshot's errors."""
        if self._halted:
            raise self._halted
        self._unanswered.add(key)
        try:
            yield
        except asyncio.CancelledError:
            if self._halted:
                raise self._halted from None
            if self._in_flight[key].cancelling():
                raise
            raise FailedError("The backend cancelled the call.", key=key) from None
        except FatalError as error:
            self._unanswered.discard(key)
            self.halt(error)
            raise
        except DeferredError:
            raise
        except RequestError as error:
            error.key = key
            raise
        except Exception as error:
            raise FailedError(describe(error), key=key) from error
        finally:
            self._unanswered.discard(key)

    def _require_scores(self, reply: Reply) -> None:
        """Stop the run if a model's first replies all lack scores. A later reply with none costs only its row."""
        if reply.error != NO_SCORES:
            self._has_scored = True
            return
        self._unscored_replies += 1
        if not self._has_scored and self._unscored_replies >= _MAX_UNSCORED_REPLIES:
            raise UsageError("The model answered without log-probabilities, so it cannot score choices; use another.")

    @cached_property
    def _overflowed_keys(self) -> set[str]:
        return overflowed_keys(self._journal)

    def _forget(self, key: str, task: asyncio.Task[Reply]) -> None:
        del self._in_flight[key]
        if not task.cancelled():
            task.exception()  # Reading it keeps asyncio from warning when every caller has left.
