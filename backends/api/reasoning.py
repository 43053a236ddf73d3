"""Whether a hosted model reasons before it answers, and the fields that turn that off or down."""

import json
import re
from collections.abc import Mapping

from ...engine.errors import UsageError
from ...engine.request import Request
from .documents import Document, at_path, sets_path
from .provider import Provider

_OFF = re.compile(r'"(none|minimal|disabled|between_tools)"|budget": 0\b|"enabled": false', re.IGNORECASE)
"""Matches the JSON of a reasoning field in `--extra-body` that turns reasoning off."""
_MIN_REASONING_TOKENS = 256


class Reasoning:
    """Knows whether one model reasons. Unless the user asks for reasoning, it is turned off, or else kept short.

    A level is one way of doing that: a name, such as `reasoning_effort=none`, and the fields that it adds to a body.
    """

    def __init__(self, provider: Provider, extra_body: Document, refused: Mapping[str, str], *, thinking: bool) -> None:
        """Read the user's choice. `refused` has the names of what the provider has rejected, and grows in the run."""
        self._provider = provider
        self._refused = refused
        users_values = [at_path(extra_body, path) for path in provider.reasoning_fields if sets_path(extra_body, path)]
        self.is_left_alone = thinking or bool(users_values)
        """Whether reasoning is left to the model's default, or to the user's own field."""
        self._is_asked_for = self.is_left_alone and not _OFF.search(json.dumps(users_values))
        self.is_said_to_be_mandatory = False
        """Whether an error has said that the model cannot stop reasoning."""
        self._off_levels = _off_levels(provider)
        self._low_levels = _low_levels(provider)

    @property
    def is_unavoidable(self) -> bool:
        """Whether it reasons unasked: it is known to, or its maker's API has rejected every way of turning that off."""
        if self.is_left_alone:
            return False
        if self._provider.facts.always_reasons or self.is_said_to_be_mandatory:
            return True
        if not self._provider.first_party:
            return False

        can_turn_off = any(name not in self._refused for name in self._off_levels)
        can_turn_down = any(name not in self._refused for name in self._low_levels)
        return can_turn_down and not can_turn_off

    @property
    def is_on(self) -> bool:
        """Whether it reasons for a request that sets no effort of its own."""
        return self._is_asked_for or self.is_unavoidable

    def is_on_for(self, request: Request) -> bool:
        if request.reasoning_effort:
            return request.reasoning_effort != "none"
        return self.is_on

    def levels(self, provider: Provider) -> dict[str, Document]:
        """Return the ways to turn reasoning off or down in this provider's wire format, best first."""
        if self.is_left_alone:
            return {}
        return _off_levels(provider) | _low_levels(provider)

    def require_room(self, request: Request) -> None:
        """Check, before the reply is paid for, that reasoning would not use up its whole output limit."""
        if request.endpoint or request.reasoning_effort or request.max_tokens is None:
            return
        if self.is_unavoidable and request.max_tokens < _MIN_REASONING_TOKENS:
            cause = "cannot stop reasoning"
        elif self.is_on and self._provider.bills_output and request.max_tokens == 1:
            cause = "is to reason"
        else:
            return
        raise UsageError(
            f"{self._provider.model} {cause}, which would use up a limit of {request.max_tokens}; raise "
            f"--max-tokens to {_MIN_REASONING_TOKENS} or leave it out. Under --thinking, a study makes room."
        )

    def require_off_for_scoring(self) -> None:
        """Check that the reply begins with the answer, since choices are scored by its first token."""
        provider = self._provider
        if self.is_unavoidable:
            raise UsageError(f"{provider.model} cannot stop reasoning, so it cannot score choices; let it generate.")
        if self.is_on:
            raise UsageError(
                "Choices are scored as the start of the reply, before any reasoning; "
                f"leave out --thinking and --extra-body {provider.reasoning_fields[0]}."
            )


def _off_levels(provider: Provider) -> dict[str, Document]:
    """Return the levels that turn reasoning off. An unknown model is tried with OpenAI's word."""
    if provider.facts.off_words is None:
        return provider.reasoning_level("none")
    levels: dict[str, Document] = {}
    for word in provider.facts.off_words:
        levels |= provider.reasoning_level(word)
    return levels


def _low_levels(provider: Provider) -> dict[str, Document]:
    """Return the level that keeps reasoning short, if there is one. An unknown model is tried with OpenAI's word."""
    if provider.facts.off_words is None:
        return provider.reasoning_level("low")
    if provider.facts.lowest_effort:
        return provider.reasoning_level(provider.facts.lowest_effort)
    return {}
