"""A real vLLM, on the CPU. This file sorts first, so that its two long tests begin at once on different workers."""

import asyncio
import json
import multiprocessing
import signal
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from commands import fanshot_json, finish, start, wait_until, write_prompts
from forcing import forced_requests, require_own_schemas
from models import SMOL, Reference, call_of, save_tiny, tokens
from scripted import essence, rows_in, run_study

from fanshot.backends import load
from fanshot.backends.vllm.running_engine import RunningEngine
from fanshot.benchmarks.flare.study import Sweep
from fanshot.engine import Engine, Message, Request, RequestError, UsageError
from fanshot.engine.study import ONE_REPLY, Item

pytestmark = pytest.mark.vllm

SMALL = {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 29, "gpu_memory_utilization": 0.2}
FLAGS = [f"--engine-arg={name}={json.dumps(value)}" for name, value in SMALL.items()]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"), model_type="llama", head_dim=32, hidden_size=128)


async def test_vllm_and_hf_give_the_same_texts(tmp_path):
    backend = load(f"vllm:{SMOL}", dtype="float32", engine_args=SMALL)
    settings = {"temperature": 0, "max_tokens": 32}
    sweep = Sweep(languages=["dyck-2-3"], encodings=["many-one", "one-one"], shots=10, tests=2, settings=settings)
    requests = [item.request for item in sweep.items(sweep.symbol_maps(backend.tokenizer))]
    stops = ["<|endoftext|>", "!!", "??", ";;", ","]  # More than vLLM itself takes.
    begun = [Message("user", "What is <|im_end|> two and two?"), Message("assistant", "The answer is")]
    requests += [
        Request(begun, max_tokens=4),
        Request("Count from one to ten, with commas.", stop=stops),
        Request("Say hello."),
    ]
    draws = [Request("Tell a story.", temperature=1.5, max_tokens=8, sample=n) for n in range(3)]
    facts = "".join(f"Box {n} holds {n * 3} apples. " for n in range(30))
    labels = [["0", "1"], ["Box 1 does", "Box 12 does", "No", "None of them"], [f"{n}." for n in range(3)]]
    scored = [Request(f"{facts}Which holds {n}?", choices=choices) for n, choices in enumerate(labels)]
    words = [word for word in backend.tokenizer.vocabulary()[1000:2000] if word.isalpha()]
    scored.append(Request(facts, choices=words[:130]))  # More than vLLM scores in one request.
    async with Engine(tmp_path) as engine:
        vllm, hf = engine.model(backend), engine.model(load(f"hf:{SMOL}", dtype="float32"))
        ours = await asyncio.gather(*map(hf.complete, requests))
        theirs, scores = await asyncio.gather(
            *(asyncio.gather(*map(vllm.complete, group)) for group in (requests + draws, scored))
        )
        schema = {"type": "array", "items": {"enum": ["cat", "dog"]}, "minItems": 2, "maxItems": 2}
        pair = await vllm.complete(Request("Name two pets.", json_schema=schema, max_tokens=40))
        with pytest.raises(RequestError, match=r"cannot enforce.*strnig"):
            await vllm.complete(Request("Name a pet.", json_schema={"type": "strnig"}))
        pairs = ("$defs", "the root")
        forced = {name: await asyncio.gather(*map(vllm.complete, forced_requests(name))) for name in pairs}
        limits = backend._engine.llm.vllm_config.scheduler_config
    for one, other in zip(ours, theirs, strict=False):
        assert (one.text, one.finish_reason, one.output_tokens) == (
            other.text,
            other.finish_reason,
            other.output_tokens,
        )
    assert [pet in ("cat", "dog") for pet in json.loads(pair.text)] == [True, True]
    for name, replies in forced.items():
        require_own_schemas(name, [vars(reply) for reply in replies])
    assert 32 in {reply.output_tokens for reply in ours}
    assert [reply.finish_reason for reply in ours[-2:]] == ["stop", "stop"]
    assert sum(reply.cached_tokens >= 128 for reply in theirs) >= 6
    assert len({reply.text for reply in theirs[-3:]}) == 3
    reference = Reference(SMOL)
    for request, reply in zip(scored, scores, strict=True):
        prompt, choices = backend.tokenizer.choice_tokens(request.messages, request.choices)
        expected = [reference.logprob(prompt, choice) for choice in choices[-4:]]
        assert reply.logprobs[-4:] == pytest.approx(expected, abs=1e-3)
    assert sorted(reply.cached_tokens for reply in scores) == [0, 256, 256, 256]
    assert limits.max_num_batched_tokens > 2048
    assert limits.max_num_seqs > 128
    assert not multiprocessing.active_children()


def test_engine_arguments_are_checked_and_those_that_matter_change_the_identity(model):
    plain = load(f"vllm:{model}").identity
    assert load(f"vllm:{model}", tensor_parallel_size=2, engine_args=SMALL).identity == plain
    assert load(f"vllm:{model}", engine_args={"kv_cache_dtype": "fp8"}).identity != plain
    for argument, cause in [
        ("enforce_eagre", "did you mean 'enforce_eager'"),
        ("hf_token", "use the HF_TOKEN"),
        ("enable_lora", "use --adapter"),
    ]:
        with pytest.raises(UsageError, match=cause):
            load(f"vllm:{model}", engine_args={argument: True})


@pytest.mark.slow
async def test_the_context_limit_changes_no_answer_of_a_longrope_model(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [8.0] * 16, "rope_theta": 1e4}
    shape = {"model_type": "phi3", "head_dim": 32, "hidden_size": 128, "original_max_position_embeddings": 256}
    model, texts = save_tiny(tmp_path / "model", **shape, rope_parameters=rope), []
    items = [Item(str(n), Request(f"{'some words here ' * 4}{n}", max_tokens=12)) for n in range(4)]
    for limit in (200, 1000):
        backend = load(f"vllm:{model}", max_model_len=limit, engine_args=SMALL)
        texts.append(essence(await run_study(tmp_path / str(limit), ONE_REPLY, items, backend)))
    assert texts[0] == texts[1]


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


async def test_no_ending_leaves_a_child_and_the_run_resumes(model, tmp_path):
    prompts, out = [f"{'the same old prefix ' * 20}{n}" for n in range(300)], tmp_path / "run"
    command = ["run", write_prompts(tmp_path / "in.jsonl", prompts), "--model", f"vllm:{model}", "--out", out, *FLAGS]

    def children(process):
        return psutil.Process(process.pid).children(recursive=True)

    def interrupt(end, code, *, starting=False):
        segments = len(list(out.glob("journal/*")))
        with (tmp_path / "log").open("w") as log:
            process = start(*command, "--max-tokens", 20, "--concurrency", 1, stdout=log, stderr=log)
        try:
            wait_until(
                lambda: len(children(process)) > 1 if starting else len(list(out.glob("journal/*"))) > segments, 300
            )
            family = children(process)
            end(process, family)
            finish(process, code)
        finally:
            process.kill()
        wait_until(lambda: not alive(family), 30)
        return (tmp_path / "log").read_text()

    def kill_engine(process, family):
        [engine] = [child for child in family if "EngineCore" in " ".join(child.cmdline())]
        engine.kill()

    interrupt(lambda process, family: process.terminate(), 143, starting=True)
    assert "vLLM's engine died" in interrupt(kill_engine, 3)
    interrupt(lambda process, family: process.send_signal(signal.SIGINT), 130)
    assert {row["status"] for row in rows_in(out)} == {"ok", "pending"}
    interrupt(lambda process, family: process.kill(), -signal.SIGKILL)
    assert fanshot_json("resume", out, "--tensor-parallel-size", 2, env={"OMP_NUM_THREADS": "1"})["complete"]

    items = [Item(f"p{n}", Request(prompt, max_tokens=20)) for n, prompt in enumerate(prompts)]
    expected = await run_study(tmp_path / "hf", ONE_REPLY, items, load(f"hf:{model}"))
    assert [row[2:] for row in essence(rows_in(out))] == [row[2:] for row in essence(expected)]


async def test_choices_take_a_request_each_and_are_exact_where_a_cached_block_ends_inside_them(model, monkeypatch):
    choices = [[7, 8, 9, 10, last, 20 + last] for last in range(11, 15)] + [[5], [7, 3], [6, 5, 4, 3, 2]]
    prompts = [tokens(length, length) for length in (140, 254, 253)]  # Blocks hold 128 tokens.
    backend, asked = load(f"vllm:{model}", dtype="float32", engine_args=SMALL), []
    generate = RunningEngine.generate

    def counted(engine, prompt, **settings):
        asked.append(result := asyncio.ensure_future(generate(engine, prompt, **settings)))
        return result

    monkeypatch.setattr(RunningEngine, "generate", counted)
    calls = [replace(call_of(prompt, choices=map(str, choices)), choice_tokens=choices) for prompt in prompts]
    await backend.start()
    try:
        replies = [await backend.complete(calls[0])]
        root, *others = (task.result() for task in asked)
        replies += await asyncio.gather(*map(backend.complete, calls[1:]))
    finally:
        await backend.close()
    reference = Reference(model)
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply.logprobs == pytest.approx([reference.logprob(prompt, choice) for choice in choices], abs=1e-3)
    assert (root.num_cached_tokens, [result.num_cached_tokens for result in others]) == (0, [128] * 6)
    assert backend.scoring_tokens(calls[0]) == sum(len(result.prompt_token_ids) - 128 for result in others)


async def test_a_sample_is_the_same_however_many_steps_its_prompt_takes(model):
    backend = load(f"vllm:{model}", dtype="float32", engine_args=SMALL | {"max_num_batched_tokens": 256})
    call = call_of(tokens(600, 1), temperature=1.5, max_tokens=8)
    await backend.start()
    try:
        in_three_steps = await backend.complete(call)
        in_one_step = await backend.complete(call)
    finally:
        await backend.close()
    assert (in_three_steps.cached_tokens, in_one_step.cached_tokens) == (0, 512)
    assert in_three_steps.text == in_one_step.text
