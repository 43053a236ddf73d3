"""Start a process for each device, send each call to one of them, and stop the run if one dies."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch

from ....engine.backend import Call
from ....engine.errors import FanshotError, FatalError, describe
from ....engine.reply import Reply
from ...local.replica import ReplicaSpec
from ...local.router import Router
from ..memory import MAX_SEQUENCES
from .channel import Answer, Ask, Cancel, Channel, Logged, Message, Started

log = logging.getLogger(__name__)

_STANDARD_ERROR = 2
_POLL_SECONDS = 0.01
_EXIT_SECONDS = 10
"""How long to wait for a process to be gone. Its GPU's memory is free only then."""


class ReplicaPool:
    """The replicas of one model, from their start until they are closed."""

    def __init__(self, spec: ReplicaSpec, devices: Sequence[torch.device]) -> None:
        self._spec = spec
        self._replicas = [_ReplicaProcess(device, self._log_once, self._fail) for device in devices]
        self._router = Router(MAX_SEQUENCES, self._replicas)
        self._logged: set[Logged] = set()
        self.cache_tokens: int | None = None
        """How many tokens their KV caches hold together."""

    async def start(self) -> str | None:
        """Load the model in all the processes at once, and return how it shares prefixes."""
        threads_each = max(1, torch.get_num_threads() // len(self._replicas))
        for number, replica in enumerate(self._replicas):
            environment = {"OMP_NUM_THREADS": str(threads_each), "MKL_NUM_THREADS": str(threads_each)}
            if number:  # One process shows how loading goes. Several would write over each other's lines.
                environment["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
            await replica.launch(environment)

        reports = await asyncio.gather(*(replica.load(self._spec) for replica in self._replicas))
        self.cache_tokens = sum(report.cache_tokens or 0 for report in reports) or None
        return reports[0].prefix_sharing

    async def complete(self, call: Call) -> Reply:
        async with self._router.worker_for(call.request) as replica:
            reply: Reply = await replica.complete(call)
        return reply

    async def close(self) -> None:
        self._fail(FatalError("The model is closed."))
        for replica in self._replicas:
            replica.kill()
        for replica in self._replicas:
            await replica.exit_code()

    def _fail(self, failure: FatalError) -> None:
        """Give every call the same error. Going on with fewer GPUs would hide a fault that the user must know of."""
        for replica in self._replicas:
            replica.fail(failure)

    def _log_once(self, record: Logged) -> None:
        """Log a replica's message, unless another replica has said the same."""
        if record not in self._logged:
            self._logged.add(record)
            log.log(record.level, "%s", record.text)


class _ReplicaProcess:
    """The command's end of one replica."""

    _channel: Channel

    def __init__(
        self, device: torch.device, on_log: Callable[[Logged], None], on_failure: Callable[[FatalError], None]
    ) -> None:
        self._device = device
        self._on_log = on_log
        self._on_failure = on_failure
        self._process: subprocess.Popen[bytes] | None = None
        self._listening: asyncio.Task[None] | None = None
        self._failure: FatalError | None = None

        # Errors are these futures' results, so that asyncio does not warn of one that nobody waits for any more.
        self._started: asyncio.Future[Started | FatalError] = asyncio.Future()
        self._outcomes: dict[int, asyncio.Future[Reply | FanshotError]] = {}
        self._numbers = count()

    async def launch(self, environment: Mapping[str, str]) -> None:
        """Start the process, with these further environment variables."""
        import_path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        our_end, its_end = socket.socketpair()
        with its_end:
            self._channel = await Channel.open(our_end)
            self._listening = asyncio.create_task(self._listen())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server", str(its_end.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,  # The command's own output may be JSON.
                env={**os.environ, **environment, "PYTHONPATH": import_path},
                pass_fds=[its_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the command, which stores what is finished and then ends this.
            )

    async def load(self, spec: ReplicaSpec) -> Started:
        self._channel.send(replace(spec, options={**spec.options, "device": str(self._device)}))
        report = await self._started
        if isinstance(report, FatalError):
            raise report
        return report

    async def complete(self, call: Call) -> Reply:
        if self._failure:
            raise self._failure

        number = next(self._numbers)
        self._outcomes[number] = asyncio.Future()
        self._channel.send(Ask(number, call))
        try:
            outcome = await self._outcomes[number]
        except asyncio.CancelledError:
            self._channel.send(Cancel(number))
            raise
        finally:
            del self._outcomes[number]

        if isinstance(outcome, FanshotError):
            raise outcome
        return outcome

    def fail(self, failure: FatalError) -> None:
        """End the start, and every waiting and later call, with this error. Only the first one counts."""
        if self._failure:
            return
        self._failure = failure
        if not self._started.done():
            self._started.set_result(failure)
        for outcome in self._outcomes.values():
            if not outcome.done():
                outcome.set_result(failure)

    def kill(self) -> None:
        if self._listening:
            self._listening.cancel()
            self._channel.close()
        if self._process:
            self._process.kill()

    async def exit_code(self) -> int | None:
        """Wait for the process to end, and return its exit code, or None if it goes on."""
        if self._process is None:
            return None
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return self._process.returncode

    async def _listen(self) -> None:
        """Take the process's messages, and report its end, which only `kill` may bring about."""
        try:
            async for message in self._channel.messages():
                self._receive(message)
            cause = _describe_exit(await self.exit_code())
        except Exception as error:
            cause = f"sent a message that cannot be read ({describe(error)})"
        self._on_failure(FatalError(f"The model's process for {self._device} {cause}."))

    def _receive(self, message: Message) -> None:
        match message:
            case Answer(number, outcome):
                waiting = self._outcomes.get(number)
                if waiting and not waiting.done():
                    waiting.set_result(outcome)
            case Logged():
                self._on_log(message)
            case Started() | FatalError() if not self._started.done():
                self._started.set_result(message)


def _describe_exit(exit_code: int | None) -> str:
    """Return what happened to a process, in words that follow its name."""
    if exit_code is None:
        return "has stopped answering"
    if exit_code == -signal.SIGKILL:
        return "was killed, perhaps because main memory ran out"
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
