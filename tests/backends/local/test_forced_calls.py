"""Schemas that hold a local model's reply: each tool's own, and the limits on any."""

import json

import jsonschema
import pytest
from forcing import TOOL_PAIRS, forced_requests, require_own_schemas

from fanshot.backends import load
from fanshot.engine import Request, run_prompts


@pytest.mark.parametrize("pair", TOOL_PAIRS)
def test_each_forced_call_fits_its_own_tool(tiny, tmp_path, pair):
    requests = forced_requests(pair, temperature=20)  # A random model is then as likely to call either tool.
    rows = run_prompts(load(f"hf:{tiny()}"), requests, out=tmp_path, progress=False).to_pylist()
    require_own_schemas(pair, rows)


def chain_of_references(length):
    links = {f"d{n}": {"type": "object", "properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}} for n in range(length)}
    return {"$defs": links | {f"d{length}": {}}, "$ref": "#/$defs/d0"}


def test_a_schema_past_a_limit_costs_only_its_row(tiny, tmp_path):
    either = {"oneOf": [{"type": "integer", "enum": [1, 2]}, {"type": "number", "minimum": 3, "maximum": 3}]}
    schemas = [
        chain_of_references(1500),
        {"type": "object", "properties": {f"p{n}": {"type": "integer"} for n in range(10_001)}},
        {"$ref": "#"},
        either,
    ]
    requests = [Request("Count.", json_schema=schema, max_tokens=8) for schema in schemas]
    rows = run_prompts(load(f"hf:{tiny()}"), requests, out=tmp_path, progress=False).to_pylist()
    assert [row["status"] for row in rows] == ["error", "error", "unusable", "ok"]
    assert "400 levels" in rows[0]["error"]
    assert "limit is 10,000" in rows[1]["error"]
    jsonschema.validate(json.loads(rows[3]["text"]), either)


def test_only_allowed_tools_are_called(tiny, tmp_path):
    tools = TOOL_PAIRS["$defs"]
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "depth"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    settings = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False, "temperature": 5}
    rows = run_prompts(load(f"hf:{tiny()}"), list("abcdef"), out=tmp_path, progress=False, **settings).to_pylist()
    assert [json.loads(row["tool_calls"])[0]["function"]["name"] for row in rows] == ["depth"] * 6
