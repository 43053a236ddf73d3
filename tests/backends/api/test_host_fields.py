"""Seeds, tiers, the fields that only some hosts have, and what a response holds beside its one answer."""

import json

import pytest
from generated import PIXEL
from hosted import AZURE, DEEPSEEK, GEMINI, HAIKU, LUNA, MINI, MISTRAL, PLAIN, PRO, bodies, completion, grouped, hosted
from hosted import run as run_items
from standin import Canned
from standin.models import PROFILE

from fanshot.engine import Item, Request, run_prompts

EMBEDDER = "openai:text-embedding-3-small"


async def ask(folder, name, messages="Hello", route="live", **settings):
    [row] = await run_items(folder, name, [Item("only", Request(messages, **settings))], route=route)
    return row


def test_the_samples_of_two_seeds_share_no_draw(server, tmp_path):
    for seed in (1, 2):
        options = {"samples": 8, "seed": seed, "temperature": 1, "max_tokens": 2, "progress": False}
        run_prompts(hosted(PLAIN), ["Hello"], out=tmp_path / str(seed), **options)
    seeds = {body["seed"] for body in bodies(server)}
    assert (len(seeds), seeds >= {1, 2}) == (16, True)


async def test_a_single_samples_seed_goes_as_written_where_the_host_has_room_for_it(server, tmp_path):
    for name in (MINI, GEMINI):
        await ask(tmp_path, name, seed=1 << 40, temperature=1)
    at_openai, at_gemini = bodies(server)
    assert (at_openai["seed"], 0 < at_gemini["generationConfig"]["seed"] < 1 << 31) == (1 << 40, True)


@pytest.mark.parametrize(
    ("name", "route", "tier"),
    [(LUNA, "live", "default"), (PRO, "live", "default"), (AZURE, "live", "default"), (LUNA, "batch", None)],
)
async def test_openai_is_told_its_tier_and_not_to_store_the_conversation(server, tmp_path, name, route, tier):
    await ask(tmp_path, name, route=route)
    [body] = bodies(server)
    assert (body.get("service_tier"), body.get("store")) == (tier, False)


async def test_a_proxy_that_rejects_those_two_is_asked_without_them(server, tmp_path):
    server.rules.reject = {"store", "service_tier"}
    row = await ask(tmp_path, MINI)
    assert (row["status"], row["dropped_settings"]) == ("ok", "service_tier=default,store=false")


async def test_a_host_field_is_sent_where_it_exists_and_is_named_where_it_does_not(server, tmp_path):
    fields = {"user": "ann", "metadata": {"job": "7"}, "store": True, "service_tier": "auto"}
    at_openai = await ask(tmp_path / "openai", MINI, host_fields=fields)
    in_a_batch = await ask(tmp_path / "batch", MINI, route="batch", host_fields=fields | {"store": False})
    at_claude = await ask(tmp_path / "claude", HAIKU, temperature=1, host_fields=fields)
    assert at_openai["dropped_settings"] is None
    assert fields.items() <= bodies(server)[0].items()
    assert in_a_batch["dropped_settings"] == "metadata,service_tier"
    assert at_claude["dropped_settings"] == "metadata,service_tier,store"
    assert bodies(server)[1]["metadata"] == {"user_id": "ann"}


THOUGHT = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi.", "reasoning_content": "They greet me."},
    {"role": "user", "content": "Bye"},
]


@pytest.mark.parametrize(("name", "is_sent"), [(PLAIN, True), (DEEPSEEK, True), (MINI, False), (HAIKU, False)])
async def test_earlier_reasoning_is_sent_or_named(server, tmp_path, name, is_sent):
    row = await ask(tmp_path, name, THOUGHT, temperature=1)
    assert (row["status"], "They greet me." in str(bodies(server))) == ("ok", is_sent)
    assert row["dropped_settings"] == (None if is_sent else "reasoning_content")


async def test_an_optional_field_that_a_server_rejects_costs_no_row(server, tmp_path):
    server.rules.reject = {"user", "reasoning_content"}
    row = await ask(tmp_path, PLAIN, THOUGHT, host_fields={"user": "ann"})
    assert (row["status"], row["dropped_settings"]) == ("ok", "reasoning_content,user")


@pytest.mark.parametrize(("detail", "dropped"), [("low", "detail"), ("auto", None)])
async def test_an_images_detail_is_named_where_it_cannot_be_sent(server, tmp_path, detail, dropped):
    image = {"type": "image_url", "image_url": {"url": PIXEL, "detail": detail}}
    row = await ask(tmp_path, HAIKU, [{"role": "user", "content": [image]}], temperature=1)
    assert (row["status"], row["dropped_settings"]) == ("ok", dropped)


async def test_verbosity_goes_where_each_endpoint_has_it(server, tmp_path):
    server.rules.answer = lambda turns: "{}"
    for name in (LUNA, PRO):
        await ask(tmp_path, name, verbosity="low", json_schema={"type": "object"})
    on_chat, on_responses = bodies(server)
    assert on_chat["verbosity"] == "low"
    assert on_responses["text"] == {"verbosity": "low", "format": {"type": "json_object"}}


async def test_mistral_gives_embeddings(server, tmp_path):
    row = await ask(tmp_path, "mistral:mistral-embed", endpoint="embeddings", dimensions=2)
    assert (row["status"], server.violations) == ("ok", [])


async def test_mistral_takes_log_probabilities_top_k_and_a_repetition_penalty(server, tmp_path):
    given = {"top_logprobs": 2, "top_k": 5, "repetition_penalty": 1.1}
    row = await ask(tmp_path, MISTRAL, temperature=0.5, **given)
    assert (row["status"], bool(row["token_logprobs"]), server.violations) == ("ok", True, [])
    assert given.items() <= bodies(server)[0].items()


async def test_an_application_inference_profile_is_treated_as_the_model_behind_it(server, tmp_path):
    rows = await run_items(tmp_path, f"bedrock:{PROFILE}", grouped(1, 4), budget_usd=1)
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert rows[-1]["cached_tokens"] > 0.9 * rows[-1]["prompt_tokens"]
    assert sum(row["cost_usd"] for row in rows) == pytest.approx(server.bill_usd)


async def test_a_profile_that_may_not_be_looked_up_is_still_asked(server, tmp_path, caplog):
    server.inject("model", Canned(403, {"message": "Not authorized to perform bedrock:GetInferenceProfile."}))
    row = await ask(tmp_path, f"bedrock:{PROFILE}", temperature=1)
    assert (row["status"], "GetInferenceProfile" in caplog.text) == ("ok", True)


async def test_the_bytes_of_a_token_that_is_part_of_a_character_are_kept(server, tmp_path):
    token = {"token": "\ufffd", "logprob": -0.5, "bytes": [232, 170]}
    server.inject("complete", completion("語", choice={"logprobs": {"content": [token | {"top_logprobs": [token]}]}}))
    row = await ask(tmp_path, PLAIN, top_logprobs=1)
    assert json.loads(row["token_logprobs"]) == [token | {"top_logprobs": [token]}]


@pytest.mark.parametrize(
    ("name", "endpoint", "field", "entry"),
    [
        (MINI, None, "choices", {"message": {"content": "Hi."}, "finish_reason": "stop"}),
        (PLAIN, None, "choices", {"message": {"content": "<think>Hm.</think>Hi."}, "finish_reason": "stop"}),
        (GEMINI, None, "candidates", {"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}),
        (EMBEDDER, "embeddings", "data", {"embedding": [0.5, 0.5]}),
    ],
)
async def test_a_response_with_two_answers_to_one_request_is_unusable(server, tmp_path, name, endpoint, field, entry):
    server.inject("complete", Canned(200, {field: [entry, entry]}))
    row = await ask(tmp_path, name, endpoint=endpoint)
    assert (row["status"], "sent 2 " in (row["error"] or "")) == ("unusable", True)
