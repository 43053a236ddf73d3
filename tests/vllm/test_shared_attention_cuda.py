"""The plug-in's classes for a GPU, in a real vLLM on the CPU. `make test-vllm-newest` takes the makers' wheel."""

import subprocess
import sys

import pytest
from families import SHARED_ATTENTION
from models import save_tiny
from nested_prefixes import GEMMA_2, SHAPE, nested_prompts, require_greedy_texts, share_of_keys_read, sharing_vllm

from fanshot.backends.vllm.shared_attention import switch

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
    async with sharing_vllm(model, engine_args={"max_num_seqs": 40}) as backend:
        replies = await require_greedy_texts(backend, model, nested_prompts())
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
