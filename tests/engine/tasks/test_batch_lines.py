"""A batch line's values reach the host as they were written, and its reply comes back in the line's own shape."""

import io
import json

import pytest
from batch_files import CALL, CITY, TOOLS, WEATHER, bodies_in, chat, write_batch
from commands import invoke
from hosted import MINI, PLAIN, bodies, completion, hosted
from scripted import Scripted
from standin import Canned

from fanshot.engine import Reply, open_run, run_prompts

LOOSE = {"type": "object", "properties": {"city": {"type": "string"}, "note": {"type": "string"}}, "required": ["city"]}
WRAPPER = {"name": "place", "description": "Where the cat lives.", "schema": LOOSE, "strict": False}
FORMAT = {"type": "json_schema", "json_schema": WRAPPER}
ANSWER = completion('{"city": "Lima"}')


def output_of(folder, backend, lines):
    """The batch output of these lines, as text."""
    run_prompts(backend, write_batch(folder / "in.jsonl", lines), out=folder / "run", progress=False)
    output = io.BytesIO()
    open_run(folder / "run").export(output)
    return output.getvalue()


def answered(folder, lines, model=MINI):
    return bodies_in(output_of(folder, hosted(model, route="live"), lines))


@pytest.mark.parametrize(
    "wrapper",
    [WRAPPER, {"name": "place", "schema": LOOSE}, {"name": "city", "schema": CITY, "strict": True}],
    ids=["not strict", "strict unsaid", "strict"],
)
def test_a_lines_format_is_sent_as_written(server, tmp_path, wrapper):
    server.inject("complete", ANSWER, times=2)
    lines = {
        "chat": chat(response_format={"type": "json_schema", "json_schema": wrapper}),
        "response": ("responses", {"input": "Where?", "text": {"format": {"type": "json_schema", **wrapper}}}),
    }
    found = answered(tmp_path, lines)
    assert [body["response_format"]["json_schema"] for body in bodies(server)] == [wrapper, wrapper]
    assert found["chat"].choices[0].message.content == found["response"].output_text == '{"city": "Lima"}'


@pytest.mark.parametrize("given", [WRAPPER, FORMAT], ids=["wrapper", "response_format"])
def test_a_wrapper_in_the_option_is_sent_as_written_and_a_column_replaces_it_whole(server, tmp_path, given):
    server.inject("complete", ANSWER, times=3)
    other = {"name": "other", "schema": LOOSE}
    rows = [{"prompt": "a"}, {"prompt": "b", "json_schema": other}, {"prompt": "c", "json_schema": CITY}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ["--model", MINI, "--route", "live", "--out", tmp_path / "run", "--json-schema", json.dumps(given)]
    assert invoke("run", tmp_path / "in.jsonl", *options) == 0
    sent = {body["messages"][0]["content"]: body["response_format"]["json_schema"] for body in bodies(server)}
    assert sent == {"a": WRAPPER, "b": other, "c": {"name": "reply", "schema": CITY, "strict": True}}


def test_a_responses_lines_verbosity_is_sent(server, tmp_path):
    found = answered(tmp_path, {"a": ("responses", {"input": "Hello", "text": {"verbosity": "low"}})})
    assert [body["verbosity"] for body in bodies(server)] == ["low"]
    assert found["a"].output_text


def test_fields_for_the_host_reach_it_and_change_no_key(server, tmp_path):
    labels = {"user": "ann", "metadata": {"job": "7"}, "store": True, "safety_identifier": "s", "prompt_cache_key": "k"}
    first = answered(tmp_path, {"a": chat(**labels)})
    again = answered(tmp_path, {"a": chat(user="bob")})
    [body] = bodies(server)
    assert {name: body.get(name) for name in labels} == labels
    assert again["a"].choices == first["a"].choices


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (chat(top_p=0, temperature=1), {"top_p": 0}),
        (chat(reasoning_effort="xhigh", temperature=None), {"reasoning_effort": "xhigh"}),
        (chat(stop=""), {"stop": None}),
        (chat(stop=[]), {"stop": None}),
        (chat(stop=["", "END"]), {"stop": ["END"]}),
        (chat(stop='["a"]'), {"stop": ['["a"]']}),
        (chat(tools=[], logit_bias={}, metadata={}), {"tools": None}),
        (chat(**dict.fromkeys(["audio", "n", "stop", "tools", "seed", "response_format", "prediction"])), {"n": None}),
        (chat(""), {"messages": [{"role": "user", "content": ""}]}),
        (
            chat(tools=[{"type": "function", "function": {"name": "f", "parameters": None}}]),
            {"tools": [{"type": "function", "function": {"name": "f"}}]},
        ),
        (("responses", {"input": "Hello", "reasoning": {"effort": None}, "text": {}, "include": None}), {"text": None}),
    ],
)
def test_a_value_that_the_format_allows_is_taken(server, tmp_path, line, expected):
    server.inject("complete", ANSWER)
    found = answered(tmp_path, {"a": line})
    [body] = bodies(server)
    assert {name: body.get(name) for name in expected} == expected
    assert not isinstance(found["a"], dict)


def test_a_completion_may_begin_from_white_space(server, tmp_path):
    answered(tmp_path, {"a": ("completions", {"prompt": "\n"})}, PLAIN)
    assert [body["prompt"] for body in bodies(server)] == ["\n"]


def test_functions_are_asked_as_tools_and_answered_as_a_function_call(server, tmp_path):
    server.inject("complete", completion(None, "tool_calls", tool_calls=[CALL]))
    [choice] = answered(tmp_path, {"a": chat(functions=[WEATHER], function_call={"name": "weather"})})["a"].choices
    [body] = bodies(server)
    assert body["tools"] == [{"type": "function", "function": WEATHER}]
    assert body["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    assert (choice.finish_reason, choice.message.function_call.model_dump()) == ("function_call", CALL["function"])


def test_a_custom_tools_call_comes_back_in_its_lines_shape(server, tmp_path):
    call = {"id": "c1", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    server.inject("complete", completion(None, "tool_calls", tool_calls=[call]), times=2)
    tool = {"type": "custom", "name": "sql", "format": {"type": "grammar", "syntax": "regex", "definition": ".*"}}
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "sql"}]}
    lines = {
        "chat": chat(tools=[{"type": "custom", "custom": {"name": "sql"}}]),
        "response": ("responses", {"input": "Count.", "tools": [tool], "tool_choice": choice}),
    }
    found = answered(tmp_path, lines)
    response = found["response"].model_dump(exclude_none=True)
    assert found["chat"].choices[0].message.tool_calls[0].model_dump() == call
    assert response["output"] == [{"type": "custom_tool_call", "call_id": "c1", **call["custom"]}]
    assert (response["tools"], response["tool_choice"]) == ([tool], choice)


@pytest.mark.parametrize("allowed", [[], [{"type": "function", "function": {"name": "tide"}}]])
def test_a_choice_that_allows_no_offered_tool_costs_its_line(tmp_path, allowed):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": allowed}}
    lines = {"bad": chat(tools=TOOLS, tool_choice=choice), "good": chat()}
    assert "tool_choice allows" in bodies_in(output_of(tmp_path, Scripted(), lines))["bad"]["message"]


def test_a_providers_bytes_are_kept_for_part_of_a_character(server, tmp_path):
    token = {"token": "\ufffd", "logprob": -0.5, "bytes": [0xE8, 0xAA]}
    logprobs = {"content": [token | {"top_logprobs": [token]}]}
    server.inject("complete", completion("語", choice={"logprobs": logprobs}))
    [choice] = answered(tmp_path, {"a": chat(logprobs=True, top_logprobs=1)})["a"].choices
    assert choice.logprobs.model_dump()["content"] == logprobs["content"]


class Garbling(Scripted):
    """Its reply has the prompt as its calls and as its tokens."""

    async def complete(self, call):
        text = call.request.messages[0].text
        return Reply("Hello", "tool_calls", 1, 0, 1, tool_calls=text, token_logprobs=text)


def test_the_output_has_a_line_for_any_stored_reply(tmp_path):
    stored = [
        '["x"]',
        "[null, 1, []]",
        '{"a": 1}',
        "[{",
        '[{"function": "f", "token": 7, "logprob": "high", "top_logprobs": ["x"]}]',
        '[{"id": 7, "function": {"name": null, "arguments": {"a": 1}}, "logprob": NaN}]',
        '[{"function": {"name": "\\ud800"}, "token": "\\ud800"}]',
        '[{"function": {"name": "f", "arguments": ' + "[" * 900 + "]" * 900 + "}}]",
    ]
    lines = {f"chat {number}": chat(text) for number, text in enumerate(stored)}
    lines |= {f"response {number}": ("responses", {"input": text}) for number, text in enumerate(stored)}
    found = bodies_in(output_of(tmp_path, Garbling(), lines))
    assert [found[f"chat {number}"].choices[0].message.content for number in range(len(stored))] == ["Hello"] * 8
    assert [found[f"response {number}"].output_text for number in range(len(stored))] == ["Hello"] * 8
    assert found["chat 5"].choices[0].message.tool_calls[0].function.arguments == '{"a": 1}'


def status_codes(output):
    return {line["custom_id"]: line["response"]["status_code"] for line in map(json.loads, output.splitlines())}


def test_a_line_that_cannot_be_served_is_a_400_and_a_failure_a_500(tmp_path):
    lines = {"good": chat(), "unserved": chat(min_p=0.1), "unread": chat(echo=True), "failed": chat("FAIL")}
    assert status_codes(output_of(tmp_path, Scripted(), lines)) == {
        "good": 200,
        "unserved": 400,
        "unread": 400,
        "failed": 500,
    }


@pytest.mark.parametrize(("status", "times"), [(400, 1), (500, 10)])
def test_a_hosts_rejection_is_a_400_and_its_failure_a_500(server, tmp_path, status, times):
    server.inject("complete", Canned(status, {"error": {"message": "Something is amiss."}}), times=times, skip=1)
    backend = hosted(MINI, route="live")
    lines = {"first": chat("One"), "second": chat("Two"), "unserved": chat(temperature=1, min_p=0.1)}
    assert status_codes(output_of(tmp_path, backend, lines)) == {"first": 200, "second": status, "unserved": 400}
