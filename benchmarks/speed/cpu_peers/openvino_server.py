"""The `peer_server` for OpenVINO GenAI, through its continuous batching with prefix caching."""

import math
import sys
import time
from typing import Any

import numpy as np

from ..peer_server import common_prefix, serve

# Importing OpenVINO reports usage through this package, if it can be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402
import openvino_genai  # noqa: E402

_STEP_TOKENS = 512
_BLOCK_TOKENS = 32
"""The size of a block of OpenVINO's KV cache on a CPU."""


class _OpenVino:
    """OpenVINO at the fastest settings that we have found.

    Args:
        path: A GGUF file.
        threads: The number of threads.
        arithmetic: OpenVINO's name for the type in which it computes, f32 or bf16.
        cache_bytes: The least size of the KV cache.
    """

    def __init__(self, path: str, threads: int, arithmetic: str, cache_bytes: int) -> None:
        self._path = path
        self._properties = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": arithmetic,
            "KV_CACHE_PRECISION": arithmetic,  # Its default of 8 bits is slower.
        }
        self._scheduler = openvino_genai.SchedulerConfig()
        self._scheduler.enable_prefix_caching = True
        self._scheduler.cache_size = math.ceil(cache_bytes / 2**30)
        self._scheduler.max_num_batched_tokens = _STEP_TOKENS

    def run(self, prompts: list[list[int]], max_tokens: int) -> dict[str, Any]:
        # Nothing empties a pipeline's prefix cache, so each run has a new one, which short prompts warm up.
        pipeline = openvino_genai.ContinuousBatchingPipeline(self._path, self._scheduler, "CPU", self._properties)
        _generate(pipeline, [[1] * 40, [2] * 40], max_tokens=2)
        # Prompts that continue a half-filled block at the same time overwrite each other's keys.
        prefix = common_prefix(prompts)
        prefix = prefix[: len(prefix) // _BLOCK_TOKENS * _BLOCK_TOKENS]

        start = time.perf_counter()
        if prefix:  # Prompts that arrive together would each compute it.
            _generate(pipeline, [prefix], max_tokens=1)
        outputs = _generate(pipeline, prompts, max_tokens)
        return {"seconds": time.perf_counter() - start, "outputs": outputs}


def _generate(pipeline: Any, prompts: list[list[int]], max_tokens: int) -> list[list[int]]:
    settings = openvino_genai.GenerationConfig(max_new_tokens=max_tokens, ignore_eos=True)
    tensors = [openvino.Tensor(np.array([prompt], dtype=np.int64)) for prompt in prompts]
    results = pipeline.generate(tensors, [settings] * len(prompts))
    return [list(result.m_generation_ids[0]) for result in results]


if __name__ == "__main__":
    serve(_OpenVino)
