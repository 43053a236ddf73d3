"""How many calls may be in flight at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


class ConcurrencyLimit:
    def __init__(self, size: float) -> None:
        self.size, self.in_flight = size, 0
        self.open()

    def open(self) -> None:
        """What calls wait on belongs to one event loop, and a backend may be started again on another."""
        self._queue, self._call_ended = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def admitted(
        self, *, has_room: Callable[[], bool] = lambda: True, pace: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[None]:
        """Admit calls in order of arrival. The next in line waits for `has_room`, and then for `pace`."""
        async with self._queue:
            while self.in_flight >= self.size or not has_room():
                self._call_ended.clear()
                await self._call_ended.wait()
            if pace:
                await pace()
            self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1
            self._call_ended.set()
