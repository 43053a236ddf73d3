"""What a provider's reply comes to: an answer, an unusable reply, or a failure that is tried again."""

import json

import pytest
from commands import invoke
from hosted import BATCHING, GEMINI, HAIKU, LUNA, MINI, PLAIN, PROVIDERS, bodies, completion, run, short, summary_of
from scripted import items_of, rows_in
from standin import Canned

from fanshot.backends import load
from fanshot.engine import BudgetError, run_prompts

AGE = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
PRICED = {"price": [1, 0.1, 2]}
LONG = " ".join(["word"] * 900)


def message(stop_reason, *content, **more):
    usage = {"input_tokens": 9, "output_tokens": 5}
    return Canned(200, {"content": list(content), "stop_reason": stop_reason, "usage": usage, **more})


def candidate(finish, *parts):
    only = {"content": {"parts": list(parts)}, "finishReason": finish}
    return Canned(200, {"candidates": [only], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 5}})


async def row_for(server, folder, name, reply, **settings):
    server.inject("complete", reply)
    [row] = await run(folder, name, items_of(["Hi"], **settings), route="live")
    return row


@pytest.mark.parametrize(("name", "route"), [*((n, "live") for n in PROVIDERS), *((n, "batch") for n in BATCHING)])
async def test_with_no_limit_a_reply_runs_to_its_end(server, tmp_path, name, route):
    server.rules.answer = lambda turns: LONG
    [row] = await run(tmp_path, name, items_of(["Hi"]), route=route)
    assert (row["status"], row["text"], row["finish_reason"]) == ("ok", LONG, "stop")


async def test_only_the_users_own_limit_leaves_a_cut_reply_ok(server, tmp_path):
    server.rules.answer = lambda turns: "word " * 9000
    [endless] = await run(tmp_path, MINI, items_of(["Hi"]), route="live")
    assert (endless["status"], endless["output_tokens"], "--max-tokens" in endless["error"]) == ("unusable", 8192, True)
    [cut] = await run(tmp_path, MINI, items_of(["Hi"], max_tokens=20), route="live")
    assert (cut["status"], cut["finish_reason"], summary_of(tmp_path)["cut_off"]) == ("ok", "length", 1)


async def test_the_ceiling_makes_no_prompt_overflow(server, tmp_path):
    server.rules.context_tokens = 300
    [row] = await run(tmp_path, PLAIN, items_of(["Hi"]))
    assert (row["status"], len(server.charges)) == ("ok", 1)


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_the_ceiling_leaves_a_small_budget_useful(server, tmp_path, route):
    """One reply at the ceiling would cost $0.005 on the live route."""
    rows = await run(tmp_path, MINI, short(10, max_tokens=None), route=route, budget_usd=0.001)
    assert ({row["status"] for row in rows}, server.bill_usd < 0.001) == ({"ok"}, True)


@pytest.mark.parametrize(("route", "budget_usd"), [("live", 0.0004), ("batch", 0.0002)])
async def test_a_reply_that_the_budget_cut_short_waits_for_a_higher_one(server, tmp_path, route, budget_usd):
    server.rules.answer = lambda turns: LONG
    with pytest.raises(BudgetError):
        await run(tmp_path, MINI, items_of(["Hi"]), route=route, budget_usd=budget_usd)
    assert (len(server.charges), rows_in(tmp_path)[0]["status"]) == (1, "pending")
    assert server.bill_usd * 0.999 <= summary_of(tmp_path)["spent_usd"] <= budget_usd
    [row] = await run(tmp_path, MINI, items_of(["Hi"]), route=route, budget_usd=1)
    assert (row["status"], row["text"]) == ("ok", LONG)


@pytest.mark.parametrize(
    ("name", "reply", "refusal"),
    [
        (LUNA, completion(None, refusal="No."), "No."),
        (LUNA, completion([{"type": "refusal", "refusal": "No."}]), "No."),
        (LUNA, completion("It begins", "content_filter"), None),
        (PLAIN, completion("It begins", "content_filter: PROHIBITED_CONTENT"), None),
        (PLAIN, completion("It begins", "guardrail_intervened"), None),
        (PLAIN, completion(None, "content_filter", choice={"message": None}), None),
        (HAIKU, message("refusal", stop_details={"explanation": "No."}), "No."),
        (GEMINI, Canned(200, {"promptFeedback": {"blockReason": "OTHER"}}), None),
        (GEMINI, candidate("RECITATION", {"text": "It begins"}), None),
    ],
)
async def test_a_refusal_is_unusable_kept_and_not_asked_again(server, tmp_path, name, reply, refusal):
    row = await row_for(server, tmp_path, name, reply)
    assert (row["status"], row["finish_reason"], row["refusal"]) == ("unusable", "content_filter", refusal)
    assert await run(tmp_path, name, items_of(["Hi"]), route="live") == [row]
    summary = summary_of(tmp_path)
    assert (len(server.calls), summary["complete"], summary["unusable_reasons"]) == (1, True, {row["error"]: 1})


@pytest.mark.parametrize(
    ("reply", "text"),
    [(completion(""), ""), (completion("Whole.", ""), "Whole."), (completion("Whole.", None), "Whole.")],
)
async def test_a_reply_that_ended_by_itself_is_ok(server, tmp_path, reply, text):
    row = await row_for(server, tmp_path, PLAIN, reply)
    assert (row["status"], row["text"], row["finish_reason"]) == ("ok", text, "stop")


@pytest.mark.parametrize(
    ("text", "finish", "fault"),
    [
        ('{"age": "old"}', "stop", '/age: "old" is not of type "integer"'),
        ('{"age": 4', "length", "is not valid JSON"),
        ('{"age": NaN}', "stop", "is not valid JSON"),
        ("{}", "stop", '"age" is a required property'),
    ],
)
async def test_a_reply_that_breaks_the_schema_is_unusable(server, tmp_path, text, finish, fault):
    row = await row_for(server, tmp_path, PLAIN, completion(text, finish), json_schema=AGE, max_tokens=20)
    assert (row["status"], row["text"]) == ("unusable", text)
    assert fault in row["error"]


@pytest.mark.parametrize(
    "failure",
    [completion("Half", "network_error"), completion("Half", None, choice={"error": {"code": 502, "message": "Gone"}})],
)
async def test_a_failure_inside_a_200_is_retried_and_its_cost_is_booked(server, tmp_path, failure):
    server.inject("complete", failure, skip=1)
    rows = await run(tmp_path, PLAIN, short(2), concurrency=1, **PRICED)
    assert [(row["status"], row["text"] == "Half") for row in rows] == [("ok", False)] * 2
    assert summary_of(tmp_path)["spent_usd"] == pytest.approx(server.bill_usd + (9 * 1 + 5 * 2) / 1e6)
    server.inject("complete", failure, times=100)
    rows = await run(tmp_path, PLAIN, short(3), **PRICED)
    assert [row["status"] for row in rows] == ["ok", "ok", "error"]


@pytest.mark.parametrize(
    ("prompt", "status"),
    [
        ("word " * 20_000, "context_overflow"),
        ("word " * 5000 + "It\u2019s done.", "context_overflow"),
        ("word " * 4000, "ok"),
        ("слово " * 3000, "ok"),
    ],
    ids=lambda text: text[-20:],
)
async def test_a_prompt_that_the_server_shortened_is_an_overflow(server, tmp_path, prompt, status):
    server.inject("complete", completion("Fine.", usage={"prompt_tokens": 4096}))
    [row] = await run(tmp_path, PLAIN, items_of([prompt]))
    assert row["status"] == status


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (PLAIN, completion("B", reasoning_content="Maybe A.")),
        (PLAIN, completion("B", reasoning="Maybe A.")),
        (PLAIN, completion("B", reasoning_details=[{"type": "reasoning.text", "text": "Maybe A."}])),
        (PLAIN, completion([{"type": "thinking", "thinking": "Maybe A."}, {"type": "text", "text": "B"}])),
        (PLAIN, completion("<think>\nMaybe A.\n</think>\n\nB")),
        (PLAIN, completion("Maybe A.\n</think>\nB")),
        (PLAIN, completion("Maybe A.</think>B")),
        (
            PLAIN,
            completion("<|channel|>analysis<|message|>Maybe A.<|end|><|start|>assistant<|channel|>final<|message|>B"),
        ),
        (HAIKU, message("end_turn", {"type": "thinking", "thinking": "Maybe A."}, {"type": "text", "text": "B"})),
        (GEMINI, candidate("STOP", {"text": "Maybe A.", "thought": True}, {"text": "B"})),
    ],
)
async def test_reasoning_has_its_own_column_however_it_arrives(server, tmp_path, name, reply):
    row = await row_for(server, tmp_path, name, reply)
    assert (row["status"], row["text"], row["reasoning"]) == ("ok", "B", "Maybe A.")


@pytest.mark.parametrize(
    "text", ["Models write <think> and then </think>.", "Close it with `</think>`, always.", 'sub(".*</think>", "", s)']
)
async def test_an_answer_may_talk_about_reasoning_tags(server, tmp_path, text):
    row = await row_for(server, tmp_path, PLAIN, completion(text))
    assert (row["text"], row["reasoning"]) == (text, None)


@pytest.mark.parametrize(
    "reply", [completion("<think>Maybe A", "length"), completion(None, "length", reasoning="Maybe A")]
)
async def test_a_reply_that_reasoning_used_up_is_unusable(server, tmp_path, reply):
    row = await row_for(server, tmp_path, PLAIN, reply, max_tokens=20)
    assert (row["status"], row["text"], row["reasoning"]) == ("unusable", "", "Maybe A")


@pytest.mark.parametrize("options", [{}, {"thinking": True}])
@pytest.mark.parametrize("opening", ["<think>", ""])
async def test_a_stop_string_applies_only_to_the_answer(server, tmp_path, options, opening):
    server.rules.answer = lambda turns: opening + "One.\n\nTwo.</think>\n\nB\n\nMore."
    rows = await run(tmp_path, PLAIN, items_of("abc", stop="\n\n"), **options)
    assert {(row["status"], row["text"], row["reasoning"]) for row in rows} == {("ok", "B", "One.\n\nTwo.")}
    assert len(server.calls) == 3


async def test_the_blank_line_after_a_reasoning_field_stops_nothing(server, tmp_path):
    reply = completion("\n\nB\n\nMore.", reasoning_content="Maybe A.")
    assert (await row_for(server, tmp_path, PLAIN, reply, stop="\n\n"))["text"].strip() == "B"


async def test_a_server_that_answers_at_once_is_sent_stop_strings_after_one_call(server, tmp_path):
    server.rules.answer = lambda turns: "B\n\nMore."
    assert {row["text"] for row in await run(tmp_path, PLAIN, items_of("abc", stop="\n\n"))} == {"B"}
    assert ["stop" in body for body in bodies(server)] == [False, True, True]


async def test_hidden_reasoning_that_a_stop_string_ended_is_asked_again_without_it(server, tmp_path):
    hidden = completion("", usage={"completion_tokens_details": {"reasoning_tokens": 5}})
    row = await row_for(server, tmp_path, MINI, hidden, stop="\n\n")
    assert (row["status"], bool(row["text"]), ["stop" in body for body in bodies(server)]) == (
        "ok",
        True,
        [True, False],
    )


async def test_a_cut_reply_is_all_reasoning_where_the_template_opens_the_tag(server, tmp_path):
    cut = completion("Maybe A", "length", usage={"completion_tokens": 300})
    row = await row_for(server, tmp_path, "openai:deepseek-r1-distill", cut, max_tokens=300)
    assert (row["status"], row["text"], row["reasoning"]) == ("unusable", "", "Maybe A")


@pytest.mark.parametrize("finish", ["length", "model_context_window_exceeded", "unheard_of"])
async def test_a_reply_that_the_server_ended_before_the_users_limit_is_unusable(server, tmp_path, finish):
    row = await row_for(server, tmp_path, PLAIN, completion("It begins", finish), max_tokens=4000)
    assert (row["status"], row["text"]) == ("unusable", "It begins")


async def test_a_low_limit_leaves_as_much_of_any_script(server, tmp_path):
    assert (await row_for(server, tmp_path, PLAIN, completion("Положительный"), max_tokens=4))["text"] == "Положительн"


@pytest.mark.parametrize(
    ("options", "calls"), [({}, 1), ({"thinking": True}, 3), ({"extra_body": {"temperature": 1}}, 3)]
)
def test_equal_rows_are_separate_draws_wherever_the_temperature_comes_from(server, tmp_path, options, calls):
    (tmp_path / "in.csv").write_text("prompt,note\nHi,a\nHi,b\nHi,c\n")
    flags = ["--thinking"] * ("thinking" in options) + ["--extra-body", "temperature=1"] * ("extra_body" in options)
    invoke("run", tmp_path / "in.csv", "--model", PLAIN, *flags, "--out", tmp_path / "command")
    assert [row["note"] for row in rows_in(tmp_path / "command")] == list("abc")
    run_prompts(load(PLAIN, **options), ["Hi"] * 3, out=tmp_path / "program")
    assert len(server.calls) == 2 * calls


@pytest.mark.parametrize("name", [MINI, GEMINI])
async def test_any_number_of_stop_strings_work(server, tmp_path, name):
    server.rules.answer = lambda turns: "yes z no a"
    [row] = await run(tmp_path, name, items_of(["Hi"], stop=[f" {letter}" for letter in "abcdefgz"]), route="live")
    assert row["text"] == "yes"


async def test_tool_calls_and_log_probabilities_are_kept(server, tmp_path):
    calls = [{"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}]
    tools = [{"type": "function", "function": {"name": "add"}}]
    row = await row_for(server, tmp_path, PLAIN, completion(None, "tool_calls", tool_calls=calls), tools=tools)
    assert (row["status"], json.loads(row["tool_calls"])) == ("ok", calls)
    [row] = await run(tmp_path, PLAIN, short(1), extra_body={"logprobs": True, "top_logprobs": 2})
    tokens = json.loads(row["token_logprobs"])
    assert "".join(token["token"] for token in tokens) == row["text"]
    assert {len(token["top_logprobs"]) for token in tokens} == {2}


@pytest.mark.parametrize(
    ("usage", "output_tokens", "usd"),
    [
        (
            {"completion_tokens": 1, "total_tokens": 310, "completion_tokens_details": {"reasoning_tokens": 300}},
            301,
            611e-6,
        ),
        ({"cost": 0.25}, 5, 0.25),
        ({"cost_in_usd_ticks": 2_500_000}, 5, 0.00025),
    ],
)
async def test_cost_follows_the_total_or_the_stated_cost(server, tmp_path, usage, output_tokens, usd):
    server.inject("complete", completion("B", usage=usage))
    [row] = await run(tmp_path, PLAIN, items_of(["Hi"]), **PRICED)
    assert (row["output_tokens"], row["cost_usd"]) == (output_tokens, pytest.approx(usd))
    assert summary_of(tmp_path)["spent_usd"] == pytest.approx(usd)


@pytest.mark.parametrize(
    ("name", "role"), [(PLAIN, "system"), ("deepseek:deepseek-flash", "system"), (LUNA, "developer")]
)
async def test_a_developer_message_is_sent_in_a_role_that_the_host_knows(server, tmp_path, name, role):
    turns = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    await run(tmp_path, name, items_of([turns]), route="live")
    assert bodies(server)[0]["messages"][0]["role"] == role


async def test_a_final_assistant_message_is_continued_or_refused(server, tmp_path):
    items = items_of([[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "The answer is"}]])
    await run(tmp_path, PLAIN, items)
    [body] = bodies(server)
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    [row] = await run(tmp_path, LUNA, items, route="live")
    assert (row["status"], "cannot continue" in row["error"], len(server.calls)) == ("error", True, 1)
