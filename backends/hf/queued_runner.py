"""The base of the runners that have no shared KV cache."""

from collections import deque

from .sequence import Sequence


class QueuedRunner:
    """Keeps sequences waiting in the order in which they came.

    A subclass adds `step`, and can then take the place of `Scheduler` in a `ModelThread`.
    """

    cache_tokens = None

    def __init__(self) -> None:
        self._waiting: deque[Sequence] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)
