"""The same job done with plain transformers: greedily, and for a fixed number of tokens."""

import copy
import time
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import torch

from ...engine.items.prefixes import common_length
from .timing import Outcome

Peer = Callable[[Any, Sequence[list[int]], int], Outcome]


def whole_prompts(model: Any, prompts: Sequence[list[int]], max_tokens: int) -> Outcome:
    start = time.perf_counter()
    outputs = [_continue(model, prompt, None, max_tokens) for prompt in prompts]
    return Outcome(time.perf_counter() - start, outputs)


def copied_cache(model: Any, prompts: Sequence[list[int]], max_tokens: int) -> Outcome:
    """The prefix is computed once, and each prompt continues its own copy of that cache."""
    start, shared = time.perf_counter(), shared_tokens(prompts)
    cache = _forward(model, prompts[0][:shared], None)[1]
    prefix_seconds = time.perf_counter() - start
    outputs = [_continue(model, prompt[shared:], copy.deepcopy(cache), max_tokens) for prompt in prompts]
    return Outcome(time.perf_counter() - start, outputs, prefix_seconds)


def generate_batch(model: Any, prompts: Sequence[list[int]], max_tokens: int) -> Outcome:
    """Its continuous batching, which shares whole pages once they are computed."""
    from transformers import ContinuousBatchingConfig, GenerationConfig

    shared = shared_tokens(prompts)  # There is room for the prefix twice, and not for a copy in every prompt.
    pages = (2 * shared + sum(len(prompt) - shared + max_tokens for prompt in prompts)) // 256 + 2 * len(prompts)
    decoding = GenerationConfig(max_new_tokens=max_tokens, do_sample=False, eos_token_id=-1)
    batching = ContinuousBatchingConfig(num_blocks=pages, max_batch_tokens=1024)
    attention, start = model.config._attn_implementation, time.perf_counter()
    try:
        results = model.generate_batch(list(prompts), decoding, batching)
    finally:
        model.set_attn_implementation(attention)
    seconds, outputs = time.perf_counter() - start, {tuple(r.prompt_ids): r.generated_tokens for r in results.values()}
    if any(len(outputs.get(tuple(prompt), ())) != max_tokens for prompt in prompts):
        raise RuntimeError("it did not answer every prompt")
    return Outcome(seconds, [outputs[tuple(prompt)] for prompt in prompts])


def shared_tokens(prompts: Sequence[list[int]]) -> int:
    return min(common_length(prompts[0], prompt[:-1]) for prompt in prompts)


def _continue(model: Any, tokens: list[int], cache: Any, max_tokens: int) -> list[int]:
    output: list[int] = []
    while len(output) < max_tokens:
        token, cache = _forward(model, output[-1:] or tokens, cache)
        output.append(token)
    return output


@torch.no_grad()
def _forward(model: Any, tokens: list[int], cache: Any) -> tuple[int, Any]:
    name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"  # By transformers' version
    result = model(torch.tensor([tokens], device=model.device), use_cache=True, logits_to_keep=1, **{name: cache})
    return int(result.logits[0, -1].argmax()), result[name]
