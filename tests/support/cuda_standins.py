"""PyTorch's CUDA attention operators, as their documentation describes them, on the CPU."""

from itertools import pairwise

import torch


def dense(q, k, v, causal, scale):
    scores = q @ k.transpose(-1, -2) * scale
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def flash_stand_in(q, k, v, cum_seq_q, cum_seq_k, *, max_q, max_k, is_causal, scale, seqused_k, **unused):
    """Queries that are in no block get NaN, as the real one leaves them unwritten."""
    assert (max_q >= cum_seq_q.diff().max(), max_k >= seqused_k.max(), seqused_k.min() > 0) == (True, True, True)
    assert (len(cum_seq_k), cum_seq_q.dtype, cum_seq_k.dtype) == (len(cum_seq_q), torch.int32, torch.int32)
    output, lse = torch.full_like(q, torch.nan), q.new_full((q.shape[1], len(q)), torch.nan)
    for (a, b), start, used in zip(pairwise(cum_seq_q), cum_seq_k[:-1], seqused_k, strict=True):
        keys, values = (x[start : start + used].repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
        part, lse[:, a:b] = dense(*(x.transpose(0, 1) for x in (q[a:b], keys, values)), is_causal, scale)
        output[a:b] = part.transpose(0, 1)
    return output, lse


def efficient_stand_in(q, k, v, bias, with_lse, *, is_causal, scale):
    output, lse = dense(q, k, v, is_causal, scale)
    return output, torch.nn.functional.pad(lse, (0, -q.shape[2] % 32), value=torch.inf)
