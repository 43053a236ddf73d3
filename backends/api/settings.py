"""Which sampling and reasoning settings go into a request's body, and what the replies teach about them.

A setting that the model lacks or rejects is left out, and named in each reply's `dropped_settings`.
"""

import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from ...engine.errors import FanshotError, UsageError
from ...engine.hosted.faults import RefusedError, TransientError
from ...engine.parsing.answers import has_reasoned, is_stopped_in_reasoning, strip_reasoning
from ...engine.request import Reply, Request, replace_reply
from ...engine.sampling import SETTINGS
from ...engine.wording import WarnOnce
from .documents import Document, at, merged, nested, text_at
from .errors import RejectedError
from .provider import Provider

log = logging.getLogger(__name__)

_UNSUPPORTED = (
    r"unsupported|(not|n't) (\w+ )?(support|permitted|allowed|enabled|available)|unrecognized|unknown|deprecated"
    r"|only (\w+ )?(support|work|allow|be )|should be '|invalid value|must be one of|mandatory|cannot be"
)
_OFF = re.compile(r'"(none|minimal|disabled|between_tools)"|budget": 0\b', re.IGNORECASE)
"""Matches the JSON of a reasoning field in `--extra-body` that turns reasoning off."""
_LEAST_REASONING_TOKENS = 256


class RequestSettings:
    def __init__(self, provider: Provider, extra_body: Mapping[str, Any], *, thinking: bool) -> None:
        self._provider, self._extra = provider, dict(extra_body)
        for path in provider.reserved_fields:
            if self._in_extra_body(path):
                raise UsageError(f"--extra-body cannot set {path}: fanshot sets it, and prices requests by it.")
        self._leaves_reasoning = thinking or self._in_extra_body(provider.reasoning_field)
        """Whether reasoning is left to the model's default, or to the user's own field."""
        self._asks_reasoning = self._leaves_reasoning and not _OFF.search(
            json.dumps(at(self._extra, *provider.reasoning_field.split(".")))
        )
        self.sends_stops: bool | None = True if provider.first_party else None
        """Whether stop strings go to the server. None until a compatible server has shown whether it reasons.

        Reasoning that a stop string cut short can look like an answer, so the first call goes without them.
        """
        self._opens_reasoning = provider.always_reasons and not provider.first_party
        """Whether the server's chat template may begin each reply inside a reasoning tag."""
        self._refused: set[str] = set()
        self._warn = WarnOnce(log)
        self._last: tuple[object, tuple[Document, frozenset[str]]] = None, ({}, frozenset())
        self.schema_fields = lru_cache(maxsize=64)(self._schema_fields)

    @property
    def must_reason(self) -> bool:
        """Whether it reasons unasked: it is known to, or it has rejected every way of turning that off."""
        provider = self._provider
        has_no_off = bool(provider.least_reasoning) and self._refused.issuperset(provider.no_reasoning)
        return not self._leaves_reasoning and (provider.always_reasons or has_no_off)

    @property
    def reasons(self) -> bool:
        return self._asks_reasoning or self.must_reason

    @property
    def samples_by_default(self) -> bool:
        """Whether a request with no temperature is drawn at random."""
        path = self._provider.sampling_fields_for(Request(""), reasons=self.reasons).get("temperature", "temperature")
        return bool(at(self._extra, *path.split("."))) if self._in_extra_body(path) else self.reasons

    def require_room(self, request: Request) -> None:
        """Refuse, before it is paid for, a reply that reasoning would use up."""
        least = 1
        if self.must_reason:
            least = _LEAST_REASONING_TOKENS
        elif self.reasons and self._provider.bills_output:
            least = 2
        if (request.max_tokens or least) < least:
            cause = "cannot stop reasoning" if self.must_reason else "is to reason"
            raise UsageError(
                f"{self._provider.model} {cause}, which would use up a limit of {request.max_tokens}; raise "
                f"--max-tokens to {_LEAST_REASONING_TOKENS} or leave it out. Under --thinking, a study makes room."
            )

    def require_scoring(self) -> None:
        if self._provider.scoring_fields is None:
            raise UsageError(
                f"{self._provider.name}: models return no log-probabilities, so they cannot score choices; "
                "let the model generate, or use another."
            )
        if self.must_reason:
            raise UsageError(
                f"{self._provider.model} cannot stop reasoning, so it cannot score choices; let it generate."
            )
        if self.reasons:
            raise UsageError(
                "Choices are scored as the start of the reply, before any reasoning; "
                f"leave out --thinking and --extra-body {self._provider.reasoning_field}."
            )

    def choose(self, request: Request) -> tuple[Document, frozenset[str]]:
        """The fields to send, and the settings dropped. The last result is cached: requests in a row are alike."""
        if (state := (request.settings_json, len(self._refused), self.sends_stops)) != self._last[0]:
            self._last = state, self._choose(request)
        return self._last[1]

    def _choose(self, request: Request) -> tuple[Document, frozenset[str]]:
        provider, fields, dropped = self._provider, Document(), self._refused & set(self._provider.fallbacks)
        if request.choices:
            self.require_scoring()
            fields = merged(fields, provider.scoring_fields or {})
        self.require_room(request)
        if request.json_schema:
            fields = merged(fields, self.schema_fields(request.json_schema))
        taken = provider.sampling_fields_for(request, reasons=self.reasons)
        for name, value in self._wanted(request).items():
            if name in taken and name not in self._refused:
                fields = merged(fields, nested(taken[name], value))
            elif (name, value) != ("temperature", 1) and not self._in_extra_body(taken.get(name, name)):
                dropped.add(name)  # A temperature of 1 is the default, so nothing is lost without it.
        for name, level in self._reasoning_levels.items():
            if name not in self._refused:
                fields = merged(fields, level)
                break
            dropped.add(name)
        for name in sorted(dropped):
            self._warn(f"{provider.model} does not take {name}; the results' dropped_settings column records that.")
        return merged(fields, self._extra), frozenset(dropped)

    def remember(self, dropped: Collection[str]) -> None:
        """Leave these settings out from now on, as an earlier batch had to."""
        self._refused.update(dropped)

    def check_stops(self, request: Request, reply: Reply, sent_stops: bool) -> TransientError | None:
        """Learn from a reply whether stop strings can be sent. It returns an error if one ended the reasoning."""
        if request.stop and (sent_stops or self.sends_stops is None):
            if has_reasoned(split := strip_reasoning(reply)):
                self.sends_stops = False
            elif self.sends_stops is None:
                self.sends_stops = True
            if sent_stops and is_stopped_in_reasoning(split):
                return TransientError("A stop string ended the model's reasoning.", wait_seconds=0)
        return None

    def with_open_reasoning(self, reply: Reply) -> Reply:
        """Where the template opens the tag, a reply that was cut before it closes it is all reasoning."""
        if has_reasoned(strip_reasoning(reply)):
            self._opens_reasoning = "</think>" in reply.text and "<think>" not in reply.text
        elif self._opens_reasoning and reply.finish_reason == "length":
            return replace_reply(reply, text="", reasoning=reply.text)
        return reply

    def blame(self, error: RejectedError, dropped: Collection[str]) -> FanshotError:
        """Find the field that a rejection names, in a body from which `dropped` were already left out.

        A setting is dropped from then on, and its call is tried again. What the user asked for by name stops the run.
        """
        response, provider = error.response, self._provider
        clues = self._droppable_clues(dropped)
        clues |= {f"--extra-body {name}": rf"\b{re.escape(name)}\b" for name in _field_names(self._extra)}
        clues["--route flex"] = "service_?tier|flex"
        clues["logprobs"] = "(top_|response_?)?logprobs"
        clues["the JSON Schema"] = r"response_format|output_config\.format|response_?(json_?schema|mime_?type)"
        # A message may go on to name settings that are not at fault.
        text = f"{text_at(response.error, 'param') or ''} {response.message}"
        found = {name: m.start() for name, clue in clues.items() if (m := re.search(clue, text, re.IGNORECASE))}
        culprit = min(found, key=found.__getitem__, default=None)
        if culprit == "logprobs":
            return UsageError(f"{provider.model} rejects log-probabilities, so it cannot score choices. {error}")
        if culprit and culprit.startswith(("--", "the ")):
            remedy = "use --route batch or --route live" if culprit == "--route flex" else "mend it or leave it out"
            return UsageError(f"{provider.model} rejects {culprit}; {remedy}. {error}")
        if culprit and response.matches(_UNSUPPORTED):
            self._refused.add(culprit)
            return RefusedError(str(error), wait_seconds=0)
        return error

    def _droppable_clues(self, dropped: Collection[str]) -> dict[str, str]:
        """For each thing that a body could still do without, the pattern by which an error names it."""
        clues = {}
        for name in _sampling_settings():
            path = self._provider.sampling_fields.get(name, name)
            if not self._in_extra_body(path):
                # Either name, in snake case or camel case, at the start of a word.
                clues[name] = rf"(?<![a-z])({name}|{path.rpartition('.')[2]})".replace("_", "_?")
        clues = {name: clue for name, clue in {**clues, **self._provider.fallbacks}.items() if name not in dropped}
        if level := next((name for name in self._reasoning_levels if name not in dropped), None):
            clues[level] = "reasoning|thinking|effort"
        return {name: clue for name, clue in clues.items() if not self._in_extra_body(name)}

    @property
    def _reasoning_levels(self) -> Mapping[str, Document]:
        """The ways to turn reasoning off or down, best first."""
        return {} if self._leaves_reasoning else {**self._provider.no_reasoning, **self._provider.least_reasoning}

    def _schema_fields(self, schema: str) -> Document:
        fields = self._provider.schema_fields(schema)
        if merged(fields, self._extra) != merged(self._extra, fields) or "response_format" in self._extra:
            raise UsageError("--extra-body and the JSON Schema both set the reply's format; keep one.")
        return fields

    def _wanted(self, request: Request) -> dict[str, Any]:
        """The value to send for each sampling setting. All but these four go just as the request has them."""
        if request.choices:
            return {"temperature": 1.0}  # Some servers report log-probabilities after the temperature is applied.
        wanted = {name: getattr(request, name) for name in _sampling_settings()}
        if request.temperature is None and not (self._leaves_reasoning or self.must_reason):
            wanted["temperature"] = 0.0  # Greedy, as a local model is. A reasoning model keeps its own default.
        if request.top_p == 1:
            wanted["top_p"] = None
        if request.stop:
            # A server would match stop strings in the reasoning too. The answer is cut at every one in any case.
            is_sent = self.sends_stops and not self.reasons
            wanted["stop"] = list(request.stop[: self._provider.most_stops]) if is_sent else None
        if request.seed is not None:
            wanted["seed"] = (request.seed + (request.sample or 0)) % (1 << 31)
        return {name: value for name, value in wanted.items() if value is not None}

    def _in_extra_body(self, path: str) -> bool:
        """Whether `--extra-body` sets this dotted path, or puts something other than an object above it."""
        value: Any = self._extra
        for name in path.split("."):
            if not isinstance(value, dict):
                return True
            if name not in value:
                return False
            value = value[name]
        return True


def _sampling_settings() -> list[str]:
    """All but the output limit, which `Provider.body` writes."""
    return [name for name in SETTINGS if name != "max_tokens"]


def _field_names(document: Mapping[str, Any]) -> Iterator[str]:
    for name, value in document.items():
        yield name
        if isinstance(value, dict):
            yield from _field_names(value)
