"""The `peer_server` for vLLM. It runs either direct calls of `LLM.generate`, or `vllm:` through the engine."""

import asyncio
import time
from typing import Any

from ...backends.vllm.backend import VllmBackend
from ...backends.vllm.processes import prepare_environment
from ...engine import Item, Request
from .peer_client import ReplyTokens
from .peer_server import serve
from .timing import through_the_engine


class _DirectCalls:
    """vLLM as a hand-written script would call it."""

    def __init__(self, model: str, dtype: str, max_model_len: int, engine_args: dict[str, Any]) -> None:
        from vllm import LLM

        self._llm = LLM(model, dtype=dtype, max_model_len=max_model_len, enable_prefix_caching=True, **engine_args)
        self.run(prompts=[[1] * 40, [2] * 40], max_tokens=2)  # This warms it up.

    def run(self, prompts: list[list[int]], max_tokens: ReplyTokens) -> dict[str, Any]:
        from vllm import SamplingParams

        self._llm.reset_prefix_cache()
        settings = []
        for reply_tokens in _each_length(max_tokens, len(prompts)):
            settings.append(SamplingParams(temperature=0, max_tokens=reply_tokens, ignore_eos=True, detokenize=False))

        start = time.perf_counter()
        results = self._llm.generate([{"prompt_token_ids": ids} for ids in prompts], settings, use_tqdm=False)
        seconds = time.perf_counter() - start

        outputs = [list(result.outputs[0].token_ids) for result in results]
        return {"seconds": seconds, "outputs": outputs}


class _KeptLoaded(VllmBackend):
    """A `vllm:` backend that loads its model once. Closing it only empties the prefix cache."""

    async def start(self) -> None:
        if self._engine.llm is None:
            await super().start()

    async def close(self) -> None:
        await self._engine.llm.reset_prefix_cache()


class _ThroughFanshot:
    """vLLM as `vllm:`, behind the engine."""

    def __init__(self, model: str, **options: Any) -> None:
        self._backend = _KeptLoaded(model, **options)
        self._backend.eos_ids = frozenset()
        self._event_loop = asyncio.Runner()  # The loaded engine belongs to one loop, so every run uses the same.
        self.run(texts=["Warm up", "And again"], max_tokens=2)

    def run(self, texts: list[str], max_tokens: ReplyTokens) -> dict[str, Any]:
        items = []
        for number, reply_tokens in enumerate(_each_length(max_tokens, len(texts))):
            items.append(Item(str(number), Request(texts[number], max_tokens=reply_tokens)))

        result = self._event_loop.run(through_the_engine(self._backend, items))
        sharing_names = sorted({str(row["prefix_sharing"]) for row in result.rows})
        return {
            "seconds": result.seconds,
            "texts": [row["text"] for row in result.rows],
            "prefix_sharing": " and ".join(sharing_names),
        }


def _each_length(max_tokens: ReplyTokens, prompt_count: int) -> list[int]:
    if isinstance(max_tokens, int):
        return [max_tokens] * prompt_count
    return max_tokens


def _load(*, through_fanshot: bool, **arguments: Any) -> _ThroughFanshot | _DirectCalls:
    prepare_environment()
    if through_fanshot:
        return _ThroughFanshot(**arguments)
    return _DirectCalls(**arguments)


if __name__ == "__main__":
    serve(_load, ["vllm", "torch", "transformers"])
