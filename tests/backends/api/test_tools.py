"""Tools, and the calls and results of a conversation, reach each host whole and tied as they were written."""

import json

import pytest
from hosted import AZURE, BEDROCK, GEMINI, HAIKU, LUNA, MINI, MISTRAL, PRO, VERTEX, VERTEX_HAIKU, bodies, hosted, run
from standin import Canned, calling

from fanshot.backends.migrations import history_of
from fanshot.engine import Item, Reply, Request

PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"type": "function", "function": {"name": "tide", "parameters": PORT}}
STRICT_TIDE = {"type": "function", "function": TIDE["function"] | {"strict": True}}
WIND = {"type": "function", "function": {"name": "wind", "parameters": PORT}}
GRAMMAR = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[a-z]+"}}
SHELL = {"type": "custom", "custom": {"name": "shell", "format": GRAMMAR}}
OLD_GEMINI = "gemini:gemini-2.5-flash-lite"


def calls(*given):
    """An assistant's turn, from each call's id, function and port."""
    made = [
        {"id": id_, "function": {"name": name, "arguments": json.dumps({"port": port})}} for id_, name, port in given
    ]
    return {"role": "assistant", "tool_calls": made}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


QUESTION = {"role": "user", "content": "Tides?"}
SWAPPED = [QUESTION, calls(("a", "tide", "Oban"), ("b", "tide", "Wick")), result("b", "low"), result("a", "high")]
IN_ORDER = [*SWAPPED[:2], SWAPPED[3], SWAPPED[2]]


def with_one_id(call_id):
    first = [calls((call_id, "tide", "Oban")), result(call_id, "high")]
    return [QUESTION, *first, calls((call_id, "wind", "Wick")), result(call_id, "calm")]


async def ask(folder, name, messages="Tides?", route="live", options=None, **settings):
    request = Request(messages, **{"tools": [TIDE, WIND], "max_tokens": 300, **settings})
    [row] = await run(folder, name, [Item("only", request)], route=route, **options or {})
    return row


@pytest.mark.parametrize("name", [HAIKU, VERTEX_HAIKU, BEDROCK, GEMINI, VERTEX])
async def test_a_strict_tool_is_sent_as_strict(server, tmp_path, name):
    server.rules.answer = lambda turns: calling("tide", {"port": "Oban"})
    assert (await ask(tmp_path, name, tools=[STRICT_TIDE]))["status"] == "ok"
    assert ('"mode": "VALIDATED"' if "gemini" in name else '"strict": true') in json.dumps(bodies(server))


@pytest.mark.parametrize("name", [GEMINI, OLD_GEMINI, VERTEX])
async def test_gemini_reads_each_result_after_its_own_call(server, tmp_path, name):
    server.rules.answer = lambda turns: turns[-1][1]
    row = await ask(tmp_path, name, SWAPPED)
    assert row["text"].strip() == 'tide({"port": "Oban"}) gave high. tide({"port": "Wick"}) gave low.'
    assert ('"id": "a"' in json.dumps(bodies(server))) == (name != OLD_GEMINI)


async def test_gemini_gets_the_right_name_with_a_result_whose_id_recurs(server, tmp_path):
    await ask(tmp_path, GEMINI, with_one_id("call_0"))
    parts = [part for turn in bodies(server)[0]["contents"] for part in turn["parts"]]
    assert [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] == ["tide", "wind"]


@pytest.mark.parametrize("name", [HAIKU, MISTRAL, LUNA])
async def test_ids_from_another_host_are_replaced_by_ones_that_this_host_takes(server, tmp_path, name):
    row = await ask(tmp_path, name, with_one_id("functions.tide:0" * 3))
    assert (row["status"], server.violations) == ("ok", [])


@pytest.mark.parametrize(("name", "route"), [(LUNA, "live"), (LUNA, "batch"), (AZURE, "live"), ("azure:prod", "live")])
async def test_tools_with_reasoning_go_to_the_endpoint_that_takes_them(server, tmp_path, name, route):
    server.rules.answer = lambda turns: calling("tide", {"port": "Oban"})
    asked = {
        "reasons": Request(SWAPPED, tools=[TIDE], reasoning_effort="high"),
        "does not": Request("Tides?", tools=[TIDE], temperature=0.5, seed=3),
    }
    rows = await run(tmp_path, name, [Item(*each) for each in asked.items()], route=route)
    assert ([row["status"] for row in rows], server.violations) == (["ok", "ok"], [])
    assert [body["reasoning"] for body in bodies(server) if "input" in body] == [{"effort": "high"}]
    assert {body["seed"] for body in bodies(server) if "seed" in body} == {3}


@pytest.mark.parametrize("options", [{"thinking": True}, {"extra_body": {"reasoning_effort": "high"}}])
async def test_so_do_tools_where_the_whole_run_reasons(server, tmp_path, options):
    row = await ask(tmp_path, LUNA, options=options)
    assert (row["status"], row["reasoning_tokens"], server.violations) == ("ok", 30, [])


@pytest.mark.parametrize("name", [MINI, PRO])
async def test_openai_gets_custom_tools_and_a_choice_of_allowed_ones(server, tmp_path, name):
    allowed = {"mode": "auto", "tools": [{"type": "custom", "custom": {"name": "shell"}}]}
    call = {"id": "c", "type": "custom", "custom": {"name": "shell", "input": "ls"}}
    messages = [QUESTION, {"role": "assistant", "tool_calls": [call]}, result("c", "tides.csv")]
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    row = await ask(tmp_path, name, messages, tools=[TIDE, SHELL], tool_choice=choice)
    [body] = bodies(server)
    assert (row["status"], server.violations, len(body["tools"])) == ("ok", [], 2)
    assert body["tool_choice"]["type"] == "allowed_tools"
    assert name == MINI or body["input"][-1]["type"] == "custom_tool_call_output"


async def test_another_host_is_offered_only_the_allowed_tools(server, tmp_path):
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "wind"}}]}
    await ask(tmp_path, HAIKU, tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    assert [tool["name"] for tool in bodies(server)[0]["tools"]] == ["wind"]


@pytest.mark.parametrize("name", [HAIKU, GEMINI, BEDROCK])
@pytest.mark.parametrize(
    ("tool", "named"), [(SHELL, "shell"), (TIDE | {"function": TIDE["function"] | {"return": {}}}, "return")]
)
async def test_what_a_host_has_no_place_for_in_a_tool_is_named(server, tmp_path, name, tool, named):
    row = await ask(tmp_path, name, tools=[tool])
    assert (row["status"], f"'{named}'" in row["error"], server.calls) == ("error", True, [])


async def test_parallel_calls_need_no_field_where_they_are_the_default(server, tmp_path):
    row = await ask(tmp_path, GEMINI, parallel_tool_calls=True)
    assert (row["status"], row["dropped_settings"]) == ("ok", None)


def chat_reply(tool_calls):
    return {"choices": [{"message": {"content": "Here.", "tool_calls": tool_calls}, "finish_reason": "stop"}]}


def claude_reply(arguments):
    use = {"type": "tool_use", "id": "a", "name": "free", "input": arguments}
    return {"content": [use], "stop_reason": "tool_use"}


def responses_reply(arguments):
    call = {"type": "function_call", "call_id": "a", "name": "tide", "arguments": arguments}
    return {"object": "response", "status": "completed", "output": [call]}


@pytest.mark.parametrize(
    ("name", "document", "status"),
    [
        (MINI, chat_reply(["x"]), "unusable"),
        (MINI, chat_reply("x"), "unusable"),
        (MINI, chat_reply([{"function": {"name": "tide", "arguments": {"port": "Oban"}}}]), "ok"),
        (HAIKU, claude_reply([]), "unusable"),
        (PRO, responses_reply({"port": "Oban"}), "ok"),
    ],
)
async def test_an_odd_call_in_a_reply_is_kept_and_judged(server, tmp_path, name, document, status):
    server.inject("complete", Canned(200, document))
    row = await ask(tmp_path, name, tools=[TIDE, {"type": "function", "function": {"name": "free"}}])
    assert row["status"] == status
    assert status != "ok" or "Oban" in row["tool_calls"]


def called(arguments):
    call = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": json.dumps(arguments)}}
    return Reply("", "tool_calls", tool_calls=json.dumps([call]))


@pytest.mark.parametrize(
    ("name", "asked", "reply", "is_asked_again"),
    [
        (GEMINI, {"json_schema": {"type": "object"}}, Reply("{ }", "stop"), True),
        (GEMINI, {"json_schema": {"type": "object"}}, Reply('{"a": 1}', "stop"), False),
        (GEMINI, {"messages": SWAPPED}, Reply("High.", "stop"), True),
        (GEMINI, {"messages": with_one_id("a")}, Reply("High.", "stop"), True),
        (GEMINI, {"messages": IN_ORDER}, Reply("High.", "stop"), False),
        (HAIKU, {"messages": SWAPPED}, Reply("High.", "stop"), False),
        (HAIKU, {"tools": [STRICT_TIDE]}, called({"port": 7}), True),
        (HAIKU, {"tools": [STRICT_TIDE]}, called({"port": "Oban"}), False),
        (HAIKU, {"tools": [TIDE]}, called({"port": 7}), False),
    ],
)
def test_a_stored_reply_is_asked_again_only_if_its_request_was_altered(name, asked, reply, is_asked_again):
    request = Request(**{"messages": "Tides?", **asked})
    assert history_of(hosted(name)).wrong_in_format_2(request, reply) == is_asked_again
