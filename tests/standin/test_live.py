import anthropic
import openai
import pytest
from google.genai import errors, types
from openai.types.chat import ChatCompletion
from standin import answer
from standin.tokens import count

TURNS = [("system", "Label it."), ("user", "a b"), ("assistant", "1"), ("user", "b\u2028é")]
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
CONTENTS = [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in TURNS[1:]]
LUNA, HAIKU, LITE = "gpt-6-luna", "claude-haiku-5-5", "gemini-3.1-flash-lite"
OFF = {"type": "disabled"}


def chat(client, model, **params):
    raw = client.chat.completions.with_raw_response.create(model=model, messages=MESSAGES, **params)
    return ChatCompletion.model_validate_json(raw.content)


def message(client, **params):
    reply = client.messages.create(model=HAIKU, system=TURNS[0][1], messages=MESSAGES[1:], **params)
    return anthropic.types.Message.model_validate(reply.to_dict())


def generate(client, model=LITE, **config):
    return client.models.generate_content(
        model=model, contents=CONTENTS, config={"system_instruction": TURNS[0][1], **config}
    )


@pytest.mark.parametrize(("cap", "tokens"), [(16, 16), (23, 23), (100, 40)])
def test_every_provider_gives_the_same_answer_and_count(server, gpt, deepseek, claude, gemini, cap, tokens):
    choices = [
        chat(gpt, "gpt-4o-mini", max_completion_tokens=cap).choices[0],
        chat(gpt, "plain-model", max_tokens=cap).choices[0],
        chat(gpt, LUNA, max_completion_tokens=cap, reasoning_effort="none").choices[0],
        chat(deepseek, "deepseek-flash", max_tokens=cap, extra_body={"thinking": OFF}).choices[0],
    ]
    reply = message(claude, max_tokens=cap, thinking=OFF)
    response = generate(gemini, max_output_tokens=cap, thinking_config={"thinking_level": "minimal"})

    texts = {choice.message.content for choice in choices} | {reply.content[0].text, response.text}
    assert texts == {answer(TURNS, cap)}
    finishes = {choice.finish_reason for choice in choices} | {reply.stop_reason, response.candidates[0].finish_reason}
    assert finishes == ({"stop", "end_turn", "STOP"} if cap == 100 else {"length", "max_tokens", "MAX_TOKENS"})
    prompt_tokens = sum(count(text) for _, text in TURNS) + 4 * 3 + 3
    assert {(charge.prompt_tokens, charge.output_tokens) for charge in server.charges} == {(prompt_tokens, tokens)}
    assert len({charge.prompt for charge in server.charges}) == 1


def test_labels_vary_with_the_conversation_and_end_the_long_answer():
    conversations = [[("user", str(n))] for n in range(20)]
    assert {answer(turns, 1) for turns in conversations} == {"0", "1"}
    assert all(answer(turns, 100)[-1] == answer(turns, 1) for turns in conversations)
    assert answer([("developer", "a")], 99) == answer([("system", "a")], 99) != answer([("user", "a")], 99)


def test_reasoning_uses_up_a_small_cap(gpt, deepseek, claude, gemini):
    assert chat(gpt, LUNA, max_completion_tokens=16).choices[0].message.content is None
    assert chat(deepseek, "deepseek-flash", max_tokens=1).choices[0].message.content is None
    assert [block.type for block in message(claude, max_tokens=1).content] == ["thinking"]
    assert generate(gemini, max_output_tokens=1).candidates[0].content.parts is None


def test_reasoning_is_reported_in_each_providers_way(server, gpt, claude, gemini):
    usage = chat(gpt, LUNA).usage
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (70, 30)
    assert message(claude, max_tokens=99).usage.output_tokens == 70
    usage = generate(gemini).usage_metadata
    assert (usage.candidates_token_count, usage.thoughts_token_count) == (40, 30)
    assert [charge.output_tokens for charge in server.charges] == [70] * 3


def test_stop_strings_cut_an_overridden_answer(server, gpt, claude):
    server.rules.answer = lambda turns: f"{len(turns)} turns. More"
    assert chat(gpt, "gpt-4o-mini", stop=["More", "."]).choices[0].message.content == "4 turns"
    reply = message(claude, max_tokens=99, stop_sequences=["."])
    assert (reply.content[1].text, reply.stop_reason, reply.stop_sequence) == ("4 turns", "stop_sequence", ".")


def test_logprobs_rank_both_labels(gpt):
    [token] = chat(gpt, "gpt-4o-mini", max_tokens=1, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert token.token == answer(TURNS, 1)
    assert {rival.token for rival in token.top_logprobs} == {"0", "1"}


def test_flex_is_reported_and_costs_half(server, gpt, gemini):
    assert [chat(gpt, LUNA, service_tier=tier).service_tier for tier in ("auto", "flex")] == ["default", "flex"]
    tiers = [generate(gemini, service_tier=tier).usage_metadata.service_tier for tier in (None, "flex")]
    assert tiers == ["standard", "flex"]
    assert [charge.route for charge in server.charges] == ["live", "flex"] * 2
    assert [c.usd * 2 for c in server.charges[1::2]] == pytest.approx([c.usd for c in server.charges[::2]])


def test_models_can_be_looked_up(gpt, claude, gemini):
    assert openai.types.Model.model_validate(gpt.models.retrieve(LUNA).to_dict()).id == LUNA
    assert anthropic.types.ModelInfo.model_validate(claude.models.retrieve(HAIKU).to_dict()).id == HAIKU
    assert gemini.models.get(model=LITE).name == f"models/{LITE}"


def test_the_sdks_recognise_an_unknown_model(gpt, deepseek, claude, gemini):
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        chat(gpt, HAIKU)
    with pytest.raises(openai.BadRequestError, match="Model Not Exist"):
        chat(deepseek, "deepseek-chat")
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        claude.models.retrieve("claude-0")
    with pytest.raises(errors.ClientError, match="404 NOT_FOUND"):
        generate(gemini, "gemini-0")


def test_geminis_reply_has_no_key_that_the_sdk_would_drop(post):
    reply = post("gemini", {"contents": CONTENTS}).json()
    assert types.GenerateContentResponse.model_validate(reply).text == answer(TURNS[1:])
