"""Which settings go into a body. One that the model rejects is left out from then on, and named in every reply."""

import json
import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...engine.errors import FanshotError, UsageError
from ...engine.hosted.faults import RefusedError
from ...engine.request import Request
from .dialect import Dialect
from .documents import Document, at, merged, nested, text_at
from .errors import RejectedError

log = logging.getLogger(__name__)

_UNSUPPORTED = (
    r"unsupported|(not|n't) (\w+ )?(support|permitted|allowed|enabled|available)|unrecognized|unknown|deprecated"
    r"|only (\w+ )?(support|work|allow|be )|should be '|invalid value|must be one of|mandatory|cannot be"
)
_CLUES = {"temperature": "temperature", "top_p": "top_?p", "stop": r"\bstop", "seed": r"\bseed"}
_OFF = re.compile(r'"(none|minimal|disabled|between_tools)"|budget": 0\b', re.IGNORECASE)
"""In the JSON of the user's own reasoning field."""
_LEAST_REASONING_TOKENS = 256


@dataclass(frozen=True)
class Chosen:
    fields: Document
    dropped: frozenset[str]


class Settings:
    def __init__(self, dialect: Dialect, extra_body: Mapping[str, Any], *, thinking: bool) -> None:
        self._dialect, self._extra = dialect, dict(extra_body)
        for path in dialect.own_fields:
            if self._given(path):
                raise UsageError(f"--extra-body cannot set {path}: fanshot sets it, and prices requests by it.")
        self._leaves_reasoning = thinking or self._given(dialect.reasoning_field)
        """To the model's default, or to the user's own field."""
        self._asks_reasoning = self._leaves_reasoning and not _OFF.search(
            json.dumps(at(self._extra, *dialect.reasoning_field.split(".")))
        )
        self.sends_stops: bool | None = dialect.first_party or None
        """None until another's server has shown whether it reasons."""
        self._refused: set[str] = set()
        self._told: set[str] = set()
        self._last: tuple[object, Chosen] = None, Chosen({}, frozenset())
        self.schema_fields = lru_cache(maxsize=64)(self._schema_fields)

    @property
    def must_reason(self) -> bool:
        """Whether it reasons unasked: it is known to, or it has rejected every way of turning that off."""
        dialect = self._dialect
        has_no_off = bool(dialect.least_reasoning) and self._refused.issuperset(dialect.no_reasoning)
        return not self._leaves_reasoning and (dialect.always_reasons or has_no_off)

    @property
    def reasons(self) -> bool:
        return self._asks_reasoning or self.must_reason

    @property
    def samples_by_default(self) -> bool:
        """Whether a request with no temperature is drawn at random."""
        path = self._dialect.sampling_fields(Request(""), reasons=self.reasons).get("temperature", "temperature")
        return bool(at(self._extra, *path.split("."))) if self._given(path) else self.reasons

    def require_room(self, request: Request) -> None:
        """Refuse, before it is paid for, a reply that reasoning would use up."""
        least = _LEAST_REASONING_TOKENS if self.must_reason else 2 if self.reasons and self._dialect.bills_output else 1
        if (request.max_tokens or least) < least:
            cause = "cannot stop reasoning" if self.must_reason else "is to reason"
            raise UsageError(
                f"{self._dialect.model} {cause}, which would use up a limit of {request.max_tokens}; raise "
                f"--max-tokens to {_LEAST_REASONING_TOKENS} or leave it out. Under --thinking, a study makes room."
            )

    def require_scoring(self) -> None:
        if self._dialect.scoring_fields is None:
            raise UsageError(
                f"{self._dialect.name}: models return no log-probabilities, so they cannot score choices; "
                "let the model generate, or use another."
            )
        if self.must_reason:
            raise UsageError(
                f"{self._dialect.model} cannot stop reasoning, so it cannot score choices; let it generate."
            )
        if self.reasons:
            raise UsageError(
                "Choices are scored as the start of the reply, before any reasoning; "
                f"leave out --thinking and --extra-body {self._dialect.reasoning_field}."
            )

    def choose(self, request: Request) -> Chosen:
        """Requests in a row mostly have the same settings."""
        if (state := (request.settings_json, len(self._refused), self.sends_stops)) != self._last[0]:
            self._last = state, self._choose(request)
        return self._last[1]

    def _choose(self, request: Request) -> Chosen:
        dialect, fields, dropped = self._dialect, Document(), self._refused & set(self._dialect.fallbacks)
        if request.choices:
            self.require_scoring()
            fields = merged(fields, dialect.scoring_fields or {})
        self.require_room(request)
        if request.json_schema:
            fields = merged(fields, self.schema_fields(request.json_schema))
        taken = dialect.sampling_fields(request, reasons=self.reasons)
        for name, value in self._wanted(request).items():
            if name in taken and name not in self._refused:
                fields = merged(fields, nested(taken[name], value))
            elif not (self._given(taken.get(name, name)) or (name == "temperature" and value == 1)):  # The default.
                dropped.add(name)
        for name, level in self._levels.items():
            if name not in self._refused:
                fields = merged(fields, level)
                break
            dropped.add(name)
        if news := dropped - self._told:
            self._told |= news
            log.warning(
                "%s does not take %s; the results' dropped_settings column records that.",
                dialect.model,
                ", ".join(sorted(news)),
            )
        return Chosen(merged(fields, self._extra), frozenset(dropped))

    def remember(self, dropped: Collection[str]) -> None:
        self._refused.update(dropped)

    def blame(self, error: RejectedError, dropped: Collection[str]) -> FanshotError:
        """What a rejection comes to, for a body from which `dropped` were already left out."""
        fault, dialect = error.fault, self._dialect
        clues = {name: clue for name, clue in (_CLUES | dict(dialect.fallbacks)).items() if name not in dropped}
        if level := next((name for name in self._levels if name not in dropped), None):
            clues[level] = "reasoning|thinking|effort"
        clues = {name: clue for name, clue in clues.items() if not self._given(name)}
        clues |= {f"--extra-body {name}": rf"\b{re.escape(name)}\b" for name in _leaves(self._extra)}
        clues["--route flex"] = "service_?tier|flex"
        clues["logprobs"] = "(top_|response_?)?logprobs"
        clues["the JSON Schema"] = r"response_format|output_config\.format|response_?(json_?schema|mime_?type)"
        # A message may go on to name settings that are not at fault.
        text = f"{text_at(fault.error, 'param') or ''} {fault.message}"
        found = {name: m.start() for name, clue in clues.items() if (m := re.search(clue, text, re.IGNORECASE))}
        culprit = min(found, key=found.__getitem__, default=None)
        if culprit == "logprobs":
            return UsageError(f"{dialect.model} rejects log-probabilities, so it cannot score choices. {error}")
        if culprit and culprit.startswith(("--", "the ")):
            remedy = "use --route batch or --route live" if culprit == "--route flex" else "mend it or leave it out"
            return UsageError(f"{dialect.model} rejects {culprit}; {remedy}. {error}")
        if culprit and fault.matches(_UNSUPPORTED):
            self._refused.add(culprit)
            return RefusedError(str(error), wait_seconds=0)
        return error

    @property
    def _levels(self) -> Mapping[str, Document]:
        """The ways to hold reasoning down, best first."""
        return {} if self._leaves_reasoning else {**self._dialect.no_reasoning, **self._dialect.least_reasoning}

    def _schema_fields(self, schema: str) -> Document:
        fields = self._dialect.schema_fields(schema)
        if merged(fields, self._extra) != merged(self._extra, fields) or "response_format" in self._extra:
            raise UsageError("--extra-body and the JSON Schema both set the reply's format; keep one.")
        return fields

    def _wanted(self, request: Request) -> dict[str, Any]:
        """Replies are greedy by default, as they are from a local model; a reasoning model keeps its own default."""
        if request.choices:
            return {"temperature": 1.0}  # Some servers report log-probabilities after the temperature is applied.
        # A server would match stop strings in the reasoning too. The answer is cut at every one of them in any case.
        stops = request.stop if self.sends_stops and not self.reasons else None
        greedy = request.temperature is None and not (self._leaves_reasoning or self.must_reason)
        wanted = {
            "temperature": 0.0 if greedy else request.temperature,
            "top_p": None if request.top_p == 1 else request.top_p,
            "stop": stops and list(stops[: self._dialect.most_stops or None]),
            "seed": None if request.seed is None else (request.seed + (request.sample or 0)) % (1 << 31),
        }
        return {name: value for name, value in wanted.items() if value is not None}

    def _given(self, path: str) -> bool:
        """Whether the user's fields set it, or put something other than an object above it."""
        value: Any = self._extra
        for name in path.split("."):
            if not isinstance(value, dict):
                return True
            if name not in value:
                return False
            value = value[name]
        return True


def _leaves(document: Mapping[str, Any]) -> list[str]:
    return [
        leaf
        for name, value in document.items()
        for leaf in [name, *(_leaves(value) if isinstance(value, dict) else ())]
    ]
