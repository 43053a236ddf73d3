"""What is known of each hosted model, whoever serves it. A model that is not here gets its maker's first row.

The facts are from the makers' documentation and SDKs, and from the model profiles of pydantic-ai and LiteLLM. A row
that is marked UNCONFIRMED rests on users' reports or on its neighbours. A wrong fact that a provider rejects is mended
for the run at the first rejection.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ...engine.parsing.answers import LEAST_SENT_TOKENS


@dataclass(frozen=True)
class ModelFacts:
    maker: str = ""

    # Reasoning
    off: tuple[str, ...] | None = None
    """The maker's words that turn it off, best first. Empty if none is needed or none will do; None if unknown."""
    least: str | None = None
    """The word for the least of it."""
    always_reasons: bool = False

    # Sampling
    lacks: tuple[str, ...] = ()
    """The settings that it rejects or ignores."""
    lacks_while_reasoning: tuple[str, ...] = ()
    one_sampler: bool = False
    """It takes a temperature or a top_p, but not both."""
    least_output_tokens: int = 1
    most_output_tokens: int | None = None
    """Where that is below the usual ceiling."""
    top_logprobs: int = 20

    # Caching
    min_cached_tokens: int = 1024
    needs_breakpoints: bool = False
    """It caches only up to a mark, and charges for writing."""
    caches_in_batches: bool = True
    min_explicit_tokens: int | None = None
    """For an explicit cache, if it has those."""
    storage_usd: float = 0
    """Of an explicit cache, for a million tokens and an hour. genai-prices has no such figure."""

    # Tools and endpoints
    responses_only: bool = False
    reasons_with_tools_on_responses: bool = False
    """Chat Completions refuses it tools while it reasons."""
    reads_call_ids: bool = True
    """Whether it ties a tool's result to its call by id. If not, only their order does."""


def _always(least: str | None) -> dict[str, Any]:
    return {"always_reasons": True, "off": (), "least": least}


_SAMPLERS = ("temperature", "top_p")
_O_SERIES = r"(^|^ft:|[/.])o\d"
_MAKERS = {
    "anthropic": r"claude",
    "openai": r"(^|[/.:])(gpt-(?!oss|j|neo|2)|o\d($|-)|chatgpt|codex)",
    "google": r"gemini",
    "xai": r"grok",
    "amazon": r"amazon[./]",
}
# Each row whose pattern is found in the name applies, in order. A version's dot is written as a dash.
_TABLE: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "anthropic": [
        ("", {"off": ("disabled", "between_tools"), "least": "low", "needs_breakpoints": True}),
        ("", {"lacks": ("seed",), "lacks_while_reasoning": _SAMPLERS, "one_sampler": True, "top_logprobs": 0}),
        (r"claude-[34]|(haiku|sonnet|opus)-4", {"off": (), "least": None}),
        (r"claude-3", {"most_output_tokens": 4096, "one_sampler": False}),
        (r"claude-3-5", {"most_output_tokens": 8192}),
        (r"claude-3-7", {"most_output_tokens": None}),
        (r"claude-3.*haiku|opus-4-7", {"min_cached_tokens": 2048}),
        (r"haiku-4|opus-4-[56]\b", {"min_cached_tokens": 4096}),
        (r"opus-4-[78]\b|(haiku|sonnet|opus)-[5-9]|fable|mythos", {"lacks": (*_SAMPLERS, "seed")}),
        (r"(haiku|sonnet)-5-[56]\b|opus-5|fable|mythos", {"min_cached_tokens": 512}),  # UNCONFIRMED for 5.6
        (r"sonnet-5-5\b", {"off": ("between_tools",)}),
        (r"opus-5-[5-9]\b|sonnet-5-[6-9]\b|opus-[6-9]|fable|mythos", _always("low")),
    ],
    "openai": [
        ("", {"off": ("none",), "least": "low", "lacks_while_reasoning": _SAMPLERS}),
        ("", {"least_output_tokens": LEAST_SENT_TOKENS, "top_logprobs": 5}),
        (r"gpt-[34]", {"off": (), "least": None, "least_output_tokens": 1, "top_logprobs": 20}),
        (rf"gpt-[34]|{_O_SERIES}", {"caches_in_batches": False}),
        (r"gpt-3|gpt-4($|-(turbo|32k|\d{4})|:)|gpt-4o-2024-05-13", {"most_output_tokens": 4096}),
        (r"gpt-(5-[4-9]\b|[6-9])", {"reasons_with_tools_on_responses": True}),
        (r"gpt-5($|-(mini|nano|20))", {"off": ("minimal",), "lacks": (*_SAMPLERS, "stop")}),
        (r"gpt-5-chat", {"off": (), "least": None}),
        (r"gpt-5-[1-3]-chat", {**_always(None), "most_output_tokens": 16_384}),
        (r"gpt-(5-[6-9]\b|[6-9])", {"needs_breakpoints": True}),
        (r"gpt-6-luna", {"lacks": ("stop",)}),
        (rf"{_O_SERIES}|astra|gpt-6-[1-9]-sol|gpt-5(-1)?-codex", _always("low")),  # UNCONFIRMED for codex
        (r"gpt-5-[2-5]-pro", _always("medium")),
        (r"gpt-5-pro", _always("high")),
        (r"(o\d|gpt-5(-[2-5])?)-pro|codex|deep-research|daybreak|healthcare", {"responses_only": True}),
    ],
    "google": [
        ("", {"off": ("minimal",), "least": "low", "min_cached_tokens": 4096}),  # UNCONFIRMED for Flash-Lite's cache
        (r"gemini-(1|2-0)|gemma-[1-3]", {"off": (), "least": None, "most_output_tokens": 8192}),
        (r"gemini-[12]|gemma", {"reads_call_ids": False}),
        (r"gemma|embedding", {"off": (), "least": None}),
        (r"gemini-2-5", {"off": ("0",), "least": "128", "min_cached_tokens": 2048, "min_explicit_tokens": 2048}),
        (r"gemini-3", {"min_explicit_tokens": 1024}),  # UNCONFIRMED, as are the prices of storage
        (r"gemini-(2-5|3)", {"storage_usd": 1.0}),  # On 3.6 to 3.8 it is half until 2027.
        (r"gemini-(3-[5-9]|[4-9])", {"lacks": _SAMPLERS}),  # UNCONFIRMED for 3.5 Flash
        (r"gemini-(3-[7-9]|[4-9])", _always("low")),
        (r"-pro", {"always_reasons": True, "off": (), "storage_usd": 4.5}),
    ],
    "xai": [
        ("", {"lacks": ("stop", "top_logprobs"), "top_logprobs": 0}),
        (r"grok-4-20", _always(None)),
        (r"grok-4-[5-9]\b", _always("low")),
        (r"non-reasoning", {"always_reasons": False, "off": (), "lacks": ("top_logprobs",)}),
    ],
    "amazon": [("", {"off": ()})],
    "": [
        (r"(mi[sx]|codes|devs|minis|magis)tral|(^|[/.-])llama-?[234](?!.*nemotron)", {"off": ()}),
        (r"gpt-oss|deepseek[-.]r1|qwq|-thinking\b|mistral-large-(4|latest)|kimi-k3|glm-5-3", _always("low")),
        (r"minimax-m2", _always(None)),
    ],
}


@cache
def facts_of(model: str, usual_maker: str = "") -> ModelFacts:
    """`usual_maker` is that of a model whose name does not say."""
    name = re.sub(r"(?<=\d)\.(?=\d)", "-", model.lower())
    facts = ModelFacts(next((maker for maker, pattern in _MAKERS.items() if re.search(pattern, name)), usual_maker))
    for pattern, row in _TABLE[facts.maker]:
        if re.search(pattern, name):
            facts = replace(facts, **row)
    return facts
