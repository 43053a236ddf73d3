"""Times a run through the engine, and holds the times and the peak memory of a system under test."""

import asyncio
import ctypes
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from ...engine import Backend, Item, UsageError
from ...engine.backend import ModelSpec
from ...engine.items.table import ItemTable
from ...engine.runner import Runner
from ...engine.spec import Job, RunSpec
from ...engine.store.folder import RunFolder
from ...engine.study import ONE_REPLY

_MEMORY_POLL_SECONDS = 0.2

FindProcesses = Callable[[], Sequence[psutil.Process]]
"""Returns a system's processes. It is asked again and again, since a system may start more."""


class Generation(NamedTuple):
    """One timed run of a system that takes and gives token ids."""

    seconds: float
    outputs: list[list[int]]
    """The ids of each prompt's reply."""
    prefix_seconds: float = 0
    """The part of the time that went to the shared prefix, and that more prompts would not add to."""


class EngineRun(NamedTuple):
    """One timed run of fanshot."""

    seconds: float
    rows: list[dict[str, Any]]
    """The rows of the results file."""


@dataclass(eq=False)
class Timing:
    """What has been measured of one system so far."""

    system: str
    """The system's name in the report."""
    seconds: list[float] = field(default_factory=list)
    """The time of each round."""
    scaled_from_prompts: int | None = None
    """If the time is an estimate, the number of prompts that were really run."""
    peak_bytes: int | None = None
    failure: str | None = None
    """Why the system could not run, if it could not."""
    outputs: list[list[int]] = field(default_factory=list)
    """The replies of the latest round."""

    @property
    def median_seconds(self) -> float:
        return median(self.seconds)

    def record(self, generation: Generation) -> None:
        """Add a round."""
        self.seconds.append(generation.seconds)
        self.outputs = generation.outputs

    @asynccontextmanager
    async def watching_memory(self, find_processes: FindProcesses) -> AsyncIterator[None]:
        """Keep the peak of some processes' resident memory while the block runs."""
        with suppress(AttributeError, OSError):  # Memory that the previous system freed must not count for this one.
            ctypes.CDLL(None).malloc_trim(0)

        polling = asyncio.create_task(self._poll_memory(find_processes))
        try:
            yield
        finally:
            polling.cancel()

    async def _poll_memory(self, find_processes: FindProcesses) -> None:
        while True:
            with suppress(psutil.Error):
                resident_bytes = sum(process.memory_info().rss for process in find_processes())
                self.peak_bytes = max(self.peak_bytes or 0, resident_bytes)
            await asyncio.sleep(_MEMORY_POLL_SECONDS)


async def through_the_engine(backend: Backend, items: Sequence[Item]) -> EngineRun:
    """Answer the items in a new, temporary run folder, and time that.

    The time includes storing the items, tokenizing, starting the backend, and writing the journal and the results.

    Raises:
        UsageError: An item was not answered, so the time would mean nothing.
    """
    model_spec = ModelSpec(label="bench", backend="", arguments={})
    with TemporaryDirectory() as path:
        folder = RunFolder(path)

        start = time.perf_counter()
        job = Job(model_spec, backend, ItemTable.build(lambda: items))
        await Runner().run([RunSpec(folder, ONE_REPLY, [job])])
        seconds = time.perf_counter() - start

        rows = []
        for batch in folder.read_results():
            rows += batch.to_pylist()

    for row in rows:
        if row["status"] != "ok":
            raise UsageError(f"fanshot did not answer {row['id']}: {row['error']}")
    return EngineRun(seconds, rows)


async def engine_seconds(backend: Backend, items: Sequence[Item]) -> float:
    """Return only the time of `through_the_engine`, so that its rows do not stay in memory during the next round."""
    run = await through_the_engine(backend, items)
    return run.seconds
