"""Measure the host's time for each request to `vllm:`, in fanshot's process and in vLLM's engine core.

`make vllm-host` runs this on the makers' newest wheel. Everything is real but the worker, which answers at once. The
engines take turns, and each figure is the least processor time of its rounds.
"""

import argparse
import asyncio
import os
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
from models import call_of, save_tiny, tokens

from fanshot.backends import load

SUFFIX_TOKENS = 50
ROUNDS = 3
REQUESTS_PER_ROUND = 2000
CHOICES = [[first, 8, 9, 10] for first in range(11, 15)]
ENGINE_ARGS = {
    "worker_cls": "instant_worker.InstantWorker",
    "enforce_eager": True,
    "gpu_memory_utilization": 0.2,
    "kv_cache_memory_bytes": 1 << 28,
    # These are an H100's limits.
    "max_num_batched_tokens": 16_384,
    "max_num_seqs": 1024,
}


class TimedEngine:
    def __init__(self, model, block_tokens, *, reuses_hashes):
        self.backend = load(f"vllm:{model}", dtype="float32", engine_args=ENGINE_ARGS | {"block_size": block_tokens})
        self.block_tokens = block_tokens
        self.reuses_hashes = reuses_hashes

    async def __aenter__(self):
        plugins = "gpu_runner"
        if self.reuses_hashes:
            plugins = "gpu_runner,fanshot"
        earlier = psutil.Process().children()
        with mock.patch.dict(os.environ, VLLM_PLUGINS=plugins):
            await self.backend.start()
        started = [child for child in psutil.Process().children() if child not in earlier]
        [self.core] = [child for child in started if "EngineCore" in " ".join(child.cmdline())]
        return self

    async def __aexit__(self, *exception):
        await self.backend.close()

    async def seconds_for(self, calls):
        """Complete the calls, as many at once as a run would. Return our processor time, and the engine core's."""
        waiting = iter(calls)

        async def ask_in_turn():
            for call in waiting:
                await self.backend.complete(call)

        our_start = time.process_time()
        core_start = self._core_seconds()
        await asyncio.gather(*(ask_in_turn() for _ in range(self.backend.capacity)))
        return time.process_time() - our_start, self._core_seconds() - core_start

    def _core_seconds(self):
        times = self.core.cpu_times()
        return times.user + times.system


def calls_for(prefix, round_number, choices):
    """Return a round's calls, which make `REQUESTS_PER_ROUND` requests."""
    calls = []
    for number in range(REQUESTS_PER_ROUND // (1 + len(choices))):
        prompt = prefix + tokens(SUFFIX_TOKENS, f"{round_number} {number} {choices}")
        call = call_of([], max_tokens=1)
        if choices:
            call = call_of([], choices=map(str, choices))
        calls.append(replace(call, tokens=prompt, choice_tokens=choices))
    return calls


async def measure(engines, prefix):
    print("| Requests | Block | Hashes | fanshot, ms | Engine core, ms |\n|---|--:|---|--:|--:|")
    for name, choices in {"One token": [], "Choices": CHOICES}.items():
        seconds = {engine: [] for engine in engines}
        for round_number in range(ROUNDS):
            calls = calls_for(prefix, round_number, choices)
            for engine in engines:
                seconds[engine].append(await engine.seconds_for(calls))

        for engine, rounds in seconds.items():
            our_ms, core_ms = (1000 * min(column) / REQUESTS_PER_ROUND for column in zip(*rounds, strict=True))
            hashes = {True: "reused", False: "vLLM's"}[engine.reuses_hashes]
            print(f"| {name} | {engine.block_tokens} | {hashes} | {our_ms:.2f} | {core_ms:.2f} |", flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix-tokens", type=int, default=11_000)
    parser.add_argument("--blocks", type=int, nargs="+", default=[16, 32, 128], help="block sizes, in tokens")
    arguments = parser.parse_args()

    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shape = {"num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 32}
        model = save_tiny(folder, model_type="llama", max_position_embeddings=arguments.prefix_tokens + 1000, **shape)
        engines = [TimedEngine(model, arguments.blocks[0], reuses_hashes=False)]
        engines += [TimedEngine(model, block_tokens, reuses_hashes=True) for block_tokens in arguments.blocks]
        for engine in engines:
            await stack.enter_async_context(engine)
        await measure(engines, tokens(arguments.prefix_tokens, 0))


if __name__ == "__main__":
    asyncio.run(main())
