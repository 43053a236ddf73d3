"""Runs both sides of a case, each in a new process, and times them in turns."""

import asyncio
import os
import resource
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory

import psutil

from ..bench.instant import InstantBackend
from ..timing import Timing
from . import stopwatch

_SHOWN_ERROR_CHARACTERS = 300


@dataclass(frozen=True)
class Side:
    """One program to time."""

    name: str
    arguments: tuple[str, ...]
    """What follows `python`. In each, `{size}` stands for the size of the input."""
    is_command: bool = False
    """Whether it is a command of fanshot's. Both sides are then timed from the start of their process to its end."""
    needs_vllm: bool = False


def command(line: str) -> Side:
    """Return the side that runs `fanshot` with these words."""
    return Side(f"fanshot {line}", ("-m", "fanshot.cli", *shlex.split(line)), is_command=True)


def call(name: str, function: Callable[..., None], *arguments: str, needs_vllm: bool = False) -> Side:
    """Return the side that calls a function, which times its work with `stopwatch`."""
    return Side(name, ("-m", stopwatch.__name__, function.__module__, function.__name__, *arguments), False, needs_vllm)


@dataclass(frozen=True)
class Workload:
    """An input that comes in two sizes."""

    write: Callable[[Path, int], None]
    """Writes an input of some size into a folder."""
    unit: str
    small: int
    large: int
    first: Side | None = None
    """A command that runs once before the timing, such as the one that makes a finished run."""


@dataclass(frozen=True)
class Case:
    """One thing that a user waits for. Whatever it writes goes into out/, which is removed before each round."""

    name: str
    workload: Workload
    fanshot: Side
    yardstick: Side
    product: str | None = None
    """A file that fanshot's side writes, and whose size matters too."""


@dataclass
class Outcome:
    """The timings of one case at one size."""

    case: Case
    size: int
    fanshot: Timing
    yardstick: Timing
    product_bytes: int | None = None

    @property
    def ratio(self) -> float | None:
        """fanshot's time over the yardstick's, or None unless both ran."""
        if self.fanshot.failure or self.yardstick.failure:
            return None
        return self.fanshot.median_seconds / self.yardstick.median_seconds


class _SideFailedError(Exception):
    """A side could not run, or ended with an error."""


@dataclass(frozen=True)
class Bench:
    """How the cases are run."""

    repeats: int
    counts_cpu: bool
    """Whether to count the CPU's time and not the clock's, which is steadier on a busy machine."""
    vllm_python: Path | None

    async def measure(self, case: Case, size: int) -> Outcome:
        """Time both sides in turns. A side that fails is not run again, and its timing says why."""
        outcome = Outcome(case, size, Timing(case.fanshot.name), Timing(case.yardstick.name))
        with TemporaryDirectory() as path:
            folder = Path(path)
            _register_instant_backend(folder)
            case.workload.write(folder, size)
            if case.workload.first:
                await self._add_round(outcome.fanshot, case.workload.first, folder, size, is_whole=True)
                outcome.fanshot.seconds.clear()
                outcome.fanshot.peak_bytes = None

            is_whole = case.fanshot.is_command
            for _ in range(self.repeats):
                await self._add_round(outcome.yardstick, case.yardstick, folder, size, is_whole=is_whole)
                await self._add_round(outcome.fanshot, case.fanshot, folder, size, is_whole=is_whole)
            if case.product and not outcome.fanshot.failure:
                outcome.product_bytes = (folder / case.product).stat().st_size
        return outcome

    async def _add_round(self, timing: Timing, side: Side, folder: Path, size: int, *, is_whole: bool) -> None:
        if timing.failure:
            return
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir()

        start = time.perf_counter()
        cpu_start = _cpu_seconds_of_children()
        try:
            await self._run(side, folder, size, timing)
        except _SideFailedError as error:
            timing.failure = str(error)
            return
        seconds = time.perf_counter() - start
        cpu_seconds = _cpu_seconds_of_children() - cpu_start

        if not is_whole:
            seconds, cpu_seconds = map(float, (folder / stopwatch.READING).read_text().split())
        if self.counts_cpu:
            timing.seconds.append(cpu_seconds)
        else:
            timing.seconds.append(seconds)

    async def _run(self, side: Side, folder: Path, size: int, timing: Timing) -> None:
        python = Path(sys.executable)
        if side.needs_vllm:
            if self.vllm_python is None:
                raise _SideFailedError("It needs --vllm.")
            python = self.vllm_python.absolute()

        arguments = [argument.replace("{size}", str(size)) for argument in side.arguments]
        environment = os.environ | {"XDG_STATE_HOME": str(folder)}  # Nothing is recorded in the user's own folders.
        process = await asyncio.create_subprocess_exec(
            python, *arguments, cwd=folder, env=environment, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
        )
        async with timing.watching_memory(lambda: [psutil.Process(process.pid)]):
            _, messages = await process.communicate()
        if process.returncode:
            last_words = messages.decode(errors="replace").strip()[-_SHOWN_ERROR_CHARACTERS:]
            raise _SideFailedError(f"It exited with {process.returncode}: {last_words}")


def _register_instant_backend(folder: Path) -> None:
    """Let `--model instant:TEXT` work in this folder, where `python -m` looks for installed packages too."""
    package = folder / "instant-0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: instant\nVersion: 0\n")
    entry_point = f"instant = {InstantBackend.__module__}:{InstantBackend.__name__}"
    (package / "entry_points.txt").write_text(f"[fanshot.backends]\n{entry_point}\n")


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
