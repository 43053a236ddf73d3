"""`LazyBackend`: a backend's lifetime, from the first request that has no stored reply until it is closed."""

import asyncio

from . import kept_weights
from .backend import Backend
from .errors import FatalError, UsageError, describe
from .threads import in_daemon_thread


class LazyBackend:
    """Starts a backend once, however many calls wait for that. It may serve several jobs before it is closed."""

    def __init__(self, backend: Backend, start_refusal: str | None = None, *, is_started: bool = False) -> None:
        """Take charge of a backend.

        Args:
            backend: The backend.
            start_refusal: Why it must not be started, if it must not.
            is_started: Whether an earlier call started it, on this event loop.
        """
        self.backend = backend
        self.needs_closing = is_started
        """Whether its start has begun, even if that has not ended or has failed."""
        self._start_refusal = start_refusal
        self._starting: asyncio.Task[None] | None = None
        self._start_ended = asyncio.Event()
        self._calls_must_wait = False
        """True from the beginning of the start until the first call that waited for it has been woken."""

    async def start(self) -> None:
        """Return once the backend is ready.

        Raises:
            FatalError: It did not start.
        """
        if not self.needs_closing:
            self._begin_starting()
        starting = self._starting
        if self._calls_must_wait:
            # The event wakes its waiters together and in order, so that no later call overtakes one of them.
            await self._start_ended.wait()
            self._calls_must_wait = False
        if starting:
            starting.result()

    async def close(self) -> None:
        """Close the backend if it was started. It can be started again afterwards."""
        if not self.needs_closing:
            return
        self.needs_closing = False
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        await self.backend.close()

    def _begin_starting(self) -> None:
        ended = asyncio.Event()
        self._starting = asyncio.create_task(self._start())
        self._starting.add_done_callback(lambda _: ended.set())
        self._start_ended = ended
        self._calls_must_wait = True
        self.needs_closing = True

    async def _start(self) -> None:
        if self._start_refusal:
            raise UsageError(self._start_refusal)
        try:
            if self.backend.holds_weights:  # The model that an earlier call left loaded must make room.
                await in_daemon_thread(kept_weights.unload)
            await self.backend.start()
        except FatalError:
            raise
        except Exception as error:
            raise FatalError(f"The model did not start ({describe(error)}).") from error
