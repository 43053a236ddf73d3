"""The parts of `fanshot gpu-check` that look at one piece of a step. Each imports only what it needs, to start soon."""

import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from ....backends.hf.attention import PackedStep, fused_kernels
from ....backends.hf.kv_cache import Extent
from ....backends.hf.layout import AttentionOptions, Chunk, Layout
from ..shapes import SHAPES
from .workloads import Figures, Setup

_MAX_STEP_TOKENS = 8192
_TIMED_CALLS = 5


async def plug_in_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Check the grouping and the graph replay of the plug-in for vLLM, with PyTorch's flash attention."""
    from ..shared_attention_check import check_shared_attention

    yield check_shared_attention(torch.device(setup.device))


async def attention_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Time one layer's attention with each kernel that `hf:` could pick, in prefill and in decoding."""
    device = torch.device(setup.device)
    dtype = torch.float32
    if device.type == "cuda":
        dtype = torch.bfloat16

    shape = SHAPES[setup.shape]
    key_heads = shape["num_key_value_heads"]
    group = shape["num_attention_heads"] // key_heads
    head_size = shape["hidden_size"] // shape["num_attention_heads"]
    slots = setup.prefix_tokens + setup.strings * setup.string_tokens
    keys, values = torch.randn(2, key_heads, slots, head_size, dtype=dtype, device=device)
    options = AttentionOptions(scale=head_size**-0.5)

    kernels: Figures = {}
    for name, kernel in fused_kernels(device, dtype, head_size).items():
        figures = {}
        for kind, chunks in _attention_steps(setup).items():
            step = PackedStep(Layout(chunks, device), kernel)
            queries = torch.randn(len(step.slots), key_heads, group, head_size, dtype=dtype, device=device)
            attend = partial(step.attend, queries, keys, values, options)
            try:
                figures[f"first_{kind}_ms"] = _mean_ms(attend, device, calls=1)  # This call compiles.
                figures[f"{kind}_ms"] = _mean_ms(attend, device, _TIMED_CALLS)
            except RuntimeError:  # The GPU lacks this kernel. If `hf:` would pick it, `correctness` gives the cause.
                break
        kernels[name] = figures
        yield {"kernels": kernels}


def _attention_steps(setup: Setup) -> dict[str, list[Chunk]]:
    """Return a full step of the long prompts' own tokens, and a step with the last token of each."""
    prefix = Extent(0, 0, setup.prefix_tokens)
    prefilling = []
    decoding = []
    for number in range(setup.strings):
        own = Extent(setup.prefix_tokens + number * setup.string_tokens, setup.prefix_tokens, 0)
        decoding.append(Chunk([prefix], own._replace(length=setup.string_tokens - 1), 1))
        room_tokens = _MAX_STEP_TOKENS - number * setup.string_tokens
        if room_tokens > 0:
            prefilling.append(Chunk([prefix], own, min(setup.string_tokens, room_tokens)))
    return {"prefill": prefilling, "decode": decoding}


def _mean_ms(work: Callable[[], object], device: torch.device, calls: int) -> float:
    _wait_for(device)
    start = time.perf_counter()
    for _ in range(calls):
        work()
    _wait_for(device)
    return 1000 * (time.perf_counter() - start) / calls


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


async def host_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Measure the share of decode steps that replay as graphs, and what one costs this machine's processor."""
    from ..host_steps import WORKLOADS, run_workload

    torch.set_num_threads(1)  # Waiting for other threads to compute the tiny logits would count as the host's time.
    workloads = {}
    for name, workload in WORKLOADS.items():
        steps = run_workload(workload)
        workloads[name] = asdict(steps) | {"replayed_share": steps.replayed_share}
        yield {"workloads": workloads}


async def launches_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Count the launches and the traffic of a decode step, with the Triton kernels and without them."""
    if find_spec("triton") is None:
        yield {"skipped": "Triton is not installed."}
        return
    from ..launches import count_decode_step

    config = setup.subject(scratch).backend().config
    count = partial(count_decode_step, config, setup.prefix_tokens, setup.string_tokens, setup.strings)
    yield {"fused": asdict(count(fused=True)), "unfused": asdict(count(fused=False))}
