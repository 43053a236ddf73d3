"""transformers' forward pass as it is, on one sequence at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig

from .operators import Operators

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
"""The name of the cache argument, which varies with the model and the version of transformers."""
_PROBE = (10, 11, 12)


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

    stepwise = False
    """Whether a cache must be continued one token at a time. Given more, Mamba's layers start from an empty state."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._cache_name = cache_name(type(model)) or ""
        pack_linear_layers(model, lambda: self.whole(_PROBE, 1))
        self.stepwise = self._forgets_state()

    def continued(self, cache: Any, start: int, tokens: Sequence[int], outputs: int) -> tuple[Tensor, Any]:
        """The last logits of tokens that follow the `start` in `cache`, and the cache, which may change in place."""
        size, logits = 1 if self.stepwise and start else len(tokens), deque[Tensor](maxlen=outputs)
        for done in range(0, len(tokens), size):
            positions = torch.arange(start + done, start + done + size, device=self.device)[None]
            options = {self._cache_name: cache, "use_cache": True, "position_ids": positions, "logits_to_keep": outputs}
            result = self._forward(tokens[done : done + size], options)
            logits.extend(result.logits[0, -outputs:])
            if (cache := result.get(self._cache_name)) is None:
                raise NotImplementedError("it hands out no cache")
        return torch.stack(list(logits)), cache

    def _forgets_state(self) -> bool:
        """Whether one more token reads a part of the cache that two do not. NaNs show that, whatever the rounding."""
        _, cache = self.continued(None, 0, _PROBE, 1)

        def reads(shape: torch.Size, count: int) -> bool:
            copy, tensors = copy_cache(cache)
            for tensor in tensors:
                if tensor.shape == shape and tensor.is_floating_point():
                    tensor.fill_(torch.nan)
            return bool(self.continued(copy, len(_PROBE), _PROBE[:count], 1)[0].isnan().any())

        shapes = {tensor.shape for tensor in copy_cache(cache)[1] if tensor.is_floating_point()}
        return any(not reads(shape, 2) and reads(shape, 1) for shape in shapes)


def copy_cache(cache: Any) -> tuple[Any, list[Tensor]]:
    """The copy, and the tensors in it."""
    copies: dict[int, Any] = {}
    return deepcopy(cache, copies), [copy for copy in copies.values() if isinstance(copy, Tensor)]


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
