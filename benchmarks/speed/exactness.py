"""Measures how far fanshot's logits are from the true ones, and how much of that rounding explains."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_FLOAT32_TOLERANCE = 1e-3
_PLAIN_ERROR_FACTOR = 2
"""How many times plain transformers' error is allowed. Two half-precision passes round differently, by chance."""

LogitsByPrompt = Mapping[tuple[int, ...], list[Tensor]]
"""For each prompt's token ids, the logits from which fanshot chose each token of the reply."""


class Exactness(NamedTuple):
    """The result of a check of logits. An error is the largest difference from a plain forward pass in float32."""

    logit_error: float
    """fanshot's error."""
    plain_logit_error: float
    """The error of a plain forward pass in the model's own dtype."""
    logit_tolerance: float
    """The largest error that counts as rounding."""

    @property
    def correct(self) -> bool:
        """Whether rounding explains fanshot's error."""
        return self.logit_error <= self.logit_tolerance


class LogitsRecorder:
    """An observer for `hf:` that keeps a copy of the logits of every step."""

    def __init__(self) -> None:
        self.by_prompt: dict[tuple[int, ...], list[Tensor]] = {}

    def __call__(self, prompt: list[int], output: list[int], logits: Tensor) -> None:
        steps = self.by_prompt.setdefault(tuple(prompt), [])
        del steps[len(output) :]  # A step that is computed again replaces what was recorded from there on.
        steps.append(logits.to("cpu", copy=True))


def exactness(model: Any, observed: LogitsByPrompt, quantized_model: Any = None) -> Exactness:
    """Compare the logits of fanshot's greedy replies with those that transformers' model gives for the same text.

    If fanshot ran a `quantized_model`, a plain forward pass of that one shows what rounding explains.
    """
    fanshot_logits = torch.cat([torch.stack(steps) for steps in observed.values()])
    plain_logits = _plain_logits(quantized_model or model, observed)

    true_logits = plain_logits
    if quantized_model or model.dtype != torch.float32:
        with _in_float32(model):
            true_logits = _plain_logits(model, observed)

    error = _largest_difference(fanshot_logits, true_logits)
    plain_error = _largest_difference(plain_logits, true_logits)
    tolerance = max(_FLOAT32_TOLERANCE, _PLAIN_ERROR_FACTOR * plain_error)
    return Exactness(error, plain_error, tolerance)


def _largest_difference(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().max())


@torch.no_grad()
def _plain_logits(model: Any, observed: LogitsByPrompt) -> Tensor:
    """Return the logits of all the observed steps, from one forward pass for each prompt, with no cache."""
    logits = []
    for prompt, steps in observed.items():
        reply = [int(step.argmax()) for step in steps[:-1]]
        tokens = torch.tensor([[*prompt, *reply]], device=model.device)
        result = model(tokens, logits_to_keep=len(steps), use_cache=False)
        logits.append(result.logits[0].float().cpu())
    return torch.cat(logits)


@contextmanager
def _in_float32(model: nn.Module) -> Iterator[None]:
    """Make the model compute in float32. A layer is widened only while it runs, since all of them might not fit."""
    originals: list[tuple[nn.Parameter, Tensor]] = []

    def widen(layer: nn.Module, *_: object) -> None:
        for parameter in layer.parameters():
            originals.append((parameter, parameter.data))
            parameter.data = parameter.data.float()

    def restore(*_: object) -> None:
        for parameter, data in originals:
            parameter.data = data
        originals.clear()

    with ExitStack() as hooks:
        for layer in _layers(model):
            hooks.enter_context(layer.register_forward_pre_hook(widen))
            hooks.enter_context(layer.register_forward_hook(restore, always_call=True))
        yield


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the blocks in the model's lists of layers, and the innermost modules outside those lists."""
    for child in module.children():
        is_innermost = not list(child.children())
        if isinstance(module, nn.ModuleList) or is_innermost:
            yield child
        else:
            yield from _layers(child)
