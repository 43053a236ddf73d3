"""Find the field that a provider's rejection names, and learn to do without it.

A field that fanshot added by itself, or that a row can do without, is left out or lowered from then on, and the call
is repeated. A field that the user asked for by name costs the row, or stops the run.
"""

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
from .settings import LOW_LIMITS, VALUE_DEPENDENT_SETTINGS, RequestSettings, plain_settings

_UNSUPPORTED = (
    r"unsupported|(not|n't) (\w+ )?(support|permitted|allow|enabled|available)|unrecognized|unknown|deprecated"
    r"|only (\w+ )?(support|work|allow|be )|should be '|invalid value|must be one of|mandatory|cannot (both )?be"
    r"|when using greedy"
)
_LIMIT = r"max_?(completion_|output_?|new_)?tokens"
_LIMIT_TOO_HIGH = rf"{_LIMIT}.*(too large|at most|less than|<=|range|the maximum)|maximum tokens you requested"
_LIMIT_TOO_LOW = rf"could not finish the message because|{_LIMIT}.*below minimum"
_TOO_MANY_TOP_TOKENS = r"logprobs.*(less than|at most|<=|range|greater than)"
_NAMES_A_LEVEL = r"\b(none|minimal|low|disabled|between_tools|budget)\b|mandatory"
"""Such an error shows that the model has a reasoning field, and rejects only this value of it."""
_MUST_REASON = "mandatory|cannot be disabled"
_IS_NEEDED = "must be passed back|missing|required"
_NUMBER = r"(?<![\w.-])\d{1,7}(?![\w-]|\.\d)"
_UPPER_BOUND = rf"(?:\b(?:most|than|to|and|of|is)|<=|>|\[\d+,)\W{{0,3}}(?=\d{{3}})({_NUMBER})( \(exclusive)?"
_ABOUT_THE_PROMPT = r"inputs?\W+tokens|prompt|messages|context"
_SCHEMA_FIELDS = r"response_format|(output_config|text)\.format|outputConfig|response_?(json_?schema|mime_?type)"
_OPTIONAL_FIELD_PATTERNS = {
    "user": r"^user\b|(?<!role )['`\"]user['`\"](?! role| message)|: user$|user_id",
    "detail": r"image.*\bdetail\b",
    "reasoning_summary": r"reasoning.summar",
    "safety_identifier": "safety_identifier|user_id",
}
"""How an error names each optional field for which a search for its own name would not do."""

_MAX_SEARCHED_CHARS = 2000
_MIN_OUTPUT_CAP = 256
"""A lower number in an error is not taken for the model's cap, since a cap that is too low cuts every reply short."""
_MIN_TOP_TOKENS_CAP = 2

# What an error can name that is no setting
_SCHEMA = "the JSON Schema"
_SCORING = "logprobs"
_FLEX = "flex"
_EXTRA_BODY = "--extra-body"


def learn_from_rejection(
    settings: RequestSettings, error: RejectedError, dropped: Collection[str], sent: Collection[str]
) -> FanshotError:
    """Record in `settings` what the provider rejected, and return the error to raise.

    Args:
        settings: The model's settings.
        error: The rejection.
        dropped: The names of what the body left out, which therefore cannot be at fault.
        sent: The settings that the body may have had. For a live call it is a mapping, with their values.

    Returns:
        A `RefusedError` if the call should be repeated, a `UsageError` if the user must change an option, and
        otherwise `error` itself, which costs the row.
    """
    optional_field = _optional_field_named(settings, error, dropped)
    if optional_field:
        return _refuse(settings, error, optional_field)

    for name, pattern in VALUE_DEPENDENT_SETTINGS.items():
        if name in sent and error.response.matches(pattern):
            return error

    bound = _bound_named(settings, error)
    if bound and bound not in dropped:
        return _refuse(settings, error, bound)

    culprit = _first_field_named(settings, error, dropped)
    model = settings.provider.model
    if culprit is None:
        return error
    if culprit == _SCORING:
        return UsageError(f"{model} rejects log-probabilities, so it cannot score choices. {error}")
    if culprit == _FLEX:
        return RouteRefusedError(f"{model} has no flex route. {error}")
    if culprit == _SCHEMA:
        return _reject_schema(settings, error, sent)
    if culprit.startswith(_EXTRA_BODY):
        return UsageError(f"{model} rejects {culprit}; mend it or leave it out. {error}")
    if error.response.matches(_UNSUPPORTED):
        return _refuse(settings, error, culprit)
    return error


def asks_for_a_lower_limit(error: RejectedError, dropped: Collection[str]) -> bool:
    """Return whether the output limit is too high, while the error gives no cap that the body did not already keep."""
    if error.response.matches("request too large"):
        return True
    if not error.response.matches(_LIMIT_TOO_HIGH):
        return False
    cap = _output_cap_named(error)
    return cap is None or cap in dropped


def _refuse(settings: RequestSettings, error: RejectedError, culprit: str) -> RefusedError:
    """Leave the culprit out from now on, and return the error that has the call repeated at once."""
    names = [culprit]
    levels = settings.reasoning.levels(settings.provider)
    if culprit in levels:
        if error.response.matches(_MUST_REASON):
            settings.reasoning.is_said_to_be_mandatory = True
        if not error.response.matches(_NAMES_A_LEVEL):  # The model has no reasoning field at all.
            names = list(levels)

    for name in names:
        settings.refused.setdefault(name, str(error))
    return RefusedError(str(error), wait_seconds=0)


def _reject_schema(settings: RequestSettings, error: RejectedError, sent: Collection[str]) -> FanshotError:
    """Fail only the rows with this schema. After a live call the schema is known, so they need not all be sent."""
    is_about_this_prompt = re.search(r"\b(prompt|messages)\b", error.response.message, re.IGNORECASE)
    if is_about_this_prompt or not isinstance(sent, Mapping) or "json_schema" not in sent:
        return error
    reply_format = ReplyFormat(sent["json_schema"], sent.get("schema_options"))
    settings.rejected_schemas[reply_format] = str(error)
    return RefusedError(str(error), wait_seconds=0)


def _optional_field_named(settings: RequestSettings, error: RejectedError, dropped: Collection[str]) -> str | None:
    """Return the optional field that the error rejects, if any. An error that asks for such a field rejects none."""
    if error.response.matches(_IS_NEEDED):
        return None
    for name in sorted(settings.optional_sent.difference(dropped)):
        if name == "service_tier" and settings.asks_for_flex:  # Then the error is about the route.
            continue
        pattern = _OPTIONAL_FIELD_PATTERNS.get(name, rf"\b{name}\b")
        if re.search(pattern, _param_and_message(error), re.IGNORECASE):
            return name
    return None


def _bound_named(settings: RequestSettings, error: RejectedError) -> str | None:
    """Return a name such as `max_tokens>4096`, if the error gives a bound on a number that fanshot chose."""
    response = error.response
    facts = settings.provider.facts
    if response.matches(_LIMIT_TOO_LOW) and facts.min_output_tokens == 1:
        return LOW_LIMITS
    if response.matches(_LIMIT_TOO_HIGH):
        output_cap = _output_cap_named(error)
        if output_cap:
            return output_cap

    user_set_logprobs = any(name.endswith("logprobs") for name in _field_names(settings.extra_body))
    if user_set_logprobs or not response.matches(_TOO_MANY_TOP_TOKENS):
        return None
    numbers = map(int, re.findall(_NUMBER, response.message[:_MAX_SEARCHED_CHARS]))
    caps = [number for number in numbers if _MIN_TOP_TOKENS_CAP <= number < facts.top_logprobs]
    if not caps:
        return None
    return f"top_logprobs>{min(caps)}"


def _output_cap_named(error: RejectedError) -> str | None:
    """Return the name of the cap on the output limit, unless the error's figures may depend on the prompt."""
    message = error.response.message[:_MAX_SEARCHED_CHARS]
    if re.search(_ABOUT_THE_PROMPT, message, re.IGNORECASE):
        return None

    caps = []
    for number, is_exclusive in re.findall(_UPPER_BOUND, message):
        cap = int(number)
        if is_exclusive:
            cap -= 1
        if cap >= _MIN_OUTPUT_CAP:
            caps.append(cap)
    if not caps:
        return None
    return f"max_tokens>{min(caps)}"


def _first_field_named(settings: RequestSettings, error: RejectedError, dropped: Collection[str]) -> str | None:
    """Return the field that the error names first, since a message may go on to name some that are not at fault."""
    patterns = _droppable_patterns(settings, dropped)
    for name in _field_names(settings.extra_body):
        patterns[f"{_EXTRA_BODY} {name}"] = rf"\b{re.escape(name)}\b"
    if settings.asks_for_flex:
        patterns.pop(DEFAULT_TIER, None)
        patterns[_FLEX] = "service.?tier|flex"
    patterns[_SCORING] = "(top_|response_?)?logprobs"
    patterns[_SCHEMA] = _SCHEMA_FIELDS

    text = _param_and_message(error)
    offsets = {}
    for name, pattern in patterns.items():
        match = re.search(pattern, text, re.IGNORECASE)
        if match:
            offsets[name] = match.start()
    return min(offsets, key=offsets.__getitem__, default=None)


def _droppable_patterns(settings: RequestSettings, dropped: Collection[str]) -> dict[str, str]:
    """Return, for each thing that a body could still do without, the pattern by which an error names it."""
    provider = settings.provider
    patterns = {}
    for name in plain_settings():
        path = provider.sampling_fields.get(name, name)
        may_be_sent = name in COMMON_SETTINGS or name in settings.sent
        if may_be_sent and not sets_path(settings.extra_body, path):
            # This matches fanshot's name or the provider's, in snake case or camel case, at the start of a word.
            providers_name = path.rpartition(".")[2]
            patterns[name] = rf"(?<![a-z])({name}|{providers_name})".replace("_", "_?")
    patterns.update(provider.droppable_fields)

    for level in settings.reasoning.levels(provider):
        if level not in dropped:  # The first such level is the one that was sent.
            patterns[level] = "reasoning|thinking|effort"
            break

    return {
        name: pattern
        for name, pattern in patterns.items()
        if name not in dropped and not sets_path(settings.extra_body, name)
    }


def _param_and_message(error: RejectedError) -> str:
    """Return the field that the error names in its `param`, and then its message."""
    param = text_at(error.response.error, "param") or ""
    return f"{param} {error.response.message}"


def _field_names(document: Mapping[str, Any]) -> Iterator[str]:
    """Yield the names of the document's fields at every depth."""
    for name, value in document.items():
        yield name
        if isinstance(value, dict):
            yield from _field_names(value)
