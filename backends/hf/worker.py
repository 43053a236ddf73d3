"""The thread on which the model runs, so that the event loop stays free."""

import asyncio
import queue
import threading
from collections.abc import Callable
from typing import Protocol

import torch

from ...engine.errors import FatalError, describe
from .generation import Generation


class Runner(Protocol):
    @property
    def busy(self) -> bool: ...

    @property
    def cache_tokens(self) -> int | None:
        """How many tokens' keys and values it can keep, if it keeps any."""

    def add(self, generation: Generation) -> None: ...

    def step(self, check_stop: Callable[[], None]) -> None:
        """Do some work, and end the generations that it finishes. That can take minutes, so check between layers."""


class Worker:
    def __init__(self, runner: Runner) -> None:
        self._runner, self.cache_tokens = runner, runner.cache_tokens
        self._inbox: queue.SimpleQueue[Generation | None] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        self._open: set[Generation] = set()  # This and `_failure` belong to the event loop.
        self._failure: FatalError | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="fanshot-model", daemon=True)
        self._thread.start()

    async def run(self, generation: Generation) -> None:
        if self._failure:
            raise self._failure
        self._open.add(generation)
        self._inbox.put(generation)
        try:
            await asyncio.wrap_future(generation.ended)
        finally:
            self._open.discard(generation)

    async def close(self) -> None:
        self._stopping.set()
        self._inbox.put(None)
        await asyncio.to_thread(self._thread.join)
        del self._runner

    def _serve(self) -> None:
        try:
            with torch.inference_mode():
                while True:
                    while not (self._runner.busy and self._inbox.empty()):
                        generation = self._inbox.get()
                        self._check_stop()
                        assert generation is not None
                        self._runner.add(generation)
                    self._runner.step(self._check_stop)
        except Exception as error:
            failure = error if isinstance(error, FatalError) else FatalError(f"The model failed ({describe(error)}).")
            self._loop.call_soon_threadsafe(self._fail, failure)

    def _check_stop(self) -> None:
        if self._stopping.is_set():
            raise FatalError("The model is closed.")

    def _fail(self, failure: FatalError) -> None:
        self._failure = failure.with_traceback(None)  # Its frames would keep the model's tensors alive.
        for generation in self._open:
            generation.end(failure)
