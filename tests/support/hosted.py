"""Running studies against the providers' stand-in."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
import tiktoken
from scripted import items_of, plan_of, rows_in, run_jobs

from fanshot.backends import load
from fanshot.backends.api.prices import Prices
from fanshot.engine import open_run
from fanshot.engine.backend import ModelSpec
from fanshot.engine.hosted import faults, model
from fanshot.engine.hosted.batch import stages as lifecycle
from fanshot.engine.hosted.live import attempts
from fanshot.engine.items.table import ItemTable
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LUNA, MINI, PLAIN = "openai:gpt-6-luna", "openai:gpt-4o-mini", "openai:plain-model"
HAIKU, GEMINI, DEEPSEEK = "anthropic:claude-haiku-5-5", "gemini:gemini-3.1-flash-lite", "deepseek:deepseek-flash"
SONNET, OPUS = "anthropic:claude-sonnet-5-5", "anthropic:claude-opus-5-5"
THINKING_GEMINI = "gemini:gemini-3.7-flash"
PROVIDERS = [LUNA, HAIKU, GEMINI, DEEPSEEK]
BATCHING = [LUNA, HAIKU, GEMINI]
PRO, OLD_HAIKU = "openai:gpt-5.5-pro", "anthropic:claude-haiku-4-5"
AZURE, AZURE_BATCH = "azure:gpt-6-luna", "azure:gpt-6-luna-batch"
ROUTED_HAIKU, ROUTED_LUNA = "openrouter:anthropic/claude-haiku-5.5", "openrouter:openai/gpt-6-luna"
BEDROCK, BEDROCK_LLAMA = "bedrock:global.anthropic.claude-haiku-5-5", "bedrock:us.meta.llama3-3-70b-instruct-v1:0"
VERTEX, VERTEX_HAIKU = "vertex:gemini-3.1-flash-lite", "vertex:claude-haiku-5-5"
MISTRAL, GROQ, GROK = "mistral:mistral-small-latest", "groq:llama-3.3-70b-versatile", "xai:grok-4.3"
TOGETHER, GROQ_OSS = "together:meta-llama/Llama-3.3-70B-Instruct-Turbo", "groq:openai/gpt-oss-120b"
EVERY_BATCH_API = [*BATCHING, PRO, AZURE_BATCH, ROUTED_HAIKU, MISTRAL, GROQ, TOGETHER, GROK]


def quick_offers(prices, batch_hit_rate, offers_of=Prices._offers):
    offers = offers_of(prices, batch_hit_rate)
    for route, offer in offers.items():
        if offer.caching and offer.caching.settle_seconds:
            offers[route] = replace(offer, caching=replace(offer.caching, settle_seconds=0.04))
    return offers


def hurry(patch):
    def offline(name):
        raise ConnectionError("Tests download no vocabulary.")

    patch(tiktoken, "get_encoding", offline)
    patch(faults, "BACKOFF_SECONDS", 0.001)
    patch(lifecycle, "LISTING_LAG_SECONDS", 0.05)
    patch(lifecycle, "MISSING_SECONDS", 0.05)
    patch(attempts, "GRACE_SECONDS", 0.3)
    patch(model, "IDLE_SECONDS", 0.05)
    patch(Prices, "_offers", quick_offers)


def hosted(name, **options):
    return load(name, **{"poll_seconds": 0.005, **options})


def job_of(name, items, **options):
    backend, _, bare = name.partition(":")
    model_spec = ModelSpec(label=name, backend=backend, arguments={"name": bare, "poll_seconds": 0.005, **options})
    return Job(model_spec, hosted(name, **options), ItemTable.build(lambda: items))


async def run(folder, name, items, *, study=ONE_REPLY, concurrency=None, budget_usd=None, wait=True, **options):
    """The rows. Options that the engine does not take go to the backend."""
    jobs = [job_of(name, items, **options)]
    await run_jobs(RunFolder(folder), study, jobs, {}, concurrency=concurrency, budget_usd=budget_usd, wait=wait)
    return rows_in(folder)


async def plan(folder, name, items, *, study=ONE_REPLY, **options):
    return await plan_of(folder, study, items, hosted(name, **options))


def summary_of(folder):
    return open_run(folder).status()


def prefix(group, words=1500):
    rng = Random(group)
    lines = (" ".join(rng.choices(["cat", "dog", "sun", "map", "tree"], k=20)) for _ in range(words // 20))
    return f"Group {group}.\n" + "\n".join(lines) + "\n"


def grouped(groups, each, words=1500, **settings):
    prompts = [f"{prefix(group, words)}{n} is the question" for group in range(groups) for n in range(each)]
    return items_of(prompts, **{"max_tokens": 8, **settings})


def short(count, **settings):
    return items_of([f"Question {n}" for n in range(count)], **{"max_tokens": 8, **settings})


def with_room(name):
    """Settings under which even a model that must reason gives its whole answer."""
    return {"max_tokens": 300} if name in (PRO, GROQ_OSS) else {}


def completion(content, finish="stop", usage=None, choice=None, **message):
    """A Chat Completions reply for the stand-in to send."""
    from standin import Canned

    only = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish, **(choice or {})}
    return Canned(200, {"choices": [only], "usage": {"prompt_tokens": 9, "completion_tokens": 5, **(usage or {})}})


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()) + str(rows_in(folder)).encode()


def statuses(rows):
    return Counter(row["status"] for row in rows)


def bodies(server):
    """Of every request for a completion, live or in a batch."""
    live_bodies = [call.body for call in server.calls if call.step == "complete"]
    return live_bodies + [body for batch in server.batches for body in batch.bodies]


def assert_answered_once(folder, server, items, *, doubts=False):
    """Every row has its own answer, every request was billed once, and the books equal the bill.

    With `doubts`, they also count batches that were never created, although nothing could prove that.
    """
    from standin import answer

    rows, summary = rows_in(folder), summary_of(folder)
    expected = [answer([(m.role, m.text) for m in item.request.messages], item.request.max_tokens) for item in items]
    assert [(row["status"], row["text"]) for row in rows] == [("ok", text) for text in expected]
    assert Counter(Counter(charge.prompt for charge in server.charges).values()) == {1: len({r["key"] for r in rows})}
    unproved_usd = summary["unconfirmed_usd"] if doubts else 0
    # The two sides time an explicit cache apart, so a few seconds of its storage are in doubt.
    storage_usd = sum(cache.tokens for cache in server.explicit_caches.values()) * 3 / 3600e6
    spent_usd = summary["cost_usd"] + summary["overhead_usd"] - unproved_usd
    assert spent_usd == pytest.approx(server.bill_usd, rel=1e-6, abs=storage_usd)
    assert not [cache for cache in server.explicit_caches.values() if cache.is_alive(0)]
    assert (summary["batches"], summary["reserved_usd"], server.violations) == ([], 0, [])
    assert not [
        batch for batch in server.batches if batch.state == "running" and not batch.foreign
    ]  # Yet to be billed.
    left = [file for file in server.files.values() if not file.foreign]
    assert not [file for file in left if not (file.generated and file.provider == "together")]  # It refuses those.
