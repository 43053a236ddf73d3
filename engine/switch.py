"""Starting and closing a backend, which may serve several studies in between."""

import asyncio

from .backend import Backend
from .errors import FatalError, UsageError, describe


class Switch:
    def __init__(self, backend: Backend, veto: str | None = None) -> None:
        self._backend, self._veto = backend, veto
        self._starting: asyncio.Task[None] | None = None

    @property
    def is_on(self) -> bool:
        return self._starting is not None

    async def on(self) -> None:
        """The backend starts once, however many wait for it."""
        self._starting = self._starting or asyncio.create_task(self._start())
        await asyncio.shield(self._starting)

    async def off(self) -> None:
        if starting := self._starting:
            self._starting = None
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
            await self._backend.close()

    async def _start(self) -> None:
        if self._veto:
            raise UsageError(self._veto)
        try:
            await self._backend.start()
        except FatalError:
            raise
        except Exception as error:
            raise FatalError(f"The model did not start ({describe(error)}).") from error
