"""Run one whole prompt at a time. This is the last resort, for a model whose cache cannot be shared."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...engine.errors import FailedError, FatalError, describe
from ..local.choice_tree import ChoiceTree
from .memory import is_out_of_memory
from .models.plain import PlainModel
from .queued_runner import QueuedRunner
from .sampler import Sampler
from .sequence import Sequence


class PlainRunner(QueuedRunner):
    """Runs each sequence alone and to its end, with transformers' own forward pass."""

    def __init__(self, model: PlainModel, sampler: Sampler) -> None:
        super().__init__()
        self._model = model
        self._sampler = sampler

    def step(self, check_stop: Callable[[], None]) -> None:
        """Finish the next sequence. `check_stop` raises if the model is being closed."""
        sequence = self._waiting.popleft()
        if sequence.ended.done():  # Its caller has cancelled it.
            return

        try:
            with self._model.interruptible(check_stop):
                if sequence.tree:
                    self._score(sequence, sequence.tree)
                else:
                    self._generate(sequence)
        except (FatalError, torch.AcceleratorError):
            raise
        except Exception as error:  # No other prompt depends on its cache, so the failure costs only this one.
            cause = describe(error)
            if is_out_of_memory(error):
                cause = "memory ran out"
            sequence.end(FailedError(f"The model failed on this prompt ({cause})."))

    def _generate(self, sequence: Sequence) -> None:
        def next_token(logits: Tensor) -> int | None:
            self._sampler.sample([sequence], logits)
            if sequence.ended.done():
                return None
            return sequence.output[-1]

        self._model.generate(sequence.call.tokens, sequence.call.max_tokens, next_token)

    def _score(self, sequence: Sequence, tree: ChoiceTree) -> None:
        for deepest in tree.deepest_nodes():
            if sequence.ended.done():
                return
            path = deepest.path()
            logits = self._model.last_logits([*sequence.call.tokens, *deepest.tokens()], len(path))
            self._sampler.score([(sequence, node) for node in path], logits)
