"""A request's settings as vLLM's `SamplingParams`, and the log-probabilities that come back."""

from typing import Any

from ...engine import Request
from ...engine.backend import Call
from ..local.grammar import guidance_schema
from ..local.output import Step
from ..local.tools import reply_schema

_AS_THEY_ARE = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")
APPLIED_SETTINGS = {*_AS_THEY_ARE, "max_tokens", "stop", "seed", "logit_bias", "top_logprobs"}


def sampling_fields(request: Request) -> dict[str, Any]:
    from vllm.sampling_params import StructuredOutputsParams

    fields: dict[str, Any] = {"temperature": 0.0}  # vLLM's own default is not greedy.
    fields |= {name: request.settings[name] for name in _AS_THEY_ARE if name in request.settings}
    if request.top_p == 0:  # It leaves only the likeliest token, and vLLM takes no such value.
        fields |= {"temperature": 0.0, "top_p": 1.0}
    if bias := request.json_setting("logit_bias"):
        fields["logit_bias"] = {int(token): float(value) for token, value in bias.items()}
    if schema := reply_schema(request):
        fields["structured_outputs"] = StructuredOutputsParams(json=guidance_schema(schema))
    return fields | {"logprobs": request.top_logprobs}


def steps_of(call: Call, result: Any) -> list[Step]:
    """vLLM lists the sampled token among the likeliest, whatever its rank."""
    [output], steps = result.outputs, []
    for token, listed in zip(output.token_ids, output.logprobs or (), strict=False):
        ranked = sorted(((each, entry.logprob) for each, entry in listed.items()), key=lambda pair: -pair[1])
        steps.append(Step(listed[token].logprob, ranked[: call.request.top_logprobs]))
    return steps
