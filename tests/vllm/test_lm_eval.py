"""lm-eval's tasks on a real vLLM, against lm-eval's own `hf` model."""

import harness
import pytest

from fanshot import load

pytestmark = [pytest.mark.vllm, pytest.mark.slow]

SMALL = {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 29, "gpu_memory_utilization": 0.2}


def test_vllm_gives_lm_evals_own_numbers(tmp_path):
    from lm_eval.models.huggingface import HFLM
    from models import SMOL

    from fanshot.benchmarks.lm_eval import FanshotLM

    tasks = harness.write_tasks(tmp_path / "tasks")
    reference = HFLM(SMOL, device="cpu", dtype="float32", max_length=200)
    with load(f"vllm:{SMOL}", dtype="float32", engine_args=SMALL) as model:
        for chat in (False, True):
            ours = FanshotLM(model, out=tmp_path / "run", model_args={"max_length": 200}, progress=False)
            evaluations = [harness.evaluate(each, tasks, apply_chat_template=chat) for each in (ours, reference)]
            harness.assert_same_evaluation(*evaluations)
