"""The thread of one replica, which feeds sequences to its scheduler and steps it, off the event loop."""

import asyncio
import queue
import threading
from contextlib import AbstractContextManager, nullcontext

import torch

from ...engine.errors import FatalError, describe
from .embedding_runner import EmbeddingRunner
from .plain_runner import PlainRunner
from .scheduler import Scheduler
from .sequence import Sequence


def working_on(device: torch.device) -> AbstractContextManager[object]:
    """Make this device the current one. Otherwise pinning memory and some kernels would use the first GPU."""
    if device.type == "cuda":
        return torch.cuda.device(device)
    return nullcontext()


class ModelThread:
    """Runs a scheduler until it is closed or fails. Only this thread touches the scheduler and its model."""

    def __init__(self, scheduler: Scheduler | PlainRunner | EmbeddingRunner, device: torch.device) -> None:
        self.cache_tokens = scheduler.cache_tokens
        self._scheduler = scheduler
        self._device = device
        self._inbox: queue.SimpleQueue[list[Sequence]] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()

        # Only the event loop touches these three.
        self._arrived: list[Sequence] = []
        self._unfinished: set[Sequence] = set()
        self._failure: FatalError | None = None

        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="fanshot-model", daemon=True)
        self._thread.start()

    async def run(self, sequence: Sequence) -> None:
        """Give the model a sequence, and wait until it has ended."""
        if self._failure:
            raise self._failure
        self._unfinished.add(sequence)
        if not self._arrived:
            self._loop.call_soon(self._hand_over)
        self._arrived.append(sequence)
        try:
            await asyncio.wrap_future(sequence.ended)
        finally:
            self._unfinished.discard(sequence)

    async def close(self) -> None:
        self._stopping.set()
        self._inbox.put([])  # This wakes the thread if it is idle.
        await asyncio.to_thread(self._thread.join)
        del self._scheduler

    def _hand_over(self) -> None:
        """Pass on together the sequences that arrived together, so that the first step sees what they share."""
        self._inbox.put(self._arrived)
        self._arrived = []

    def _serve(self) -> None:
        """Step the scheduler until an error ends the thread. Closing is such an error too."""
        try:
            with torch.inference_mode(), working_on(self._device):
                while True:
                    self._receive_sequences()
                    self._scheduler.step(self._check_stop)
        except FatalError as error:
            self._loop.call_soon_threadsafe(self._fail, error)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._fail, FatalError(f"The model failed ({describe(error)})."))

    def _receive_sequences(self) -> None:
        """Give the scheduler all that is in the inbox. If it has nothing to do, wait for more."""
        while not self._scheduler.busy or not self._inbox.empty():
            for sequence in self._inbox.get():
                self._scheduler.add(sequence)
            self._check_stop()

    def _check_stop(self) -> None:
        if self._stopping.is_set():
            raise FatalError("The model is closed.")

    def _fail(self, failure: FatalError) -> None:
        self._failure = failure.with_traceback(None)  # Its frames would keep the model's tensors alive.
        for sequence in self._unfinished:
            sequence.end(failure)
