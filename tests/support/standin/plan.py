"""What a test may change about the customer's account, and about the way that its batches end."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(slots=True, kw_only=True)
class Plan:
    price_factor: float = 1  # The surcharge for a region. Source: each host's guide to data residency.
    fails: Callable | None = None  # turns -> (status, message) for a prompt that always fails, or else None.
    # Batches need a paid plan at Groq. Source: github.com/jgravelle/GroqApiLibrary/pull/21
    has_batches: bool = True
    # For so many looks, a batch that has ended names no result file. Source: github.com/tidyverse/ellmer/issues/926
    late_looks: float = 0
    # Source of the rest: openrouter.ai/docs/guides/features/batch-api
    covers_estimate: bool = True  # Whether the balance covers a batch with every reply at its limit.
    page_bytes: int = 4 << 20
    results_expired: bool = False
