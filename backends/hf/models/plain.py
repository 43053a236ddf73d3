"""transformers' forward pass as it is, on one sequence at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig

from .operators import Operators

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
"""The name of the cache argument, which varies with the model and the version of transformers."""


def cache_name(model_class: Any) -> str | None:
    accepted = signature(model_class.forward).parameters
    return next((name for name in _CACHE_NAMES if name in accepted), None)


class PlainModel:
    def __init__(self, model: Any) -> None:
        self._model, self._accepted = model, signature(model.forward).parameters
        self.device = model.device

    def whole(self, tokens: Sequence[int], outputs: int) -> Tensor:
        """The logits after each of the last `outputs` tokens, with no cache."""
        logits: Tensor = self._forward(tokens, {"use_cache": False, "logits_to_keep": outputs}).logits
        return logits[0, -outputs:]

    def generate(self, prompt: Sequence[int], max_tokens: int, choose: Callable[[Tensor], int | None]) -> None:
        """By transformers' own loop. `choose` gives the token to go on with, or None to stop."""
        token: int | None = 0

        def force(tokens: Tensor, logits: Tensor) -> Tensor:
            nonlocal token
            token = None if token is None else choose(logits)
            forced = torch.full_like(logits, -torch.inf)
            forced[0, token or 0] = 0
            return forced

        def ended(tokens: Tensor, logits: Tensor, **unused: Any) -> Tensor:
            return torch.tensor([token is None], device=tokens.device)

        self._model.generation_config = GenerationConfig()  # The checkpoint's own would add its penalties.
        ids = torch.tensor([prompt], device=self.device)
        self._model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=max_tokens,
            logits_processor=[force],
            stopping_criteria=[ended],
        )

    def _forward(self, tokens: Sequence[int], options: dict[str, Any]) -> Any:
        accepted = {name: value for name, value in options.items() if name in self._accepted}
        return self._model(torch.tensor([tokens], device=self.device), **accepted)

    @contextmanager
    def interruptible(self, between_layers: Callable[[], None]) -> Iterator[None]:
        layers = [layer for stack in self._model.modules() if isinstance(stack, nn.ModuleList) for layer in stack]
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: between_layers()))
            yield


class CachingModel(PlainModel):
    """One that takes its cache as an argument, and returns it."""

    def __init__(self, model: Any, *, stepwise: bool = False) -> None:
        """If `stepwise`, a cache is continued one token at a time: given more, Mamba's layers forget their state."""
        super().__init__(model)
        self.stepwise, self._cache_name = stepwise, cache_name(type(model)) or ""
        pack_linear_layers(model, lambda: self.whole([0, 0, 0], 1))

    def continued(self, cache: Any, start: int, tokens: Sequence[int], outputs: int) -> tuple[Tensor, Any]:
        """The last logits of tokens that follow the `start` in `cache`, and the cache, which may change in place."""
        size, logits = 1 if self.stepwise and start else len(tokens), deque[Tensor](maxlen=outputs)
        for done in range(0, len(tokens), size):
            positions = torch.arange(start + done, start + done + size, device=self.device)[None]
            options = {self._cache_name: cache, "use_cache": True, "position_ids": positions, "logits_to_keep": outputs}
            result = self._forward(tokens[done : done + size], options)
            logits.extend(result.logits[0, -outputs:])
            cache = result[self._cache_name]
        return torch.stack(list(logits)), cache


def pack_linear_layers(model: Any, forward: Callable[[], object]) -> None:
    """Pack the weights of the linear modules that `forward` calls. A model reads the others' weights itself."""
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(lambda module, _: called.add(module)))
        forward()
    operators = Operators(model.device, model.dtype)
    for module in called:
        operators.speed_up(module)
