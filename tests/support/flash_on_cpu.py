"""A vLLM worker that runs the plug-in's GPU classes on a CPU.

vLLM's FlashAttention backend and its Python wrapper of the kernels are the real ones. Only the compiled operators under
them are replaced, by plain PyTorch that refuses what the kernels are known to get wrong.

    FLASH_VERSION  The version of FlashAttention to act as: 2 or 3.
"""

import os
import sys
from itertools import pairwise
from types import ModuleType

import torch
from vllm.v1.attention.backends import flash_attn
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.cpu_worker import CPUWorker
from watched_worker import Counting

from fanshot.backends.vllm.shared_attention.cuda import CudaWorker, FlashBackend


def attend(q, k, v, out, offsets, key_counts, tables, max_q, max_k, scale, causal, window, softcap, sinks):
    """Attend to a paged cache. Queries that belong to no sequence get NaN, since the kernels leave them unwritten."""
    assert {offsets.dtype, key_counts.dtype, tables.dtype} == {torch.int32}
    assert offsets.is_contiguous()
    assert key_counts.is_contiguous()
    assert tables.stride(1) == 1
    assert len(offsets) - 1 == len(key_counts) == len(tables)
    assert max_q >= offsets.diff().max()
    assert max_k >= key_counts.max()

    if out is None:
        out = torch.empty_like(q)
    out.fill_(torch.nan)
    lse = torch.full((q.shape[1], len(q)), torch.nan)
    group = q.shape[1] // k.shape[2]
    for (start, end), key_count, table in zip(pairwise(offsets.tolist()), key_counts.tolist(), tables, strict=True):
        if start == end:
            continue
        assert key_count > 0
        blocks = table[: -(-key_count // k.shape[1])]
        keys = k[blocks].flatten(0, 1)[:key_count].repeat_interleave(group, dim=1).float()
        values = v[blocks].flatten(0, 1)[:key_count].repeat_interleave(group, dim=1).float()

        scores = torch.einsum("qhd,khd->hqk", q[start:end].float(), keys) * scale
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        distances = torch.arange(key_count - (end - start), key_count)[:, None] - torch.arange(key_count)
        if causal:
            scores = scores.masked_fill(distances < 0, -torch.inf)
        if window >= 0:
            scores = scores.masked_fill(distances > window, -torch.inf)

        sums = scores.logsumexp(dim=-1)
        if sinks is not None:
            sums = torch.logaddexp(sums, sinks[:, None].float())
        out[start:end] = torch.einsum("hqk,khd->qhd", (scores - sums[..., None]).exp(), values)
        lse[:, start:end] = sums
    return out, lse


def flash_2(q, k, v, out, offsets, _, key_counts, __, tables, ___, max_q, max_k, *options):
    _, scale, _, causal, window, _, softcap, *_ = options
    return attend(q, k, v, out, offsets, key_counts, tables, max_q, max_k, scale, causal, window, softcap, None)


def flash_3(q, k, v, *rest):
    out, offsets = rest[3:5]
    key_counts, max_q, max_k, tables = rest[8:12]
    scale, causal, window, _, softcap = rest[20:25]
    sinks = rest[30]
    results = attend(q, k, v, out, offsets, key_counts, tables, max_q, max_k, scale, causal, window, softcap, sinks)
    return *results, None, None


def write_cache(keys, values, key_cache, value_cache, slots, *scales):
    is_real = slots >= 0
    blocks = slots[is_real] // key_cache.shape[1]
    offsets = slots[is_real] % key_cache.shape[1]
    key_cache[blocks, offsets] = keys[: len(slots)][is_real]
    value_cache[blocks, offsets] = values[: len(slots)][is_real]


def replace_compiled_operators():
    for name in ("vllm.vllm_flash_attn._vllm_fa2_C", "vllm.vllm_flash_attn._vllm_fa3_C", "vllm._C_stable_libtorch"):
        sys.modules[name] = ModuleType(name)
    torch.ops._vllm_fa2_C.varlen_fwd = flash_2
    torch.ops._vllm_fa3_C.fwd = flash_3

    from vllm.vllm_flash_attn.flash_attn_interface import flash_attn_varlen_func

    flash_attn.flash_attn_varlen_func = flash_attn_varlen_func
    flash_attn.reshape_and_cache_flash = write_cache
    flash_attn.get_scheduler_metadata = lambda **arguments: None
    flash_attn.flash_attn_supports_sinks = lambda: True
    flash_attn.get_flash_attn_version = lambda **arguments: int(os.environ["FLASH_VERSION"])


class FlashWorker(Counting, CudaWorker, CPUWorker):
    def register_backend(self):
        replace_compiled_operators()
        super().register_backend()
        # The CPU's platform asks for this backend, whichever is named.
        register_backend(AttentionBackendEnum.CPU_ATTN, AttentionBackendEnum.FLASH_ATTN.get_path())
        assert AttentionBackendEnum.CPU_ATTN.get_class() is FlashBackend
