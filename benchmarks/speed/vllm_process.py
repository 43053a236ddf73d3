"""vLLM for the benchmark, run by the Python of its own environment: by hand, or as `vllm:` through the engine."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from ...backends.vllm.backend import VllmBackend
from ...backends.vllm.processes import prepare_environment
from ...engine import Item, Request
from .timing import through_the_engine

Answer = Callable[[dict[str, Any]], dict[str, Any]]


class _KeptLoaded(VllmBackend):
    async def start(self) -> None:
        if self._engine.llm is None:
            await super().start()

    async def close(self) -> None:
        await self._engine.llm.reset_prefix_cache()


def _by_hand(model: str, dtype: str, max_model_len: int, engine_args: dict[str, Any]) -> Answer:
    from vllm import LLM, SamplingParams

    llm = LLM(model, dtype=dtype, max_model_len=max_model_len, enable_prefix_caching=True, **engine_args)

    def answer(message: dict[str, Any]) -> dict[str, Any]:
        llm.reset_prefix_cache()
        settings = SamplingParams(temperature=0, max_tokens=message["max_tokens"], ignore_eos=True, detokenize=False)
        start = time.perf_counter()
        results = llm.generate([{"prompt_token_ids": ids} for ids in message["prompts"]], settings, use_tqdm=False)
        return {"seconds": time.perf_counter() - start, "outputs": [list(r.outputs[0].token_ids) for r in results]}

    answer({"prompts": [[1] * 40, [2] * 40], "max_tokens": 2})
    return answer


def _through_fanshot(model: str, **options: Any) -> Answer:
    backend, runner = _KeptLoaded(model, **options), asyncio.Runner()
    backend.eos_ids = frozenset()

    def answer(message: dict[str, Any]) -> dict[str, Any]:
        items = [
            Item(str(n), Request(text, max_tokens=message["max_tokens"])) for n, text in enumerate(message["texts"])
        ]
        seconds, rows = runner.run(through_the_engine(backend, items))
        return {"seconds": seconds, "texts": [row["text"] for row in rows]}

    answer({"texts": ["Warm up", "And again"], "max_tokens": 2})
    return answer


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM's own output goes to the log.
    prepare_environment()
    setup = json.loads(sys.stdin.readline())
    answer = (_through_fanshot if setup.pop("through_fanshot") else _by_hand)(**setup)
    print("{}", file=answers, flush=True)
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
