"""sentence-transformers folders on vLLM, against `hf:`, which other tests hold to sentence-transformers itself."""

import json

import numpy as np
import pytest
from models import save_tiny

from fanshot.backends import load
from fanshot.engine import UsageError, run_prompts

pytestmark = pytest.mark.vllm

ENGINE = {"enforce_eager": True, "gpu_memory_utilization": 0.2, "kv_cache_memory_bytes": 1 << 28}


def save_embedder(folder, pooling):
    """As Qwen3-Embedding is laid out, with a default prompt and a shortened vector."""
    save_tiny(folder, model_type="qwen3", head_dim=32, hidden_size=128, tie_word_embeddings=True)
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    settings = {"prompts": {"query": "Find: "}, "default_prompt_name": "query", "truncate_dim": 20}
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{kind}", "path": paths[kind]} for kind in paths],
        "1_Pooling/config.json": {"embedding_dimension": 128, **pooling},
        "config_sentence_transformers.json": settings,
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    ("pooling", "named"),
    [({"pooling_mode": "max"}, "pooling mode max"), ({"include_prompt": False}, "include_prompt")],
)
def test_pooling_that_vllm_would_pass_over_is_refused(tmp_path, pooling, named):
    with pytest.raises(UsageError, match=named):
        load(f"vllm:{save_embedder(tmp_path, pooling)}")


@pytest.mark.slow
def test_a_language_models_class_gives_the_vectors_of_hf(tmp_path):
    folder = save_embedder(tmp_path / "model", {"pooling_mode": "lasttoken"})
    vectors = []
    for model in (load(f"vllm:{folder}", engine_args=ENGINE), load(f"hf:{folder}")):
        out = tmp_path / model.identity["backend"]
        table = run_prompts(model, ["A cat sat.", "Dogs"], endpoint="embeddings", out=out, progress=False)
        vectors.append(table["embedding"].to_pylist())
    assert np.shape(vectors) == (2, 2, 20)
    np.testing.assert_allclose(*vectors, atol=1e-4)
