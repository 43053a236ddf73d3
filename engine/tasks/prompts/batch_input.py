"""A line of an OpenAI batch file, as the cells of ordinary rows. `fields.py` says what becomes of each field."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ... import fields
from ...fields import Fields, FieldSorter, RefusedFieldError
from ...request import COMPLETIONS, EMBEDDINGS
from ...sampling import COMMON_SETTINGS, SETTINGS
from ...schemas import ANY_OBJECT
from ...tables.batch_output import AS_BASE64, AS_FUNCTION_CALL, AS_RESPONSE
from ...tables.cells import json_of
from ...tables.documents import parse_json
from ...tables.records import folded
from .responses_input import as_chat

COLUMNS = ("custom_id", "method", "url", "body")
_CHAT = "chat/completions"
_RESPONSES = "responses"


class _Endpoint(NamedTuple):
    entry: fields.Entry
    prompt_field: str
    defaults: Fields
    """OpenAI's, where they differ from ours."""


_ENDPOINTS = {
    _CHAT: _Endpoint(fields.CHAT_BODY, "messages", {"temperature": 1.0}),
    COMPLETIONS: _Endpoint(
        fields.COMPLETIONS_BODY, "prompt", {"endpoint": COMPLETIONS, "temperature": 1.0, "max_tokens": 16}
    ),
    EMBEDDINGS: _Endpoint(fields.EMBEDDINGS_BODY, "input", {"endpoint": EMBEDDINGS}),
    _RESPONSES: _Endpoint(fields.RESPONSES_BODY, "input", {"temperature": 1.0}),
}


class Line(NamedTuple):
    rows: list[Fields]
    """The cells for each of its prompts."""
    defaults: Fields
    """Keywords of its requests, which the command's settings and the cells replace."""
    data: Fields
    """For its items, so that the output has the shape that it asked for."""
    model: str
    extra_fields: list[str]


def read_line(cells: Mapping[str, Any], extra_body: Mapping[str, Any]) -> Line:
    """`extra_body` is what the command sends with every request, and so may stand in a line too."""
    kind = _kind(cells)
    endpoint = _ENDPOINTS[kind]
    sorter = FieldSorter(json_of)
    body = _body(cells["body"], endpoint, extra_body, sorter)
    data = _shape_of_output(kind, body)
    if kind == _RESPONSES:
        body = as_chat(body, sorter)
    model = str(body.pop("model", None))
    extra_fields = _take_extra_fields(body, extra_body, sorter)

    if kind in (_CHAT, _RESPONSES):
        conversations = [body.pop("messages")]
    else:
        texts = _texts(body.pop(endpoint.prompt_field), endpoint.prompt_field, sorter)
        conversations = [[{"role": "user", "content": text}] for text in texts]
    settings = _settings(body, kind, sorter)
    rows = [settings | {"messages": messages} for messages in conversations]
    defaults = endpoint.defaults | {"host_fields": sorter.host_fields, "unsent": sorter.unsent}
    return Line(rows, defaults, data, model, extra_fields)


def _kind(cells: Mapping[str, Any]) -> str:
    """Azure's and Mistral's files leave out the /v1, or the whole address."""
    method = str(cells.get("method") or "POST").strip()
    url = str(cells.get("url") or _CHAT).strip()
    kind = url.strip("/").removeprefix("v1/")
    if kind not in _ENDPOINTS or method.upper() != "POST":
        known = ", ".join(f"/v1/{name}" for name in _ENDPOINTS)
        raise ValueError(f"only POST to {known} can be run, not {f'{method} {url}'[:100]}")
    return kind


def _body(cell: Any, endpoint: _Endpoint, extra_body: Mapping[str, Any], sorter: FieldSorter) -> Fields:
    """The fields that are sent or translated, and those that `extra_body` sends."""
    given = parse_json(cell) if isinstance(cell, str) else cell
    if not isinstance(given, dict):
        raise ValueError(f'"body" must be an object with "{endpoint.prompt_field}"')
    given = {folded(name): value for name, value in given.items()}
    try:
        body = sorter.read(endpoint.entry, given, also=_sent_anyway(given, extra_body, sorter))
    except RefusedFieldError as error:
        raise ValueError(f"{error}, or for an API give the same value to every request with --extra-body") from None
    if endpoint.prompt_field not in body:
        raise ValueError(f'"body" must be an object with "{endpoint.prompt_field}"')
    return body


def _sent_anyway(body: Fields, extra_body: Mapping[str, Any], sorter: FieldSorter) -> list[str]:
    """The fields to which `extra_body` gives the same value."""
    return [name for name, value in extra_body.items() if name in body and sorter.plain(body[name]) == value]


def _take_extra_fields(body: Fields, extra_body: Mapping[str, Any], sorter: FieldSorter) -> list[str]:
    """Remove the fields that are left to `extra_body`, and return their names."""
    names = [name for name in _sent_anyway(body, extra_body, sorter) if name not in COMMON_SETTINGS]
    for name in names:
        del body[name]
    return names


def _shape_of_output(kind: str, body: Fields) -> Fields:
    if kind == _RESPONSES:
        return {AS_RESPONSE: True}
    if body.get("functions") and not body.get("tools"):
        return {AS_FUNCTION_CALL: True}
    encoding = body.get("encoding_format", "float")
    if encoding not in ("float", "base64"):
        raise ValueError('"encoding_format" must be float or base64')
    return {AS_BASE64: True} if encoding == "base64" else {}


def _settings(body: Fields, kind: str, sorter: FieldSorter) -> Fields:
    """The body's settings, under the names of a table's columns."""
    cells = {name: value for name, value in body.items() if name in SETTINGS}
    if "max_completion_tokens" in body:
        cells["max_tokens"] = body["max_completion_tokens"]
    if "stop" in body:
        cells["stop"] = _stops(body["stop"])
    cells["samples"] = body.get("n")
    cells["top_logprobs"] = _top_logprobs(body, kind, sorter)
    cells["json_schema"] = _schema(body.get("response_format", {"type": "text"}), sorter)
    return cells | _from_functions(body)


def _stops(given: Any) -> list[Any]:
    """An empty stop string stops nothing."""
    stops = given if isinstance(given, list) else [given]
    return [stop for stop in stops if stop != ""]


def _top_logprobs(body: Fields, kind: str, sorter: FieldSorter) -> Any:
    """On the completions endpoint, `logprobs` is itself the number."""
    wanted = body.get("logprobs")
    count = body.get("top_logprobs")
    if kind == COMPLETIONS and wanted is not None and not isinstance(wanted, bool):
        return wanted
    if wanted is True:
        return count or "0"
    if wanted or (count and sorter.plain(count)):
        raise ValueError('"top_logprobs" needs "logprobs": true')
    return None


def _from_functions(body: Fields) -> Fields:
    """`functions` and `function_call` are the older form of tools."""
    cells: Fields = {}
    if body.get("functions"):
        if body.get("tools") or not isinstance(body["functions"], list):
            raise ValueError('"functions" must be a list, and cannot stand beside "tools"')
        cells["tools"] = [{"type": "function", "function": function} for function in body["functions"]]
    if "function_call" in body:
        if "tool_choice" in body:
            raise ValueError('"function_call" cannot stand beside "tool_choice"')
        choice = body["function_call"]
        cells["tool_choice"] = {"type": "function", "function": choice} if isinstance(choice, dict) else choice
    return cells


def _texts(value: Any, name: str, sorter: FieldSorter) -> list[str]:
    texts = sorter.plain(value if isinstance(value, list) else [value])
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f'"{name}" must be text or a list of texts, and not token ids')
    return list(texts)


def _schema(form: Any, sorter: FieldSorter) -> Any:
    """The schema in its wrapper. A wrapper that has none allows any JSON."""
    if isinstance(form, dict):
        form = sorter.read(fields.RESPONSE_FORMAT, form)
    match form:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return ANY_OBJECT
        case {"type": "json_schema", "json_schema": dict(given)}:
            wrapper = sorter.read(fields.SCHEMA_WRAPPER, given)
            if isinstance(wrapper.setdefault("schema", {}), dict):
                return wrapper
    raise ValueError('"response_format" must have the type text, json_object, or json_schema with its schema')
