"""This process's connection to Ray, and a local Ray that talks to nothing but loopback."""

import asyncio
import logging
import os
import shutil
import site
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...engine.errors import UsageError, describe

LOCAL = "local"
"""The address that starts a new Ray on this machine."""
_OBJECT_STORE_BYTES = 256 << 20
"""The size of a local Ray's object store, which holds only prefixes."""
_NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1"}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_TOKEN_FILE = Path(".ray", "auth_token")
"""Where Ray keeps its access token, in the home folder."""


@dataclass(frozen=True)
class Cluster:
    nodes: list[dict[str, float]]
    """Each living node's resources, such as `CPU` and `GPU`."""
    is_own: bool
    """Whether fanshot started it, on this machine."""


class Connection:
    """The one connection that Ray allows a process. It is closed when its last user leaves.

    A connection that the user's program made is used as it is, and left open.
    """

    def __init__(self) -> None:
        # Ray's processes die with the thread that started them, and on the main thread it would take over SIGTERM.
        self._thread = ThreadPoolExecutor(1, "fanshot-ray")
        self._users: set[object] = set()
        self._cleanup = ExitStack()
        self._is_own = False

    async def join(self, user: object, address: str) -> Cluster:
        """Connect to Ray at this address, unless there is a connection already, and return the cluster."""
        return await asyncio.wrap_future(self._thread.submit(self._join, user, address))

    async def leave(self, user: object) -> None:
        await asyncio.wrap_future(self._thread.submit(self._leave, user))

    def _join(self, user: object, address: str) -> Cluster:
        self._users.add(user)
        with _environment(_NO_USAGE_REPORTS):
            import ray

            if not ray.is_initialized():
                _connect(address)
                self._is_own = address == LOCAL
                self._cleanup.callback(ray.shutdown)

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return Cluster(nodes, self._is_own)

    def _leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._is_own = False
            self._cleanup.close()


@cache
def connection() -> Connection:
    """Return the process's one connection."""
    return Connection()


def cpus_each(nodes: Sequence[Mapping[str, float]], replicas: int) -> int:
    """Return the most CPUs for each replica with which all replicas fit, or 0, which lets them share."""
    cpus_by_node = [int(node.get("CPU", 0)) for node in nodes]
    for cpus in range(max(cpus_by_node), 0, -1):
        replicas_that_fit = sum(node_cpus // cpus for node_cpus in cpus_by_node)
        if replicas_that_fit >= replicas:
            return cpus
    return 0


def _connect(address: str) -> None:
    import ray

    try:
        if address == LOCAL:
            with _loopback_only():
                ray.init(LOCAL, include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, **_QUIET)
        else:
            ray.init(address, **_QUIET)
    except Exception as error:
        if address == LOCAL:
            raise UsageError(f"Ray did not start ({describe(error)}).") from error
        raise UsageError(
            f"Cannot join Ray at {address} ({describe(error)}); check that it runs, or give --ray-address local."
        ) from error


@contextmanager
def _loopback_only() -> Iterator[None]:
    """Keep a Ray that starts meanwhile from contacting any other machine.

    Ray learns its address by probing a public one, unless it is held to one machine. With reports off, it still asks
    the clouds' metadata addresses where it is, unless its home folder has a cluster's configuration.
    """
    from ray._private import ray_constants

    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "HOME": _scratch_home().name,
        "PYTHONUSERBASE": site.getuserbase(),  # The user's packages must still be found under another home.
    }
    was_enabled = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False  # This process read the first variable when it imported Ray.
    try:
        with _environment(variables):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled


@cache
def _scratch_home() -> TemporaryDirectory[str]:
    """Return a home folder for Ray, with an empty cluster configuration and a copy of the user's access token.

    There is one for the process, because the process remembers the token that Ray finds or makes there.
    """
    home = TemporaryDirectory()
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    Path(home.name, _TOKEN_FILE.parent).mkdir(0o700)
    with suppress(OSError):
        shutil.copy(Path.home() / _TOKEN_FILE, home.name / _TOKEN_FILE)
    return home


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables for the time being."""
    earlier_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(earlier_values)
