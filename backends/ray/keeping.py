"""Keeping one replica at work. Ray restarts its process, wherever there is room, and this loads its model again."""

import asyncio
import logging
import time
from typing import Any

from ...engine.errors import FanshotError, FatalError, UsageError, describe
from .placement import Host, Placement

log = logging.getLogger(__name__)

_FRUITLESS_LIVES = 4
_QUIET_SECONDS, _PATIENCE_SECONDS = 30, 900
_RETRY_SECONDS = 0.5


async def keep(actor: Any, placement: Placement, told: set[str]) -> FatalError:
    """Return why it is given up. `told` has the warnings that other replicas have given already."""
    fruitless = 0
    while True:
        try:
            host = await _started(actor, placement, told)
        except UsageError as error:
            return error
        except FatalError as error:
            cause, fruitless = error, fruitless + 1
        else:
            placement.add(host)
            cause, fruitless = await asyncio.shield(host.ended), 0 if host.has_answered else fruitless + 1
        if fruitless == _FRUITLESS_LIVES:
            return cause
        log.warning("A replica failed and is being restarted; its work goes to the others. %s", cause)


def lost(error: Exception) -> FatalError:
    from ray.exceptions import ActorUnavailableError

    cause = "" if isinstance(error, ActorUnavailableError) else f" ({describe(error)})"
    return FatalError(f"The replica's process or node was lost{cause}.")


async def _started(actor: Any, placement: Placement, told: set[str]) -> Host:
    from ray.exceptions import RayError

    try:
        await _placed(actor, placement, told)
        started = await actor.start.remote()
    except RayError as error:
        raise lost(error) from error
    if isinstance(started, FanshotError):
        raise started
    for warning in started.warnings:
        warn_once(warning, told)
    return Host(actor, started.cache_tokens)


async def _placed(actor: Any, placement: Placement, told: set[str]) -> None:
    """A cluster may grow, so it waits for as long as any other replica works."""
    from ray.exceptions import ActorUnavailableError

    since = last_work = time.monotonic()
    while True:
        try:
            await asyncio.wait_for(asyncio.wrap_future(actor.ping.remote().future()), _QUIET_SECONDS)
            return
        except (TimeoutError, ActorUnavailableError):
            await asyncio.sleep(_RETRY_SECONDS)
        now = time.monotonic()
        last_work = now if placement.hosts else last_work
        if now - last_work > _PATIENCE_SECONDS:
            raise UsageError("Ray has found no room for a replica; add nodes, or lower --ray or --ray-gpus.")
        if now - since > _QUIET_SECONDS:
            warn_once("A replica is waiting for Ray to find it room.", told)


def warn_once(warning: str, told: set[str]) -> None:
    if warning not in told:
        told.add(warning)
        log.warning("%s", warning)
