"""The checks of an adapter that come before vLLM starts."""

import pytest
import torch
from models import save_adapter, save_tiny
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from fanshot.backends.local.sources import Adapter
from fanshot.backends.vllm.adapter import require_fit
from fanshot.engine import UsageError


@pytest.mark.parametrize(
    ("shape", "modules"), [("llama", "all-linear"), ("gpt2", ["c_attn", "c_proj"]), ("qwen3_moe", ["q_proj"])]
)
def test_an_adapter_fits_its_own_base(tiny, tmp_path, shape, modules):
    folder, _ = save_adapter(tiny(shape), tmp_path, target_modules=modules)
    adapter, config = Adapter.find(str(folder), None), AutoConfig.from_pretrained(tiny(shape))
    require_fit(adapter, config)
    config.hidden_size *= 2
    with pytest.raises(UsageError, match=r"does not fit this model: its layer 0.* has the shape"):
        require_fit(adapter, config)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"intermediate_size": 512}, r"its layer 0.mlp.down_proj has the shape \(.*\), not \(\d+, 512\)"),
        ({"num_hidden_layers": 1}, "only the adapter has layer 1.mlp.down_proj"),
    ],
)
def test_an_adapter_for_a_model_of_the_same_width_is_refused(tmp_path, other, cause):
    base = save_tiny(tmp_path / "base", model_type="llama")
    folder, _ = save_adapter(base, tmp_path, target_modules=["down_proj"])
    with pytest.raises(UsageError, match=cause):
        require_fit(Adapter.find(str(folder), None), AutoConfig.from_pretrained(base, **other))


def test_an_adapter_that_brings_its_own_embeddings_is_refused(tiny, tmp_path):
    folder, _ = save_adapter(tiny(), tmp_path)
    file, embeddings = folder / "adapter_model.safetensors", "base_model.model.model.embed_tokens.weight"
    save_file(load_file(file) | {embeddings: torch.ones(4, 4)}, file)
    with pytest.raises(UsageError, match=f"which replaces {embeddings}"):
        require_fit(Adapter.find(str(folder), None), AutoConfig.from_pretrained(tiny()))
