"""The `generation_kwargs` of an lm-eval task, as the settings of a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lm_eval.models.utils import normalize_gen_kwargs

from ...engine import UsageError

_SAMPLING_SETTINGS = ("temperature", "top_p", "top_k", "min_p", "seed")
"""Greedy decoding ignores these."""
_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_OTHER_SETTINGS = (*_PENALTIES, "reasoning_effort", "verbosity")
_WITHOUT_EFFECT = {"num_beams": 1, "num_return_sequences": 1, "skip_special_tokens": True, "use_cache": True}
"""Arguments that fanshot lacks, each with the value at which it does what fanshot does."""


@dataclass(frozen=True)
class Generation:
    """How one of lm-eval's requests is to be continued."""

    until: list[str]
    """The stop strings, in the task's order."""
    max_tokens: int
    max_total_tokens: int | None
    """transformers' `max_length`, which counts the prompt too and takes the place of `max_tokens`."""
    is_sampled: bool
    settings: Mapping[str, Any]
    """The further keywords of `Request`."""

    @classmethod
    def read(cls, generation_kwargs: Mapping[str, Any], end_text: str | None) -> Self:
        """Read a task's arguments by lm-eval's own rules, and raise UsageError for one that fanshot cannot apply.

        Args:
            generation_kwargs: The arguments.
            end_text: The text of the model's end token, which lm-eval adds to the stop strings.
        """
        given = dict(normalize_gen_kwargs(dict(generation_kwargs)))
        until = [stop for stop in [*given.pop("until"), end_text] if stop]
        max_tokens = given.pop("max_gen_toks")
        max_total_tokens = given.pop("max_length", None)
        is_sampled = bool(given.pop("do_sample") and float(given.get("temperature", 0)) > 0)

        settings = {}
        for name, value in given.items():
            if value is None or _WITHOUT_EFFECT.get(name) == value:
                continue
            if name not in (*_SAMPLING_SETTINGS, *_OTHER_SETTINGS):
                raise UsageError(f"fanshot cannot apply the generation argument {name}={value!r}.")
            if is_sampled or name not in _SAMPLING_SETTINGS:
                settings[name] = value
        return cls(until, max_tokens, max_total_tokens, is_sampled, settings)
