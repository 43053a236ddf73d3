"""Starts a peer's server with the Python of the peer's own environment, and asks it to generate."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import psutil

from ...engine import UsageError
from .timing import Generation, Timing

_MAX_LINE_BYTES = 1 << 30
_SHOWN_LOG_BYTES = 400

ReplyTokens = int | list[int]
"""The length of every reply, or of each one."""


class TextGeneration(NamedTuple):
    """One timed run of `vllm:` through the engine."""

    seconds: float
    texts: list[str]
    prefix_sharing: str
    """How the rows say that they shared their prefixes. It shows whether shared attention really ran."""


class PeerClient:
    """A running `peer_server`. Between requests its processes are suspended, so that they slow no other system."""

    def __init__(self, name: str, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self.name = name
        self._process = process
        self._log = log
        self._root = psutil.Process(process.pid)
        self.versions: dict[str, str] = {}
        """The versions of the main packages in the server's environment."""
        self.warnings: list[str] = []
        """What fanshot warned of in the server while it started."""

    async def generate(
        self, prompts: Sequence[list[int]], max_tokens: ReplyTokens, timing: Timing | None = None
    ) -> Generation:
        """Continue token ids with the peer's own interface. The peak memory goes into `timing`."""
        answer = await self.ask({"prompts": prompts, "max_tokens": max_tokens}, timing)
        return Generation(answer["seconds"], answer["outputs"])

    async def answer(
        self, texts: Sequence[str], max_tokens: ReplyTokens, timing: Timing | None = None
    ) -> TextGeneration:
        """Answer texts with `vllm:`, if the server was set up for that. The peak memory goes into `timing`."""
        answer = await self.ask({"texts": texts, "max_tokens": max_tokens}, timing)
        return TextGeneration(answer["seconds"], answer["texts"], answer["prefix_sharing"])

    async def ask(self, message: Mapping[str, Any], timing: Timing | None = None) -> Any:
        """Send a line of JSON, and return the JSON of the line that comes back.

        Raises:
            UsageError: The server ended without an answer.
        """
        assert self._process.stdin
        assert self._process.stdout
        timing = timing or Timing("not reported")

        self._for_each_process(psutil.Process.resume)
        async with timing.watching_memory(self._processes):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            line = await self._process.stdout.readline()
        if not line:
            raise UsageError(f"The process of {self.name} ended; its log closes with: {self._end_of_log()}")

        self._for_each_process(psutil.Process.suspend)
        return json.loads(line)

    def kill(self) -> None:
        """End the server and every process that it started."""
        self._for_each_process(psutil.Process.kill)

    def _end_of_log(self) -> str:
        self._log.seek(0)
        return self._log.read()[-_SHOWN_LOG_BYTES:].decode(errors="replace")

    def _processes(self) -> list[psutil.Process]:
        try:
            return [self._root, *self._root.children(recursive=True)]
        except psutil.Error:
            return []

    def _for_each_process(self, action: Callable[[psutil.Process], None]) -> None:
        for process in self._processes():
            with suppress(psutil.Error):
                action(process)


@asynccontextmanager
async def started_peer(
    name: str, python: Path, module: str, server_arguments: Mapping[str, Any]
) -> AsyncIterator[PeerClient]:
    """Start a server, wait until it has loaded the model that the arguments name, and kill it when the block ends.

    Args:
        name: The peer's name in reports and messages.
        python: The Python of an environment with the peer and fanshot.
        module: The server's module, within this package.
        server_arguments: The first line that the server reads.
    """
    command = [str(python), "-P", "-m", f"{__package__}.{module}"]
    with TemporaryFile() as log:
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=log, limit=_MAX_LINE_BYTES
            )
        except OSError as error:
            raise UsageError(f"Cannot run {python} ({error.strerror}); name a Python that has {name}.") from None

        client = PeerClient(name, process, log)
        try:
            started = await client.ask(server_arguments)
            client.versions = started["versions"]
            client.warnings = started["warnings"]
            yield client
        finally:
            client.kill()
            await process.wait()
