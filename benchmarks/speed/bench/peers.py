"""Three ways to do fanshot's job with plain transformers. Each decodes greedily, for a fixed number of tokens."""

import copy
import time
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import torch

from ....engine.items.prefixes import common_length
from ..timing import Generation

Peer = Callable[[Any, Sequence[list[int]], int], Generation]
"""Takes transformers' model, the prompts and the length of a reply, and times itself."""

_PAGE_TOKENS = 256
"""The size of a page in the cache of `generate_batch`."""


def whole_prompts(model: Any, prompts: Sequence[list[int]], max_tokens: int) -> Generation:
    """Compute each prompt from its first token, one after another."""
    start = time.perf_counter()
    outputs = [_generate(model, prompt, None, max_tokens) for prompt in prompts]
    return Generation(time.perf_counter() - start, outputs)


def copied_cache(model: Any, prompts: Sequence[list[int]], max_tokens: int) -> Generation:
    """Compute the prefix once, and continue each prompt from its own copy of that cache."""
    start = time.perf_counter()
    prefix_tokens = shared_tokens(prompts)
    _, cache = _forward(model, prompts[0][:prefix_tokens], None)
    prefix_seconds = time.perf_counter() - start

    outputs = [_generate(model, prompt[prefix_tokens:], copy.deepcopy(cache), max_tokens) for prompt in prompts]
    return Generation(time.perf_counter() - start, outputs, prefix_seconds)


def generate_batch(model: Any, prompts: Sequence[list[int]], max_tokens: int) -> Generation:
    """Use transformers' continuous batching, which shares whole pages of its cache once they are computed."""
    from transformers import ContinuousBatchingConfig, GenerationConfig

    # The cache has room for the prefix twice, but not for a copy of it in every prompt.
    cache_tokens = 2 * shared_tokens(prompts) + unshared_tokens(prompts, shared_tokens(prompts), max_tokens)
    pages = cache_tokens // _PAGE_TOKENS + 2 * len(prompts)
    decoding = GenerationConfig(max_new_tokens=max_tokens, do_sample=False, eos_token_id=-1)
    batching = ContinuousBatchingConfig(num_blocks=pages, max_batch_tokens=1024)
    attention = model.config._attn_implementation

    start = time.perf_counter()
    try:
        results = model.generate_batch(list(prompts), decoding, batching)
    finally:
        model.set_attn_implementation(attention)  # The call changes it, and the other systems use the same model.
    seconds = time.perf_counter() - start

    output_by_prompt = {tuple(result.prompt_ids): result.generated_tokens for result in results.values()}
    outputs = [output_by_prompt.get(tuple(prompt), []) for prompt in prompts]
    if any(len(output) != max_tokens for output in outputs):
        raise RuntimeError("it did not answer every prompt")
    return Generation(seconds, outputs)


def shared_tokens(prompts: Sequence[list[int]]) -> int:
    """Return the length of the prefix that all prompts share. Each prompt keeps at least its last token."""
    return min(common_length(prompts[0], prompt[:-1]) for prompt in prompts)


def unshared_tokens(prompts: Sequence[list[int]], prefix_tokens: int, max_tokens: int) -> int:
    """Return the number of tokens after the prefix, in all the prompts and their replies together."""
    return sum(len(prompt) - prefix_tokens + max_tokens for prompt in prompts)


def _generate(model: Any, tokens: list[int], cache: Any, max_tokens: int) -> list[int]:
    """Return the reply to `tokens`, which continue the text in `cache` if there is one."""
    output = []
    for _ in range(max_tokens):
        next_token, cache = _forward(model, tokens, cache)
        output.append(next_token)
        tokens = [next_token]
    return output


@torch.no_grad()
def _forward(model: Any, tokens: list[int], cache: Any) -> tuple[int, Any]:
    """Run one forward pass, and return the likeliest next token and the longer cache."""
    cache_keyword = "past_key_values"
    if "cache" in signature(model.forward).parameters:  # The name depends on transformers' version.
        cache_keyword = "cache"

    input_ids = torch.tensor([tokens], device=model.device)
    result = model(input_ids, use_cache=True, logits_to_keep=1, **{cache_keyword: cache})
    return int(result.logits[0, -1].argmax()), result[cache_keyword]
