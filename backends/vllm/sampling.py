"""Translate a request's settings into vLLM's `SamplingParams`, and read the log-probabilities that come back."""

from typing import Any

from ...engine import Request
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


def logprobs_of(output: Any, top_count: int | None) -> list[TokenLogprobs]:
    """Return the log-probabilities at each position of vLLM's output, with the `top_count` likeliest tokens."""
    positions = []
    for token, listed in zip(output.token_ids, output.logprobs or (), strict=False):
        # vLLM lists the sampled token among the likeliest, whatever its rank.
        ranked = [(candidate, entry.logprob) for candidate, entry in listed.items()]
        ranked.sort(key=lambda pair: pair[1], reverse=True)
        positions.append(TokenLogprobs(listed[token].logprob, ranked[:top_count]))
    return positions
