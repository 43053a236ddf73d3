"""Every reply is checked against its request, whichever backend and route it came by."""

import json

import jsonschema
import pytest
from commands import invoke
from generated import call_of, example_of, schemas, tool_choices, tool_sets
from hosted import HAIKU, MINI, PLAIN, completion, run
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripted import Scripted, items_of, rows_in
from standin import Canned

from fanshot.engine import Reply, Request, run_prompts


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters or closed(), **more}}


def call(name, arguments="{}"):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}


def named(name):
    return {"type": "function", "function": {"name": name}}


TIDE = tool("tide", closed(port={"type": "string"}, unit={"enum": ["metres", "feet"]}), strict=True)
NOTE = tool("note", {"type": "object", "properties": {"note": {"type": "string"}}})
OBAN = '{"port": "Oban", "unit": "feet"}'


class Canning(Scripted):
    """Answers each prompt with the reply that it was given for it."""

    def __init__(self, replies):
        super().__init__()
        self.replies = replies

    def vet_schema(self, schema):
        pass

    def vet(self, request):
        pass

    async def complete(self, call):
        return self.replies[call.request.messages[-1].text]


def row_of(folder, reply, **asked):
    [row] = run_prompts(Canning({"Hi": reply}), [Request("Hi", **asked)], out=folder, progress=False).to_pylist()
    return row


def calling(*calls, finish="tool_calls"):
    return Reply("", finish, tool_calls=json.dumps(calls))


@pytest.mark.parametrize(
    ("calls", "asked", "cause"),
    [
        ([call("note", '{"note": "The tide')], {}, "'note' with an argument list that is not valid JSON"),
        ([], {"tool_choice": "required"}, "calls no tool"),
        ([], {"tool_choice": named("tide")}, "calls no tool"),
        ([call("moon")], {"tool_choice": "required"}, "'moon', which was not offered"),
        ([call("moon")], {"tools": None}, "'moon', which was not offered"),
        ([call("tide", '{"port": "Oban"}')], {"tool_choice": "required"}, '"unit" is a required property'),
        ([call("note", '{"note": 7}')], {}, "at /note: 7 is not of type"),
        ([call("note", "[]")], {}, "is not of type"),
        ([call("note")], {"tool_choice": named("tide")}, "'note', which tool_choice does not allow"),
        ([call("note")], {"tool_choice": "none"}, "'note', which tool_choice does not allow"),
        ([call("note"), call("tide", OBAN)], {"parallel_tool_calls": False}, "makes 2 tool calls"),
        (["x"], {}, "cannot be read"),
        ([{"id": "call_1"}], {}, "names no tool"),
    ],
)
async def test_a_tool_call_that_does_not_fit_its_request_is_unusable(server, tmp_path, calls, asked, cause):
    server.inject("complete", completion(None, "tool_calls", tool_calls=calls) if calls else completion("High."))
    [row] = await run(tmp_path, PLAIN, items_of(["Hi"], **{"tools": [TIDE, NOTE], **asked}))
    assert row["status"] == "unusable"
    assert cause in row["error"]


async def test_a_batch_reply_is_checked_like_a_live_one(server, tmp_path):
    def with_a_broken_call(lines):
        result = json.loads(lines[0])
        choice = result["response"]["body"]["choices"][0]
        choice["message"]["tool_calls"] = [call("tide", '{"port": 7, "unit": "feet"}')]
        return [json.dumps(result).encode()]

    server.rules.edit_lines = with_a_broken_call
    [row] = await run(tmp_path, MINI, items_of(["Hi"], tools=[TIDE]), route="batch")
    assert (row["status"], row["route"]) == ("unusable", "batch")
    assert "at /port" in row["error"]


def test_a_call_that_cannot_be_read_costs_one_line_of_the_output_file(server, tmp_path):
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": [NOTE]}
    lines = [json.dumps({"custom_id": name, "body": body}) for name in ("first", "second")]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    server.inject("complete", completion(None, "tool_calls", tool_calls=["x"]))
    invoke("run", tmp_path / "in.jsonl", "--model", PLAIN, "--out", tmp_path / "run", "-o", tmp_path / "out.jsonl")
    assert sorted(row["status"] for row in rows_in(tmp_path / "run")) == ["ok", "unusable"]
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [(OBAN, OBAN), (json.loads(OBAN), OBAN), (OBAN.replace("feet", "Feet"), OBAN)],
    ids=["text", "object", "miscased"],
)
def test_arguments_that_fit_are_kept_as_json_text(tmp_path, arguments, kept):
    row = row_of(tmp_path, calling(call("tide", arguments)), tools=[TIDE])
    assert (row["status"], json.loads(row["tool_calls"])) == ("ok", [call("tide", kept)])


def test_a_call_with_no_id_or_type_gets_them(tmp_path):
    row = row_of(tmp_path, calling({"function": {"name": "note", "arguments": "{}"}}), tools=[NOTE])
    [kept] = json.loads(row["tool_calls"])
    assert (kept["type"], len(kept["id"])) == ("function", 9)


def test_a_tool_whose_parameters_are_no_json_schema_can_still_be_called(tmp_path):
    row = row_of(tmp_path, calling(call("old", "")), tools=[tool("old", {"type": "dict"})])
    assert (row["status"], json.loads(row["tool_calls"])) == ("ok", [call("old")])


@pytest.mark.parametrize(("name", "status"), [("note", "ok"), ("moon", "unusable")])
async def test_tools_in_the_extra_body_count_as_offered(server, tmp_path, name, status):
    server.inject("complete", completion(None, "tool_calls", tool_calls=[call(name)]))
    [row] = await run(tmp_path, PLAIN, items_of(["Hi"]), extra_body={"tools": [NOTE]})
    assert row["status"] == status


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('<tool_call>{"name": "note"', "unusable"),
        ("<function_calls>note()", "unusable"),
        ("A call begins with `<tool_call>`.", "ok"),
        ("High.", "ok"),
    ],
)
def test_markup_that_the_server_left_in_the_text_is_unusable(tmp_path, text, status):
    assert row_of(tmp_path, Reply(text, "stop"), tools=[NOTE])["status"] == status


WRITTEN_CALL = '{"name": "note", "parameters": {}}'


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (WRITTEN_CALL, "unusable"),
        ('[{"type": "function", "name": "note", "arguments": {}}]', "unusable"),
        ('```json\n{\n  "name": "note",\n  "arguments": {}\n}\n```', "unusable"),
        ('[note(text="High")]', "unusable"),
        ('```tool_code\nprint(note(text="High"))\n```', "unusable"),
        ('{"name": "Oban", "parameters": {}}', "ok"),
        ('{"name": "note", "pitch": "A"}', "ok"),
        ("[note (1)] The tide is high.", "ok"),
        (f"You could send {WRITTEN_CALL}.", "ok"),
    ],
)
def test_a_reply_that_is_a_call_written_as_text_is_unusable(tmp_path, text, status):
    row = row_of(tmp_path, Reply(text, "stop"), tools=[NOTE])
    assert (row["status"], row["text"]) == (status, text)


@pytest.mark.parametrize("setting", [{"tool_choice": "none"}, {"json_schema": {"type": "object"}}])
def test_a_written_call_may_be_the_answer_that_was_asked_for(tmp_path, setting):
    assert row_of(tmp_path, Reply(WRITTEN_CALL, "stop"), tools=[NOTE], **setting)["status"] == "ok"


def test_a_providers_own_tool_does_not_excuse_the_text_from_its_schema(tmp_path):
    reply = Reply("Sunny.", "stop", tool_calls='[{"type": "web_search_call"}]')
    assert row_of(tmp_path, reply, json_schema=closed(sky={"type": "string"}))["status"] == "unusable"


async def test_an_enum_value_in_another_case_is_the_value(server, tmp_path):
    schema = closed(team={"enum": ["billing", "login"]}, title={"type": "string"}, fee={"type": "number"})
    content = [{"type": "text", "text": '{"team": "Billing", "title": "Billing", "fee": 1.10}'}]
    usage = {"input_tokens": 9, "output_tokens": 5}
    server.inject("complete", Canned(200, {"content": content, "stop_reason": "end_turn", "usage": usage}))
    [row] = await run(tmp_path, HAIKU, items_of(["Hi"], json_schema=schema), route="live")
    assert (row["status"], row["text"]) == ("ok", '{"team": "billing", "title": "Billing", "fee": 1.10}')
    assert row["parsed"]["team"] == "billing"


def test_a_miscased_value_that_could_be_either_of_two_is_unusable(tmp_path):
    row = row_of(tmp_path, Reply('{"unit": "mB"}', "stop"), json_schema=closed(unit={"enum": ["Mb", "MB"]}))
    assert row["status"] == "unusable"


def test_free_text_keeps_its_case_although_another_alternative_has_it_as_an_enum(tmp_path):
    fixed = closed(kind={"const": "fixed"}, value={"enum": ["low"]})
    free = closed(kind={"const": "free"}, value={"type": "string"})
    row = row_of(tmp_path, Reply('{"kind": "Free", "value": "Low"}', "stop"), json_schema={"anyOf": [fixed, free]})
    assert (row["status"], row["text"]) == ("ok", '{"kind": "free", "value": "Low"}')


@pytest.mark.parametrize(
    ("form", "text", "status"),
    [
        ("date", "2020-01-31", "ok"),
        ("date", "next Tuesday", "unusable"),
        ("date-time", "2020-01-31T10:30:00", "ok"),
        ("date-time", "soon", "unusable"),
        ("duration", "PT1.5S", "ok"),
        ("duration", "a while", "unusable"),
        ("of-our-own", "anything", "ok"),
    ],
)
def test_a_format_is_part_of_the_schema(tmp_path, form, text, status):
    schema = closed(when={"type": "string", "format": form})
    assert row_of(tmp_path, Reply(json.dumps({"when": text}), "stop"), json_schema=schema)["status"] == status


@pytest.mark.parametrize(("leaf", "status"), [(1, "ok"), ("x", "unusable")])
def test_a_deep_reply_under_many_recursive_alternatives_is_judged_at_once(tmp_path, leaf, status):
    node = {"anyOf": [{"type": "integer"}, *({"$ref": f"#/$defs/kind{number}"} for number in range(8))]}
    kinds = {f"kind{number}": closed(left=node, op={"const": number}) for number in range(8)}
    tree = leaf
    for _ in range(20):
        tree = {"left": tree, "op": 7}
    tools = [tool("solve", closed(tree=node) | {"$defs": kinds})]
    assert row_of(tmp_path, calling(call("solve", json.dumps({"tree": tree}))), tools=tools)["status"] == status


@pytest.mark.parametrize(
    ("reply", "asked", "cause"),
    [
        (Reply("[0.5, 0.5, 0.5]", "stop"), {"endpoint": "embeddings", "dimensions": 2}, "has 3 dimensions"),
        (Reply("[0.5, NaN]", "stop"), {"endpoint": "embeddings"}, "not a vector"),
        (Reply("[1e300, 1]", "stop"), {"endpoint": "embeddings"}, "not a vector"),
        (calling(call("note"), finish="length"), {"tools": [NOTE], "max_tokens": 20}, "cut off at --max-tokens"),
        (Reply("[0, 0.0]", "stop", route="live"), {"endpoint": "embeddings"}, "all zeros"),
        (Reply("[[0.5]]", "stop"), {"endpoint": "embeddings"}, "not a vector"),
        (Reply("a", "stop", logprobs=(-1.0,)), {"choices": ["a", "b"]}, "scores 1 choices, not 2"),
        (Reply("High.", "stop"), {"top_logprobs": 0}, "no log-probabilities"),
        (Reply("word " * 90, "stop", output_tokens=90), {"max_tokens": 20}, "ignored max_tokens"),
        (Reply("One moment.", "tool_calls"), {"tools": [NOTE]}, "but it has none"),
    ],
)
def test_a_reply_of_the_wrong_number_or_size_is_unusable(tmp_path, reply, asked, cause):
    row = row_of(tmp_path, reply, **asked)
    assert row["status"] == "unusable"
    assert cause in row["error"]


SPOILERS = st.sampled_from([None, 7, "unknown", [], {}, {"port": 1.5}, {"level": None}])


def fits(value, schema):
    return jsonschema.Draft202012Validator(schema).is_valid(value)


@st.composite
def exchanges(draw):
    """A request's settings, a reply, and whether it is an answer by another validator than ours."""
    if draw(st.booleans()):
        schema = draw(schemas())
        value = example_of(schema)
        if draw(st.booleans()):
            value[draw(st.sampled_from(sorted(value)))] = draw(SPOILERS)
        return {"json_schema": schema}, Reply(json.dumps(value), "stop"), fits(value, schema)

    tools = draw(tool_sets())
    choice = draw(tool_choices(tools))
    called = draw(st.sampled_from([*tools, tool("moon"), None]))
    asked = {"tools": tools, "tool_choice": choice}
    if called is None:
        return asked, Reply("High.", "stop"), choice in (None, "auto", "none")
    name = called["function"]["name"]
    arguments = json.loads(call_of(draw(st.sampled_from(tools)), "call_1")["function"]["arguments"])
    is_allowed = called in tools and choice in (None, "auto", "required", named(name))
    is_answer = is_allowed and fits(arguments, called["function"].get("parameters", {}))
    return asked, calling(call(name, json.dumps(arguments))), is_answer


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.lists(exchanges(), min_size=8, max_size=8))
def test_a_row_is_ok_exactly_when_its_reply_fits_its_request(tmp_path_factory, drawn):
    replies = {str(number): reply for number, (_, reply, _) in enumerate(drawn)}
    requests = [Request(str(number), **asked) for number, (asked, _, _) in enumerate(drawn)]
    table = run_prompts(Canning(replies), requests, out=tmp_path_factory.mktemp("run"), progress=False)
    assert table["status"].to_pylist() == ["ok" if is_answer else "unusable" for _, _, is_answer in drawn]


async def test_one_reply_with_no_scores_costs_one_row(server, tmp_path):
    server.inject("complete", completion("0"))
    rows = await run(tmp_path, PLAIN, items_of(["One", "Two", "Three"], choices=["0", "1"]), concurrency=1)
    assert [row["status"] for row in rows] == ["unusable", "ok", "ok"]


@pytest.mark.parametrize(
    ("text", "kept"), [('```json\n{"a": 1}\n```\n', '{"a": 1}'), ('Here:\n```json\n{"a": 1}\n```', None)]
)
def test_json_that_is_all_inside_one_fence_is_taken_out_of_it(tmp_path, text, kept):
    row = row_of(tmp_path, Reply(text, "stop"), json_schema={"type": "object"})
    assert (row["status"], row["text"]) == (("ok", kept) if kept else ("unusable", text))


@pytest.mark.parametrize(
    ("odd", "status"),
    [
        ({"prompt_tokens": 2**70}, "error"),
        ({"cost_usd": float("nan")}, "error"),
        ({"tool_calls": [1]}, "error"),
        ({"reasoning": "\ud83d"}, "ok"),
    ],
    ids=ascii,
)
def test_a_value_that_cannot_be_stored_costs_at_most_its_row(tmp_path, odd, status):
    backend = Canning({"odd": Reply("x", "stop", **odd), "plain": Reply("x", "stop")})
    table = run_prompts(backend, ["odd", "plain"], out=tmp_path, progress=False)
    assert table["status"].to_pylist() == [status, "ok"]
