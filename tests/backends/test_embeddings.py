import asyncio
import json
from types import SimpleNamespace

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from commands import fanshot_json, refusal
from hosted import hurry

from fanshot.backends.embeddings import load_embedder
from fanshot.engine import BudgetError, Engine, Request, UsageError
from fanshot.engine.study import fork

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ANSWERS = {
    "openai": {"data": [{"embedding": [0.5, -1.0], "index": 0}], "usage": {"prompt_tokens": 1000}},
    "gemini": {"embeddings": [{"values": [0.5, -1.0]}], "usageMetadata": {"promptTokenCount": 1000}},
}


@pytest.fixture
async def provider(monkeypatch):
    """It answers each call with the next of `answers`, and then with the last again."""
    hurry(monkeypatch.setattr)
    state = SimpleNamespace(calls=[], answers=[])

    async def answer(request):
        state.calls.append((request.path, await request.json()))
        return web.json_response(state.answers[min(len(state.calls), len(state.answers)) - 1])

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    async with TestServer(app) as server:
        state.url = str(server.make_url(""))
        yield state


async def ask(folder, backend, texts, **options):
    async with Engine(folder, **options) as engine:
        return await fork(engine.model(backend), [Request(text, max_tokens=1) for text in texts])


async def as_openai_asks(url):
    from openai import AsyncOpenAI

    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        reply = await client.embeddings.create(model="text-embedding-3-small", input="cat", encoding_format="float")
    return reply.data[0].embedding, reply.usage.prompt_tokens


async def as_google_asks(url):
    from google import genai

    config = {"task_type": "RETRIEVAL_DOCUMENT", "output_dimensionality": 768}
    async with genai.Client(api_key="none", http_options={"base_url": url, "api_version": "v1beta"}).aio as client:
        reply = await client.models.embed_content(model="gemini-embedding-001", contents="cat", config=config)
    return reply.embeddings[0].values, reply.usage_metadata.prompt_token_count


@pytest.mark.parametrize(
    ("name", "official", "usd"),
    [
        ("openai:text-embedding-3-small", as_openai_asks, 0.02e-3),
        ("gemini:gemini-embedding-001", as_google_asks, 0.15e-3),
    ],
)
async def test_a_hosted_embedding_is_the_official_call_retried_priced_and_stored(
    tmp_path, provider, name, official, usd
):
    provider.answers = [{"data": [{"embedding": ["no"]}]}, ANSWERS[name.partition(":")[0]]]
    for _ in range(2):
        [reply] = await ask(tmp_path, load_embedder(name, provider.url), ["cat"], budget_usd=1)
    assert (json.loads(reply.text), reply.prompt_tokens) == await official(provider.url)
    assert provider.calls == [provider.calls[-1]] * 3
    assert reply.cost_usd == pytest.approx(usd)
    with pytest.raises(BudgetError):
        await ask(tmp_path, load_embedder(name, provider.url), ["dog"], budget_usd=usd)


async def test_a_budget_covers_hosted_embeddings_beside_a_local_model(tmp_path, provider):
    provider.answers = [ANSWERS["openai"]]
    command = ["equivalence", "--model", "learner:ideal", "--conditions", "categories", "--instances", 1, "--budget", 1]
    command += ["--out", tmp_path / "run", "--embeddings"]
    env = {"OPENAI_BASE_URL": provider.url}
    assert "give a file of vectors" in await asyncio.to_thread(refusal, *command, "openai:my-own", env=env)
    summary = await asyncio.to_thread(fanshot_json, *command, "openai:text-embedding-3-small", env=env)
    assert (summary["complete"], summary["budget_usd"], len(provider.calls)) == (True, 1, 60)
    assert summary["spent_usd"] == pytest.approx(60 * 0.02e-3)


async def test_minilm_gives_the_similarities_in_its_librarys_documentation(tmp_path):
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = np.array([json.loads(reply.text) for reply in await ask(tmp_path, load_embedder(MINILM), texts)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert (vectors @ vectors.T)[np.triu_indices(3, 1)] == pytest.approx([0.6660, 0.1046, 0.1411], abs=1e-4)


def test_a_provider_without_embeddings_is_refused():
    with pytest.raises(UsageError, match="--embeddings takes"):
        load_embedder("anthropic:claude-haiku-5-5")
