"""The backend `scratch:transformer`, which trains a network on a request's examples and asks it for a label."""

import asyncio
import re
import threading
from functools import lru_cache

import torch
from torch.nn.functional import logsigmoid

from ....engine import Reply
from ....engine.backend import Backend, Call
from ....engine.errors import FatalError, UsageError
from ....engine.threads import in_daemon_thread
from .network import Recognizer
from .training import train
from .training_set import TrainingSet, split_request

_DEFAULT_SEED_COUNT = 3
_CACHED_NETWORKS = 4
_RECIPE_VERSION = 2
"""Part of every request's key. Raise it when a change to the network or its training changes answers."""


class ScratchBackend(Backend):
    """Trains one network for each training set, and keeps it for the requests that share that set.

    Args:
        name: `transformer`, or `transformer-N` for N training seeds.
    """

    capacity = 64

    def __init__(self, name: str) -> None:
        match = re.fullmatch(r"transformer(?:-([1-9]\d{0,2}))?", name)
        if not match:
            raise UsageError(f"Unknown model scratch:{name}; use scratch:transformer, or transformer-N for N seeds.")
        seed_count = int(match[1] or _DEFAULT_SEED_COUNT)

        self.identity = {"backend": "scratch", "recipe": _RECIPE_VERSION}
        self.training_seeds = list(range(1, seed_count + 1))
        self._network_for = lru_cache(maxsize=_CACHED_NETWORKS)(self._train)
        self._one_at_a_time = asyncio.Lock()  # Otherwise two requests could each train the same network.
        self._closed = threading.Event()

    async def start(self) -> None:
        self._closed.clear()

    async def complete(self, call: Call) -> Reply:
        """Return the likelier label, with the log-probabilities of both."""
        async with self._one_at_a_time:
            log_odds = await in_daemon_thread(lambda: self._log_odds(call))

        logprobs = tuple(logsigmoid(torch.tensor([-log_odds, log_odds])).tolist())
        if log_odds > 0:
            return Reply("1", "stop", logprobs=logprobs)
        return Reply("0", "stop", logprobs=logprobs)

    async def close(self) -> None:
        """Stop any training at the end of its epoch."""
        self._closed.set()
        await super().close()

    def _log_odds(self, call: Call) -> float:
        training_text, test_string = split_request(call.request)
        network = self._network_for(training_text)
        with torch.no_grad():
            return float(network([test_string]))

    def _train(self, training_text: str) -> Recognizer:
        try:
            training_set = TrainingSet.parse(training_text)
        except (ValueError, KeyError, TypeError):
            raise UsageError(
                "scratch: models learn from the examples of `fanshot flare`, and read no prompts."
            ) from None
        return train(training_set, self._raise_if_closed)

    def _raise_if_closed(self) -> None:
        if self._closed.is_set():
            raise FatalError("The model is closed.")
