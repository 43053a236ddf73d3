"""The messages between the command and one replica's process, and the socket that carries them.

The socket is one of a pair that only those two processes hold, so what is unpickled comes from no one else.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import AsyncIterator
from typing import NamedTuple, Self

from ....engine.backend import Call
from ....engine.errors import FanshotError, FatalError
from ....engine.reply import Reply
from ...local.replica import ReplicaSpec

_LENGTH = struct.Struct("<Q")


class Ask(NamedTuple):
    number: int
    call: Call


class Cancel(NamedTuple):
    number: int


class Started(NamedTuple):
    cache_tokens: int | None
    prefix_sharing: str | None


class Answer(NamedTuple):
    number: int
    outcome: Reply | FanshotError


class Logged(NamedTuple):
    """A record of the replica's log, which the user would otherwise not see."""

    level: int
    text: str


Message = ReplicaSpec | Ask | Cancel | Started | FatalError | Answer | Logged
"""The command sends a `ReplicaSpec`, and gets `Started` or an error. After that, each `Ask` gets an `Answer`."""


class Channel:
    """One end of the socket.

    What is sent in one round of the event loop travels as one pickle. The prefix that its calls share is then written
    once, and they reach the replica's scheduler together.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._unsent: list[Message] = []

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        reader, writer = await asyncio.open_connection(sock=end)
        return cls(reader, writer)

    def send(self, message: Message) -> None:
        """Queue a message. It is dropped if the other end has gone, which `messages` then shows."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(message)

    async def messages(self) -> AsyncIterator[Message]:
        """Yield the other end's messages, until it closes the socket or dies."""
        while True:
            try:
                header = await self._reader.readexactly(_LENGTH.size)
                [length] = _LENGTH.unpack(header)
                payload = await self._reader.readexactly(length)
            except (asyncio.IncompleteReadError, OSError):
                return
            for message in pickle.loads(payload):
                yield message

    def close(self) -> None:
        self._writer.transport.abort()

    def _flush(self) -> None:
        messages = self._unsent
        self._unsent = []
        if self._writer.is_closing():
            return
        try:
            payload = pickle.dumps(messages)
        except Exception:
            self.close()  # Otherwise both ends would wait for ever.
            raise
        self._writer.write(_LENGTH.pack(len(payload)) + payload)
