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
PROBE_TOKENS = (10, 11, 12)


def cache_name(model_class: Any) -> str | None:
    """Return the name of the argument by which a model takes its cache, or None if it has none."""
    parameters = signature(model_class.forward).parameters
    for name in _CACHE_NAMES:
        if name in parameters:
            return name
    return None


class PlainModel:
    """Any of transformers' models that generate text."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._forward_parameters = signature(model.forward).parameters
        self.device = model.device

    def last_logits(self, tokens: Sequence[int], outputs: int) -> Tensor:
        """Run all the tokens with no cache, and return the logits of the last ones as (outputs, vocabulary)."""
        logits: Tensor = self._forward(tokens, {"use_cache": False, "logits_to_keep": outputs}).logits
        return logits[0, -outputs:]

    def generate(self, prompt: Sequence[int], max_tokens: int, choose: Callable[[Tensor], int | None]) -> None:
        """Run transformers' own generation loop, but let the caller pick each token.

        Args:
            prompt: The prompt's token ids.
            max_tokens: The most tokens to generate.
            choose: Takes logits as (1, vocabulary), and returns the token to go on with, or None to stop.
        """
        token: int | None = 0

        def force_chosen_token(tokens: Tensor, logits: Tensor) -> Tensor:
            nonlocal token
            if token is not None:
                token = choose(logits)
            forced = torch.full_like(logits, -torch.inf)
            forced[0, token or 0] = 0
            return forced

        def has_ended(tokens: Tensor, logits: Tensor, **unused: Any) -> Tensor:
            return torch.tensor([token is None], device=tokens.device)

        self._model.generation_config = GenerationConfig()  # The checkpoint's own would add its penalties.
        token_ids = torch.tensor([prompt], device=self.device)
        self._model.generate(
            token_ids,
            attention_mask=torch.ones_like(token_ids),
            max_new_tokens=max_tokens,
            logits_processor=[force_chosen_token],
            stopping_criteria=[has_ended],
        )

    @contextmanager
    def interruptible(self, between_layers: Callable[[], None]) -> Iterator[None]:
        """Within this context, call `between_layers` before each layer. It may raise to abandon a forward pass."""
        with ExitStack() as hooks:
            for module in self._model.modules():
                if isinstance(module, nn.ModuleList):
                    for layer in module:
                        hooks.enter_context(layer.register_forward_pre_hook(lambda *_: between_layers()))
            yield

    def _forward(self, tokens: Sequence[int], arguments: dict[str, Any]) -> Any:
        """Call the model, leaving out the arguments that it does not take."""
        accepted = {name: value for name, value in arguments.items() if name in self._forward_parameters}
        return self._model(torch.tensor([tokens], device=self.device), **accepted)


class CachingModel(PlainModel):
    """A model that takes its cache as an argument, and returns it."""

    stepwise = False
    """Whether a cache must be continued one token at a time. Given more, Mamba's layers start from an empty state."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._cache_name = cache_name(type(model)) or ""
        pack_linear_layers(model, lambda: self.last_logits(PROBE_TOKENS, 1))
        self.stepwise = self._forgets_state()

    def continue_cache(self, cache: Any, start: int, tokens: Sequence[int], outputs: int) -> tuple[Tensor, Any]:
        """Run tokens that follow those in a cache.

        Args:
            cache: The model's own cache, which may change in place, or None to begin one.
            start: How many tokens the cache holds.
            tokens: The tokens to add.
            outputs: How many of the last tokens give logits.

        Returns:
            The logits as (outputs, vocabulary), and the cache with the tokens added.

        Raises:
            NotImplementedError: The model does not return its cache.
        """
        tokens_at_once = len(tokens)
        if self.stepwise and start:
            tokens_at_once = 1

        logits: deque[Tensor] = deque(maxlen=outputs)
        for offset in range(0, len(tokens), tokens_at_once):
            position = start + offset
            arguments = {
                self._cache_name: cache,
                "use_cache": True,
                "position_ids": torch.arange(position, position + tokens_at_once, device=self.device)[None],
                "logits_to_keep": outputs,
            }
            result = self._forward(tokens[offset : offset + tokens_at_once], arguments)
            logits.extend(result.logits[0, -outputs:])
            cache = result.get(self._cache_name)
            if cache is None:
                raise NotImplementedError("it hands out no cache")
        return torch.stack(list(logits)), cache

    def _forgets_state(self) -> bool:
        """Return whether a call with one token reads a part of the cache that a call with two does not."""
        _, cache = self.continue_cache(None, 0, PROBE_TOKENS, 1)
        _, tensors = copy_cache(cache)
        shapes = {tensor.shape for tensor in tensors if tensor.is_floating_point()}
        return any(not self._reads(cache, shape, 2) and self._reads(cache, shape, 1) for shape in shapes)

    def _reads(self, probe_cache: Any, shape: torch.Size, token_count: int) -> bool:
        """Return whether a call reads the cache's tensors of this shape. NaNs show that, whatever the rounding."""
        spoiled_cache, tensors = copy_cache(probe_cache)
        for tensor in tensors:
            if tensor.shape == shape and tensor.is_floating_point():
                tensor.fill_(torch.nan)

        logits, _ = self.continue_cache(spoiled_cache, len(PROBE_TOKENS), PROBE_TOKENS[:token_count], 1)
        return bool(logits.isnan().any())


def copy_cache(cache: Any) -> tuple[Any, list[Tensor]]:
    """Return a deep copy of a model's cache, and the tensors in that copy."""
    copied_objects: dict[int, Any] = {}
    copy = deepcopy(cache, copied_objects)
    return copy, [value for value in copied_objects.values() if isinstance(value, Tensor)]


def pack_linear_layers(model: Any, forward: Callable[[], object]) -> None:
    """Pack the weights of the linear modules that `forward` calls."""
    called = called_linear_layers(model, forward)
    operators = Operators(model.device, model.dtype)
    for module in called:
        operators.pack_in_place(module)


def called_linear_layers(model: Any, forward: Callable[[], object]) -> set[nn.Module]:
    """Return the linear modules that `forward` calls. A model reads the others' weights itself."""
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(lambda module, _: called.add(module)))
        forward()
    return called
