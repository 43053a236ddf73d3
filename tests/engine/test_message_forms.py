"""Conversations as other tools write them reach the model in OpenAI's form."""

import json

import pytest
from anthropic.types import Message as ClaudeMessage
from batch_files import PICTURE, TOOLS, WEATHER
from datasets import Dataset
from openai.types.chat import ChatCompletionMessage
from scripted import Scripted

from fanshot.engine import Request, run_prompts
from fanshot.engine.keys import request_key

ASK = {"role": "user", "content": "Is it warm in Lima?"}
THANKS = {"role": "user", "content": "And now?"}
LIMA = {"city": "Lima"}


def call(name="auto00001", function="weather", arguments=LIMA):
    return {"id": name, "type": "function", "function": {"name": function, "arguments": json.dumps(arguments)}}


def calling(*calls, content=None, **fields):
    return {"role": "assistant", "content": content, "tool_calls": list(calls), **fields}


def result(name="auto00001", content="24", **fields):
    return {"role": "tool", "content": content, "tool_call_id": name, **fields}


def said(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def from_openai(**fields):
    return ChatCompletionMessage(role="assistant", **fields).model_dump()


def from_claude(*blocks):
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = ClaudeMessage(id="m", model="any", role="assistant", type="message", content=list(blocks), usage=usage)
    return said(reply.model_dump()["content"])


def from_langchain(kind, content, **fields):
    empty = {"additional_kwargs": {}, "response_metadata": {}, "name": None, "id": None}
    return {"type": kind, "content": content, **empty, **fields}


CLAUDE_CALL = {"type": "tool_use", "id": "t1", "name": "weather", "input": LIMA}
LANGCHAIN_CALL = {"name": "weather", "args": LIMA, "id": "t1", "type": "tool_call"}
FORMS = {
    "reasoning_content": ([said("Yes.", reasoning_content="Hm.")], [said("Yes.", reasoning_content="Hm.")]),
    "reasoning twice": (
        [said("Yes.", reasoning="Hm.", reasoning_content="Hm.")],
        [said("Yes.", reasoning_content="Hm.")],
    ),
    "thinking": ([said("Yes.", thinking="Hm.")], [said("Yes.", reasoning_content="Hm.")]),
    "trl": (
        [
            {
                "role": "assistant",
                "tool_calls": [{"type": "function", "function": {"name": "weather", "arguments": LIMA}}],
            },
            {"role": "tool", "name": "weather", "content": "24"},
        ],
        [calling(call()), result(name="auto00001") | {"name": "weather"}],
    ),
    "results out of order": (
        [
            calling({"name": "weather", "arguments": LIMA}, {"name": "tide", "arguments": {"metres": 1.5}}),
            {"role": "tool", "name": "tide", "content": {"high": True}},
            {"role": "ipython", "content": []},
        ],
        [
            calling(call(), call("auto00002", "tide", {"metres": 1.5})),
            result("auto00002", '{"high": true}') | {"name": "tide"},
            result(content="[]"),
        ],
    ),
    "function_call": (
        [from_openai(function_call=call()["function"]), {"role": "function", "name": "weather", "content": "24"}],
        [calling(call()), result() | {"name": "weather"}],
    ),
    "openai call": ([from_openai(tool_calls=[call("t1")]), result("t1")], [calling(call("t1")), result("t1")]),
    "openai refusal": ([from_openai(refusal="I cannot.")], [said("I cannot.")]),
    "refusal part": ([said([{"type": "refusal", "refusal": "I cannot."}])], [said("I cannot.")]),
    "no content": ([said(None), THANKS, said([])], [said(""), THANKS, said("")]),
    "signature": (
        [calling(call() | {"extra_content": {"google": {"thought_signature": "abc"}}}), result()],
        [calling(call() | {"extra_content": {"google": {"thought_signature": "abc"}}}), result()],
    ),
    "claude": (
        [
            from_claude(
                {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                {"type": "text", "text": "Wait."},
                CLAUDE_CALL,
            ),
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "24"}, "Go on."]},
        ],
        [
            calling(call("t1"), content="Wait.", reasoning_content="Hm."),
            result("t1"),
            {"role": "user", "content": "Go on."},
        ],
    ),
    "claude image": (
        [
            {
                "role": "user",
                "content": [
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
                ],
            }
        ],
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]}],
    ),
    "langchain": (
        [
            from_langchain("ai", [CLAUDE_CALL], tool_calls=[LANGCHAIN_CALL], invalid_tool_calls=[], id="run-1"),
            from_langchain("tool", "24", tool_call_id="t1", artifact=None, status="success"),
            {"type": "ai", "data": from_langchain("ai", "Yes.", additional_kwargs={"reasoning_content": "Hm."})},
            {"role": "human", "content": "Sure?"},
        ],
        [
            calling(call("t1")),
            result("t1"),
            said("Yes.", reasoning_content="Hm."),
            {"role": "user", "content": "Sure?"},
        ],
    ),
}


class Recording(Scripted):
    """It takes any request."""

    def vet(self, request):
        pass

    def conversations(self):
        return [[message.as_openai() for message in call.request.messages] for call in self.calls]


def run_rows(folder, rows):
    """The backend that was asked, and the rows of the results."""
    file = folder / "in.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)))
    backend = Recording()
    return backend, run_prompts(backend, file, out=folder / "run", progress=False).to_pylist()


@pytest.mark.parametrize("form", FORMS)
def test_a_common_form_reaches_the_model_whole(tmp_path, form):
    written, expected = FORMS[form]
    backend, [row] = run_rows(tmp_path, [{"messages": [ASK, *written, THANKS]}])
    assert (row["status"], backend.conversations()) == ("ok", [[ASK, *expected, THANKS]])
    assert Request([ASK, *written, THANKS]).messages == backend.calls[0].request.messages


def test_an_sdks_reply_is_a_message_as_it_is():
    reply = ChatCompletionMessage(role="assistant", content="Yes.")
    assert Request([ASK, reply, THANKS]) == Request([ASK, said("Yes."), THANKS])


def test_arguments_gain_no_fields_from_the_other_rows_of_a_data_set(tmp_path):
    arguments = [LIMA, {"port": "Oban", "days": 2}]
    rows = [
        {"messages": [ASK, calling({"function": {"name": "weather", "arguments": each}}), result()]}
        for each in arguments
    ]
    Dataset.from_list(rows).to_parquet(tmp_path / "in.parquet")
    backend = Recording()
    run_prompts(backend, tmp_path / "in.parquet", out=tmp_path / "run", progress=False)
    sent = [messages[1]["tool_calls"][0]["function"]["arguments"] for messages in backend.conversations()]
    assert sorted(map(json.loads, sent), key=len) == arguments


def test_sharegpt_with_calls_and_bare_functions(tmp_path):
    turns = [
        {"from": "human", "value": ASK["content"], "rating": 5},
        {"from": "function_call", "value": json.dumps({"name": "weather", "arguments": LIMA})},
        {"from": "observation", "value": "24"},
        {"from": "gpt", "value": "Yes."},
    ]
    backend, [row] = run_rows(tmp_path, [{"conversations": turns, "tools": json.dumps([WEATHER])}])
    assert backend.conversations() == [[ASK, calling(call()), result()]]
    assert (backend.calls[0].request.json_setting("tools"), row["dropped_settings"]) == (TOOLS, "message.rating")


def test_notes_on_a_message_are_named_in_the_row_and_change_no_key(tmp_path):
    citation = {"url": "https://example.org", "title": "t", "start_index": 0, "end_index": 1}
    cited = from_openai(content="Yes.", annotations=[{"type": "url_citation", "url_citation": citation}])
    _, rows = run_rows(tmp_path, [{"messages": [ASK, turn, THANKS]} for turn in (cited, said("Yes."))])
    assert [row["dropped_settings"] for row in rows] == ["message.annotations", None]
    assert rows[0]["key"] == rows[1]["key"]


@pytest.mark.parametrize(
    ("message", "name"),
    [
        (from_openai(audio={"id": "a", "data": "", "expires_at": 1, "transcript": "Yes."}), "audio"),
        (said("Yes.", mood="calm"), "mood"),
        (said([{"type": "text", "text": "Yes.", "mood": "calm"}]), "mood"),
        (calling(call() | {"mood": "calm"}), "mood"),
        (calling({"function": {"name": "f", "arguments": "{}", "mood": "calm"}}), "mood"),
        (said([{"type": "redacted_thinking", "data": "x"}]), "redacted_thinking"),
        (result(content=[{"type": "input_audio", "input_audio": {"data": "x"}}]), "input_audio"),
        (from_langchain("ai", "", invalid_tool_calls=[{"name": "f", "args": "{"}]), "invalid_tool_calls"),
    ],
)
def test_what_cannot_be_sent_is_named_and_costs_its_row(tmp_path, message, name):
    backend, rows = run_rows(tmp_path, [{"messages": [ASK, message, THANKS]}, {"messages": [ASK]}])
    assert [row["status"] for row in rows] == ["error", "ok"]
    assert "message 2" in rows[0]["error"]
    assert name in rows[0]["error"]
    assert backend.conversations() == [[ASK]]


def test_the_key_of_a_conversation_in_openais_form_is_fixed():
    """Stored runs depend on it."""
    parts = [{"type": "text", "text": "é"}, {"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}}]
    messages = [{"role": "user", "name": "Ann", "content": parts}, calling(call("t1")), result("t1")]
    assert (
        request_key({}, Request(messages, tools=TOOLS))
        == "e21f8de1e1febe578a759a83a08b9ae6ee0951ee37cf178b29f97c62e959755b"
    )
