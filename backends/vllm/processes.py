"""vLLM's processes: their environment, and ending them with the run, so that none holds the GPU from a resume."""

import multiprocessing
import os
import socket
from contextlib import suppress

import psutil

OWNER_VARIABLE = "FANSHOT_VLLM_OWNER"


class ChildProcesses:
    """The processes started between the making of this object and the call of `record`."""

    def __init__(self) -> None:
        self._others = set(multiprocessing.active_children())
        self._direct: set[multiprocessing.process.BaseProcess] = set()
        self._all: list[psutil.Process] = []

    def record(self) -> None:
        """Call this early: workers cannot be found once the process above them has died."""
        self._direct = set(multiprocessing.active_children()) - self._others
        for child in self._direct:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                self._all += [process, *process.children(recursive=True)]

    def kill(self) -> None:
        for process in self._all:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for child in self._direct:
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
        defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ[OWNER_VARIABLE] = str(os.getpid())
