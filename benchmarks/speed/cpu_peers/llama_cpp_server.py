"""The `peer_server` for llama.cpp. It drives `llama-server` over a Unix socket.

llama-server reuses a prefix only within a slot. So one slot computes it, and its state is copied to the others.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from ..peer_server import common_prefix, serve

_MAX_SLOTS = 16
_SPARE_CONTEXT_TOKENS = 256
_POLL_SECONDS = 0.1


class _LlamaCpp:
    """llama.cpp at the fastest settings that we have found. `program` is llama-server, and `path` a GGUF file."""

    def __init__(self, program: str, path: str, threads: int) -> None:
        self._command = [program, "--model", path, "--threads", str(threads), "--flash-attn", "on"]
        self._command += ["--offline", "--no-webui", "--cache-ram", "0"]

    def run(self, prompts: list[list[int]], max_tokens: int) -> dict[str, Any]:
        return asyncio.run(self._run(prompts, max_tokens))

    async def _run(self, prompts: list[list[int]], max_tokens: int) -> dict[str, Any]:
        slots = min(_MAX_SLOTS, len(prompts), max_tokens)  # Only decoding gains by a batch.
        slot_tokens = max(map(len, prompts)) + max_tokens + _SPARE_CONTEXT_TOKENS
        async with self._started(slots, slot_tokens) as session:
            start = time.perf_counter()
            await _give_each_slot(session, common_prefix(prompts), slots)
            outputs = await _answer_all(session, prompts, max_tokens, slots)
            return {"seconds": time.perf_counter() - start, "outputs": outputs}

    @asynccontextmanager
    async def _started(self, slots: int, slot_tokens: int) -> AsyncIterator[aiohttp.ClientSession]:
        """Run a new llama-server, which warms itself up, and yield a session that reaches it."""
        with TemporaryDirectory() as folder:
            socket_path = str(Path(folder, "llama.sock"))
            options = ["--host", socket_path, "--slot-save-path", folder]
            options += ["--parallel", str(slots), "--ctx-size", str(slots * slot_tokens)]
            server = await asyncio.create_subprocess_exec(*self._command, *options, stdin=asyncio.subprocess.DEVNULL)
            try:
                connector = aiohttp.UnixConnector(socket_path)
                no_timeout = aiohttp.ClientTimeout()
                async with aiohttp.ClientSession(
                    "http://localhost", connector=connector, timeout=no_timeout
                ) as session:
                    await _wait_until_ready(server, session)
                    yield session
            finally:
                with suppress(ProcessLookupError):
                    server.kill()
                await server.wait()


async def _wait_until_ready(server: asyncio.subprocess.Process, session: aiohttp.ClientSession) -> None:
    while server.returncode is None:
        with suppress(aiohttp.ClientConnectionError):
            async with session.get("/health") as response:
                if response.status == HTTPStatus.OK:
                    return
        await asyncio.sleep(_POLL_SECONDS)
    raise RuntimeError(f"llama-server exited with {server.returncode}.")


async def _give_each_slot(session: aiohttp.ClientSession, prefix: list[int], slots: int) -> None:
    if not prefix or slots == 1:
        return
    await _complete(session, prefix, max_tokens=1, slot=0)
    await _post(session, "/slots/0?action=save", {"filename": "prefix"})
    for slot in range(1, slots):
        await _post(session, f"/slots/{slot}?action=restore", {"filename": "prefix"})


async def _answer_all(
    session: aiohttp.ClientSession, prompts: list[list[int]], max_tokens: int, slots: int
) -> list[list[int]]:
    outputs: list[list[int]] = [[] for _ in prompts]
    waiting = enumerate(prompts)

    async def keep_busy(slot: int) -> None:
        for position, prompt in waiting:
            outputs[position] = await _complete(session, prompt, max_tokens, slot)

    await asyncio.gather(*map(keep_busy, range(slots)))
    return outputs


async def _complete(session: aiohttp.ClientSession, prompt: list[int], max_tokens: int, slot: int) -> list[int]:
    settings = {"n_predict": max_tokens, "temperature": 0, "ignore_eos": True, "return_tokens": True}
    answer = await _post(session, "/completion", {"prompt": prompt, "id_slot": slot, **settings})
    return list(answer["tokens"])


async def _post(session: aiohttp.ClientSession, path: str, body: dict[str, Any]) -> Any:
    async with session.post(path, json=body) as response:
        if response.status != HTTPStatus.OK:
            raise RuntimeError(f"llama-server refused {path}: {await response.text()}")
        return await response.json()


if __name__ == "__main__":
    serve(_LlamaCpp)
