"""The supervisor: starts each replica's model, starts it again after a failure, and decides when to give it up."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from ...engine.errors import FanshotError, FatalError, UsageError, describe
from ...engine.wording import WarnOnce
from ..local.router import ReplicaHandle, Router

log = logging.getLogger(__name__)

_MOST_FAILED_STARTS = 4
"""A replica that fails this many times in a row without answering a call is given up."""
_WARN_AFTER_SECONDS, _GIVE_UP_AFTER_SECONDS = 30, 900
_LEAST_WAIT_SECONDS, _POLL_SECONDS, _RETRY_SECONDS = 10, 0.05, 0.5


class Supervisor:
    """Ray restarts an actor's process, wherever there is room. This loads its model and tells the router."""

    def __init__(self, actors: Sequence[Any], router: Router) -> None:
        self._router, self._remaining, self._warn = router, len(actors), WarnOnce(log)
        self.task = asyncio.create_task(self._supervise_all(actors))
        """It fails, and so does the run, when the last replica is given up."""
        self.task.add_done_callback(ignore_failure)

    async def wait_for_replicas(self) -> None:
        """The first replica would take every prefix group, so the others get as long again as it took to start."""
        began, deadline = time.monotonic(), math.inf
        while time.monotonic() < deadline and not 0 < self._remaining == len(self._router.replicas):
            await asyncio.sleep(_POLL_SECONDS)
            if self.task.done():
                self.task.result()
            if self._router.replicas and deadline == math.inf:
                deadline = time.monotonic() + max(_LEAST_WAIT_SECONDS, time.monotonic() - began)

    async def _supervise_all(self, actors: Sequence[Any]) -> None:
        await asyncio.gather(*map(self._supervise, actors))

    async def _supervise(self, actor: Any) -> None:
        cause = await self._run_until_given_up(actor)
        self._remaining -= 1
        if not self._remaining:
            self._router.fail(cause)
            raise cause
        self._warn(f"A replica is given up. {cause}")

    async def _run_until_given_up(self, actor: Any) -> FatalError:
        failed_starts = 0
        while True:
            try:
                replica = await self._start(actor)
            except UsageError as error:
                return error
            except FatalError as error:
                cause, failed_starts = error, failed_starts + 1
            else:
                self._router.add(replica)
                cause = await asyncio.shield(replica.ended)
                failed_starts = 0 if replica.has_answered else failed_starts + 1
            if failed_starts == _MOST_FAILED_STARTS:
                return cause
            log.warning("A replica failed and is being restarted; its work goes to the others. %s", cause)

    async def _start(self, actor: Any) -> ReplicaHandle:
        from ray.exceptions import RayError

        try:
            await self._wait_until_placed(actor)
            started = await actor.start.remote()
        except RayError as error:
            raise replica_lost(error) from error
        if isinstance(started, FanshotError):
            raise started
        for warning in started.warnings:
            self._warn(warning)
        return ReplicaHandle(actor, started.cache_tokens)

    async def _wait_until_placed(self, actor: Any) -> None:
        """A cluster may grow, so this waits for as long as any other replica works."""
        from ray.exceptions import ActorUnavailableError

        since = last_work = time.monotonic()
        while True:
            try:
                await asyncio.wait_for(asyncio.wrap_future(actor.ping.remote().future()), _WARN_AFTER_SECONDS)
                return
            except (TimeoutError, ActorUnavailableError):
                await asyncio.sleep(_RETRY_SECONDS)
            now = time.monotonic()
            if self._router.replicas:
                last_work = now
            if now - last_work > _GIVE_UP_AFTER_SECONDS:
                raise UsageError("Ray has found no room for a replica; add nodes, or lower --ray or --ray-gpus.")
            if now - since > _WARN_AFTER_SECONDS:
                self._warn("A replica is waiting for Ray to find it room.")


def replica_lost(error: Exception) -> FatalError:
    from ray.exceptions import ActorUnavailableError

    cause = "" if isinstance(error, ActorUnavailableError) else f" ({describe(error)})"
    return FatalError(f"The replica's process or node was lost{cause}.")


def ignore_failure(future: asyncio.Future[Any]) -> None:
    """A done-callback that keeps asyncio from warning of a failure that nobody waits for any more."""
    if not future.cancelled():
        future.exception()
