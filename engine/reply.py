"""`Reply`: what a model answered. The journal stores its fields, and most of them are columns of the results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Reply:
    """A model's answer. A count or a cost that is not known is None.

    Example:
        Reply("Lima.", "stop", prompt_tokens=14, output_tokens=3)
    """

    text: str
    """The answer, without any reasoning."""
    finish_reason: str
    """`stop` at an end token or a stop string, `length` at `max_tokens`, and `content_filter` for a refusal."""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    """The part of `prompt_tokens` that was not computed again."""
    output_tokens: int | None = None
    cost_usd: float | None = None
    key: str = ""
    """The request's key, which the engine fills in."""
    cache_write_tokens: int | None = None
    """The part of `prompt_tokens` that a provider stored in its cache, at a surcharge."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that went to hidden reasoning."""
    route: str | None = None
    """The route by which a provider billed it: `live`, `flex` or `batch`."""
    dropped_settings: str | None = None
    """The request's settings that the model did not get, separated by commas."""
    logprobs: tuple[float, ...] | None = None
    """Each choice's log-probability as the start of the reply. It is -inf for a choice that an API did not show."""
    top_logprobs: tuple[tuple[str, float], ...] | None = None
    """The likeliest first tokens that an API showed, from which `logprobs` is read."""
    reasoning: str | None = None
    """What the model wrote before its answer, as far as the provider shows it."""
    refusal: str | None = None
    """The words with which the model refused, where the provider gives them apart."""
    tool_calls: str | None = None
    """JSON: the calls to functions in OpenAI's form, and those to a provider's own tools in that provider's form."""
    token_logprobs: str | None = None
    """JSON: each token's log-probability, with the likeliest other tokens in its place."""
    error: str | None = None
    """Why the reply is no answer to its request. Its row is then `unusable`."""
    context_limit: int | None = None
    """The context limit that cut this reply short. The request is asked again if the limit grows."""
    prefix_sharing: str | None = None
    """How the local backend that computed it shared prefixes."""
    unsplit: str | None = None
    """The text with its reasoning still in it, if later requests that are stored have quoted it that way."""
    is_greedy: tuple[bool, ...] | None = None
    """For each choice, whether greedy decoding would write exactly its tokens. Only local models give this."""

    def __post_init__(self) -> None:
        """Turn NumPy's and torch's numbers into Python's, which are all that the journal can hold."""
        values = vars(self)
        for name, number_type in _NUMBER_TYPES.items():
            value = values[name]
            if value is not None and type(value) is not number_type:
                values[name] = number_type(value)
        if self.logprobs is not None:
            values["logprobs"] = tuple(map(float, self.logprobs))

    @property
    def answer(self) -> str:
        """The text, or an empty text if the reply is unusable."""
        if self.error:
            return ""
        return self.text

    @property
    def probabilities(self) -> tuple[float, ...] | None:
        """The choices' probabilities, scaled to sum to 1. None if there are no choices, or none was seen."""
        return normalized(self.logprobs)


_NUMBER_TYPES: dict[str, type] = {
    **{field.name: int for field in fields(Reply) if field.type == int | None},
    **{field.name: float for field in fields(Reply) if field.type == float | None},
}


def normalized(logprobs: Sequence[float] | None) -> tuple[float, ...] | None:
    """Return the softmax of some log-probabilities, or None if there are none or all are -inf."""
    if not logprobs:
        return None
    highest = max(logprobs)
    if highest == -math.inf:
        return None
    weights = [math.exp(logprob - highest) for logprob in logprobs]
    total = sum(weights)
    return tuple(weight / total for weight in weights)


def replace_reply(reply: Reply, **changes: Any) -> Reply:
    """Do what `dataclasses.replace` does, at a tenth of its cost. Every reply passes here at least once."""
    copy = object.__new__(Reply)
    vars(copy).update(vars(reply), **changes)
    return copy
