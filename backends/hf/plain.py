"""The plain path, for models that `models/` lacks: transformers' own forward pass, one whole prompt at a time."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from ...engine import RequestError
from ...engine.errors import FatalError, describe
from ..local.output import ChoiceTree, Node
from .memory import is_out_of_memory
from .sampler import Sampler
from .sequence import Sequence

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
"""The name of the KV cache argument, which varies with the model and the version of transformers."""


class PlainRunner:
    """Takes the place of `Scheduler`, with the same four members."""

    cache_tokens = None

    def __init__(self, model: Any, sampler: Sampler) -> None:
        self._model, self._sampler = model, sampler
        self._layers = [layer for stack in model.modules() if isinstance(stack, torch.nn.ModuleList) for layer in stack]
        self._waiting: deque[Sequence] = deque()
        model.generation_config = GenerationConfig()  # The checkpoint's own would add its penalties.

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def step(self, check_stop: Callable[[], None]) -> None:
        sequence = self._waiting.popleft()
        hooks = [layer.register_forward_pre_hook(lambda *_: check_stop()) for layer in self._layers]
        try:
            if sequence.tree:
                self._score(sequence, sequence.tree)
            elif not sequence.ended.done():
                self._generate(sequence)
        except (FatalError, torch.AcceleratorError):
            raise
        except Exception as error:  # Prompts share nothing here, so one's failure is its own.
            cause = "memory ran out" if is_out_of_memory(error) else describe(error)
            sequence.end(RequestError(f"The model failed on this prompt ({cause})."))
        finally:
            for hook in hooks:
                hook.remove()

    def _score(self, sequence: Sequence, tree: ChoiceTree) -> None:
        """A node continues its parent's KV cache. Not all kinds can be cut back, so all but the last child copy it."""
        last_children = {node[:-1]: node for node in tree.branches if node}
        caches: dict[Node, Any] = {}
        for node in tree.branches:
            if sequence.ended.done():
                return
            parent = node[:-1]
            cache = caches.pop(parent, None) if last_children.get(parent) == node else deepcopy(caches.get(parent))
            tokens = [*sequence.call.tokens, *node] if cache is None else [node[-1]]
            logits, cache = self._forward(tokens, cache)
            if node in last_children:
                caches[node] = cache
            self._sampler.sample([sequence], logits)

    def _forward(self, tokens: list[int], cache: Any) -> tuple[Tensor, Any]:
        """The last token's logits and the cache, which is None if the model takes none."""
        accepted = signature(self._model.forward).parameters
        cache_name = next((name for name in _CACHE_NAMES if name in accepted), "")
        options = {cache_name: cache, "use_cache": True, "logits_to_keep": 1}
        output = self._model(
            torch.tensor([tokens], device=self._model.device),
            **{name: value for name, value in options.items() if name in accepted},
        )
        return output.logits[:, -1], output.get(cache_name)

    def _generate(self, sequence: Sequence) -> None:
        def choose(tokens: Tensor, logits: Tensor) -> Tensor:
            """Sample as the fast path does, and leave `generate` only that token to pick."""
            if not sequence.ended.done():
                self._sampler.sample([sequence], logits)
            forced = torch.full_like(logits, -torch.inf)
            forced[0, sequence.output[-1] if sequence.output else 0] = 0
            return forced

        def ended(tokens: Tensor, logits: Tensor, **unused: Any) -> Tensor:
            return torch.tensor([sequence.ended.done()], device=tokens.device)

        prompt = torch.tensor([sequence.call.tokens], device=self._model.device)
        self._model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=sequence.call.max_tokens,
            logits_processor=[choose],
            stopping_criteria=[ended],
        )
