"""Set up the environment of vLLM's processes, and end them with the run, so that none keeps the GPU from a resume."""

import multiprocessing
import os
import socket
from contextlib import suppress

import psutil

OWNER_VARIABLE = "FANSHOT_VLLM_OWNER"
"""The environment variable with the id of the fanshot process that starts vLLM. vLLM's processes inherit it."""


class ChildProcesses:
    """The processes started between the making of this object and the call of `record`."""

    def __init__(self) -> None:
        self._earlier_children = set(multiprocessing.active_children())
        self._children: set[multiprocessing.process.BaseProcess] = set()
        self._descendants: list[psutil.Process] = []

    def record(self) -> None:
        """Note the new processes. Call this early, since workers cannot be found once their parent has died."""
        self._children = set(multiprocessing.active_children()) - self._earlier_children
        for child in self._children:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                self._descendants += [process, *process.children(recursive=True)]

    def kill(self) -> None:
        """Kill the recorded processes, and wait for those that are this one's children."""
        for process in self._descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for child in self._children:
            child.join(timeout=5)


def prepare_environment() -> None:
    """Stop vLLM from reporting usage, probing a public address to learn its own, and logging to standard output."""
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "VLLM_LOGGING_LEVEL": "WARNING",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # A fork would inherit our threads' state and the folder's lock.
    }
    if "VLLM_HOST_IP" not in os.environ:  # Whoever sets it is running vLLM across machines.
        loopback_interface = socket.if_indextoname(1)
        defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback_interface}

    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ[OWNER_VARIABLE] = str(os.getpid())
