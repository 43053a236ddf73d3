"""A limit on the number of calls in flight, whose size can change while calls wait."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


class ConcurrencyLimit:
    """Admits calls in order of arrival, while fewer than `size` are in flight."""

    def __init__(self, size: float) -> None:
        self.size = size
        self.in_flight = 0
        self.open()

    def open(self) -> None:
        """Prepare for the running event loop. A backend may be started again on another one."""
        self._next_in_line = asyncio.Lock()
        self._call_ended = asyncio.Event()

    @asynccontextmanager
    async def admitted(self, *, pace: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Count a call as in flight during the block. The next call in line waits for room, and then awaits `pace`."""
        async with self._next_in_line:
            while self.in_flight >= self.size:
                self._call_ended.clear()
                await self._call_ended.wait()
            await pace()
            self.in_flight += 1

        try:
            yield
        finally:
            self.in_flight -= 1
            self._call_ended.set()
