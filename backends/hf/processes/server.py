"""The process of one replica. It is an ordinary `hf:` backend on one device, whose calls come from a socket.

`pool.py` runs this module with two arguments: the socket's file descriptor, and its own process id.
"""

import asyncio
import logging
import os
import socket
import sys
import threading
import time

from ....engine.backend import Backend
from ....engine.errors import FatalError
from ...local.replica import ReplicaSpec, outcome_of, start_replica
from .channel import Answer, Ask, Cancel, Channel, Logged, Started

_PARENT_POLL_SECONDS = 0.2


class _ForwardingHandler(logging.Handler):
    """Sends the log to the command's process, from any thread."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._channel.send, Logged(record.levelno, record.getMessage()))


class _Server:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._backend: Backend | None = None
        self._answering: dict[int, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        """Do what each message asks, until the command closes the socket."""
        async for message in self._channel.messages():
            match message:
                case ReplicaSpec():
                    await self._start(message)
                case Ask(number):
                    self._answering[number] = asyncio.create_task(self._answer(message))
                case Cancel(number) if number in self._answering:
                    self._answering.pop(number).cancel()

    async def _start(self, spec: ReplicaSpec) -> None:
        lifetime = await start_replica(spec)
        if isinstance(lifetime, FatalError):
            self._channel.send(lifetime)
            return
        self._backend = lifetime.backend
        self._channel.send(Started(self._backend.cache_tokens(), self._backend.prefix_sharing))

    async def _answer(self, ask: Ask) -> None:
        assert self._backend
        outcome = await outcome_of(self._backend.complete(ask.call))
        del self._answering[ask.number]
        self._channel.send(Answer(ask.number, outcome))


def _exit_with_parent(parent_pid: int) -> None:
    """End this process once its parent has ended, so that a command which is killed outright frees its GPUs.

    The socket cannot show that: nothing reads it while the weights load, and a fork of the parent keeps it open.
    """
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


async def _main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)  # A compiler that Triton starts must not keep the socket open.
    channel = await Channel.open(socket.socket(fileno=descriptor))
    log = logging.getLogger("fanshot")
    log.addHandler(_ForwardingHandler(channel))
    log.setLevel(logging.INFO)
    log.propagate = False

    await _Server(channel).serve()
    os._exit(0)  # The model's thread may be in the middle of a long step, and there is nothing to save.


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[2])], daemon=True).start()
    asyncio.run(_main(int(sys.argv[1])))
