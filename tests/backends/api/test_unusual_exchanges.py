"""Requests as SDKs and data sets write them, and replies that hold more than text."""

import json

import jsonschema_rs
import pytest
from anthropic.types import Message as ClaudeMessage
from hosted import GEMINI, GROK, GROQ, HAIKU, MINI, MISTRAL, PLAIN, TOGETHER, bodies, completion, run
from pydantic import BaseModel
from standin import Canned

from fanshot.engine import Item, Request, UsageError

QUESTION = {"role": "user", "content": "Tides?"}
TIDE = {"type": "function", "function": {"name": "tide"}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


async def ask(folder, name, messages=(QUESTION,), route="live", **settings):
    [row] = await run(folder, name, [Item("only", Request(messages, **settings))], route=route)
    return row


def from_gemini(*parts):
    candidate = {"content": {"parts": list(parts)}, "finishReason": "STOP"}
    return Canned(200, {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 5}})


@pytest.mark.parametrize(
    ("name", "response"),
    [
        (GEMINI, from_gemini({"text": "Here it is."}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}})),
        (PLAIN, completion("", images=[PICTURE])),
        (PLAIN, completion([PICTURE])),
        (PLAIN, completion(None, audio={"data": "AAAA", "transcript": "High."})),
    ],
)
async def test_a_reply_whose_picture_or_speech_is_lost_is_unusable(server, tmp_path, name, response):
    server.inject("complete", response)
    row = await ask(tmp_path, name)
    assert (row["status"], row["error"]) == (
        "unusable",
        "The reply has an image or audio, and fanshot keeps only text.",
    )


async def test_geminis_call_goes_back_to_it_with_its_thought_signature(server, tmp_path):
    server.inject("complete", from_gemini({"functionCall": {"name": "tide"}, "thoughtSignature": "c2lnbmVk"}))
    [call] = json.loads((await ask(tmp_path / "first", GEMINI, tools=[TIDE]))["tool_calls"])
    history = [QUESTION, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "high"}]
    await ask(tmp_path / "second", GEMINI, history, tools=[TIDE])
    assert bodies(server)[-1]["contents"][1]["parts"][0]["thoughtSignature"] == "c2lnbmVk"


@pytest.mark.parametrize("name", [GROQ, MISTRAL, TOGETHER])
async def test_the_nulls_of_a_dumped_tool_are_not_sent(server, tmp_path, name):
    dumped = {"type": "function", "function": {"name": "tide", "description": None, "strict": None}}
    row = await ask(tmp_path, name, tools=[dumped])
    assert (row["status"], server.violations) == ("ok", [])


@pytest.mark.parametrize("name", [PLAIN, HAIKU])
async def test_a_choice_of_a_tool_that_is_not_offered_is_not_paid_for(server, tmp_path, name):
    row = await ask(tmp_path, name, tools=[TIDE], tool_choice={"type": "function", "function": {"name": "wind"}})
    assert (row["status"], bodies(server)) == ("error", [])
    assert "'wind', which is not among the tools" in row["error"]


class Place(BaseModel):
    point: tuple[float, float]
    rank: tuple[int, str]


async def test_tuples_reach_openai_as_arrays_and_their_order_is_still_checked(server, tmp_path):
    server.rules.answer = lambda turns: '{"point": [56.4, -5.5], "rank": ["first", 1]}'
    row = await ask(tmp_path, MINI, json_schema=Place)
    assert row["status"] == "unusable"
    sent = bodies(server)[0]["response_format"]["json_schema"]["schema"]
    assert sent["properties"]["point"]["items"] == {"type": "number"}
    assert jsonschema_rs.is_valid(sent, {"point": [56.4, -5.5], "rank": [1, "first"]})


async def test_gemini_is_sent_no_empty_system_prompt(server, tmp_path):
    await ask(tmp_path, GEMINI, [{"role": "system", "content": ""}, QUESTION])
    assert "systemInstruction" not in bodies(server)[0]


async def test_a_whole_reply_of_anthropics_sdk_can_be_a_turn(server, tmp_path):
    reply = ClaudeMessage(
        id="msg_1",
        type="message",
        role="assistant",
        model="claude-haiku-5-5",
        content=[{"type": "text", "text": "High."}],
        stop_reason="end_turn",
        usage={"input_tokens": 9, "output_tokens": 2},
    )
    row = await ask(tmp_path, HAIKU, [QUESTION, reply, QUESTION])
    assert bodies(server)[0]["messages"][1] == {"role": "assistant", "content": "High."}
    assert "message.usage" in row["dropped_settings"]


async def test_log_probabilities_that_a_model_never_gives_are_not_paid_for(server, tmp_path):
    with pytest.raises(UsageError, match="takes no top_logprobs"):
        await ask(tmp_path, GROK, top_logprobs=2)
    assert bodies(server) == []


async def test_togethers_likeliest_tokens_are_kept(server, tmp_path):
    row = await ask(tmp_path, TOGETHER, top_logprobs=2, max_tokens=3)
    assert row["status"] == "ok"
    assert len(json.loads(row["token_logprobs"])[0]["top_logprobs"]) == 2


async def test_mistral_gives_embeddings_in_a_batch(server, tmp_path):
    row = await ask(tmp_path, "mistral:mistral-embed", route="batch", endpoint="embeddings")
    assert (row["status"], len(server.batches), server.violations) == ("ok", 1, [])
