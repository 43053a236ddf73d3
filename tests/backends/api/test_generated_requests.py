"""Generated tool sets, schemas and conversations on every host's stand-in, which checks bodies by its SDK's types."""

import json
import re
from functools import cache

import jsonschema_rs
import pytest
from generated import PIXEL, example_of, marks_in, requests
from hosted import (
    AZURE,
    BEDROCK,
    DEEPSEEK,
    GEMINI,
    GROK,
    GROQ,
    HAIKU,
    LUNA,
    MISTRAL,
    PLAIN,
    PRO,
    ROUTED_HAIKU,
    TOGETHER,
    VERTEX,
    VERTEX_HAIKU,
    bodies,
    run,
)
from hypothesis import Phase, given, settings
from standin import calling

from fanshot.engine import Item, Request

ROWS = 40
LIVE = [
    LUNA, PRO, PLAIN, AZURE, HAIKU, GEMINI, DEEPSEEK, ROUTED_HAIKU, BEDROCK, VERTEX, VERTEX_HAIKU, MISTRAL, GROQ,
    TOGETHER, GROK,
]  # fmt: skip
WAYS = [*((name, "live") for name in LIVE), *((name, "batch") for name in (LUNA, HAIKU, GEMINI))]
REFUSALS = {
    "takes no name": lambda row: any("name" in message for message in row["messages"]),
    "takes no parallel_tool_calls": lambda row: row.get("parallel_tool_calls") is False,
    "takes no such tool_choice": lambda row: row.get("tool_choice") == "none",
    "it is recursive": lambda row: "Node" in json.dumps(row),
    "cannot hold their replies to a JSON Schema": lambda row: "json_schema" in row,
}
"""Each reason for which a host may refuse a generated row, and what the row must then have."""


@cache
def generated_rows():
    """Each has a mark of its own in its first message, by which its body and its answer are found."""
    rows = []

    @settings(max_examples=ROWS, phases=[Phase.generate])
    @given(requests())
    def collect(row):
        opening = {"role": "system", "content": f"row{len(rows)}x"}
        rows.append(row | {"messages": [opening, *row["messages"]]})

    collect()
    return rows


def number_in(value):
    return int(re.search(r"row(\d+)x", str(value))[1])


def right_answer(row):
    if "json_schema" in row:
        return json.dumps(example_of(row["json_schema"]))
    choice = row.get("tool_choice")
    if "tools" not in row or choice == "none":
        return "Calm."
    functions = {tool["function"]["name"]: tool["function"] for tool in row["tools"]}
    name = choice["function"]["name"] if isinstance(choice, dict) else min(functions)
    return calling(name, example_of(functions[name].get("parameters", {"type": "object"})))


def is_answered_wrongly(number, row):
    return number % 4 == 3 and ("json_schema" in row or "tools" in row)


def answer(turns):
    number = number_in(turns)
    row = generated_rows()[number]
    if not is_answered_wrongly(number, row):
        return right_answer(row)
    return "[]" if "json_schema" in row else calling("never_offered", {})


def assert_arrived(row, body, dropped):
    sent = json.dumps(body, ensure_ascii=False)
    assert marks_in(row) <= marks_in(body)
    assert sent.count(PIXEL.partition(",")[2]) == json.dumps(row).count(PIXEL)
    if '"detail": "low"' in json.dumps(row):
        assert '"detail": "low"' in sent or "detail" in dropped
    if row.get("parallel_tool_calls") is False and row.get("tool_choice") != "none":
        assert '"parallel_tool_calls": false' in sent or '"disable_parallel_tool_use": true' in sent
    if row.get("tool_choice") == "required":
        assert re.search(r'"tool_choice": "required"|"any"|"ANY"', sent)
    functions = [tool["function"] for tool in row.get("tools", ())]
    strict_tools = sum(bool(function.get("strict")) for function in functions)
    if strict_tools:
        assert sent.count('"strict": true') == strict_tools or re.search('"mode": "(VALIDATED|ANY|NONE)"', sent)
    for function in functions:
        assert f'"name": "{function["name"]}"' in sent
    for schema in [row.get("json_schema", {}), *(function.get("parameters", {}) for function in functions)]:
        assert all(name in sent for name in schema.get("properties", ()))


def assert_fits(row, result):
    if "json_schema" in row:
        assert jsonschema_rs.is_valid(row["json_schema"], json.loads(result["text"]))
    offered = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in row.get("tools", ())}
    calls = json.loads(result["tool_calls"] or "[]")
    assert bool(calls) == (bool(offered) and row.get("tool_choice") != "none")
    for call in calls:
        assert jsonschema_rs.is_valid(offered[call["function"]["name"]], json.loads(call["function"]["arguments"]))


@pytest.mark.quick_cases(name=[LUNA, HAIKU, GEMINI])
@pytest.mark.parametrize(("name", "route"), WAYS)
async def test_each_request_arrives_whole_or_its_row_says_what_could_not_be_sent(server, tmp_path, name, route):
    rows = generated_rows()
    if name == TOGETHER:  # For a named function, its SDK's type asks for the fields of a whole call.
        rows = [row for row in rows if not isinstance(row.get("tool_choice"), dict)]
    server.rules.answer = answer
    items = [Item(str(number_in(row)), Request(**row, max_tokens=900)) for row in rows]
    results = await run(tmp_path, name, items, route=route)

    assert server.violations == []
    body_of = {number_in(body): body for body in bodies(server)}
    assert len(body_of) > len(rows) / 3
    for row, result in zip(rows, results, strict=True):
        number = number_in(row)
        if result["status"] == "error":
            [has_the_field] = [check for words, check in REFUSALS.items() if words in result["error"]]
            assert has_the_field(row)
            assert number not in body_of
            continue
        assert_arrived(row, body_of[number], result["dropped_settings"] or "")
        assert result["status"] == ("unusable" if is_answered_wrongly(number, row) else "ok")
        if result["status"] == "ok":
            assert_fits(row, result)
