"""`RayBackend` wraps a local backend, has its identity, and sends each call to one of its replicas."""

import asyncio
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...engine.backend import Backend, Call, Permission
from ...engine.errors import FailedError, FatalError, UsageError
from ...engine.reply import Reply
from ...engine.wrapped_backend import WrappedBackend
from ..local.replica import ReplicaSpec
from ..local.router import ReplicaHandle, Router, span_chars
from .cluster import LOCAL, Cluster, connection, cpus_each
from .options import RayOptions
from .replica import CACHED_PREFIXES, RemoteCall, Replica
from .supervisor import Supervisor, ignore_failure, replica_lost

log = logging.getLogger(__name__)

_MAX_INLINE_CHARS = 1000
"""A longer prefix goes into Ray's object store, which sends it once to each node that asks for it."""
_ORDINARY_ATTEMPTS = 2
"""A call whose replica has died this often goes alone, so that the next death shows whether it is the cause."""
_CLOSING_SECONDS = 3


class RayBackend(WrappedBackend):
    """Runs a model as several Ray actors. Every public member that this class does not define is the model's."""

    holds_weights = True

    def __init__(self, model: Backend, backend_name: str, arguments: Mapping[str, Any], options: RayOptions) -> None:
        """Wrap a model.

        Args:
            model: The backend, which tokenizes here to check that a prompt fits, but is never started.
            backend_name: The name of its kind, such as `hf`.
            arguments: Its `name` and its options. Each replica makes its own backend from them.
            options: How many replicas to run, and where.
        """
        device = str(arguments.get("device"))
        if ":" in device or "," in device:
            raise UsageError("Ray gives each replica its own GPU; leave --device out.")
        if find_spec("ray") is None:
            raise UsageError("Ray is not installed; install fanshot with its [ray] extra, or leave out --ray.")

        super().__init__(model)
        self._backend_name = backend_name
        self._arguments = dict(arguments)
        self._options = options
        self._replica_count = options.ray or 1
        self._gpus_needed, self._capacity_each = self.wrapped.replica_needs()
        self._previewed_calls: list[Call] = []
        self._actors: list[Any] = []
        self._supervisor: Supervisor | None = None

        self.capacity = 2 * self._replica_count * self._capacity_each  # Half wait here for the first free replica.

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        needed = list(self.wrapped.permissions(arguments))
        address = arguments.get("ray_address")
        if address not in (None, LOCAL, "auto"):
            effect = f"send your Ray token to {address}"
            needed.append(Permission(f"--ray-address {address}", effect, self._backend_name))
        return needed

    def preview(self, calls: Sequence[Call]) -> None:
        """Show the calls to the model here, and to each replica before it starts."""
        self._previewed_calls = list(calls)
        self.wrapped.preview(calls)

    @property
    def prefix_sharing(self) -> str | None:  # type: ignore[override]
        """What running replicas report, since they check their own devices and keep to the job that they began with."""
        if self._supervisor and self._supervisor.prefix_sharing:
            return self._supervisor.prefix_sharing
        expected: str | None = self.wrapped.prefix_sharing
        return expected

    def cache_tokens(self) -> int | None:
        return sum(replica.cache_tokens or 0 for replica in self._router.replicas) or None

    async def start(self) -> None:
        cluster = await connection().join(self, self._options.ray_address or LOCAL)
        import ray  # Joining has imported it with its usage reports turned off.

        self._actors = self._create_actors(cluster)
        self._router = Router(self._capacity_each)
        self._put_in_object_store = lru_cache(maxsize=CACHED_PREFIXES)(ray.put)
        self._suspect_call_lock = asyncio.Lock()
        self._supervisor = Supervisor(self._actors, self._router)
        await self._supervisor.wait_for_replicas()

    async def complete(self, call: Call) -> Reply:
        remote_call = self._remote_call_of(call)
        for _ in range(_ORDINARY_ATTEMPTS):
            outcome = await self._attempt(call, remote_call)
            if isinstance(outcome, Reply):
                return outcome

        async with self._suspect_call_lock:
            outcome = await self._attempt(call, remote_call)
        if isinstance(outcome, Reply):
            return outcome
        raise FailedError(f"Each of {_ORDINARY_ATTEMPTS + 1} replicas died with this request. {outcome}")

    async def close(self) -> None:
        await Backend.close(self)  # `super()` would forward this to the model, which was never started.
        supervisor = self._supervisor
        self._supervisor = None
        if supervisor:
            await self._stop_actors(supervisor)
        await connection().leave(self)

    def _create_actors(self, cluster: Cluster) -> list[Any]:
        import ray

        cpus = cpus_each(cluster.nodes, self._replica_count)
        gpus = self._gpus_each(cluster)
        environment = {}
        if cluster.is_own:
            reserved_cpus = 0  # A program can then have two models on this Ray.
            environment["HOME"] = str(Path.home())  # This Ray's own home is a scratch folder.
            environment["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(max(cpus, 1)))
        elif gpus:
            reserved_cpus = min(cpus, math.ceil(gpus))
        else:
            reserved_cpus = cpus

        actor_class = ray.remote(Replica).options(
            num_gpus=gpus,
            num_cpus=reserved_cpus,
            max_restarts=-1,
            max_concurrency=2 * self.capacity,
            scheduling_strategy="SPREAD",
        )
        return [actor_class.remote(self._replica_spec(), environment) for _ in range(self._replica_count)]

    def _replica_spec(self) -> ReplicaSpec:
        spec = ReplicaSpec.of(self, self._backend_name, self._arguments)
        return replace(spec, previewed_calls=self._previewed_calls)

    def _gpus_each(self, cluster: Cluster) -> float:
        """Return the GPUs to reserve for each replica, or raise UsageError if this machine has too few."""
        cluster_gpus = sum(node.get("GPU", 0) for node in cluster.nodes)
        if self._options.ray_gpus is not None:
            gpus = self._options.ray_gpus
        elif cluster_gpus and self._arguments.get("device") != "cpu":
            gpus = self._gpus_needed
        else:
            gpus = 0

        all_gpus = gpus * self._replica_count
        if cluster.is_own and all_gpus > cluster_gpus:
            raise UsageError(
                f"{self._replica_count} replicas need {all_gpus:g} GPUs, and this machine has {cluster_gpus:g}; "
                "lower --ray or --ray-gpus."
            )
        if gpus and self.pins.get("dtype") == "float32" and "dtype" not in self._arguments:
            log.warning("The dtype is float32, as chosen on a machine with no GPU; --dtype bfloat16 is faster.")
        return float(gpus)

    def _remote_call_of(self, call: Call) -> RemoteCall:
        *shared_spans, own_span = call.request.spans
        spans: list[Any] = []
        for span in shared_spans:
            if span_chars(span) > _MAX_INLINE_CHARS:
                spans.append(self._put_in_object_store(span))
            else:
                spans.append(span)
        spans.append(own_span)

        settings = dict(call.request.settings)
        if call.open_ended:  # The replica works out the room for the reply again.
            settings["max_tokens"] = None
        return RemoteCall(call.key, spans, settings, call.day)

    async def _attempt(self, call: Call, remote_call: RemoteCall) -> Reply | FatalError:
        """Send the call to one replica. Return its reply, or the error of which it died, and raise any other error."""
        replica = await self._router.acquire(call.request)
        try:
            outcome = await _ask(replica, remote_call)
        finally:
            self._router.release(replica)

        if isinstance(outcome, Reply):
            replica.has_answered = True
            return outcome
        if isinstance(outcome, FatalError) and not isinstance(outcome, UsageError):
            self._router.remove(replica, outcome)
            return outcome
        raise outcome

    async def _stop_actors(self, supervisor: Supervisor) -> None:
        """Give the replicas a moment to close their models, and then kill them."""
        import ray

        supervisor.task.cancel()
        closings = [replica.worker.close.remote() for replica in self._router.replicas]
        all_ended = asyncio.gather(supervisor.task, *closings, return_exceptions=True)
        await asyncio.wait([all_ended], timeout=_CLOSING_SECONDS)

        self._put_in_object_store.cache_clear()
        while self._actors:
            ray.kill(self._actors.pop())


async def _ask(replica: ReplicaHandle, remote_call: RemoteCall) -> Reply | Exception:
    """Call a replica. Once any call has seen that replica fail, this one stops waiting too."""
    from ray.exceptions import RayError

    answer: asyncio.Future[Any] = asyncio.wrap_future(replica.worker.complete.remote(remote_call).future())
    answer.add_done_callback(ignore_failure)
    await asyncio.wait([answer, replica.ended], return_when=asyncio.FIRST_COMPLETED)
    if not answer.done():
        return replica.ended.result()

    try:
        outcome: Reply | Exception = answer.result()
    except RayError as error:
        return replica_lost(error)
    return outcome
