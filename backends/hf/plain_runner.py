"""The last resort, for a model whose cache cannot be shared: one whole prompt at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...engine.errors import FailedError, FatalError, describe
from ..local.choice_tree import ChoiceTree, Node
from .memory import is_out_of_memory
from .models.plain import PlainModel
from .queued_runner import QueuedRunner
from .sampler import Sampler
from .sequence import Sequence


class PlainRunner(QueuedRunner):
    def __init__(self, model: PlainModel, sampler: Sampler) -> None:
        super().__init__()
        self._model, self._sampler = model, sampler

    def step(self, check_stop: Callable[[], None]) -> None:
        if (sequence := self._waiting.popleft()).ended.done():
            return
        try:
            with self._model.interruptible(check_stop):
                if sequence.tree:
                    self._score(sequence, sequence.tree)
                else:
                    self._generate(sequence)
        except (FatalError, torch.AcceleratorError):
            raise
        except Exception as error:  # No other prompt depends on its cache, so its failure is its own.
            cause = "memory ran out" if is_out_of_memory(error) else describe(error)
            sequence.end(FailedError(f"The model failed on this prompt ({cause})."))

    def _generate(self, sequence: Sequence) -> None:
        def choose(logits: Tensor) -> int | None:
            self._sampler.sample([sequence], logits)
            return None if sequence.ended.done() else sequence.output[-1]

        self._model.generate(sequence.call.tokens, sequence.call.max_tokens, choose)

    def _score(self, sequence: Sequence, tree: ChoiceTree) -> None:
        for node in deepest_nodes(tree):
            if not sequence.ended.done():
                logits = self._model.whole([*sequence.call.tokens, *node], len(node) + 1)
                self._sampler.score([(sequence, node[:depth]) for depth in range(len(node) + 1)], logits)


def deepest_nodes(tree: ChoiceTree) -> list[Node]:
    """Every node is on the way to one of these."""
    parents = {node[:-1] for node in tree.branches if node}
    return [node for node in tree.branches if node not in parents]
