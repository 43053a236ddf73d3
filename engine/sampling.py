"""The decoding settings, each declared once.

Command-line options, a sweep file's keys, a table's columns, an OpenAI batch line's fields, `Request`'s keywords and
a request's key all derive from `SamplingParams`. To add a setting, add a field that is an int, a float, a truth
value, text, a tuple of texts or JSON. Then add its typed keyword to `SamplingKeywords`, and have each backend apply it.
"""

import json
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, NewType, TypedDict, get_args, get_origin

Json = NewType("Json", str)
"""A value as JSON with no spaces. Its fields keep their order, because a chat template prints them in that order."""
COMMON_SETTINGS = ("max_tokens", "temperature", "top_p", "stop", "seed")
"""Every backend applies these, and every study takes them."""
NEUTRAL_VALUES = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
}
"""The value that turns each of these settings off.

Such a value is kept and sent, because it overrides a server's own default. A backend that lacks the setting loses
nothing by leaving it out, and so does not refuse the request.
"""


def _is_penalty(value: float) -> bool:
    return -2 <= value <= 2


def _is_bias(bias: Any) -> bool:
    if not isinstance(bias, dict):
        return False
    has_token_ids = all(token.isascii() and token.isdecimal() for token in bias)
    return has_token_ids and all(type(value) in (int, float) and abs(value) <= 100 for value in bias.values())


def _is_tool(tool: Any) -> bool:
    """Return whether this is a function or a custom tool, or names one."""
    match tool:
        case {"type": "function", "function": {"name": str()} as function}:
            return isinstance(function.get("parameters", {}), dict)
        case {"type": "custom", "custom": {"name": str()}}:
            return True
    return False


def _is_tool_choice(choice: Any) -> bool:
    match choice:
        case "auto" | "none" | "required":
            return True
        case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required", "tools": list(tools)}}:
            return all(map(_is_tool, tools))
    return _is_tool(choice)


def _in_chat_form(tool: Any) -> Any:
    """Return a tool as Chat Completions writes it. Data sets, Anthropic and /v1/responses leave its wrapper out."""
    match tool:
        case {"type": "function", "function": {"parameters": None} as function}:
            return tool | {"function": _without(function, "parameters")}
        case {"name": str()} if tool.get("type", "function") == "function" and "function" not in tool:
            function = _without(tool, "type")
            if "input_schema" in function:
                function["parameters"] = function.pop("input_schema")
            return _in_chat_form({"type": "function", "function": function})
    return tool


def _without(given: Mapping[str, Any], left_out: str) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name != left_out}


def tool_name(tool: Mapping[str, Any]) -> str:
    """Return the name in a tool, a call to a tool or a choice of one, whether that is a function or a custom tool."""
    return str(tool[tool["type"]]["name"])


def _setting(help_text: str, allowed: str = "", is_allowed: Callable[[Any], bool] = lambda value: True) -> Any:
    """Declare a setting with its help, the values that it takes in words, and the test for those values."""
    return field(default=None, metadata={"help": help_text, "allowed": allowed, "is_allowed": is_allowed})


# ruff: noqa: RUF009
@dataclass(frozen=True)
class SamplingParams:
    """How a reply is decoded. A setting that is None is left to the backend, and is not part of the key."""

    max_tokens: int | None = _setting(
        "The most tokens in a reply, reasoning included.", "a whole number from 1 up", lambda n: n >= 1
    )
    temperature: float | None = _setting(
        "How random the sampling is. 0 is greedy.", "0 or more", lambda t: 0 <= t < math.inf
    )
    top_p: float | None = _setting(
        "Sample from the likeliest tokens that together have this probability.", "from 0 to 1", lambda p: 0 <= p <= 1
    )
    stop: tuple[str, ...] | None = _setting("End a reply at this text. Repeat for several.", "non-empty text", all)
    seed: int | None = _setting("The seed of every random draw.")
    top_k: int | None = _setting(
        "Sample from this many of the likeliest tokens. 0 or -1 means all.",
        "a whole number from -1 up",
        lambda k: k >= -1,
    )
    min_p: float | None = _setting(
        "Leave out tokens whose probability is below this share of the highest.", "from 0 to 1", lambda p: 0 <= p <= 1
    )
    presence_penalty: float | None = _setting(
        "Subtracted from the logit of a token that the reply already has.", "from -2 to 2", _is_penalty
    )
    frequency_penalty: float | None = _setting(
        "Subtracted from a token's logit for each time that the reply has it.", "from -2 to 2", _is_penalty
    )
    repetition_penalty: float | None = _setting(
        "Divides the logit of a token in the prompt or the reply.", "above 0", lambda r: 0 < r < math.inf
    )
    logit_bias: Json | None = _setting(
        "What to add to logits, by token id.", 'like {"198": -100}, from -100 to 100', _is_bias
    )
    top_logprobs: int | None = _setting(
        "Keep each token's log-probability, and those of the N likeliest.", "from 0 to 20", lambda n: 0 <= n <= 20
    )
    tools: Json | None = _setting(
        "Functions that the model may call, in OpenAI's form.",
        'a list like [{"type": "function", "function": {"name": "f", "parameters": {}}}]',
        lambda tools: isinstance(tools, list) and all(map(_is_tool, tools)),
    )
    tool_choice: Json | None = _setting(
        "Whether to call a tool: auto, none, required, or a function in OpenAI's form.",
        'auto, none, required or {"type": "function", "function": {"name": "f"}}',
        _is_tool_choice,
    )
    parallel_tool_calls: bool | None = _setting("Whether a reply may call several tools.")
    reasoning_effort: str | None = _setting(
        "How much the model reasons, such as none, low or high.", "a word", str.isalpha
    )
    verbosity: str | None = _setting("How long a reply should be: low, medium or high.", "a word", str.isalpha)
    chat_template_kwargs: Json | None = _setting(
        "Variables for the chat template.", "a JSON object", lambda given: isinstance(given, dict)
    )
    dimensions: int | None = _setting("The length of an embedding.", "a whole number from 1 up", lambda n: n >= 1)


class CommonSamplingKeywords(TypedDict, total=False):
    """The settings that every study takes, as typed keywords."""

    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Iterable[str] | None
    seed: int | None


class SamplingKeywords(CommonSamplingKeywords, total=False):
    """All of `SamplingParams` as typed keywords. A setting that is held as JSON may be given as the value itself."""

    top_k: int | None
    min_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repetition_penalty: float | None
    logit_bias: str | Mapping[str, float] | Mapping[int, float] | None
    top_logprobs: int | None
    tools: str | Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    reasoning_effort: str | None
    verbosity: str | None
    chat_template_kwargs: str | Mapping[str, Any] | None
    dimensions: int | None


class Setting(NamedTuple):
    """One field of `SamplingParams`, with what its declaration says."""

    name: str
    kind: Any
    """Its type: int, float, bool, str, Json, or tuple for several texts."""
    help: str
    allowed: str
    """The values that it takes, in words that follow "must be"."""
    is_allowed: Callable[[Any], bool]

    def normalized(self, given: Any) -> Any:
        """Return a value in its one spelling, so that equal values give equal keys. An empty one becomes None.

        Raises:
            ValueError: The setting does not take this value. The message begins with the setting's name.
        """
        value = self._converted(given)
        if not self.is_allowed(value):
            raise ValueError(f"{self.name} must be {self.allowed}, not {given!r:.60}")
        if self.name == "top_k" and value == -1:  # Servers write "no limit" as either -1 or 0.
            return 0
        if value in ((), [], {}):
            return None
        if self.kind is Json:
            return json.dumps(value, separators=(",", ":"))
        return value

    def _converted(self, given: Any) -> Any:
        if self.kind is int:
            return whole_number(self.name, given)
        if self.kind is float:
            return _number(self.name, given)
        if self.kind is tuple:
            return _texts(self.name, given)
        if self.kind is Json:
            value = _json_value(self.name, given)
            if self.name == "tools" and isinstance(value, list):
                return list(map(_in_chat_form, value))
            return value
        if self.kind is bool and not isinstance(given, bool):
            raise ValueError(f"{self.name} must be true or false, not {given!r:.60}")
        if self.kind is str and not isinstance(given, str):
            raise ValueError(f"{self.name} must be text, not {given!r:.60}")
        return given


def _kind(annotation: Any) -> Any:
    """Return the type in an annotation such as `int | None`."""
    kind = get_args(annotation)[0]
    return get_origin(kind) or kind


SETTINGS = {each.name: Setting(each.name, _kind(each.type), **each.metadata) for each in fields(SamplingParams)}


def whole_number(name: str, value: Any) -> int:
    """Return a value as Python's int, which is JSON. NumPy's integers are taken too."""
    try:
        return operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}") from None


def _number(name: str, value: Any) -> float:
    """Return a value as Python's float. NumPy's numbers are taken too."""
    try:
        return float(value + 0.0)  # The sum refuses text, and turns -0.0 into 0.0.
    except TypeError:
        raise ValueError(f"{name} must be a number, not {value!r:.60}") from None


def refuse_data_frame(name: str, value: object) -> None:
    """Raise ValueError for a data frame. Iterating over one would give its columns or their names, not its rows."""
    if not isinstance(value, str | list | tuple | None) and hasattr(type(value), "columns"):
        raise ValueError(f"{name} cannot be a whole data frame; pass one of its columns")


def _json_value(name: str, given: Any) -> Any:
    """Return the value of a setting that is given as JSON, as a bare word such as auto, or as the value itself."""
    try:
        if not isinstance(given, str):
            return json.loads(json.dumps(given, allow_nan=False))
        if given.isalpha():
            return given
        return json.loads(given)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{name} must be JSON ({error})") from None


def _texts(name: str, given: str | Iterable[str]) -> tuple[str, ...]:
    refuse_data_frame(name, given)
    if isinstance(given, str):
        return (given,)
    return tuple(sorted(set(given)))
