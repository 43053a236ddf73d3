"""A decode step of the gated delta rule (Yang et al., 2024), which Qwen3.5 and Qwen3-Next use, for a batch on a CPU.

transformers' step makes five temporary copies of the batch's states, which takes several times as long as all the
layer's matrix products. This one changes the states in place, a few at a time, while they are in the processor's cache.

Here H is the number of value heads, K the size of a key and V the size of a value.
"""

from collections.abc import Callable
from functools import partial
from inspect import unwrap
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor

_STEP_FUNCTION = "torch_recurrent_gated_delta_rule"
_PREFILL_FUNCTION = "torch_chunk_gated_delta_rule"
_PREFILL_CHUNK_TOKENS = 32
"""The prefill's work grows with the square of this. transformers' 64 suits a GPU."""
_STATE_BYTES_AT_ONCE = 2 << 20
_NORM_EPSILON = 1e-6


def forward_of(module: Any, device: torch.device) -> Callable[..., Any]:
    """Return a recurrent module's `forward`, with `delta_rule_step` in place of transformers' step if it calls that.

    It is a copy of the function with other globals, so no other model in the process changes.
    """
    forward = unwrap(type(module).forward)
    if device.type != "cpu" or _STEP_FUNCTION not in forward.__code__.co_names:
        return MethodType(type(module).forward, module)

    names = dict(forward.__globals__)
    names[_STEP_FUNCTION] = delta_rule_step
    names[_PREFILL_FUNCTION] = partial(names[_PREFILL_FUNCTION], chunk_size=_PREFILL_CHUNK_TOKENS)
    copy = FunctionType(forward.__code__, names, argdefs=forward.__defaults__, closure=forward.__closure__)
    return MethodType(copy, module)


def delta_rule_step(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **unused: Any,
) -> tuple[Tensor, Tensor]:
    """Advance each sequence's state by one token. transformers gives the arguments their names.

    Args:
        query: The queries, as (sequences, 1, key heads, K).
        key: The keys, in the same shape.
        value: The values, as (sequences, 1, H, V).
        g: The logarithm of each state's decay, as (sequences, 1, H).
        beta: How far each state moves toward its value, in the same shape.
        initial_state: The states, as (sequences, H, K, V). In float32 they are changed in place.
        use_qk_l2norm_in_kernel: Whether the queries and the keys are first scaled to length 1.
        **unused: Arguments that change nothing for one token.

    Returns:
        The outputs, in the shape of `value`, and the new states.
    """
    states = initial_state.float()
    _, heads, key_size, value_size = states.shape
    probes = torch.stack([key.squeeze(1), query.squeeze(1)], dim=2).float()  # (sequences, key heads, 2, K)
    if use_qk_l2norm_in_kernel:
        probes *= probes.square().sum(dim=-1, keepdim=True).add_(_NORM_EPSILON).rsqrt_()
    probes = probes.repeat_interleave(heads // probes.shape[1], dim=1).flatten(0, 1)  # (sequences * H, 2, K)

    matrices = states.view(-1, key_size, value_size)
    values = value.float().reshape(-1, 1, value_size)
    decays = g.float().exp().reshape(-1, 1, 1)
    rates = beta.float().reshape(-1, 1, 1)
    outputs = torch.empty_like(values)

    matrices_at_once = max(1, _STATE_BYTES_AT_ONCE // matrices[0].nbytes)
    pieces = (tensor.split(matrices_at_once) for tensor in (matrices, probes, values, decays, rates, outputs))
    for piece in zip(*pieces, strict=True):
        _advance(*piece)
    return outputs.mul_(key_size**-0.5).view(value.shape).to(value.dtype), states


def _advance(matrices: Tensor, probes: Tensor, values: Tensor, decays: Tensor, rates: Tensor, outputs: Tensor) -> None:
    """Decay each matrix, correct what it recalls for the key toward the value, and write what it recalls for the query.

    The correction is an outer product with the key, so the query's result follows from the uncorrected matrix.
    """
    keys, queries = probes.split(1, dim=1)  # Each is (matrices, 1, K).
    matrices.mul_(decays)
    for_keys, for_queries = torch.bmm(probes, matrices).split(1, dim=1)  # Each is (matrices, 1, V).
    corrections = (values - for_keys).mul_(rates)
    matrices.addcmul_(keys.mT, corrections)
    torch.addcmul(for_queries, (queries * keys).sum(dim=-1, keepdim=True), corrections, out=outputs)
