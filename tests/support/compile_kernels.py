"""Compiles the Triton kernels with no GPU, as their launchers call them. Prints each one's name, target and memory."""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from fanshot.backends.hf.layout import AttentionOptions
from fanshot.backends.hf.triton_kernels.launchers import GpuKernels

compiled = []


class Compiling(GpuKernels):
    def launch(self, kernel, grid, *arguments, **named):
        options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        constants = named | {name: None for name, value in given.items() if value is None}
        signature = {name: "constexpr" if name in constants else mangle_type(given[name]) for name in kernel.arg_names}
        # As at a real launch, alignment is known, which lets loads be pipelined through shared memory.
        aligned = {
            (number,): [["tt.divisibility", 16]]
            for number, (name, value) in enumerate(given.items())
            if torch.is_tensor(value)
            or (type(value) is int and value % 16 == 0 and name not in kernel.do_not_specialize)
        }
        for arch in (80, 90, 100):
            binary = triton.compile(
                ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", arch, 32), options
            )
            assert binary.asm["cubin"]
            compiled.append((kernel.__name__, arch, binary.metadata.shared))


def attend(key_heads, group, size, options):
    cache, table = torch.empty(2, key_heads, 16, size, dtype=torch.bfloat16), torch.empty(4, 5, dtype=torch.int32)
    queries = cache.new_empty(4, key_heads, group, size)
    return cache, kernels.attend_tiles(queries, cache.unbind(), (table, table[0], table[0]), options)


kernels, rows = Compiling(), torch.arange(5)
attend(2, 2, 256, AttentionOptions(0.1, window=4096, softcap=50.0))  # Gemma 2
cache, (outputs, log_sums) = attend(4, 7, 128, AttentionOptions(0.1))  # Qwen2.5-7B
kernels.merge_parts(outputs, log_sums, rows.int()[None])
kernels.merge_level(outputs.transpose(0, 1), log_sums.transpose(0, 1), rows, outputs.float(), log_sums)
norm, angles = SimpleNamespace(weight=cache[0, 0, 0], variance_epsilon=1e-6), cache[:, 0].unbind()
for norms in (None, (norm, norm)):
    kernels.rotate_and_store(cache.new_empty(5, 36, 128), angles, rows, cache, norms)
kernels.silu_and_multiply(cache.new_empty(5, 2 * 18_944))
print(json.dumps(compiled))
