"""Everything a test may change about the providers, before a run or during it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime


@dataclass(slots=True, kw_only=True)  # Slots make a misspelt rule an error.
class Rules:
    """How the providers behave. `StandIn` takes these as keywords."""

    # Requests and replies.
    seed: int = 0
    credit: bool = True
    validate: bool = True  # Whether bodies are checked against the SDKs' types.
    reject: set = field(default_factory=set)  # Fields to refuse, at any depth: "seed", "reasoning_effort=none".
    context_tokens: int = 128_000
    answer: Callable | None = None  # turns -> text, which is still cut at the output limit.
    gemini_logprobs: bool = False  # Few of its models have them.
    ignore_logprobs: bool = False  # As some compatible servers do.
    # Longer prompts are cut to this many tokens, with no error. Source: the truncation in Ollama's server/prompt.go
    truncates_at: int | None = None
    max_output_tokens: int | None = None
    max_top_logprobs: int = 20
    # A (name, value) that every call needs, as a key of several workspaces does at Anthropic.
    header: tuple | None = None
    latency: float = 0.005  # The seconds that a live call takes.
    now: Callable = lambda: datetime.now(UTC)  # Only DeepSeek's prices follow it.

    # Caches.
    caching: bool = True
    explicit_caching: bool = True  # Gemini's free tier has none.
    live_hit_rate: float = 1
    store_seconds: float = 0.02  # How long DeepSeek takes to make an entry readable.
    cold_hit_rate: float = 0.3  # In a batch, for an entry that was written after the batch was created.
    warm_hit_rate: float = 0.9  # In a batch, for an entry that was there before.
    # Anthropic advises identical one-hour marks for batches, which can wait longer than five minutes. Whether cheaper
    # five-minute marks would read a warm-up's entry as often is not documented; this says that they would.
    short_marks_stay_warm: bool = False
    # Nor does Mistral say whether a batch reads what an earlier one wrote. This says that it does.
    mistral_stays_warm: bool = False

    # Batches.
    batch_seconds: float = 0
    hold: bool = False  # While this is set, only a cancellation ends a batch.
    expire_after: int | None = None  # The next batch to end expires after this many requests.
    cancel_after: int = 0  # How many requests of a cancelled batch have run.
    queue_tokens: int | None = None  # The limit on the prompt tokens of a provider's running batches.
    batch_requests: int | None = None  # None stands for each provider's own limit.
    batch_bytes: int | None = None  # None stands for each provider's own limit.
    list_lag: float = 0  # The seconds for which a new batch is missing from the list.
    line_fault_rate: float = 0  # The share of a batch's requests that fail with a 500.
    edit_lines: Callable | None = None  # Changes a list of result lines, which are bytes without their newlines.

    # Rate limits, in requests and tokens per minute.
    rpm: int | None = None
    tpm: int | None = None
    minute_seconds: float = 60

    # Faults.
    fault_rate: float = 0  # The share of calls that meet a random fault.
    retry_after: float = 0.01  # The seconds that an injected 429 asks the client to wait.

    def rejected(self, value):
        """Return the first field under `value` that `reject` names, as (field, setting or None), or else None."""
        if not self.reject:
            return None

        refused = set()
        for rule in self.reject:
            name, _, setting = rule.partition("=")
            refused.add((name, setting.lower()))

        for name, setting in fields(value):
            if (name, "") in refused:
                return name, None
            if isinstance(setting, dict):
                setting = setting.get("type")
            if not isinstance(setting, list) and (name, str(setting).lower()) in refused:
                return name, setting
        return None


@dataclass(slots=True, kw_only=True)
class Plan:
    """What a test may change about the customer's account, and about the way that its batches end."""

    price_factor: float = 1  # The surcharge for a region. Source: each host's guide to data residency.
    fails: Callable | None = None  # turns -> (status, message) for a prompt that always fails, or else None.
    # Batches need a paid plan at Groq. Source: github.com/jgravelle/GroqApiLibrary/pull/21
    has_batches: bool = True
    # For so many polls, a batch that has ended names no result file. Source: github.com/tidyverse/ellmer/issues/926
    late_polls: float = 0
    # Source of the rest: openrouter.ai/docs/guides/features/batch-api
    covers_estimate: bool = True  # Whether the balance covers a batch with every reply at its limit.
    page_bytes: int = 4 << 20
    results_expired: bool = False


def fields(value):
    """Yield every (name, setting) of a JSON value, at any depth."""
    if isinstance(value, dict):
        for name, setting in value.items():
            yield name, setting
            yield from fields(setting)
    elif isinstance(value, list):
        for element in value:
            yield from fields(element)
