"""The plug-in's classes for a GPU, in a real vLLM on the CPU. `make test-vllm-newest` takes the makers' wheel."""

import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from families import SHARED_ATTENTION
from models import save_tiny
from nested_prefixes import GEMMA_2, SHAPE, nested_prompts, require_greedy_texts, share_of_keys_read, sharing_vllm

from fanshot.backends.vllm.shared_attention import switch
from fanshot.backends.vllm.shared_attention.split import PagedBatch

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize(
    ("flash_version", "family", "settings"),
    [
        (3, "gemma2", GEMMA_2),
        pytest.param(3, "gpt_oss", SHARED_ATTENTION["gpt_oss"], marks=pytest.mark.slow),
        pytest.param(2, "llama", {}, marks=pytest.mark.slow),
    ],
    ids=["3 with a soft cap", "3 with sinks", "2"],
)
async def test_flash_attention_in_two_passes_gives_transformers_texts(
    tmp_path, monkeypatch, flash_version, family, settings
):
    monkeypatch.setitem(switch.WORKERS, "cpu", "flash_on_cpu.FlashWorker")
    monkeypatch.setenv("FLASH_VERSION", str(flash_version))
    monkeypatch.setenv("WATCHED_STEPS", str(tmp_path / "steps"))
    monkeypatch.setattr(switch, "NEWEST_VERSION", (999, 0))  # This test says whether a new release can be let in.

    model = save_tiny(tmp_path / "model", model_type=family, **SHAPE | settings)
    per_prefix = {3: 12, 2: 18}[flash_version]  # With FlashAttention 2, a group needs 16 sequences.
    async with sharing_vllm(model, engine_args={"max_num_seqs": 3 * per_prefix + 4}) as backend:
        replies = await require_greedy_texts(backend, model, nested_prompts(per_prefix))
    assert {reply.prefix_sharing for reply in replies} == {"shared attention"}
    assert share_of_keys_read(tmp_path / "steps") <= 0.25


FIRST_BACKENDS = """
import flash_on_cpu
flash_on_cpu.replace_compiled_operators()
flash_on_cpu.CudaWorker.register_backend(None)

from vllm.platforms import cuda
from vllm.platforms.interface import DeviceCapability
for major in (8, 9, 10):
    print(cuda._get_backend_priorities(use_mla=False, device_capability=DeviceCapability(major, 0))[0].get_path())
"""


def test_each_generation_of_gpus_tries_the_plugins_backend_first():
    """This changes vLLM's registry, so it has a process of its own."""
    result = subprocess.run([sys.executable, "-c", FIRST_BACKENDS], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-3:] == ["fanshot.backends.vllm.shared_attention.cuda.FlashBackend"] * 3


@pytest.fixture
def blackwell(monkeypatch):
    from vllm.platforms import current_platform
    from vllm.platforms.interface import DeviceCapability

    monkeypatch.setattr(type(current_platform), "get_device_capability", lambda device_id: DeviceCapability(10, 0))


@pytest.mark.parametrize(("engine_args", "block_tokens"), [({}, 128), ({"block_size": 32}, 32)])
def test_blackwell_gets_large_blocks_unless_the_user_chose(blackwell, engine_args, block_tokens):
    arguments = engine_args | switch.SharedAttentionSwitch(True, engine_args).engine_arguments()
    assert arguments["block_size"] == block_tokens


@pytest.mark.parametrize(("causal", "tokens", "key_splits"), [(False, 64, 16), (True, 64, 0), (False, 1024, 0)])
def test_blackwell_divides_the_shared_keys_of_a_small_step(blackwell, monkeypatch, causal, tokens, key_splits):
    from fanshot.backends.vllm.shared_attention import cuda

    def kernel(num_splits, **arguments):
        return num_splits, None

    monkeypatch.setattr(cuda.flash_attn, "flash_attn_varlen_func", kernel, raising=False)
    layer = SimpleNamespace(head_size=8, sinks=None, scale=1, logits_soft_cap=0, vllm_flash_attn_version=4)
    attend = cuda.FlashAttention.paged_attention(layer, torch.zeros(2, 1, 16, 16), SimpleNamespace(max_num_splits=0))
    assert attend(torch.zeros(tokens, 1, 8), PagedBatch(*[None] * 5), causal=causal) == (key_splits, None)


@pytest.mark.parametrize(
    ("tokens", "rows", "fills_buffers", "has_two_passes"),
    [
        (4, 4, False, False),
        (64, 64, True, True),
        (400, 2, True, False),
        (4000, 2, False, False),
        (4000, 99, True, True),
    ],
)
def test_prefill_takes_one_pass_but_a_graph_always_finds_its_step(
    monkeypatch, tokens, rows, fills_buffers, has_two_passes
):
    from fanshot.backends.vllm.shared_attention import cuda

    monkeypatch.setattr(cuda.flash_attn.FlashAttentionMetadataBuilder, "build", lambda *_: SimpleNamespace())
    builder = object.__new__(cuda.FlashBuilder)
    builder.max_cudagraph_size = 512
    builder.splitter = Mock()
    metadata = builder.build(0, Mock(num_actual_tokens=tokens, num_reqs=rows, causal=True))
    assert (builder.splitter.split.called, metadata.split is not None) == (fills_buffers, has_two_passes)
