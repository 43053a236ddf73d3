"""A system that runs in a process of its own, such as vLLM in its own environment."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from tempfile import TemporaryFile
from typing import IO, Any

import psutil

from ...engine import UsageError
from .timing import Timing


class Outside:
    """It takes a line of JSON and answers with one. Between turns it is stopped, so that it takes no core."""

    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self._process, self._log, self._root = process, log, psutil.Process(process.pid)

    async def ask(self, message: Mapping[str, Any], timing: Timing | None = None) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._tell("resume")
        async with (timing or Timing("")).watching(self._family()):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            answer = await self._process.stdout.readline()
        if not answer:
            self._log.seek(0)
            raise UsageError(
                f"vLLM's process ended; its log closes with: {self._log.read()[-400:].decode(errors='replace')}"
            )
        self._tell("suspend")
        return json.loads(answer)

    def kill(self) -> None:
        self._tell("kill")

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self._root, *self._root.children(recursive=True)]
        return []

    def _tell(self, action: str) -> None:
        for process in self._family():
            with suppress(psutil.Error):
                getattr(process, action)()


@asynccontextmanager
async def outside(command: Sequence[str], setup: Mapping[str, Any]) -> AsyncIterator[Outside]:
    with TemporaryFile() as log:
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=log, limit=1 << 30)
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]} ({error.strerror}); name a Python that has vLLM.") from None
        system = Outside(process, log)
        try:
            await system.ask(setup)
            yield system
        finally:
            system.kill()
            await process.wait()
