"""This process's connection to Ray, and a local Ray that talks to nothing but loopback."""

import asyncio
import logging
import os
import shutil
import site
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ...engine.errors import UsageError, describe

LOCAL = "local"
_STORE_BYTES = 256 << 20
"""The size of Ray's object store, which holds only prefixes."""
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1"}


class Cluster(NamedTuple):
    nodes: list[dict[str, float]]
    """Each one's resources."""
    is_own: bool
    """Whether fanshot started it, on this machine."""


class Connection:
    """Ray allows one connection a process, so its users are counted. One that the program made is left alone."""

    def __init__(self) -> None:
        # Ray's processes die with the thread that started them, and on the main thread it would take over SIGTERM.
        self._thread = ThreadPoolExecutor(1, "fanshot-ray")
        self._users: set[object] = set()
        self._open, self._is_own = ExitStack(), False

    async def join(self, user: object, address: str) -> Cluster:
        return await asyncio.wrap_future(self._thread.submit(self._join, user, address))

    async def leave(self, user: object) -> None:
        await asyncio.wrap_future(self._thread.submit(self._leave, user))

    def _join(self, user: object, address: str) -> Cluster:
        self._users.add(user)
        with _environment(_NO_REPORTS):
            import ray

            if not ray.is_initialized():
                self._connect(ray, address)
        return Cluster([node["Resources"] for node in ray.nodes() if node["Alive"]], self._is_own)

    def _connect(self, ray: Any, address: str) -> None:
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        try:
            if address == LOCAL:
                with _loopback_only():
                    ray.init(LOCAL, include_dashboard=False, object_store_memory=_STORE_BYTES, **quiet)
            else:
                ray.init(address, **quiet)
        except Exception as error:
            if address == LOCAL:
                raise UsageError(f"Ray did not start ({describe(error)}).") from error
            raise UsageError(
                f"Cannot join Ray at {address} ({describe(error)}); check that it runs, or give --ray-address local."
            ) from error
        self._is_own = address == LOCAL
        self._open.callback(ray.shutdown)

    def _leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._is_own = False
            self._open.close()


connection = cache(Connection)


def cpus_each(nodes: Sequence[Mapping[str, float]], replicas: int) -> int:
    """The most CPUs for each replica with which all replicas fit, or 0, which lets them share."""
    counts = [int(node.get("CPU", 0)) for node in nodes]
    fitting = (each for each in range(max(counts), 0, -1) if sum(count // each for count in counts) >= replicas)
    return next(fitting, 0)


@contextmanager
def _loopback_only() -> Iterator[None]:
    """Ray learns its address by probing a public one, unless it is held to one machine. And with reports off it still
    asks clouds' metadata addresses where it is, unless its home folder has a cluster's configuration.
    """
    from ray._private import ray_constants

    home = _scratch_home().name
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": home, "PYTHONUSERBASE": site.getuserbase()}
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False  # Read when Ray was imported.
    try:
        with _environment(settings):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@cache
def _scratch_home() -> TemporaryDirectory[str]:
    """One for the process, which remembers the access token that Ray finds or makes there."""
    home, token = TemporaryDirectory(), Path(".ray", "auth_token")
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    Path(home.name, token.parent).mkdir(0o700)
    with suppress(OSError):
        shutil.copy(Path.home() / token, home.name / token)
    return home


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
