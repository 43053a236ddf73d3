"""Names of hosted models, and helpers that run items on them against the providers' stand-in."""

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

LUNA = "openai:gpt-6-luna"
MINI = "openai:gpt-4o-mini"
PLAIN = "openai:plain-model"
PRO = "openai:gpt-5.5-pro"
HAIKU = "anthropic:claude-haiku-5-5"
OLD_HAIKU = "anthropic:claude-haiku-4-5"
SONNET = "anthropic:claude-sonnet-5-5"
OPUS = "anthropic:claude-opus-5-5"
GEMINI = "gemini:gemini-3.1-flash-lite"
THINKING_GEMINI = "gemini:gemini-3.7-flash"
DEEPSEEK = "deepseek:deepseek-flash"
AZURE = "azure:gpt-6-luna"
AZURE_BATCH = "azure:gpt-6-luna-batch"
ROUTED_HAIKU = "openrouter:anthropic/claude-haiku-5.5"
ROUTED_LUNA = "openrouter:openai/gpt-6-luna"
BEDROCK = "bedrock:global.anthropic.claude-haiku-5-5"
BEDROCK_LLAMA = "bedrock:us.meta.llama3-3-70b-instruct-v1:0"
VERTEX = "vertex:gemini-3.1-flash-lite"
VERTEX_HAIKU = "vertex:claude-haiku-5-5"
MISTRAL = "mistral:mistral-small-latest"
GROQ = "groq:llama-3.3-70b-versatile"
GROQ_OSS = "groq:openai/gpt-oss-120b"
GROK = "xai:grok-4.3"
TOGETHER = "together:meta-llama/Llama-3.3-70B-Instruct-Turbo"

PROVIDERS = [LUNA, HAIKU, GEMINI, DEEPSEEK]
BATCHING = [LUNA, HAIKU, GEMINI]
EVERY_BATCH_API = [*BATCHING, PRO, AZURE_BATCH, ROUTED_HAIKU, MISTRAL, GROQ, TOGETHER, GROK]

POLL_SECONDS = 0.005
_real_offers = Prices._offers


def hurry(patch):
    """Cut fanshot's waits short, and keep tiktoken offline. `patch` is `setattr` or `monkeypatch.setattr`."""
    patch(tiktoken, "get_encoding", _refuse_download)
    patch(faults, "BACKOFF_SECONDS", 0.001)
    patch(lifecycle, "LISTING_LAG_SECONDS", 0.05)
    patch(lifecycle, "MISSING_SECONDS", 0.05)
    patch(attempts, "GRACE_SECONDS", 0.3)
    patch(model, "IDLE_SECONDS", 0.05)
    patch(Prices, "_offers", _quick_offers)


def _refuse_download(name):
    raise ConnectionError("Tests download no vocabulary.")


def _quick_offers(prices, batch_hit_rate):
    """Return the real offers, with a short wait for a cache entry to become readable."""
    offers = _real_offers(prices, batch_hit_rate)
    for route, offer in offers.items():
        if offer.caching and offer.caching.settle_seconds:
            caching = replace(offer.caching, settle_seconds=0.04)
            offers[route] = replace(offer, caching=caching)
    return offers


def hosted(name, **options):
    """Load a hosted backend that polls its batches often."""
    options.setdefault("poll_seconds", POLL_SECONDS)
    return load(name, **options)


def job_of(name, items, **options):
    """Return the job that runs the items on a hosted model, with the backend's options."""
    provider, _, model_name = name.partition(":")
    arguments = {"name": model_name, "poll_seconds": POLL_SECONDS, **options}
    model_spec = ModelSpec(label=name, backend=provider, arguments=arguments)
    return Job(model_spec, hosted(name, **options), ItemTable.build(lambda: items))


async def run(folder, name, items, *, study=ONE_REPLY, concurrency=None, budget_usd=None, wait=True, **options):
    """Run the items on a hosted model, and return the rows. The remaining options go to the backend."""
    jobs = [job_of(name, items, **options)]
    await run_jobs(RunFolder(folder), study, jobs, {}, concurrency=concurrency, budget_usd=budget_usd, wait=wait)
    return rows_in(folder)


async def plan(folder, name, items, *, study=ONE_REPLY, **options):
    """Return the plan for running the items on a hosted model."""
    return await plan_of(folder, study, items, hosted(name, **options))


def summary_of(folder):
    """Return what `fanshot status --json` says of a run folder."""
    return open_run(folder).status()


def prefix(group, words=1500):
    """Return a text of about `words` random words, which depends only on `group`."""
    rng = Random(group)
    lines = []
    for _ in range(words // 20):
        line = rng.choices(["cat", "dog", "sun", "map", "tree"], k=20)
        lines.append(" ".join(line))
    return f"Group {group}.\n" + "\n".join(lines) + "\n"


def grouped(groups, each, words=1500, **settings):
    """Return `groups` groups of `each` items. The items of a group share a prefix of about `words` words."""
    prompts = []
    for group in range(groups):
        shared = prefix(group, words)
        prompts += [f"{shared}{number} is the question" for number in range(each)]
    settings.setdefault("max_tokens", 8)
    return items_of(prompts, **settings)


def short(count, **settings):
    """Return `count` items whose prompts are too short to cache."""
    settings.setdefault("max_tokens", 8)
    return items_of([f"Question {number}" for number in range(count)], **settings)


def with_room(name):
    """Return settings under which even a model that must reason first gives its whole answer."""
    if name in (PRO, GROQ_OSS):
        return {"max_tokens": 300}
    return {}


def completion(content, finish="stop", usage=None, choice=None, **message):
    """Return a Chat Completions reply for the stand-in to send. `usage`, `choice` and `message` add to those parts."""
    from standin import Canned

    message = {"role": "assistant", "content": content, **message}
    choice = {"message": message, "finish_reason": finish, **(choice or {})}
    usage = {"prompt_tokens": 9, "completion_tokens": 5, **(usage or {})}
    return Canned(200, {"choices": [choice], "usage": usage})


def everything_in(folder):
    """Return the bytes of every file in a run folder, and its decoded rows, for a test to search for a secret."""
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return b"".join(contents) + str(rows_in(folder)).encode()


def statuses(rows):
    """Count the rows of each status."""
    return Counter(row["status"] for row in rows)


def bodies(server):
    """Return the body of every completion request that the stand-in got: the live ones, and then those in batches."""
    found = [call.body for call in server.calls if call.step == "complete"]
    for batch in server.batches:
        found += batch.bodies
    return found


def assert_answered_once(folder, server, items, *, doubts=False):
    """Check that every row has its own answer, every request was billed once, and the recorded cost equals the bill.

    With `doubts`, the recorded cost may also include batches that were never created, where nothing could prove that.
    """
    from standin import answer

    expected = []
    for item in items:
        turns = [(message.role, message.text) for message in item.request.messages]
        expected.append(("ok", answer(turns, item.request.max_tokens)))
    rows = rows_in(folder)
    assert [(row["status"], row["text"]) for row in rows] == expected

    charges_by_prompt = Counter(charge.prompt for charge in server.charges)
    keys = {row["key"] for row in rows}
    assert Counter(charges_by_prompt.values()) == {1: len(keys)}

    summary = summary_of(folder)
    _assert_cost_equals_bill(summary, server, doubts)
    _assert_nothing_is_left(summary, server)
    assert server.violations == []


def _assert_cost_equals_bill(summary, server, doubts):
    spent_usd = summary["cost_usd"] + summary["overhead_usd"]
    if doubts:
        spent_usd -= summary["unconfirmed_usd"]

    # fanshot and the stand-in each time an explicit cache, so they may differ by a few seconds of its storage.
    cached_tokens = sum(cache.tokens for cache in server.explicit_caches.values())
    storage_usd = cached_tokens * 3 / 3600e6
    assert spent_usd == pytest.approx(server.bill_usd, rel=1e-6, abs=storage_usd)


def _assert_nothing_is_left(summary, server):
    """Check that the run left no reservation, and no cache, unbilled batch or file at the provider."""
    assert summary["batches"] == []
    assert summary["reserved_usd"] == 0
    assert not [cache for cache in server.explicit_caches.values() if cache.is_alive(0)]
    assert not [batch for batch in server.batches if batch.state == "running" and not batch.foreign]

    # Together refuses to delete the files that it generated.
    own_files = [file for file in server.files.values() if not file.foreign]
    assert not [file for file in own_files if not (file.generated and file.provider == "together")]
