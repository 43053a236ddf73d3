"""What is known of each hosted model, whoever serves it. A model that is not here gets its maker's first row.

The facts are from the makers' documentation and SDKs, and from the model profiles of pydantic-ai and LiteLLM. A row
that is marked UNCONFIRMED rests on users' reports or on similar models. If a wrong fact makes a provider reject a
request, the run corrects it at that first rejection.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ...engine.parsing.answers import LEAST_SENT_TOKENS


@dataclass(frozen=True)
class ModelFacts:
    """How one model reasons, samples and caches, and which endpoints it has."""

    maker: str = ""

    # Reasoning
    off_words: tuple[str, ...] | None = None
    """The maker's words that turn reasoning off, best first. Empty if none is needed or works, and None if unknown."""
    lowest_effort: str | None = None
    """The maker's word for the shortest reasoning."""
    always_reasons: bool = False

    # Sampling
    lacks: tuple[str, ...] = ()
    """The settings that the model rejects or ignores."""
    lacks_while_reasoning: tuple[str, ...] = ()
    one_sampler: bool = False
    """Whether it takes a temperature or a top_p, but not both."""
    min_output_tokens: int = 1
    """The lowest output limit that it accepts."""
    max_output_tokens: int | None = None
    """The highest output limit that it accepts, where that is below fanshot's usual ceiling."""
    top_logprobs: int = 20
    """How many of the likeliest tokens it lists at most."""

    # Caching
    min_cached_tokens: int = 1024
    needs_breakpoints: bool = False
    """Whether it caches a prompt only up to a marked place, and charges for writing to the cache."""
    caches_in_batches: bool = True
    min_explicit_tokens: int | None = None
    """The shortest prefix that an explicit cache can hold, or None if it has no explicit caches."""
    storage_usd: float = 0
    """The price of an explicit cache, for a million tokens and an hour. genai-prices has no such figure."""

    # Tools and endpoints
    responses_only: bool = False
    """Whether it is served only by OpenAI's Responses endpoint."""
    reasons_with_tools_on_responses: bool = False
    """Whether Chat Completions refuses it tools while it reasons, so that such requests go to Responses."""
    reads_call_ids: bool = True
    """Whether it ties a tool's result to its call by id. If not, only their order ties them."""


def _always_reasons(lowest_effort: str | None) -> dict[str, Any]:
    return {"always_reasons": True, "off_words": (), "lowest_effort": lowest_effort}


_NO_REASONING: dict[str, Any] = {"off_words": (), "lowest_effort": None}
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
        ("", {"off_words": ("disabled", "between_tools"), "lowest_effort": "low", "needs_breakpoints": True}),
        ("", {"lacks": ("seed",), "lacks_while_reasoning": _SAMPLERS, "one_sampler": True, "top_logprobs": 0}),
        (r"claude-[34]|(haiku|sonnet|opus)-4", _NO_REASONING),
        (r"claude-3", {"max_output_tokens": 4096, "one_sampler": False}),
        (r"claude-3-5", {"max_output_tokens": 8192}),
        (r"claude-3-7", {"max_output_tokens": None}),
        (r"claude-3.*haiku|opus-4-7", {"min_cached_tokens": 2048}),
        (r"haiku-4|opus-4-[56]\b", {"min_cached_tokens": 4096}),
        (r"opus-4-[78]\b|(haiku|sonnet|opus)-[5-9]|fable|mythos", {"lacks": (*_SAMPLERS, "seed")}),
        (r"(haiku|sonnet)-5-[56]\b|opus-5|fable|mythos", {"min_cached_tokens": 512}),  # UNCONFIRMED for 5.6
        (r"sonnet-5-5\b", {"off_words": ("between_tools",)}),
        (r"opus-5-[5-9]\b|sonnet-5-[6-9]\b|opus-[6-9]|fable|mythos", _always_reasons("low")),
    ],
    "openai": [
        ("", {"off_words": ("none",), "lowest_effort": "low", "lacks_while_reasoning": _SAMPLERS}),
        ("", {"min_output_tokens": LEAST_SENT_TOKENS, "top_logprobs": 5}),
        (r"gpt-[34]", {**_NO_REASONING, "min_output_tokens": 1, "top_logprobs": 20}),
        (rf"gpt-[34]|{_O_SERIES}", {"caches_in_batches": False}),
        (r"gpt-3|gpt-4($|-(turbo|32k|\d{4})|:)|gpt-4o-2024-05-13", {"max_output_tokens": 4096}),
        (r"gpt-(5-[4-9]\b|[6-9])", {"reasons_with_tools_on_responses": True}),
        (r"gpt-5($|-(mini|nano|20))", {"off_words": ("minimal",), "lacks": (*_SAMPLERS, "stop")}),
        (r"gpt-5-chat", _NO_REASONING),
        (r"gpt-5-[1-3]-chat", {**_always_reasons(None), "max_output_tokens": 16_384}),
        (r"gpt-(5-[6-9]\b|[6-9])", {"needs_breakpoints": True}),
        (r"gpt-6-luna", {"lacks": ("stop",)}),
        (rf"{_O_SERIES}|astra|gpt-6-[1-9]-sol|gpt-5(-1)?-codex", _always_reasons("low")),  # UNCONFIRMED for codex
        (r"gpt-5-[2-5]-pro", _always_reasons("medium")),
        (r"gpt-5-pro", _always_reasons("high")),
        (r"(o\d|gpt-5(-[2-5])?)-pro|codex|deep-research|daybreak|healthcare", {"responses_only": True}),
    ],
    "google": [
        (
            "",
            {"off_words": ("minimal",), "lowest_effort": "low", "min_cached_tokens": 4096},
        ),  # UNCONFIRMED for Flash-Lite's cache
        (r"gemini-(1|2-0)|gemma-[1-3]", {**_NO_REASONING, "max_output_tokens": 8192}),
        (r"gemini-[12]|gemma", {"reads_call_ids": False}),
        (r"gemma|embedding", _NO_REASONING),
        (
            r"gemini-2-5",
            {"off_words": ("0",), "lowest_effort": "128", "min_cached_tokens": 2048, "min_explicit_tokens": 2048},
        ),
        (r"gemini-3", {"min_explicit_tokens": 1024}),  # UNCONFIRMED, as are the prices of storage
        (r"gemini-(2-5|3)", {"storage_usd": 1.0}),  # On 3.6 to 3.8 it is half until 2027.
        (r"gemini-(3-[5-9]|[4-9])", {"lacks": _SAMPLERS}),  # UNCONFIRMED for 3.5 Flash
        (r"gemini-(3-[7-9]|[4-9])", _always_reasons("low")),
        (r"-pro", {"always_reasons": True, "off_words": (), "storage_usd": 4.5}),
    ],
    "xai": [
        ("", {"lacks": ("stop", "top_logprobs"), "top_logprobs": 0}),
        (r"grok-4-20", _always_reasons(None)),
        (r"grok-4-[5-9]\b", _always_reasons("low")),
        (r"non-reasoning", {"always_reasons": False, "off_words": (), "lacks": ("top_logprobs",)}),
    ],
    "amazon": [("", {"off_words": ()})],
    "": [
        (r"(mi[sx]|codes|devs|minis|magis)tral|(^|[/.-])llama-?[234](?!.*nemotron)", {"off_words": ()}),
        (r"gpt-oss|deepseek[-.]r1|qwq|-thinking\b|mistral-large-(4|latest)|kimi-k3|glm-5-3", _always_reasons("low")),
        (r"minimax-m2", _always_reasons(None)),
    ],
}


@cache
def facts_of(model: str, usual_maker: str = "") -> ModelFacts:
    """Return the facts of a model, under any host's name for it. `usual_maker` applies if the name shows no maker."""
    name = re.sub(r"(?<=\d)\.(?=\d)", "-", model.lower())
    facts = ModelFacts(_maker_of(name) or usual_maker)
    for pattern, row in _TABLE[facts.maker]:
        if re.search(pattern, name):
            facts = replace(facts, **row)
    return facts


def _maker_of(name: str) -> str | None:
    for maker, pattern in _MAKERS.items():
        if re.search(pattern, name):
            return maker
    return None
