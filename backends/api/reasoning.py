"""Whether a hosted model reasons before it answers, and the fields that turn that off or down."""

import json
import re
from collections.abc import Mapping

from ...engine.errors import UsageError
from ...engine.request import Request
from .documents import Document, at, sets_path
from .provider import Provider

_OFF = re.compile(r'"(none|minimal|disabled|between_tools)"|budget": 0\b|"enabled": false', re.IGNORECASE)
"""Matches the JSON of a reasoning field in `--extra-body` that turns reasoning off."""
_LEAST_REASONING_TOKENS = 256


class Reasoning:
    def __init__(self, provider: Provider, extra_body: Document, refused: Mapping[str, str], *, thinking: bool) -> None:
        """`refused` has the names of what the provider has rejected, and grows during the run."""
        self._provider = provider
        self._refused = refused
        own = [at(extra_body, *path.split(".")) for path in provider.reasoning_fields if sets_path(extra_body, path)]
        self.is_left_alone = thinking or bool(own)
        """Whether reasoning is left to the model's default, or to the user's own field."""
        self._is_asked_for = self.is_left_alone and not _OFF.search(json.dumps(own))
        self.is_said_to_be_mandatory = False
        """Whether an error has said that the model cannot stop reasoning."""
        self._off, self._least = _levels_of(provider)

    @property
    def is_unavoidable(self) -> bool:
        """Whether it reasons unasked: it is known to, or its maker's API has rejected every way of turning that off."""
        if self.is_left_alone:
            return False
        if self._provider.facts.always_reasons or self.is_said_to_be_mandatory:
            return True
        has_no_off = self._provider.first_party and self._refused.keys() >= self._off.keys()
        return has_no_off and bool(self._least.keys() - self._refused.keys())

    @property
    def is_on(self) -> bool:
        return self._is_asked_for or self.is_unavoidable

    def is_on_for(self, request: Request) -> bool:
        if request.reasoning_effort:
            return request.reasoning_effort != "none"
        return self.is_on

    def levels(self, provider: Provider) -> dict[str, Document]:
        """The ways to turn reasoning off or down in this provider's wire format, best first."""
        if self.is_left_alone:
            return {}
        off, least = _levels_of(provider)
        return off | least

    def require_room(self, request: Request) -> None:
        """Refuse, before it is paid for, a reply that reasoning would use up."""
        if request.endpoint or request.reasoning_effort or request.max_tokens is None:
            return
        if self.is_unavoidable and request.max_tokens < _LEAST_REASONING_TOKENS:
            cause = "cannot stop reasoning"
        elif self.is_on and self._provider.bills_output and request.max_tokens == 1:
            cause = "is to reason"
        else:
            return
        raise UsageError(
            f"{self._provider.model} {cause}, which would use up a limit of {request.max_tokens}; raise "
            f"--max-tokens to {_LEAST_REASONING_TOKENS} or leave it out. Under --thinking, a study makes room."
        )

    def require_off_for_scoring(self) -> None:
        provider = self._provider
        if self.is_unavoidable:
            raise UsageError(f"{provider.model} cannot stop reasoning, so it cannot score choices; let it generate.")
        if self.is_on:
            raise UsageError(
                "Choices are scored as the start of the reply, before any reasoning; "
                f"leave out --thinking and --extra-body {provider.reasoning_fields[0]}."
            )


def _levels_of(provider: Provider) -> tuple[dict[str, Document], dict[str, Document]]:
    """What turns reasoning off, and what keeps it short. An unknown model is tried with the usual words."""
    facts = provider.facts
    if facts.off is None:
        return provider.reasoning_level("none"), provider.reasoning_level("low")
    off: dict[str, Document] = {}
    for word in facts.off:
        off |= provider.reasoning_level(word)
    if not facts.least:
        return off, {}
    return off, provider.reasoning_level(facts.least)
