"""`RayBackend`: wraps a local backend, has its identity, and sends each call to one of its replicas."""

import asyncio
import logging
import math
import os
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...engine.backend import Backend, Call, Permission, permissions
from ...engine.errors import FailedError, FatalError, UsageError
from ...engine.message import Span
from ...engine.request import Reply
from ..local.router import ReplicaHandle, Router
from .cluster import LOCAL, Cluster, connection, cpus_each
from .replica import CACHED_PREFIXES, RemoteCall, Replica
from .supervisor import Supervisor, ignore_failure, replica_lost

log = logging.getLogger(__name__)

_INLINE_CHARS = 1000
_UNSUSPECTED_ATTEMPTS = 2
"""A call whose replica has died this often goes alone, so that the next death shows whether it is the cause."""
_CLOSING_SECONDS = 3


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
        if {":", ","} & set(str(arguments.get("device"))):
            raise UsageError("Ray gives each replica its own GPU; leave --device out.")
        if find_spec("ray") is None:
            raise UsageError("Ray is not installed; install fanshot with its [ray] extra, or leave out --ray.")
        self.identity, self.pins = model.identity, model.pins
        self.context_limit, self.tokenizer = model.context_limit, model.tokenizer
        needs: tuple[int, int] = model.as_replica() if hasattr(model, "as_replica") else (1, model.capacity)
        self._gpus_needed, self._capacity_each = needs
        self.capacity = 2 * replicas * self._capacity_each  # Half wait here, for whichever replica is free first.
        self._model, self._backend, self._arguments = model, backend, dict(arguments)
        self._replicas, self._address, self._gpus = replicas, address or LOCAL, gpus
        self._actors: list[Any] = []
        self._supervisor: Supervisor | None = None

    def __getattr__(self, name: str) -> Any:
        """Every public member that this class does not define is the wrapped model's."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._model, name)

    async def start(self) -> None:
        cluster = await connection().join(self, self._address)
        import ray

        options = {**self._arguments, **self.pins}
        cpus, gpus = cpus_each(cluster.nodes, self._replicas), self._gpus_each(cluster)
        # Our own Ray has a scratch home, and reserves no CPUs, so that a program can have two models on it.
        own = {"HOME": str(Path.home()), "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(cpus, 1)))}
        name, environment = f"{self._backend}:{options.pop('name')}", own if cluster.is_own else {}
        actor = ray.remote(Replica).options(
            num_gpus=gpus,
            num_cpus=0 if cluster.is_own else min(cpus, math.ceil(gpus) or cpus),
            max_restarts=-1,
            max_concurrency=2 * self.capacity,
            scheduling_strategy="SPREAD",
        )
        self._actors = [actor.remote(name, options, self.identity, environment) for _ in range(self._replicas)]
        self._router, self._put = Router(self._capacity_each), lru_cache(maxsize=CACHED_PREFIXES)(ray.put)
        self._suspects = asyncio.Lock()
        self._supervisor = Supervisor(self._actors, self._router)
        await self._supervisor.wait_for_replicas()

    async def complete(self, call: Call) -> Reply:
        *prefixes, tail = call.request.spans
        settings = {**call.request.settings, **({"max_tokens": None} if call.open_ended else {})}
        remote_call = RemoteCall(call.key, [*map(self._inline_or_reference, prefixes), tail], settings, call.day)
        for _ in range(_UNSUSPECTED_ATTEMPTS):
            if isinstance(outcome := await self._attempt(call, remote_call), Reply):
                return outcome
        async with self._suspects:
            if isinstance(outcome := await self._attempt(call, remote_call), Reply):
                return outcome
        raise FailedError(f"Each of {_UNSUSPECTED_ATTEMPTS + 1} replicas died with this request. {outcome}")

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        needed = permissions(self._model, arguments)
        if (cluster := arguments.get("ray_address")) not in (None, LOCAL, "auto"):
            needed.append(Permission(f"--ray-address {cluster}", f"send your Ray token to {cluster}", self._backend))
        return needed

    def cache_tokens(self) -> int | None:
        return sum(replica.cache_tokens or 0 for replica in self._router.replicas) or None

    async def close(self) -> None:
        if supervisor := self._supervisor:
            import ray

            self._supervisor = None
            supervisor.task.cancel()
            closing = asyncio.gather(*(r.worker.close.remote() for r in self._router.replicas), return_exceptions=True)
            ended = asyncio.gather(supervisor.task, closing, return_exceptions=True)
            await asyncio.wait([ended], timeout=_CLOSING_SECONDS)
            self._put.cache_clear()
            while self._actors:
                ray.kill(self._actors.pop())
        await connection().leave(self)

    async def _attempt(self, call: Call, remote_call: RemoteCall) -> Reply | FatalError:
        """The reply, or the error of which its replica died."""
        replica = await self._router.acquire(call.request)
        try:
            outcome = await _ask(replica, remote_call)
        finally:
            self._router.release(replica)
        if isinstance(outcome, Reply):
            replica.has_answered = True
        elif isinstance(outcome, FatalError) and not isinstance(outcome, UsageError):
            self._router.remove(replica, outcome)
        else:
            raise outcome
        return outcome

    def _gpus_each(self, cluster: Cluster) -> float:
        present, gpus = sum(node.get("GPU", 0) for node in cluster.nodes), self._gpus
        if gpus is None:
            wanted = present and self._arguments.get("device") != "cpu"
            gpus = self._gpus_needed if wanted else 0
        if cluster.is_own and gpus * self._replicas > present:
            raise UsageError(
                f"{self._replicas} replicas need {gpus * self._replicas:g} GPUs, and this machine has {present:g}; "
                "lower --ray or --ray-gpus."
            )
        if gpus and self.pins.get("dtype") == "float32" and "dtype" not in self._arguments:
            log.warning("The dtype is float32, as chosen on a machine with no GPU; --dtype bfloat16 is faster.")
        return float(gpus)

    def _inline_or_reference(self, span: Span) -> Any:
        """A long prefix goes into Ray's object store, which sends it once to each node that asks for it."""
        return self._put(span) if sum(len(text) for _, text in span) > _INLINE_CHARS else span


async def _ask(replica: ReplicaHandle, remote_call: RemoteCall) -> Reply | Exception:
    """Call a replica. Once any call has seen that replica fail, this one stops waiting too."""
    from ray.exceptions import RayError

    answer: asyncio.Future[Any] = asyncio.wrap_future(replica.worker.complete.remote(remote_call).future())
    answer.add_done_callback(ignore_failure)
    await asyncio.wait([answer, replica.ended], return_when=asyncio.FIRST_COMPLETED)
    try:
        outcome: Reply | Exception = answer.result() if answer.done() else replica.ended.result()
    except RayError as error:
        return replica_lost(error)
    return outcome
