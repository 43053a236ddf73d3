"""A system's times and its peak memory."""

import asyncio
import ctypes
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from ...engine import UsageError
from ...engine.backend import Backend
from ...engine.items.table import ItemTable
from ...engine.runner import Runner
from ...engine.spec import Job, RunSpec
from ...engine.store.folder import RunFolder
from ...engine.store.manifest import ModelSetup
from ...engine.study import ONE_REPLY, Item

_SAMPLE_SECONDS = 0.2


class Outcome(NamedTuple):
    seconds: float
    outputs: list[list[int]]
    prefix_seconds: float = 0
    """The part that more prompts would not add to."""


@dataclass(eq=False)
class Timing:
    system: str
    seconds: list[float] = field(default_factory=list)
    scaled_from_prompts: int | None = None
    peak_bytes: int | None = None
    failure: str | None = None
    outputs: list[list[int]] = field(default_factory=list)

    def record(self, outcome: Outcome) -> None:
        self.seconds.append(outcome.seconds)
        self.outputs = outcome.outputs

    @property
    def median_seconds(self) -> float:
        return median(self.seconds)

    @asynccontextmanager
    async def watching(self, processes: Sequence[psutil.Process]) -> AsyncIterator[None]:
        """Samples their resident memory."""

        async def sample() -> None:
            while True:
                with suppress(psutil.Error):
                    self.peak_bytes = max(self.peak_bytes or 0, sum(p.memory_info().rss for p in processes))
                await asyncio.sleep(_SAMPLE_SECONDS)

        with suppress(AttributeError, OSError):  # Else the system before would be counted too.
            ctypes.CDLL(None).malloc_trim(0)
        sampler = asyncio.create_task(sample())
        try:
            yield
        finally:
            sampler.cancel()


async def through_the_engine(backend: Backend, items: Sequence[Item]) -> tuple[float, list[dict[str, Any]]]:
    """Seconds and rows. It times storing items, tokenizing, starting the backend, the journal and the results file."""
    setup = ModelSetup(label="bench", backend="", arguments={})
    with TemporaryDirectory() as path:
        folder, start = RunFolder(path), time.perf_counter()
        job = Job(setup, backend, ItemTable.build(lambda: items))
        await Runner().run([RunSpec(folder, ONE_REPLY, [job])])
        seconds = time.perf_counter() - start
        rows = [row for batch in folder.read_results() for row in batch.to_pylist()]
    for row in rows:
        if row["status"] != "ok":
            raise UsageError(f"fanshot did not answer {row['id']}: {row['error']}")
    return seconds, rows
