"""Find the field that a rejection names. One that fanshot can do without is dropped or lowered from then on."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...engine.errors import FanshotError, UsageError
from ...engine.hosted.faults import RefusedError, RouteRefusedError
from ...engine.sampling import COMMON_SETTINGS
from .documents import sets_path, text_at
from .errors import RejectedError
from .provider import DEFAULT_TIER
from .reply_format import ReplyFormat
from .settings import LOW_LIMITS, PARTICULAR_SETTINGS, RequestSettings, plain_settings

_UNSUPPORTED = (
    r"unsupported|(not|n't) (\w+ )?(support|permitted|allow|enabled|available)|unrecognized|unknown|deprecated"
    r"|only (\w+ )?(support|work|allow|be )|should be '|invalid value|must be one of|mandatory|cannot (both )?be"
    r"|when using greedy"
)
_LIMIT = r"max_?(completion_|output_?|new_)?tokens"
_LIMIT_TOO_HIGH = rf"{_LIMIT}.*(too large|at most|less than|<=|range|the maximum)|maximum tokens you requested"
_LIMIT_TOO_LOW = rf"could not finish the message because|{_LIMIT}.*below minimum"
_TOO_MANY_TOP_TOKENS = r"logprobs.*(less than|at most|<=|range|greater than)"
_HAS_LEVELS = r"\b(none|minimal|low|disabled|between_tools|budget)\b|mandatory"
"""The model has a reasoning field, and rejects only this value of it."""
_MUST_REASON = "mandatory|cannot be disabled"
_NUMBER = r"(?<![\w.-])\d{1,7}(?![\w-]|\.\d)"
_UPPER_BOUND = rf"(?:\b(?:most|than|to|and|of|is)|<=|>|\[\d+,)\W{{0,3}}(?=\d{{3}})({_NUMBER})( \(exclusive)?"
_OF_THE_PROMPT = r"inputs?\W+tokens|prompt|messages|context"
_SCHEMA = "the JSON Schema"
_OPTIONAL_CLUES = {
    "user": r"^user\b|(?<!role )['`\"]user['`\"](?! role| message)|: user$|user_id",
    "detail": r"image.*\bdetail\b",
    "reasoning_summary": r"reasoning.summar",
    "safety_identifier": "safety_identifier|user_id",
}
"""How an error names each optional field whose own name would not tell."""
_IS_NEEDED = "must be passed back|missing|required"


def blame(
    settings: RequestSettings, error: RejectedError, dropped: Collection[str], sent: Collection[str]
) -> FanshotError:
    """`dropped` were left out of the body, and `sent` may be in it. What the user asked for by name stops the run."""
    response, model = error.response, settings.provider.model
    if optional := _optional_field_named(settings, error, dropped):
        settings.refused.setdefault(optional, str(error))
        return RefusedError(str(error), wait_seconds=0)
    if any(name in sent and response.matches(clue) for name, clue in PARTICULAR_SETTINGS.items()):
        return error
    culprit = _bound(settings, error)
    if culprit is None or culprit in dropped:
        culprit = _first_named(settings, error, dropped)
        if culprit == "logprobs":
            return UsageError(f"{model} rejects log-probabilities, so it cannot score choices. {error}")
        if culprit == "flex":
            return RouteRefusedError(f"{model} has no flex route. {error}")
        if culprit == _SCHEMA:
            return _schema_rejection(settings, error, sent)
        if culprit and culprit.startswith("--"):
            return UsageError(f"{model} rejects {culprit}; mend it or leave it out. {error}")
        if not (culprit and response.matches(_UNSUPPORTED)):
            return error
    refused = [culprit]
    levels = settings.reasoning.levels(settings.provider)
    if culprit in levels:
        settings.reasoning.is_said_to_be_mandatory |= response.matches(_MUST_REASON)
        if not response.matches(_HAS_LEVELS):
            refused = list(levels)
    for name in refused:
        settings.refused.setdefault(name, str(error))
    return RefusedError(str(error), wait_seconds=0)


def asks_for_a_lower_limit(error: RejectedError, dropped: Collection[str]) -> bool:
    """Whether the output limit is too high, and the error gives no bound that the body did not keep already."""
    bound = _output_bound(error)
    is_too_high = error.response.matches(_LIMIT_TOO_HIGH) and (bound is None or bound in dropped)
    return is_too_high or error.response.matches("request too large")


def _optional_field_named(settings: RequestSettings, error: RejectedError, dropped: Collection[str]) -> str | None:
    if error.response.matches(_IS_NEEDED):
        return None
    for name in sorted(settings.optional_sent.difference(dropped)):
        is_the_route = name == "service_tier" and settings.asks_for_flex
        clue = _OPTIONAL_CLUES.get(name, rf"\b{name}\b")
        if not is_the_route and re.search(clue, _words(error), re.IGNORECASE):
            return name
    return None


def _schema_rejection(settings: RequestSettings, error: RejectedError, sent: Collection[str]) -> FanshotError:
    """It costs only the rows with that schema. A live call's schema is known, so the others need not be sent."""
    is_of_this_prompt = re.search(r"\b(prompt|messages)\b", error.response.message, re.IGNORECASE)
    if is_of_this_prompt or not isinstance(sent, Mapping) or "json_schema" not in sent:
        return error
    settings.rejected_schemas[ReplyFormat(sent["json_schema"], sent.get("schema_options"))] = str(error)
    return RefusedError(str(error), wait_seconds=0)


def _words(error: RejectedError) -> str:
    """The field that the error names, and then its message."""
    return f"{text_at(error.response.error, 'param') or ''} {error.response.message}"


def _bound(settings: RequestSettings, error: RejectedError) -> str | None:
    """The name of a bound on one of fanshot's own numbers, if the error gives one."""
    response = error.response
    if response.matches(_LIMIT_TOO_LOW) and settings.provider.facts.least_output_tokens == 1:
        return LOW_LIMITS
    if response.matches(_LIMIT_TOO_HIGH) and (bound := _output_bound(error)):
        return bound
    is_ours = not any(name.endswith("logprobs") for name in _field_names(settings.extra))
    if is_ours and response.matches(_TOO_MANY_TOP_TOKENS) and (numbers := _numbers(error, 2)):
        return f"top_logprobs>{min(numbers)}" if min(numbers) < settings.provider.facts.top_logprobs else None
    return None


def _output_bound(error: RejectedError) -> str | None:
    """None if the error's figures may depend on the prompt. A bound that is too low would cut every reply short."""
    message = error.response.message[:2000]
    bounds = [int(number) - bool(exclusive) for number, exclusive in re.findall(_UPPER_BOUND, message)]
    least = min((bound for bound in bounds if bound >= 256), default=None)
    return None if least is None or re.search(_OF_THE_PROMPT, message, re.IGNORECASE) else f"max_tokens>{least}"


def _numbers(error: RejectedError, least: int) -> list[int]:
    return [number for number in map(int, re.findall(_NUMBER, error.response.message[:2000])) if number >= least]


def _first_named(settings: RequestSettings, error: RejectedError, dropped: Collection[str]) -> str | None:
    """A message may go on to name settings that are not at fault."""
    clues = _droppable_clues(settings, dropped)
    clues |= {f"--extra-body {name}": rf"\b{re.escape(name)}\b" for name in _field_names(settings.extra)}
    if settings.asks_for_flex:
        clues.pop(DEFAULT_TIER, None)
        clues["flex"] = "service.?tier|flex"
    clues["logprobs"] = "(top_|response_?)?logprobs"
    clues[_SCHEMA] = r"response_format|(output_config|text)\.format|outputConfig|response_?(json_?schema|mime_?type)"
    text = _words(error)
    found = {name: match.start() for name, clue in clues.items() if (match := re.search(clue, text, re.IGNORECASE))}
    return min(found, key=found.__getitem__, default=None)


def _droppable_clues(settings: RequestSettings, dropped: Collection[str]) -> dict[str, str]:
    """For each thing that a body could still do without, the pattern by which an error names it."""
    clues, provider = {}, settings.provider
    for name in (name for name in plain_settings() if name in COMMON_SETTINGS or name in settings.sent):
        path = provider.sampling_fields.get(name, name)
        if not sets_path(settings.extra, path):
            # Either name, in snake case or camel case, at the start of a word.
            clues[name] = rf"(?<![a-z])({name}|{path.rpartition('.')[2]})".replace("_", "_?")
    clues = {name: clue for name, clue in {**clues, **provider.fallbacks}.items() if name not in dropped}
    if level := next((name for name in settings.reasoning.levels(provider) if name not in dropped), None):
        clues[level] = "reasoning|thinking|effort"
    return {name: clue for name, clue in clues.items() if not sets_path(settings.extra, name)}


def _field_names(document: Mapping[str, Any]) -> Iterator[str]:
    for name, value in document.items():
        yield name
        if isinstance(value, dict):
            yield from _field_names(value)
