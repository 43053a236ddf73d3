"""The CUDA path on the CPU: Triton in its interpreter, and stand-ins for flash attention and graph capture."""

import asyncio

import pytest
import torch
from cuda_standins import flash_stand_in
from models import Reference, Watched, tokens
from transformers import AutoConfig

from fanshot.backends.hf import cuda_graph, fixed_step, kernel_check, model_runner
from fanshot.backends.hf.cuda_attention import CudaAttention
from fanshot.backends.hf.kv_cache import Extent
from fanshot.backends.hf.layout import Chunk
from fanshot.backends.hf.memory import MemoryLimits
from fanshot.backends.hf.model_runner import Tuning
from fanshot.backends.hf.models import operators
from fanshot.backends.hf.triton_kernels.launchers import GpuKernels
from fanshot.benchmarks.speed.launches import count_decode_step
from fanshot.benchmarks.speed.shapes import SHAPES

PROMPTS = [tokens(40, "a") + tokens(8, n % 2) + tokens(1 + n, f"tail {n}") for n in range(3)] + [[5]]


@pytest.fixture
def like_a_gpu(monkeypatch):
    """It gives the sizes of each fixed-shape step."""
    if torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off beside a GPU.")
    planned, kernels = [], GpuKernels()

    class NotedPlan(fixed_step.DecodePlan):
        def table(self, shape, tokens, spare_slot):
            if len(tokens) > 3:  # Not a start-up check
                planned.append(shape)
            return super().table(shape, tokens, spare_slot)

    monkeypatch.setattr(model_runner, "gpu_kernels", lambda device: kernels)
    monkeypatch.setattr(operators, "cpu_kernels", lambda dtype: None)
    monkeypatch.setattr(operators.platform, "machine", lambda: "one without oneDNN")
    monkeypatch.setattr(fixed_step, "PART_KEYS", 32)
    monkeypatch.setattr(model_runner, "DECODE_CHUNKS", [Chunk([], Extent(0, 0, 70), 1)])  # The interpreter is slow.
    monkeypatch.setattr(model_runner, "DecodePlan", NotedPlan)
    return planned


async def error_of(model, tuning=None, **options):
    watched = Watched(model, **options)
    watched.backend.tuning = tuning or watched.backend.tuning
    watched.backend.eos_ids = frozenset()  # Every step then has all the prompts.
    async with watched:
        await watched.ask(PROMPTS, max_tokens=6)
    return Reference(model).error(watched)


@pytest.mark.parametrize("shape", ["qwen3", "qwen2-window", "gpt_oss"])
@pytest.mark.quick_cases(shape=["gpt_oss", "qwen2-window"])
async def test_it_equals_plain_transformers_in_few_shapes(like_a_gpu, tiny, shape, monkeypatch, caplog):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    monkeypatch.setattr(kernel_check, "choose_kernel", lambda *_: CudaAttention(GpuKernels(), uses_flash=True))
    monkeypatch.setattr(operators, "gpu_kernels", model_runner.gpu_kernels)
    assert await error_of(tiny(shape), Tuning(overlap=True)) < 1e-3
    assert "check" not in caplog.text
    if shape == "gpt_oss":
        assert not like_a_gpu
    else:
        assert len(like_a_gpu) == 5 > 2 * len(set(like_a_gpu))


@pytest.mark.parametrize(
    ("launcher", "name"), [("merge_parts", "fixed-shape attention"), ("silu_and_multiply", "Triton")]
)
async def test_a_faulty_kernel_is_passed_over(like_a_gpu, tiny, monkeypatch, caplog, launcher, name):
    sound = getattr(GpuKernels, launcher)
    module = operators if name == "Triton" else model_runner
    monkeypatch.setattr(model_runner, "gpu_kernels", lambda device: None)
    monkeypatch.setattr(module, "gpu_kernels", lambda device: GpuKernels())
    monkeypatch.setattr(GpuKernels, launcher, lambda *arguments: 2 * sound(*arguments))
    assert await error_of(tiny()) < 1e-3
    assert f"{name} kernel failed its start-up check" in caplog.text


@pytest.mark.parametrize("capture", ["sound", "stale", "fails"])
async def test_a_graph_is_replayed_only_if_it_follows_its_input(like_a_gpu, tiny, monkeypatch, caplog, capture):
    replays = []

    def captured(self, work):
        if capture == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        first = work()
        return lambda: (replays.append(1), work() if capture == "sound" else first)[1]

    monkeypatch.setattr(cuda_graph.CudaGraphs, "_capture", captured)
    assert await error_of(tiny(), Tuning(cuda_graphs=True, overlap=True)) < 1e-3
    assert ("failed its check" in caplog.text, len(replays) > 2) == (capture != "sound", capture == "sound")


async def test_ragged_replies_that_start_in_waves_equal_transformers_in_padded_graphs(like_a_gpu, tiny, monkeypatch):
    """The cache is too small for all of them, and the batch drains through shapes that have no graph of their own."""
    monkeypatch.setattr(cuda_graph.CudaGraphs, "_capture", lambda self, work: work)
    monkeypatch.setattr(cuda_graph, "_CHECKS_BEFORE_TRUST", 1)
    monkeypatch.setattr(MemoryLimits, "within", lambda *_: MemoryLimits(slots=150, step_tokens=30, logit_rows=5))
    watched = Watched(tiny())
    watched.backend.tuning, watched.backend.eos_ids = Tuning(cuda_graphs=True, overlap=True), frozenset()
    lengths = [7, 2, 3, 6, 1, 5, 3, 4]
    async with watched:
        replies = await asyncio.gather(
            watched.score(PROMPTS[:1], [[7, 8, 9], [7, 3]]),
            *(watched.ask([[*PROMPTS[n % 3], n]], max_tokens=length) for n, length in enumerate(lengths)),
        )
    assert [reply.output_tokens for [reply] in replies[1:]] == lengths
    assert Reference(tiny()).error(watched) < 1e-3


def test_a_7b_decode_step_is_lean_and_never_reads_a_tensors_values():
    """A meta tensor has none, so anything that would make the host wait for the device raises."""
    config = AutoConfig.for_model(**SHAPES["Qwen2.5-7B"])
    fused, unfused = (count_decode_step(config, 11_000, 1250, 100, fused=fused) for fused in (True, False))
    assert 28 * 8 < fused.launches <= 400 < unfused.launches
    assert 0 < fused.avoidable_bytes <= 1e9 < unfused.avoidable_bytes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize("cuda_graphs", [False, True])
async def test_on_a_real_gpu(tiny, cuda_graphs, caplog):
    assert await error_of(tiny(), dtype="float16", cuda_graphs=cuda_graphs) < 0.1
    assert "check" not in caplog.text
