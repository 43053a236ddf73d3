"""Start each replica's model, start it again after a failure, and decide when to give a replica up."""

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

_MAX_FAILED_STARTS = 4
"""A replica that fails this many times in a row without answering a call is given up."""
_WARN_AFTER_SECONDS = 30
"""The user is told of a replica that has waited this long for room."""
_GIVE_UP_AFTER_SECONDS = 900
"""A replica that has no room is given up when no other has been running for this long."""
_MIN_WAIT_SECONDS = 10
"""The run waits at least this long after the first replica for the others."""
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.5


class Supervisor:
    """Ray restarts an actor's process wherever there is room. The supervisor loads its model and tells the router."""

    def __init__(self, actors: Sequence[Any], router: Router) -> None:
        self._router = router
        self._remaining_actors = len(actors)
        """How many actors have not been given up."""
        self._warn = WarnOnce(log)
        self.prefix_sharing: str | None = None
        """How the replica that started last shares prefixes."""
        self.task = asyncio.create_task(self._supervise_all(actors))
        """It fails, and so does the run, when the last replica is given up."""
        self.task.add_done_callback(ignore_failure)

    async def wait_for_replicas(self) -> None:
        """Wait for the first replica, and then as long again for the others.

        The first would otherwise take every prefix group.
        """
        start_time = time.monotonic()
        deadline = math.inf
        while time.monotonic() < deadline and not self._are_all_running():
            await asyncio.sleep(_POLL_SECONDS)
            if self.task.done():
                self.task.result()  # It raises the cause for which the last replica was given up.
            if self._router.replicas and deadline == math.inf:
                now = time.monotonic()
                deadline = now + max(_MIN_WAIT_SECONDS, now - start_time)

    def _are_all_running(self) -> bool:
        return self._remaining_actors > 0 and len(self._router.replicas) == self._remaining_actors

    async def _supervise_all(self, actors: Sequence[Any]) -> None:
        await asyncio.gather(*map(self._supervise, actors))

    async def _supervise(self, actor: Any) -> None:
        cause = await self._run_until_given_up(actor)
        self._remaining_actors -= 1
        if self._remaining_actors == 0:
            self._router.fail(cause)
            raise cause
        self._warn(f"A replica is given up. {cause}")

    async def _run_until_given_up(self, actor: Any) -> FatalError:
        """Keep the actor's model running, and return the error for which it is given up."""
        failed_starts = 0
        while True:
            failed_starts += 1
            try:
                replica = await self._start(actor)
            except UsageError as error:  # Another start would fail in the same way.
                return error
            except FatalError as error:
                cause = error
            else:
                self._router.add(replica)
                cause = await asyncio.shield(replica.ended)
                if replica.has_answered:
                    failed_starts = 0

            if failed_starts == _MAX_FAILED_STARTS:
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
        self.prefix_sharing = started.prefix_sharing
        return ReplicaHandle(actor, started.cache_tokens)

    async def _wait_until_placed(self, actor: Any) -> None:
        """Wait until Ray has placed the actor. A cluster may grow, so this lasts while another replica runs."""
        start_time = time.monotonic()
        last_time_with_replicas = start_time
        while not await _answers_ping(actor):
            await asyncio.sleep(_RETRY_SECONDS)
            now = time.monotonic()
            if self._router.replicas:
                last_time_with_replicas = now
            if now - last_time_with_replicas > _GIVE_UP_AFTER_SECONDS:
                raise UsageError("Ray has found no room for a replica; add nodes, or lower --ray or --ray-gpus.")
            if now - start_time > _WARN_AFTER_SECONDS:
                self._warn("A replica is waiting for Ray to find it room.")


async def _answers_ping(actor: Any) -> bool:
    from ray.exceptions import ActorUnavailableError

    try:
        answer = asyncio.wrap_future(actor.ping.remote().future())
        await asyncio.wait_for(answer, _WARN_AFTER_SECONDS)
    except (TimeoutError, ActorUnavailableError):
        return False
    return True


def replica_lost(error: Exception) -> FatalError:
    """Return our error for one with which Ray reports a dead actor."""
    from ray.exceptions import ActorUnavailableError

    if isinstance(error, ActorUnavailableError):  # Its message adds nothing.
        return FatalError("The replica's process or node was lost.")
    return FatalError(f"The replica's process or node was lost ({describe(error)}).")


def ignore_failure(future: asyncio.Future[Any]) -> None:
    """Keep asyncio from warning of a failure that nobody waits for any more. This is a done-callback."""
    if not future.cancelled():
        future.exception()
