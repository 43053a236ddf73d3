"""Reads a line of an OpenAI batch file into the cells that ordinary rows of prompts would have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..message_forms.fields import FieldRules, Fields, FieldSorter, RefusedFieldError
from ..request import COMPLETIONS, EMBEDDINGS
from ..sampling import COMMON_SETTINGS, SETTINGS
from ..schemas import ANY_OBJECT
from . import body_fields
from .batch_output import AS_BASE64, AS_FUNCTION_CALL, AS_RESPONSE
from .responses_input import to_chat_body

BATCH_COLUMNS = ("custom_id", "method", "url", "body")
"""The fields of a line."""
_CHAT = "chat/completions"
_RESPONSES = "responses"


class _Endpoint(NamedTuple):
    rules: FieldRules
    prompt_field: str
    defaults: Fields
    """The keywords of `Request` that give OpenAI's defaults, where those differ from ours."""


_ENDPOINTS = {
    _CHAT: _Endpoint(body_fields.CHAT_BODY, "messages", {"temperature": 1.0}),
    COMPLETIONS: _Endpoint(
        body_fields.COMPLETIONS_BODY, "prompt", {"endpoint": COMPLETIONS, "temperature": 1.0, "max_tokens": 16}
    ),
    EMBEDDINGS: _Endpoint(body_fields.EMBEDDINGS_BODY, "input", {"endpoint": EMBEDDINGS}),
    _RESPONSES: _Endpoint(body_fields.RESPONSES_BODY, "input", {"temperature": 1.0}),
}
"""The endpoints, by their paths below /v1."""


@dataclass(slots=True)
class BatchLine:
    """What one line of a batch file asks."""

    rows: list[Fields]
    """For each of its prompts, the cells of a row with `messages` and settings."""
    defaults: Fields
    """Keywords for its requests. The command's settings, and then the cells, replace them."""
    item_data: Fields
    """The data for its items, which makes the output take the shape that the line asked for."""
    model: str
    """The model that the line names."""
    extra_body_fields: list[str]
    """The fields of the line that reach the model only because --extra-body sends the same values."""


def read_batch_line(
    line: Mapping[str, Any], extra_body: Mapping[str, Any], json_text: Callable[[Any], str]
) -> BatchLine:
    """Read one line.

    Args:
        line: Its `method`, its `url` and its parsed `body`.
        extra_body: The fields that the command sends with every request. A line may hold any of them with the same
            value, even one that would otherwise be refused.
        json_text: Writes one of the line's values as JSON.

    Raises:
        ValueError: The line cannot be sent as it was written. The message names the field.
    """
    path = _endpoint_path(line)
    endpoint = _ENDPOINTS[path]
    sorter = FieldSorter(json_text)
    body = _sort_body(line["body"], endpoint, extra_body, sorter)
    item_data = _output_shape(path, body)
    if path == _RESPONSES:
        body = to_chat_body(body, sorter)

    model = str(body.pop("model", None))
    extra_body_fields = []
    for name in _fields_equal_to_extra_body(body, extra_body, sorter):
        if name not in COMMON_SETTINGS:
            extra_body_fields.append(name)
            del body[name]

    if path in (_CHAT, _RESPONSES):
        conversations = [body["messages"]]
    else:
        texts = _prompt_texts(body, endpoint.prompt_field, sorter)
        conversations = [[{"role": "user", "content": text}] for text in texts]

    setting_cells = _setting_cells(body, path, sorter)
    rows = [setting_cells | {"messages": messages} for messages in conversations]
    defaults = endpoint.defaults | {"host_fields": sorter.host_fields, "unsent": sorter.unsent}
    return BatchLine(rows, defaults, item_data, model, extra_body_fields)


def _endpoint_path(line: Mapping[str, Any]) -> str:
    """Return the line's key in `_ENDPOINTS`. The files of Azure and Mistral leave out the /v1, or the whole url."""
    method = str(line.get("method") or "POST").strip()
    url = str(line.get("url") or _CHAT).strip()
    path = url.strip("/").removeprefix("v1/")
    if path in _ENDPOINTS and method.upper() == "POST":
        return path

    known_urls = ", ".join(f"/v1/{name}" for name in _ENDPOINTS)
    asked = f"{method} {url}"
    raise ValueError(f"only POST to {known_urls} can be run, not {asked[:100]}")


def _sort_body(given: Any, endpoint: _Endpoint, extra_body: Mapping[str, Any], sorter: FieldSorter) -> Fields:
    """Return the body's fields that are sent or translated, and those that `extra_body` sends."""
    body = {}
    if isinstance(given, dict):
        try:
            body = sorter.read(endpoint.rules, given, allowed=_fields_equal_to_extra_body(given, extra_body, sorter))
        except RefusedFieldError as error:
            raise ValueError(f"{error}, or for an API give the same value to every request with --extra-body") from None

    if endpoint.prompt_field not in body:
        raise ValueError(f'"body" must be an object with "{endpoint.prompt_field}"')
    return body


def _fields_equal_to_extra_body(body: Fields, extra_body: Mapping[str, Any], sorter: FieldSorter) -> list[str]:
    return [name for name, value in extra_body.items() if name in body and sorter.plain(body[name]) == value]


def _output_shape(path: str, body: Fields) -> Fields:
    """Return the item data that tells `batch_output` of anything unusual in the shape that the line asked for."""
    if path == _RESPONSES:
        return {AS_RESPONSE: True}
    if body.get("functions") and not body.get("tools"):
        return {AS_FUNCTION_CALL: True}

    encoding = body.get("encoding_format", "float")
    if encoding == "base64":
        return {AS_BASE64: True}
    if encoding != "float":
        raise ValueError('"encoding_format" must be float or base64')
    return {}


def _prompt_texts(body: Fields, field: str, sorter: FieldSorter) -> list[str]:
    """Return the one or more texts that a line for completions or embeddings holds."""
    texts = sorter.plain(_as_list(body[field]))
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f'"{field}" must be text or a list of texts, and not token ids')
    return list(texts)


def _setting_cells(body: Fields, path: str, sorter: FieldSorter) -> Fields:
    """Return the body's settings, under the names that a table's columns have for them."""
    cells = {name: value for name, value in body.items() if name in SETTINGS}
    if "max_completion_tokens" in body:
        cells["max_tokens"] = body["max_completion_tokens"]
    if "stop" in body:
        cells["stop"] = [stop for stop in _as_list(body["stop"]) if stop != ""]  # An empty one stops nothing.
    cells["samples"] = body.get("n")
    cells["top_logprobs"] = _top_logprobs(body, path, sorter)
    cells["json_schema"] = _json_schema(body.get("response_format", {"type": "text"}), sorter)
    return cells | _tools_from_functions(body)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value]


def _top_logprobs(body: Fields, path: str, sorter: FieldSorter) -> Any:
    """Return the cell for the number of likeliest tokens to report, or None if no log-probabilities are wanted."""
    logprobs = body.get("logprobs")
    count = body.get("top_logprobs")
    if path == COMPLETIONS and logprobs is not None and not isinstance(logprobs, bool):
        return logprobs  # On this endpoint, `logprobs` is itself the number.
    if logprobs is True:
        return count or "0"
    if logprobs or (count and sorter.plain(count)):
        raise ValueError('"top_logprobs" needs "logprobs": true')
    return None


def _json_schema(response_format: Any, sorter: FieldSorter) -> Any:
    """Return the schema that a `response_format` asks for, still in OpenAI's wrapper, or None for plain text."""
    if isinstance(response_format, dict):
        response_format = sorter.read(body_fields.RESPONSE_FORMAT, response_format)

    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return ANY_OBJECT
        case {"type": "json_schema", "json_schema": dict(given)}:
            wrapper = sorter.read(body_fields.SCHEMA_WRAPPER, given)
            wrapper.setdefault("schema", {})  # A wrapper with no schema allows any JSON.
            if isinstance(wrapper["schema"], dict):
                return wrapper
    raise ValueError('"response_format" must have the type text, json_object, or json_schema with its schema')


def _tools_from_functions(body: Fields) -> Fields:
    """Translate `functions` and `function_call`, which are the older forms of `tools` and `tool_choice`."""
    cells: Fields = {}
    if body.get("functions"):
        if body.get("tools") or not isinstance(body["functions"], list):
            raise ValueError('"functions" must be a list, and cannot stand beside "tools"')
        cells["tools"] = [{"type": "function", "function": function} for function in body["functions"]]

    if "function_call" in body:
        if "tool_choice" in body:
            raise ValueError('"function_call" cannot stand beside "tool_choice"')
        choice = body["function_call"]
        if isinstance(choice, dict):
            choice = {"type": "function", "function": choice}
        cells["tool_choice"] = choice
    return cells
