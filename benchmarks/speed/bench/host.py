"""Times all that fanshot does outside a model: preparing prompts, running requests, and calling an API."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from subprocess import PIPE
from typing import TYPE_CHECKING, Any

import aiohttp

from ....backends import load
from ....engine import Backend, Call, Item, Message, Request
from ....engine.calls import prepare_calls
from ....engine.items.table import ItemTable
from ....engine.keys import request_key
from ..timing import Timing, engine_seconds
from .instant import InstantBackend

if TYPE_CHECKING:
    from ....backends.hf.backend import TransformersBackend

_SHORT_PREFIX = "An example, and its label.\n" * 100
_BARE_CALLS_IN_FLIGHT = 64


@dataclass(frozen=True)
class Race:
    """The times of one piece of work, done by fanshot and in most cases also by a baseline."""

    name: str
    count: int
    """The number of prompts or requests in one round."""
    timings: list[Timing]
    """fanshot's timing, and then the baseline's."""
    agree: bool = True
    """Whether both gave the same result."""


def time_preparation(backend: "TransformersBackend", make_items: Callable[[], Iterable[Item]], repeats: int) -> Race:
    """Time all that comes before the model, beside only tokenizing the whole prompts, which are rendered beforehand."""
    fanshot = Timing("fanshot: render, store, group, key, tokenize")
    baseline = Timing("batch-tokenizing whole prompts")
    tokenizer = backend.tokenizer.native
    texts = [backend.tokenizer.render(item.request.messages) for item in make_items()]

    for _ in range(repeats):
        prepare_calls(backend, [(Request("Something else, so that no prefix is remembered."), "")])

        start = time.perf_counter()
        table = ItemTable.build(make_items)
        order = table.grouped().tolist()
        requests = [item.request for item in table.read(order)]
        calls = prepare_calls(backend, [(request, request_key(backend.identity, request)) for request in requests])
        fanshot.seconds.append(time.perf_counter() - start)

        start = time.perf_counter()
        expected_ids = _batch_tokenize(tokenizer, texts)
        baseline.seconds.append(time.perf_counter() - start)

    agree = True
    for position, call in zip(order, calls, strict=True):
        if not isinstance(call, Call) or call.tokens != expected_ids[position]:
            agree = False
    return Race(f"Preparing prompts of {len(expected_ids[0]):,} tokens or so", len(calls), [fanshot, baseline], agree)


def _batch_tokenize(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    encodings = tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


async def time_engine(items: Sequence[Item], repeats: int) -> Race:
    """Time the engine alone, with its journal synced to disk."""
    fanshot = Timing("fanshot")
    for _ in range(repeats):
        fanshot.seconds.append(await engine_seconds(InstantBackend(), items))
    return Race("Requests to a backend that answers at once, synced", len(items), [fanshot])


async def time_api_calls(items: Sequence[Item], repeats: int) -> Race:
    """Time a hosted model's live route beside a bare aiohttp loop. Both call the loopback server."""
    fanshot = Timing("fanshot, live route")
    baseline = Timing("bare aiohttp loop")
    async with loopback_server() as base_url:
        for _ in range(repeats):
            fanshot.seconds.append(await engine_seconds(loopback_model(base_url), items))

            start = time.perf_counter()
            await call_with_aiohttp(base_url, items)
            baseline.seconds.append(time.perf_counter() - start)

    kilobytes = sum(len(message.text) for message in items[0].request.messages) / 1000
    return Race(f"Calls of {kilobytes:.0f} kB to a loopback server", len(items), [fanshot, baseline])


def loopback_model(base_url: str) -> Backend:
    """Return a hosted model on the loopback server. tiktoken does not know its name, and so downloads nothing."""
    return load("openai:bench", base_url=base_url, price=(1, 0.1, 2))


def short_items(count: int) -> list[Item]:
    """Return different questions that share a prefix of about 3 kB, and that each ask for one token."""
    items = []
    for number in range(count):
        message = Message("user", (_SHORT_PREFIX, f"Question {number}"))
        items.append(Item(str(number), Request([message], max_tokens=1)))
    return items


async def call_with_aiohttp(base_url: str, items: Sequence[Item]) -> None:
    """Send every item and read its reply, as the simplest hand-written client would."""
    unsent = iter(items)
    texts = []

    async def send_until_done(session: aiohttp.ClientSession) -> None:
        for item in unsent:
            messages = [{"role": message.role, "content": message.text} for message in item.request.messages]
            body = {"model": "bench", "messages": messages, "max_tokens": 1, "temperature": 0}
            async with session.post(f"{base_url}/chat/completions", json=body, raise_for_status=True) as response:
                completion = json.loads(await response.read())
                texts.append(completion["choices"][0]["message"]["content"])

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send_until_done(session) for _ in range(_BARE_CALLS_IN_FLIGHT)))


@asynccontextmanager
async def loopback_server() -> AsyncIterator[str]:
    """Run the loopback server in a process of its own, and give its base URL."""
    command = [sys.executable, "-m", f"{__package__}.loopback"]
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        assert process.stdout
        port = int(await process.stdout.readline())
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        await process.wait()
