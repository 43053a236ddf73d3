"""The logic of the CUDA path on the CPU, with stand-ins for flash attention and for graph capture."""

import pytest
import torch
from cuda_standins import flash_stand_in
from models import Reference, Watched, tokens
from transformers import AutoConfig

from fanshot.backends.hf import attention, cuda_graph, model_runner
from fanshot.backends.hf.kv_cache import Extent
from fanshot.backends.hf.layout import AttentionOptions, Chunk, Layout
from fanshot.backends.hf.models import operators
from fanshot.backends.hf.models.llama import LlamaDecoder
from fanshot.benchmarks.speed.setup import random_model
from fanshot.benchmarks.speed.shapes import SHAPES

PROMPTS = [tokens(130, "a") + tokens(70, n % 2) + tokens(5 + n, f"tail {n}") for n in range(5)] + [[5]]
META = torch.device("meta")


@pytest.fixture
def like_a_gpu(monkeypatch):
    """It gives the sizes of each fixed-shape step."""
    planned = []

    def plan_step(*arguments):
        result = cuda_graph.plan_step(*arguments)
        if len(arguments[0]) > 3:  # Not a start-up check
            planned.append(result[0])
        return result

    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    monkeypatch.setattr(attention, "fused_kernels", lambda *_: {"CUDA flash": attention.cuda_flash})
    monkeypatch.setattr(operators, "cpu_kernels", lambda dtype: None)
    monkeypatch.setattr(operators.platform, "machine", lambda: "one without oneDNN")
    monkeypatch.setattr(cuda_graph, "PART_KEYS", 48)
    monkeypatch.setattr(model_runner, "plan_step", plan_step)
    return planned


async def error_of(model, **options):
    async with Watched(model, **options) as watched:
        await watched.ask(PROMPTS, max_tokens=12)
    return Reference(model).error(watched)


@pytest.mark.parametrize("shape", ["llama-biased", "qwen2", "qwen3", "mistral-window", "gpt_oss", "gemma4_text"])
async def test_it_equals_plain_transformers_in_few_shapes(like_a_gpu, tiny, shape, caplog):
    assert await error_of(tiny(shape)) < 1e-3
    assert "check" not in caplog.text
    if shape in ("mistral-window", "gpt_oss", "gemma4_text"):
        assert not like_a_gpu
    else:
        assert len(like_a_gpu) >= 11 > 2 * len(set(like_a_gpu))


async def test_a_faulty_fixed_step_is_passed_over(like_a_gpu, tiny, monkeypatch, caplog):
    monkeypatch.setattr(cuda_graph.FixedShapeStep, "attend", lambda self, queries, *rest: queries)
    assert await error_of(tiny()) < 1e-3
    assert "fixed-shape attention kernel failed its start-up check" in caplog.text


@pytest.mark.parametrize("capture", ["sound", "stale", "fails"])
async def test_a_graph_is_replayed_only_if_it_follows_its_input(like_a_gpu, tiny, monkeypatch, caplog, capture):
    replays = []

    def captured(self, work):
        if capture == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        first = work()
        return lambda: (replays.append(1), work() if capture == "sound" else first)[1]

    monkeypatch.setattr(cuda_graph.CudaGraphs, "_capture", captured)
    assert await error_of(tiny(), cuda_graphs=True) < 1e-3
    assert ("failed its check" in caplog.text, len(replays) > 6) == (capture != "sound", capture == "sound")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.inference_mode()
def test_a_7b_step_has_the_right_shapes_and_never_reads_a_tensors_values(dtype):
    """A meta tensor has none, so anything that would make the host wait for the device raises."""
    config = AutoConfig.for_model(**SHAPES["Qwen2.5-7B"] | {"num_hidden_layers": 2})
    decoder = LlamaDecoder(random_model(config, dtype, META))
    kv_cache, prefix = torch.empty(2, 2, 4, 200_000, 128, dtype=dtype, device=META), Extent(0, 0, 11_000)
    chunks = [Chunk([prefix], Extent(11_000 + 1500 * n, 11_000, 1250), 1) for n in range(100)]
    sizes, table = cuda_graph.plan_step(chunks, [0] * 100, 199_999)
    step = cuda_graph.FixedShapeStep(sizes, torch.from_numpy(table).to(META))
    assert decoder.logits(step.tokens, step, kv_cache, lambda: None).shape == (128, 152_064)
    packed = attention.PackedStep(
        Layout([Chunk([prefix], c.own._replace(length=0), 80) for c in chunks], META), attention.cuda_flash
    )
    assert decoder.final_states(packed.slots, packed, kv_cache, lambda: None).shape == (100, 3584)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize("cuda_graphs", [False, True])
async def test_on_a_real_gpu(tiny, cuda_graphs, caplog):
    assert await error_of(tiny(), dtype="float16", cuda_graphs=cuda_graphs) < 0.1
    assert "check" not in caplog.text


def test_one_sequences_overflow_stays_its_own(like_a_gpu):
    sizes, table = cuda_graph.plan_step([Chunk([], Extent(start, 0, 5), 1) for start in (0, 10, 20)], [0] * 3, 30)
    queries, (keys, values) = torch.ones(sizes.rows, 1, 2, 8), torch.ones(2, 1, 31, 8)
    values[0, 0] = torch.inf
    outputs = cuda_graph.FixedShapeStep(sizes, torch.from_numpy(table)).attend(
        queries, keys, values, AttentionOptions(1)
    )
    assert outputs.isfinite().flatten(1).all(dim=1).tolist()[:3] == [False, True, True]
