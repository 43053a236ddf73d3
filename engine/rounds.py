"""The order of one command's jobs: hosted models side by side, and beside them the local ones in turn."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

from .errors import BudgetError
from .hosted.batch_store import model_digest
from .hosted.provider import is_hosted
from .jobs import Work
from .switch import Switch


class Rounds:
    def __init__(self, works: Sequence[Work], *, wait: bool) -> None:
        self._works, self._wait = works, wait
        self._loaded: Switch | None = None
        self._short: dict[Work, BudgetError] = {}
        """The jobs that their budget stopped."""

    async def run(self) -> None:
        """A spent budget stops its own jobs, and is raised once the others have ended. Any other fault stops all."""
        for follows in (False, True):
            due = [work for work in self._works if work.job.follows is follows]
            while due:
                await side_by_side(map(self._in_turn, self._lanes(due)))
                due = await self._revived()
        for error in self._short.values():
            raise error

    def _lanes(self, works: Sequence[Work]) -> list[list[Work]]:
        """Two jobs of one hosted model in one folder share a lane, or each would pay for what both ask."""
        hosted: dict[object, list[Work]] = {}
        local: dict[Switch, list[Work]] = {}
        for work in works:
            if is_hosted(work.job.backend):
                hosted.setdefault((work.books, model_digest(work.job.backend.identity)), []).append(work)
            else:
                local.setdefault(work.switch, []).append(work)
        # The model in memory goes first, and one that is needed again goes last.
        again = {work.switch for work in self._works if work.job.follows}
        order = sorted(local, key=lambda switch: (switch is not self._loaded, switch in again))
        return [*hosted.values(), [work for switch in order for work in local[switch]]]

    async def _in_turn(self, lane: Sequence[Work]) -> None:
        for work in lane:
            if not is_hosted(work.job.backend) and work.switch is not self._loaded:
                if self._loaded:
                    await self._loaded.off()
                self._loaded = work.switch
            try:
                await work.solve(wait=self._wait)
            except BudgetError as error:
                self._short[work] = error

    async def _revived(self) -> list[Work]:
        """Batches give back most of what they hold, and so a stopped job may now have room."""
        starved = {work.books for work in self._short}
        for work in self._works if self._wait else ():
            if work.books in starved:
                await work.collect(wait=True)
        revived = [work for work, error in self._short.items() if work.books.ledger.room_usd >= error.needed_usd]
        for work in revived:
            del self._short[work]
        return revived


async def side_by_side(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first to fail stops the others, and its error is the one raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
        return
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
    raise first
