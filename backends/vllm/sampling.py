"""Translate a request's settings into vLLM's `SamplingParams`, and read the log-probabilities that come back."""

from collections.abc import Iterable
from typing import Any

from ...engine import Request, RequestError
from ..local.grammar import guidance_schema
from ..local.output import TokenLogprobs
from ..local.tools import reply_schema

_SAME_IN_VLLM = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
)
"""The settings that vLLM takes under the same name and in the same form."""
APPLIED_SETTINGS = {*_SAME_IN_VLLM, "max_tokens", "stop", "seed", "logit_bias", "top_logprobs"}
MAX_BIASED_TOKENS = 1024
"""The GPUs' model runner has room for so many in a request. Nothing checks this earlier, so more kill the engine."""
MAX_TEMPERATURE = 2


def check_limits(request: Request, banned_tokens: Iterable[int]) -> None:
    """Raise RequestError for a setting that is beyond vLLM's limits. The model's banned tokens count as biased."""
    if request.choices:  # They are scored with none of these settings.
        return
    if (request.temperature or 0) > MAX_TEMPERATURE:
        raise RequestError(f"vllm: takes a temperature of at most {MAX_TEMPERATURE}; lower it, or use hf:.")

    biased_tokens = {int(token) for token in request.json_setting("logit_bias") or ()}
    biased_tokens.update(banned_tokens)
    if len(biased_tokens) > MAX_BIASED_TOKENS:
        raise RequestError(
            f"vllm: biases at most {MAX_BIASED_TOKENS:,} tokens, and logit_bias and the model's own bans name "
            f"{len(biased_tokens):,}; name fewer, or use hf:."
        )


def sampling_fields(request: Request) -> dict[str, Any]:
    """Return the arguments of `SamplingParams` that follow from the request alone."""
    from vllm.sampling_params import StructuredOutputsParams

    fields: dict[str, Any] = {"temperature": 0.0}  # vLLM's own default is not greedy.
    fields |= {name: request.settings[name] for name in _SAME_IN_VLLM if name in request.settings}
    fields["logprobs"] = request.top_logprobs
    if request.top_p == 0:  # It leaves only the likeliest token, and vLLM takes no such value.
        fields |= {"temperature": 0.0, "top_p": 1.0}

    logit_bias = request.json_setting("logit_bias")
    if logit_bias:
        fields["logit_bias"] = {int(token): float(bias) for token, bias in logit_bias.items()}

    schema = reply_schema(request)
    if schema:
        fields["structured_outputs"] = StructuredOutputsParams(json=guidance_schema(schema))
    return fields


def takes_prompt_logprob_start(model_config: Any) -> bool:
    """Return whether vLLM can be told where `prompt_logprobs` begin, as it can from 0.34 on.

    Earlier releases have the field too, but only for another use. So vLLM's own check is asked.
    """
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams

    try:
        SamplingParams(prompt_logprobs=0, prompt_logprob_start=1).verify(model_config, None, None, None)
    except VLLMValidationError:
        return False
    return True


def prompt_scoring_fields(first_position: int, *, takes_start: bool) -> dict[str, Any]:
    """Return the arguments of `SamplingParams` that score a prompt's tokens from this position on, and keep the cache.

    Args:
        first_position: The index in the prompt of the first token to score.
        takes_start: What `takes_prompt_logprob_start` returned.
    """
    fields: dict[str, Any] = {
        "prompt_logprobs": 0,  # This asks for each token's own, and for no alternative's.
        "skip_reading_prefix_cache": False,  # With `prompt_logprobs`, the default is to compute everything.
    }
    if takes_start:
        # vLLM reads its cache only up to the start, which is the position whose logits score the first token.
        # It pads the positions before that one by one, which is far slower with `flat_logprobs` than in a list.
        fields["prompt_logprob_start"] = first_position - 1
    else:
        fields["flat_logprobs"] = True  # One model runner lists every position, and a list has objects for each.
    return fields


def logprobs_of(output: Any, top_count: int | None) -> list[TokenLogprobs]:
    """Return the log-probabilities at each position of vLLM's output, with the `top_count` likeliest tokens."""
    positions = []
    for token, listed in zip(output.token_ids, output.logprobs or (), strict=False):
        # vLLM lists the sampled token among the likeliest, whatever its rank.
        ranked = [(candidate, entry.logprob) for candidate, entry in listed.items()]
        ranked.sort(key=lambda pair: pair[1], reverse=True)
        positions.append(TokenLogprobs(listed[token].logprob, ranked[:top_count]))
    return positions
