"""How far fanshot's logits are from the true ones, beside what rounding accounts for."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_FLOAT32_TOLERANCE = 1e-3
_TIMES_PLAIN_ERROR = 2
"""Two passes in half precision round differently, and either may be the luckier."""


class Exactness(NamedTuple):
    """Errors are the largest difference from a plain forward pass in float32."""

    logit_error: float
    plain_logit_error: float
    """Of a plain forward pass in the model's own dtype."""
    logit_tolerance: float

    @property
    def correct(self) -> bool:
        return self.logit_error <= self.logit_tolerance


def exactness(model: Any, seen: Mapping[tuple[int, ...], list[Tensor]]) -> Exactness:
    """`seen` has, by prompt, the logits from which fanshot chose each token."""

    def plain_logits() -> Tensor:
        texts = ([*prompt, *(int(logits.argmax()) for logits in own[:-1])] for prompt, own in seen.items())
        return torch.cat([_logits(model, text, len(own)) for text, own in zip(texts, seen.values(), strict=True)])

    ours = torch.cat([torch.stack(logits) for logits in seen.values()])
    true = plain = plain_logits()
    if model.dtype != torch.float32:
        with _in_float32(model):
            true = plain_logits()
    error, plain_error = (float((logits - true).abs().max()) for logits in (ours, plain))
    return Exactness(error, plain_error, max(_FLOAT32_TOLERANCE, _TIMES_PLAIN_ERROR * plain_error))


@torch.no_grad()
def _logits(model: Any, tokens: list[int], last: int) -> Tensor:
    """After each of the last tokens, from one forward pass with no cache."""
    logits: Tensor = model(torch.tensor([tokens], device=model.device), logits_to_keep=last, use_cache=False).logits
    return logits[0].float().cpu()


@contextmanager
def _in_float32(model: nn.Module) -> Iterator[None]:
    """Each layer is widened only while it runs, since all of them might not fit."""
    stored: list[tuple[nn.Parameter, Tensor]] = []

    def widen(layer: nn.Module, *_: object) -> None:
        for parameter in layer.parameters():
            stored.append((parameter, parameter.data))
            parameter.data = parameter.data.float()

    def restore(*_: object) -> None:
        for parameter, data in stored:
            parameter.data = data
        stored.clear()

    with ExitStack() as hooks:
        for layer in _layers(model):
            hooks.enter_context(layer.register_forward_pre_hook(widen))
            hooks.enter_context(layer.register_forward_hook(restore, always_call=True))
        yield


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if isinstance(module, nn.ModuleList) or not any(True for _ in child.children()):
            yield child
        else:
            yield from _layers(child)
