"""A line of an OpenAI batch file, as the cells of an ordinary row. What fanshot cannot honour is refused."""

import json
from collections.abc import Mapping
from typing import Any

from ...sampling import SETTINGS
from ...schemas import ANY_OBJECT
from ...tables.cells import json_of
from ...tables.documents import parse_json
from ...tables.records import folded

COLUMNS = ("custom_id", "method", "url", "body")
DEFAULT_SETTINGS = {"temperature": 1.0}
"""OpenAI's defaults, where they differ from ours."""
_URL = "/v1/chat/completions"
_CELLS = {name: name for name in ("messages", *SETTINGS)} | {
    "max_completion_tokens": "max_tokens",  # After `max_tokens`, which it overrides.
    "n": "samples",
}
_NO_EFFECT_ON_ANSWERS = {
    "model", "metadata", "priority", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    "safety_identifier", "service_tier", "store", "stream", "stream_options", "user",
}  # fmt: skip
_DEFAULTS = {
    "frequency_penalty": 0, "logit_bias": {}, "logprobs": False, "modalities": ["text"], "presence_penalty": 0,
    "repetition_penalty": 1, "tool_choice": "none", "tools": [], "top_logprobs": 0,
}  # fmt: skip


def batch_cells(cells: Mapping[str, Any], extra_body: Mapping[str, Any]) -> dict[str, Any]:
    """`extra_body` is what the command sends with every request, and so may stand in a line too."""
    if (
        str(cells.get("url") or _URL).strip().rstrip("/") != _URL
        or str(cells.get("method") or "POST").strip().upper() != "POST"
    ):
        raise ValueError(f"only POST {_URL} can be run, not {cells.get('method') or 'POST'} {cells.get('url')}"[:200])
    body = parse_json(cells["body"]) if isinstance(cells["body"], str) else cells["body"]
    if not isinstance(body, dict) or body.get("messages") is None:
        raise ValueError('"body" must be an object with "messages"')
    given = {folded(name): value for name, value in body.items() if value is not None}
    others = sorted(given.keys() - _CELLS.keys() - _NO_EFFECT_ON_ANSWERS - {"response_format"})
    extra = {name: value for name in others if (value := json.loads(json_of(given[name]))) != _DEFAULTS.get(name)}
    for name, value in extra.items():
        if value != extra_body.get(name):
            raise ValueError(
                f"fanshot has no setting {name[:40]!r}, and will not drop it; remove it, "
                "or for an API give the same value to every request with --extra-body"
            )
    row = {cell: given[name] for name, cell in _CELLS.items() if name in given}
    schema = _schema(given.get("response_format", {"type": "text"}))
    return row | {"json_schema": schema, "model": given.get("model"), "extra_body": extra}


def _schema(form: Any) -> Any:
    match form:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return ANY_OBJECT
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise ValueError('"response_format" must have the type text, json_object, or json_schema with its schema')
