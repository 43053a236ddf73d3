"""The makers' newest vLLM, with the model runner and the scheduling that GPUs use, against transformers and `hf:`.

`make test-vllm-newest` runs these. tests/support/gpu_runner/ makes that wheel run on a CPU.
"""

import asyncio
import json
from dataclasses import replace
from importlib.util import find_spec

import pytest
import pytest_asyncio
from lora_files import save_lora
from models import Reference, call_of, save_tiny, tokens
from scripted import items_of, run_study

from fanshot.backends import load
from fanshot.backends.vllm import sampling, vocabulary_check
from fanshot.engine import Request, RequestError
from fanshot.engine.study import ONE_REPLY, Item

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.skipif(not find_spec("gpu_runner_plugin"), reason="needs `make test-vllm-newest`"),
    pytest.mark.asyncio(loop_scope="module"),
]

BLOCK_TOKENS = 32
ENGINE_ARGS = {
    "block_size": BLOCK_TOKENS,
    "enforce_eager": True,
    "gpu_memory_utilization": 0.2,
    "kv_cache_memory_bytes": 1 << 25,
    "max_num_batched_tokens": 256,
    "max_num_seqs": 16,
}
CHOICES = [[7, 8, 9, 10, 11, 21], [7, 8, 9, 10, 12, 22], [7, 8, 9], [7, 3], [5], [6, 6, 6, 6, 2], [0, 0, 0]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The folders of an adapter, and of the model that it merges into. One of its two layers has a window."""
    folder = tmp_path_factory.mktemp("models")
    window = {"sliding_window": 50, "layer_types": ["sliding_attention", "full_attention"]}
    base = save_tiny(folder / "base", model_type="olmo3", head_dim=32, hidden_size=128, vocab_size=1100, **window)
    return save_lora(base, folder)


@pytest.fixture(scope="module")
def reference(folders):
    return Reference(folders[1])


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def backend(folders):
    backend = load(f"vllm:{folders[0]}", dtype="float32", engine_args=ENGINE_ARGS)
    await backend.start()
    yield backend
    await backend.close()


@pytest.fixture
def results(backend, monkeypatch):
    """vLLM's result for each request that the test makes."""
    found = []
    generate = backend._engine.generate

    async def noted(prompt, **settings):
        found.append(await generate(prompt, **settings))
        return found[-1]

    monkeypatch.setattr(backend._engine, "generate", noted)
    return found


def scoring_call(prompt, choices=CHOICES):
    return replace(call_of(prompt, choices=map(str, choices)), choice_tokens=choices)


def exact_scores(reference, prompt, choices=CHOICES):
    return pytest.approx([reference.logprob(prompt, choice) for choice in choices], abs=1e-3)


async def test_the_engine_runs_as_on_a_gpu(backend):
    from vllm.platforms import current_platform

    config = backend._engine.llm.vllm_config
    assert config.scheduler_config.async_scheduling
    assert config.parallel_config.distributed_executor_backend == "uni"
    assert not current_platform.uses_standalone_cpu_model_runner()


async def test_a_prefix_is_computed_once_although_a_layer_has_a_window(backend, reference):
    prompts = []
    for number in range(6):
        prompts.append(tokens(160, 10 + number % 2) + tokens(100, 20 + number))
    replies = await asyncio.gather(*(backend.complete(call_of(prompt, max_tokens=2)) for prompt in prompts))
    assert [reply.cached_tokens for reply in replies] == [0, 0, 160, 160, 160, 160]
    assert replies[-1].text == backend.tokenizer.decode(reference.greedy(prompts[-1], 2))


@pytest.mark.parametrize("prompt_tokens", [530, 541, 543, 544])  # A block ends at 544.
async def test_choices_are_exact_and_find_the_prompt_cached(backend, reference, results, prompt_tokens):
    prompt = tokens(prompt_tokens, prompt_tokens)
    call = scoring_call(prompt)
    reply = await backend.complete(call)
    assert reply.logprobs == exact_scores(reference, prompt)

    root, *others = results
    assert (root.num_cached_tokens, len(others)) == (0, 6)
    assert min(result.num_cached_tokens for result in others) == prompt_tokens - prompt_tokens % BLOCK_TOKENS
    computed_tokens = sum(len(result.prompt_token_ids) - result.num_cached_tokens for result in others)
    assert computed_tokens <= backend.scoring_tokens(call)


async def test_the_tokens_that_choices_begin_with_come_from_the_cache(backend, reference, results):
    prompt = tokens(20, 1)
    choices = [[*tokens(80, 2), last, last] for last in (3, 4, 5)]
    reply = await backend.complete(scoring_call(prompt, choices))
    assert reply.logprobs == exact_scores(reference, prompt, choices)
    assert sorted(result.num_cached_tokens for result in results) == [0, 0, 96, 96]


async def test_a_choice_is_exact_when_it_takes_several_steps(backend, reference):
    prompt = tokens(1, 3)
    choices = [tokens(300, 4), [9]]
    reply = await backend.complete(scoring_call(prompt, choices))
    assert reply.logprobs == pytest.approx([reference.logprob(prompt, choice) for choice in choices], abs=0.01)


async def test_choices_are_exact_where_prompt_tokens_cannot_be_scored(backend, reference, results, monkeypatch):
    monkeypatch.setattr(backend._engine, "_scores_prompts", False)
    prompt = tokens(40, 5)
    reply = await backend.complete(scoring_call(prompt))
    assert reply.logprobs == exact_scores(reference, prompt)
    assert {result.prompt_logprobs for result in results} == {None}


async def test_vllms_request_may_hit_the_whole_prompt_and_is_padded_in_a_list(backend):
    from vllm.sampling_params import SamplingParams
    from vllm.v1.request import Request as VllmRequest

    assert sampling.takes_prompt_logprob_start(backend._engine.llm.vllm_config.model_config)
    parameters = SamplingParams(**sampling.prompt_scoring_fields(11_001, takes_start=True))
    request = VllmRequest("id", tokens(11_004, 0), parameters, None)
    assert request.get_max_cache_hit_length() == 11_000
    assert not parameters.flat_logprobs

    for_older_releases = SamplingParams(**sampling.prompt_scoring_fields(11_001, takes_start=False))
    assert VllmRequest("id", tokens(11_004, 0), for_older_releases, None).get_max_cache_hit_length() == 0


async def test_settings_mixed_in_one_batch_give_the_replies_of_hf(backend, folders, reference):
    schema = {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 2, "maxItems": 2}
    prefix = tokens(70, 6)
    plain_text = backend.tokenizer.decode(reference.greedy(prefix, 8))
    all_settings = [
        {},
        {"stop": [plain_text[-2]]},
        {"top_logprobs": 0},
        {"top_logprobs": 20},
        {"top_logprobs": 2, "logit_bias": {"40": 100}},
        {"logit_bias": {"1": 100}},
        {"logit_bias": {"40": 9}, "frequency_penalty": 2},
        {"logit_bias": {"40": 9}, "presence_penalty": 2},
        {"logit_bias": {"40": 9}, "repetition_penalty": 3},
        {"temperature": 2, "top_k": 1},
        {"temperature": 2, "top_p": 0.001},
        {"temperature": 2, "min_p": 1},
        {"json_schema": schema, "max_tokens": 12},
    ]
    calls = [call_of(prefix, **{"max_tokens": 8} | settings) for settings in all_settings]
    scores, *replies = await asyncio.gather(*map(backend.complete, [scoring_call(prefix), *calls]))

    hf = load(f"hf:{folders[1]}", dtype="float32")
    await hf.start()
    try:
        expected_replies = await asyncio.gather(*map(hf.complete, calls))
    finally:
        await hf.close()

    assert scores.logprobs == exact_scores(reference, prefix)
    for settings, reply, expected in zip(all_settings, replies, expected_replies, strict=True):
        assert (settings, reply.text, reply.finish_reason) == (settings, expected.text, expected.finish_reason)
        assert reply.output_tokens == expected.output_tokens
        assert listed_logprobs(reply) == pytest.approx(listed_logprobs(expected), abs=1e-3)
    assert len({reply.text for reply in replies}) >= 7
    assert [reply.finish_reason for reply in replies].count("stop") == 3


def listed_logprobs(reply):
    """Return the log-probability of each token of the reply, each followed by those of the likeliest in its place."""
    logprobs = []
    for entry in json.loads(reply.token_logprobs or "[]"):
        logprobs.append(entry["logprob"])
        logprobs += [other["logprob"] for other in entry["top_logprobs"]]
    return logprobs


async def test_a_sample_is_the_same_alone_in_a_batch_and_after_preemption(backend):
    prompt = tokens(300, 7)  # It takes two steps.
    calls = [call_of(prompt, temperature=1.5, top_p=0.95, max_tokens=10, sample=number) for number in range(3)]
    alone = await backend.complete(calls[0])
    together = await asyncio.gather(*map(backend.complete, reversed(calls)))
    assert together[-1].text == alone.text
    assert len({reply.text for reply in together}) == 3

    has_begun = asyncio.Event()
    settings = {"rank": 0, "temperature": 1.5, "presence_penalty": 2, "seed": calls[0].seed, "max_tokens": 10}
    running = asyncio.ensure_future(backend._engine.generate(prompt, has_stopped=lambda _: has_begun.set(), **settings))
    await has_begun.wait()
    assert await backend._engine.llm.reset_prefix_cache(reset_running_requests=True)
    assert not running.done()
    preempted = await running
    unbroken = await backend._engine.generate(prompt, **settings)
    assert preempted.outputs[0].token_ids == unbroken.outputs[0].token_ids


async def test_the_limits_on_settings_are_vllms(backend):
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams
    from vllm.v1.worker.gpu.sample.logit_bias import MAX_NUM_LOGIT_BIAS_TOKENS

    assert sampling.MAX_BIASED_TOKENS == MAX_NUM_LOGIT_BIAS_TOKENS
    with pytest.raises(VLLMValidationError, match="temperature"):
        SamplingParams(temperature=sampling.MAX_TEMPERATURE + 0.01)

    bias = {str(token): -100 for token in range(41, 40 + sampling.MAX_BIASED_TOKENS)} | {"40": 100}
    call = call_of([5, 6], max_tokens=1, temperature=sampling.MAX_TEMPERATURE, logit_bias=bias)
    backend.vet(call.request)
    assert (await backend.complete(call)).text == backend.tokenizer.decode([40])
    with pytest.raises(RequestError, match="at most 1,024 tokens"):
        backend.vet(call_of([5, 6], logit_bias=bias | {"39": 1}).request)


async def test_a_token_that_the_model_lacks_is_refused_wherever_it_is(backend):
    from vllm.exceptions import VLLMValidationError

    assert isinstance(backend._engine.llm.renderer.validate_token_ids, vocabulary_check._SuffixCheck)
    prefix = tokens(40, 8)
    await backend.complete(call_of(prefix, max_tokens=1))
    for prompt in ([*prefix, 1100], [*prefix, 1100, 5], [1100, *prefix[1:]]):
        with pytest.raises(VLLMValidationError, match="1100 is out of vocabulary"):
            await backend.complete(call_of(prompt, max_tokens=1))


@pytest.mark.slow
async def test_a_hybrid_model_hits_where_prompts_part_and_gives_the_rows_of_hf(tmp_path):
    shape = {"head_dim": 32, "hidden_size": 128, "conv_dim": 128, "block_dim": 128, "block_auto_adjust_ff_dim": False}
    model = save_tiny(tmp_path / "model", model_type="lfm2", layer_types=["conv", "full_attention"], **shape)
    items = items_of([f"{' a' * 600} {number}{' b' * 40}" for number in range(3)], max_tokens=3)
    for number in range(3):
        request = Request(f"{' c' * 600} {number}{' d' * 20}", choices=["the cat sat on", "the dog ran far"])
        items.append(Item(f"scored-{number}", request))

    # With the CPU build's compiled operators, vLLM gets this family's attention wrong.
    engine_args = ENGINE_ARGS | {"block_size": 128, "compilation_config": {"custom_ops": ["none"]}}
    rows = await run_study(tmp_path / "vllm", ONE_REPLY, items, load(f"vllm:{model}", engine_args=engine_args))
    expected_rows = await run_study(tmp_path / "hf", ONE_REPLY, items, load(f"hf:{model}"))
    assert sorted(row["cached_tokens"] for row in rows) == [0] * 2 + [592] * 4
    assert [row["text"] for row in rows] == [row["text"] for row in expected_rows]
    for row, expected in zip(rows[3:], expected_rows[3:], strict=True):
        assert row["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-3)
