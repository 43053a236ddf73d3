"""CPU versions of PyTorch's CUDA attention operators, written from their documentation."""

from itertools import pairwise

import torch


def _dense_attention(q, k, v, is_causal, scale):
    """Return the attention's output, and the log-sum-exp of each query's scores."""
    scores = q @ k.transpose(-1, -2) * scale
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def flash_stand_in(q, k, v, cum_seq_q, cum_seq_k, *, max_q, max_k, is_causal, scale, seqused_k, **unused):
    """Attend like flash attention over blocks of varying length. The tensors are [tokens, heads, head size].

    Queries that are in no block get NaN, because the real operator leaves them unwritten.
    """
    assert max_q >= cum_seq_q.diff().max()
    assert max_k >= seqused_k.max()
    assert seqused_k.min() > 0
    assert len(cum_seq_k) == len(cum_seq_q)
    assert cum_seq_q.dtype == cum_seq_k.dtype == torch.int32

    output = torch.full_like(q, torch.nan)
    log_sums = q.new_full((q.shape[1], len(q)), torch.nan)
    group_size = q.shape[1] // k.shape[1]
    for (start, end), key_start, key_count in zip(pairwise(cum_seq_q), cum_seq_k[:-1], seqused_k, strict=True):
        used = slice(key_start, key_start + key_count)
        queries = q[start:end].transpose(0, 1)
        keys = k[used].repeat_interleave(group_size, dim=1).transpose(0, 1)
        values = v[used].repeat_interleave(group_size, dim=1).transpose(0, 1)

        block_output, block_log_sums = _dense_attention(queries, keys, values, is_causal, scale)
        output[start:end] = block_output.transpose(0, 1)
        log_sums[:, start:end] = block_log_sums
    return output, log_sums


def efficient_stand_in(q, k, v, bias, with_lse, *, is_causal, scale):
    """Attend like memory-efficient attention, which pads its log-sum-exps to a multiple of 32 queries."""
    output, log_sums = _dense_attention(q, k, v, is_causal, scale)
    padding = -q.shape[2] % 32
    return output, torch.nn.functional.pad(log_sums, (0, padding), value=torch.inf)


def cudnn_stand_in(q, k, v, attn_bias, compute_log_sumexp, *, scale):
    """Attend like cuDNN's attention with no mask, whose log-sum-exps have a last axis of one."""
    assert attn_bias is None
    assert compute_log_sumexp
    output, log_sums = _dense_attention(q, k, v, False, scale)
    return output, log_sums[..., None]
