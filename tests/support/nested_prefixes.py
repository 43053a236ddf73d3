"""Shuffled prompts on nested prefixes, for the tests of shared attention in a real vLLM."""

import asyncio
import json
from contextlib import asynccontextmanager
from random import Random

import pytest
import torch
from families import SHARED_ATTENTION
from models import Reference, call_of, tokens

from fanshot.backends import load

SHAPE = {"head_dim": 32, "hidden_size": 128}
SMALL = {
    "enforce_eager": True,
    "kv_cache_memory_bytes": 1 << 27,
    "gpu_memory_utilization": 0.1,
    "block_size": 32,
    "max_num_batched_tokens": 700,  # Prompts are cut into chunks, which share their steps with rows that decode.
}
REPLY_TOKENS = 8
GEMMA_2 = SHARED_ATTENTION["gemma2"] | {"query_pre_attn_scalar": 32, "tie_word_embeddings": True}
"""It has a soft cap, and one layer with a sliding window, which the plug-in leaves to vLLM."""


def nested_prompts(per_prefix=12):
    """Return prompts on three prefixes, of which two have a common beginning, and one prompt that shares nothing."""
    outer = tokens(330, 1)
    prompts = [tokens(45, 2)]
    for prefix in (outer + tokens(150, 3), outer + tokens(200, 4), tokens(410, 5)):
        prompts += [prefix + tokens(1 + 3 * number, len(prefix) + number) for number in range(per_prefix)]
    Random(0).shuffle(prompts)
    return prompts


@asynccontextmanager
async def sharing_vllm(model, *, engine_args=None, **options):
    backend = load(
        f"vllm:{model}", dtype="float32", shared_attention=True, engine_args=SMALL | (engine_args or {}), **options
    )
    backend.eos_ids = frozenset()
    try:
        await backend.start()
        yield backend
    finally:
        await backend.close()


async def require_greedy_texts(backend, model, prompts, reply_tokens=REPLY_TOKENS):
    """Ask all the prompts at once, check the replies against transformers', and return them.

    A random model may write the same text whatever it attends to, so each token's log-probabilities are checked too.
    """
    calls = [call_of(prompt, max_tokens=reply_tokens, top_logprobs=3) for prompt in prompts]
    replies = await asyncio.gather(*map(backend.complete, calls))

    reference = Reference(model).model
    settings = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = reference.generate(torch.tensor([prompt]), max_new_tokens=reply_tokens, pad_token_id=0, **settings)
        assert reply.text == backend.tokenizer.decode(expected.sequences[0, len(prompt) :].tolist())
        for token, logits in zip(json.loads(reply.token_logprobs), expected.logits, strict=True):
            likeliest = logits[0].log_softmax(dim=-1).topk(3).values.tolist()
            assert [other["logprob"] for other in token["top_logprobs"]] == pytest.approx(likeliest, abs=2e-3)
    return replies


def share_of_keys_read(steps_file):
    """Return the share of its keys that the largest decode step read."""
    steps = [tuple(map(int, line.split())) for line in steps_file.read_text().splitlines()]
    keys, read_keys = max(steps)
    return read_keys / keys
