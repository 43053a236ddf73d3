"""`Model.complete`, which every request goes through: the journal, else the call in flight, else the backend."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, Protocol

from .backend import Backend
from .errors import ContextOverflowError, DeferredError, FailedError, FatalError, RequestError, UsageError, describe
from .events import BackendReady, BackendStarting, Listener
from .parsing.answers import strip_reasoning
from .parsing.choices import NO_SCORES
from .plan import Plan
from .request import Reply, Request
from .scheduler import Scheduler
from .store.folder import RunFolder
from .store.journal import Journal
from .store.records import StoredReplies, overflowed_keys

_MOST_UNSCORED_REPLIES = 3


class Storage(Protocol):
    """A run folder that is open for writing."""

    folder: RunFolder
    journal: Journal


class LazyBackend:
    """Starts a backend at its first call, once however many wait. It may serve several jobs before it is closed."""

    def __init__(self, backend: Backend, veto: str | None = None) -> None:
        """`veto` says why it must not be started."""
        self.backend, self._veto = backend, veto
        self._starting: asyncio.Task[None] | None = None

    @property
    def is_started(self) -> bool:
        return self._starting is not None

    async def start(self) -> None:
        if (starting := self._starting) is None:
            starting = self._starting = asyncio.create_task(self._start())
            self._ended, self._has_waiters = (ended := asyncio.Event()), True
            starting.add_done_callback(lambda _: ended.set())
        if self._has_waiters:
            await self._ended.wait()  # Those who waited are woken at once and in order, so none is overtaken.
            self._has_waiters = False
        starting.result()

    async def close(self) -> None:
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
            await self.backend.close()

    async def _start(self) -> None:
        if self._veto:
            raise UsageError(self._veto)
        try:
            await self.backend.start()
        except FatalError:
            raise
        except Exception as error:
            raise FatalError(f"The model did not start ({describe(error)}).") from error


class Model(ABC):
    """What a study asks: a backend with the journal as its cache. `run` is a job's loop over the scheduler's passes.

    It is a `LocalModel`, unless the backend names another class as its `model_class`.
    """

    loads_weights: ClassVar[bool]
    """Such models take turns on the machine, where the others run side by side."""

    def __init__(self, lazy: LazyBackend, storage: Storage, concurrency: int | None, emit: Listener) -> None:
        self.concurrency = concurrency or lazy.backend.capacity
        self._lazy, self._backend, self._journal, self._emit = lazy, lazy.backend, storage.journal, emit
        self._stored = StoredReplies(self._backend, self._journal)
        self._in_flight: dict[str, asyncio.Task[Reply]] = {}
        self._unanswered: set[str] = set()
        self._halted: FatalError | None = None
        self._is_starting = self._is_ready = False
        self._has_scored = False
        self._unscored_replies = 0

    async def complete(self, request: Request) -> Reply:
        """Answer from the journal, or join the same call in flight, or else ask. The reply is synced on return."""
        key = self._stored.key_of(request)
        if key not in self._in_flight:
            if reply := self._stored.reply_to(request, key):
                return self._stored.checked(reply, request)
            self._in_flight[key] = asyncio.create_task(self._ask_and_store(request, key))
            self._in_flight[key].add_done_callback(lambda task: self._forget(key, task))
        reply = self._stored.checked(await asyncio.shield(self._in_flight[key]), request)
        if request.choices:
            self._require_scores(reply)
        return reply

    async def recall(self, key: str) -> Reply:
        if reply := self._stored.recall(key):
            return strip_reasoning(reply)
        if key in self._overflowed:
            raise ContextOverflowError("The request whose reply it needs did not fit its model's context.")
        raise DeferredError(key)

    @abstractmethod
    async def _ask_and_store(self, request: Request, key: str) -> Reply:
        """Ask the backend, inside `_awaiting_answer`, and return once the reply is synced."""

    @abstractmethod
    async def plan(self, scheduler: Scheduler) -> Plan: ...

    @abstractmethod
    async def run(self, scheduler: Scheduler, *, wait: bool) -> None:
        """Solve the scheduler's items. Without `wait`, return once nothing is left to do but wait for others."""

    async def collect(self, scheduler: Scheduler, *, wait: bool, cancel: bool, forget: bool) -> None:
        """Turn the requests that are under way elsewhere into rows, and ask nothing new."""
        raise NotImplementedError

    @classmethod
    def instance_key(cls, backend: Backend) -> Hashable:
        """Backends with equal keys are one model to a folder: they are never asked side by side."""
        return id(backend)

    def halt(self, reason: FatalError) -> None:
        """Fail every call that has no answer yet, and all later ones. Answers on their way to disk are kept."""
        if self._halted is None:
            self._halted = reason
            for key in self._unanswered:
                self._in_flight[key].cancel()

    async def close(self) -> None:
        self.halt(FatalError("The model is closed."))
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)

    def _require_scores(self, reply: Reply) -> None:
        """One reply with no scores costs its row, but a model whose first replies all lack them stops the run."""
        if reply.error != NO_SCORES:
            self._has_scored = True
            return
        self._unscored_replies += 1
        if not self._has_scored and self._unscored_replies >= _MOST_UNSCORED_REPLIES:
            raise UsageError("The model answered without log-probabilities, so it cannot score choices; use another.")

    async def _start_backend(self) -> None:
        if not self._is_starting:
            self._is_starting = True
            self._emit(BackendStarting(self.loads_weights and not self._lazy.is_started))
        await self._lazy.start()
        if not self._is_ready:
            self._is_ready = True
            self._emit(BackendReady())

    @cached_property
    def _overflowed(self) -> set[str]:
        return overflowed_keys(self._journal)

    @contextmanager
    def _awaiting_answer(self, key: str) -> Iterator[None]:
        """Let `halt` interrupt the block, and sort what the block raises into FatalError and RequestError."""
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

    def _forget(self, key: str, task: asyncio.Task[Reply]) -> None:
        del self._in_flight[key]
        if not task.cancelled():
            task.exception()  # Seen, so that asyncio does not warn if every caller has left.
