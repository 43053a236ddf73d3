"""The one call that everything goes through, and that remembers its answers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from .backend import Backend
from .decoding.answers import interpreted, separated
from .errors import ContextOverflowError, FatalError, RequestError, SetAsideError, describe
from .events import BackendReady, BackendStarting, Listener
from .items.table import ItemTable
from .request import Reply, Request
from .store.journal import Journal
from .store.replies import StoredReplies
from .store.rows import overflowed_keys
from .study import Study
from .switch import Switch


class Model(ABC):
    """A backend behind a journal. Get one from `Engine.model`."""

    loads_weights = True

    def __init__(self, backend: Backend, journal: Journal, concurrency: int | None, emit: Listener) -> None:
        self.concurrency = concurrency or backend.capacity
        self._backend, self._journal, self._emit = backend, journal, emit
        self._lookup = StoredReplies(backend, journal, self.is_waiting)
        self._switch = self._own_switch = Switch(backend)
        self._starting: asyncio.Task[None] | None = None
        self._start_ended, self._is_started = asyncio.Event(), False
        self._in_flight: dict[str, asyncio.Task[Reply]] = {}
        self._unanswered: set[str] = set()
        self._halted: FatalError | None = None

    async def complete(self, request: Request) -> Reply:
        """Answer from the journal, or join the same call in flight, or else ask. The reply is synced on return."""
        key = self._lookup.key_of(request)
        if key not in self._in_flight:
            if reply := self._lookup.reply_to(request, key):
                return interpreted(reply, request)
            self._in_flight[key] = asyncio.create_task(self._ask_and_store(request, key))
            self._in_flight[key].add_done_callback(lambda task: self._forget(key, task))
        return interpreted(await asyncio.shield(self._in_flight[key]), request)

    async def recall(self, key: str) -> Reply:
        if reply := self._lookup.recall(key):
            return separated(reply)
        if key in self._overflowed:
            raise ContextOverflowError("The request whose reply it needs did not fit its model's context.")
        raise SetAsideError(key)

    def borrow(self, switch: Switch) -> None:
        """Start the backend through this switch, and leave closing it to the switch's owner."""
        self._switch = switch

    async def window_for(self, study: Study, items: ItemTable, positions: Sequence[int]) -> int:
        """How many of these items to run at once. One that waits for the disk leaves its slot to the next."""
        return 2 * self.concurrency

    @property
    def needs_new_plan(self) -> bool:
        """Whether it left items aside because it has learned something that may change their route."""
        return False

    async def settle(self) -> None:  # noqa: B027
        """Collect what earlier commands left under way."""

    async def close_books(self) -> None:  # noqa: B027
        """Wait for what no item needs, and whose cost is not yet known."""

    @property
    def unsent(self) -> int:
        """How many requests wait to go in a batch."""
        return 0

    async def dispatch(self, unread: int) -> None:  # noqa: B027
        """After a pass, with so many items not yet begun: send what need not wait for those."""

    async def advance(self) -> bool:
        """Work until some item that was set aside can go on. False if none will in this command."""
        return False

    def is_waiting(self, key: str) -> bool:
        return False

    def halt(self, reason: FatalError) -> None:
        """Fail every call that has no answer yet, and all later ones. Answers on their way to disk are kept."""
        if self._halted is None:
            self._halted = reason
            for key in self._unanswered:
                self._in_flight[key].cancel()

    async def close(self) -> None:
        self.halt(FatalError("The model is closed."))
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        await self._own_switch.off()

    @abstractmethod
    async def _ask_and_store(self, request: Request, key: str) -> Reply: ...

    @cached_property
    def _overflowed(self) -> set[str]:
        return overflowed_keys(self._journal)

    async def _started(self) -> None:
        if self._starting is None:
            self._starting = asyncio.create_task(self._start())
            self._starting.add_done_callback(lambda task: self._start_ended.set())
        if not self._is_started:
            await self._start_ended.wait()  # Those who waited are woken at once and in order, so none is overtaken.
            self._is_started = True
        self._starting.result()

    async def _start(self) -> None:
        self._emit(BackendStarting(self.loads_weights and not self._switch.is_on))
        await self._switch.on()
        self._emit(BackendReady())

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
            raise RequestError("The backend cancelled the call.", key=key) from None
        except FatalError as error:
            self._unanswered.discard(key)
            self.halt(error)
            raise
        except SetAsideError:
            raise
        except RequestError as error:
            error.key = key
            raise
        except Exception as error:
            raise RequestError(describe(error), key=key) from error
        finally:
            self._unanswered.discard(key)

    def _forget(self, key: str, task: asyncio.Task[Reply]) -> None:
        del self._in_flight[key]
        if not task.cancelled():
            task.exception()  # Seen, so that asyncio does not warn if every caller has left.
