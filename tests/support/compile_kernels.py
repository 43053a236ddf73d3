"""Compiles the Triton kernels with no GPU, with the arguments that their launchers pass.

It prints a JSON list with the name, the CUDA architecture and the bytes of shared memory of each binary.
"""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from fanshot.backends.hf.layout import AttentionOptions
from fanshot.backends.hf.triton_kernels.launchers import GpuKernels

ARCHITECTURES = (80, 90, 100)


class CompilingKernels(GpuKernels):
    """Compiles each kernel for every architecture, instead of launching it."""

    def __init__(self):
        super().__init__()
        self.compiled = []

    def launch(self, kernel, grid, *arguments, **named):
        options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
        positional = dict(zip(kernel.arg_names, arguments, strict=False))
        source = _source_of(kernel, positional, named)
        for architecture in ARCHITECTURES:
            binary = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
            assert binary.asm["cubin"]
            self.compiled.append((kernel.__name__, architecture, binary.metadata.shared))


def _source_of(kernel, positional, named):
    """Specialize a kernel for its arguments, as Triton does at a real launch."""
    constants = named | {name: None for name, value in positional.items() if value is None}
    signature = {}
    for name in kernel.arg_names:
        if name in constants:
            signature[name] = "constexpr"
        else:
            signature[name] = mangle_type(positional[name])

    # Known alignment lets loads be pipelined through shared memory, which changes how much of it is needed.
    aligned = {}
    for position, (name, value) in enumerate(positional.items()):
        is_aligned_int = type(value) is int and value % 16 == 0 and name not in kernel.do_not_specialize
        if torch.is_tensor(value) or is_aligned_int:
            aligned[(position,)] = [["tt.divisibility", 16]]
    return ASTSource(kernel, signature, constants, aligned)


def _attend(kernels, cache, group_size, options):
    """Compile attention for a cache of shape [2, key heads, slots, head size]."""
    _, key_heads, _, head_size = cache.shape
    queries = cache.new_empty(4, key_heads, group_size, head_size)
    table = torch.empty(4, 5, dtype=torch.int32)
    return kernels.attend_tiles(queries, *cache.unbind(), table, table[0], table[0], options)


def main():
    kernels = CompilingKernels()
    gemma_cache = torch.empty(2, 2, 16, 256, dtype=torch.bfloat16)
    _attend(kernels, gemma_cache, 2, AttentionOptions(0.1, window=4096, softcap=50.0))

    # The remaining shapes are those of Qwen2.5-7B.
    cache = torch.empty(2, 4, 16, 128, dtype=torch.bfloat16)
    rows = torch.arange(5)
    outputs, log_sums = _attend(kernels, cache, 7, AttentionOptions(0.1))
    kernels.merge_parts(outputs, log_sums, rows.int()[None])
    kernels.merge_level(outputs.transpose(0, 1)[None], log_sums.transpose(0, 1)[None], rows, outputs.float(), log_sums)

    norm = SimpleNamespace(weight=cache[0, 0, 0], variance_epsilon=1e-6)
    angles = cache[:, 0].unbind()
    for norms in (None, (norm, norm)):
        kernels.rotate_and_store(cache.new_empty(5, 36, 128), angles, rows, cache, norms)
    kernels.silu_and_multiply(cache.new_empty(5, 2 * 18_944))
    kernels.noisy_argmax(torch.empty(5, 152_064), rows[:, None], rows[:, None])
    print(json.dumps(kernels.compiled))


if __name__ == "__main__":
    main()
