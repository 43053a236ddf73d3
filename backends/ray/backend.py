"""A backend that wraps another: it has the same identity, and hands each call to one of that backend's replicas."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...engine.backend import Backend, Call, Permission, permissions, reasons
from ...engine.errors import FatalError, RequestError, UsageError
from ...engine.request import Reply, Span
from .cluster import LOCAL, Cluster, connection, cpus_each
from .keeping import keep, lost, warn_once
from .placement import Host, Placement
from .replica import KEPT_PREFIXES, Parcel, Replica

log = logging.getLogger(__name__)

_INLINE_CHARS = 1000
_INNOCENT_DEATHS = 2
"""Calls that have seen so many go one at a time, so that the next death shows which of them is the cause."""
_LEAST_GATHERING_SECONDS, _CLOSING_SECONDS, _POLL_SECONDS = 10, 3, 0.05


class RayBackend:
    def __init__(
        self, model: Backend, backend: str, arguments: Mapping[str, Any], replicas: Any, address: Any, gpus: Any
    ) -> None:
        """`model` is never started. Each replica makes its own from `backend` and `arguments`."""
        if type(replicas) is not int or replicas < 1:
            raise UsageError(f"--ray takes a number of replicas, not {replicas!r}.")
        if gpus is not None and not (
            isinstance(gpus, int | float) and 0 <= gpus < math.inf and (gpus < 1 or gpus % 1 == 0)
        ):
            raise UsageError(f"--ray-gpus takes a whole number, or a fraction of one GPU, not {gpus!r}.")
        if ":" in str(arguments.get("device")):
            raise UsageError("Ray gives each replica its own GPU; leave --device out.")
        if find_spec("ray") is None:
            raise UsageError("Ray is not installed; install fanshot with its [ray] extra, or leave out --ray.")
        self.identity, self.pins = model.identity, model.pins
        self.context_limit, self.tokenizer, self.reasons = model.context_limit, model.tokenizer, reasons(model)
        self.capacity = 2 * replicas * model.capacity  # Half wait here, for whichever replica is free first.
        self.format_1_dtype = getattr(model, "format_1_dtype", None)
        if vet_schema := getattr(model, "vet_schema", None):
            self.vet_schema = vet_schema
        self._model, self._backend, self._arguments, self._each = model, backend, dict(arguments), model.capacity
        self._replicas, self._address, self._gpus = replicas, address or LOCAL, gpus
        self._actors: list[Any] = []
        self._keeping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        cluster = await connection().join(self, self._address)
        import ray

        options = {**self._arguments, **self.pins}
        cpus, gpus = cpus_each(cluster.nodes, self._replicas), self._gpus_each(cluster)
        # Our own Ray has a scratch home, and reserves no CPUs, so that a program can have two models on it.
        own = {"HOME": str(Path.home()), "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(cpus, 1)))}
        recipe = f"{self._backend}:{options.pop('name')}", options, self.identity, own if cluster.is_own else {}
        actor = ray.remote(Replica).options(
            num_gpus=gpus,
            num_cpus=0 if cluster.is_own else min(cpus, math.ceil(gpus) or cpus),
            max_restarts=-1,
            max_concurrency=2 * self.capacity,
            scheduling_strategy="SPREAD",
        )
        self._actors = [actor.remote(*recipe) for _ in range(self._replicas)]
        self._placement, self._stored = Placement(self._each), lru_cache(maxsize=KEPT_PREFIXES)(ray.put)
        self._left, self._suspects = self._replicas, asyncio.Lock()
        self._keeping = asyncio.create_task(self._keep_all())
        await self._gathered(self._keeping)

    async def complete(self, call: Call) -> Reply:
        *prefixes, tail = call.request.spans
        settings = {**call.request.settings, **({"max_tokens": None} if call.open_ended else {})}
        parcel = Parcel(call.key, [*map(self._packed, prefixes), tail], settings, call.day)
        for _ in range(_INNOCENT_DEATHS):
            if isinstance(outcome := await self._attempt(call, parcel), Reply):
                return outcome
        async with self._suspects:
            if isinstance(outcome := await self._attempt(call, parcel), Reply):
                return outcome
        raise RequestError(f"Each of {_INNOCENT_DEATHS + 1} replicas died with this request. {outcome}")

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        needed = permissions(self._model, arguments)
        if (cluster := arguments.get("ray_address")) not in (None, LOCAL, "auto"):
            needed.append(Permission(f"--ray-address {cluster}", f"send your Ray token to {cluster}", self._backend))
        return needed

    def cache_tokens(self) -> int | None:
        return sum(host.cache_tokens or 0 for host in self._placement.hosts) or None

    async def close(self) -> None:
        if keeping := self._keeping:
            import ray

            self._keeping = None
            keeping.cancel()
            closing = asyncio.gather(*(h.actor.close.remote() for h in self._placement.hosts), return_exceptions=True)
            await asyncio.wait([asyncio.gather(keeping, closing, return_exceptions=True)], timeout=_CLOSING_SECONDS)
            self._stored.cache_clear()
            while self._actors:
                ray.kill(self._actors.pop())
        await connection().leave(self)

    async def _attempt(self, call: Call, parcel: Parcel) -> Reply | FatalError:
        """The reply, or what its replica died of."""
        host = await self._placement.take(call.request)
        try:
            outcome = await _ask(host, parcel)
        finally:
            self._placement.release(host)
        if isinstance(outcome, Reply):
            host.has_answered = True
        elif isinstance(outcome, FatalError) and not isinstance(outcome, UsageError):
            self._placement.remove(host, outcome)
        else:
            raise outcome
        return outcome

    def _gpus_each(self, cluster: Cluster) -> float:
        present, gpus = sum(node.get("GPU", 0) for node in cluster.nodes), self._gpus
        if gpus is None:
            wanted = present and self._arguments.get("device") != "cpu"
            gpus = self._arguments.get("tensor_parallel_size", 1) if wanted else 0
        if cluster.is_own and gpus * self._replicas > present:
            raise UsageError(
                f"{self._replicas} replicas need {gpus * self._replicas:g} GPUs, and this machine has {present:g}; "
                "lower --ray or --ray-gpus."
            )
        if gpus and self.pins.get("dtype") == "float32" and "dtype" not in self._arguments:
            log.warning("The dtype is float32, as chosen on a machine with no GPU; --dtype bfloat16 is faster.")
        return float(gpus)

    async def _keep_all(self) -> None:
        """It ends, and so does the run, when the last replica is given up."""
        told: set[str] = set()

        async def until_given_up(actor: Any) -> None:
            cause = await keep(actor, self._placement, told)
            self._left -= 1
            if not self._left:
                self._placement.fail(cause)
                raise cause
            warn_once(f"A replica is given up. {cause}", told)

        await asyncio.gather(*map(until_given_up, self._actors))

    async def _gathered(self, keeping: asyncio.Task[None]) -> None:
        """The first replica would take every group, so the others get as long again as it took."""
        began, deadline = time.monotonic(), math.inf
        keeping.add_done_callback(_seen)
        while time.monotonic() < deadline and not 0 < self._left == len(self._placement.hosts):
            await asyncio.sleep(_POLL_SECONDS)
            if keeping.done():
                keeping.result()
            if self._placement.hosts and deadline == math.inf:
                deadline = time.monotonic() + max(_LEAST_GATHERING_SECONDS, time.monotonic() - began)

    def _packed(self, span: Span) -> Any:
        """Ray sends an object once to each node that asks for it."""
        return self._stored(span) if sum(len(text) for _, text in span) > _INLINE_CHARS else span


async def _ask(host: Host, parcel: Parcel) -> Reply | Exception:
    """Once one call has seen its replica fail, the others do not wait to see it too."""
    from ray.exceptions import RayError

    answer: asyncio.Future[Any] = asyncio.wrap_future(host.actor.complete.remote(parcel).future())
    answer.add_done_callback(_seen)
    await asyncio.wait([answer, host.ended], return_when=asyncio.FIRST_COMPLETED)
    try:
        outcome: Reply | Exception = answer.result() if answer.done() else host.ended.result()
    except RayError as error:
        return lost(error)
    return outcome


def _seen(future: asyncio.Future[Any]) -> None:
    """So that asyncio does not warn of a failure that nobody waits for any more."""
    if not future.cancelled():
        future.exception()
