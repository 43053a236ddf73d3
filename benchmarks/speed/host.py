"""How fast the host is: at preparing a cell, at running requests that take no time, and at calling an API."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp

from ...engine import Backend, Call, Item, Message, Reply, Request
from ...engine.calls import prepare_calls
from ...engine.items.table import ItemTable
from ...engine.keys import request_key
from .timing import Timing, through_the_engine

_PREFIX = "An example, and its label.\n" * 100
_IN_FLIGHT = 64


@dataclass(frozen=True)
class Race:
    """The same work, done by fanshot and, if there is one, by a yardstick."""

    name: str
    count: int
    timings: list[Timing]
    agree: bool = True


async def preparing(
    backend: Backend,
    items: Callable[[], Iterable[Item]],
    whole: Callable[[Sequence[Request]], Callable[[], Any]],
    repeats: int,
) -> Race:
    """`whole` gives a call that batch-tokenizes these prompts, which it has rendered beforehand."""
    ours, theirs = Timing("fanshot: render, store, group, key, tokenize"), Timing("batch-tokenizing whole prompts")
    tokenize = whole([item.request for item in items()])
    for _ in range(repeats):
        prepare_calls(backend, [(Request("Something else, so that no prefix is remembered."), "")])
        start = time.perf_counter()
        table = ItemTable.build(items)
        order = table.grouped().tolist()
        requests = [item.request for item in table.read(order)]
        calls = prepare_calls(backend, [(request, request_key(backend.identity, request)) for request in requests])
        middle, expected = time.perf_counter(), tokenize()
        ours.seconds.append(middle - start)
        theirs.seconds.append(time.perf_counter() - middle)
    same = all(isinstance(call, Call) and call.tokens == expected[n] for n, call in zip(order, calls, strict=True))
    return Race(f"Preparing prompts of {len(expected[0]):,} tokens or so", len(calls), [ours, theirs], same)


class _AtOnce(Backend):
    """A backend that answers at once, so that only the engine's time is measured."""

    capacity = 1024

    def __init__(self) -> None:
        self.identity = {"name": "at once"}

    async def complete(self, call: Call) -> Reply:
        return Reply("Yes", "stop", 1000, 990, 1)


async def engine_rate(count: int, repeats: int) -> Race:
    items = short_items(count)
    timing = Timing("fanshot", [(await through_the_engine(_AtOnce(), items))[0] for _ in range(repeats)])
    return Race("Requests to a backend that answers at once, synced", count, [timing])


async def api_rate(load: Callable[[str], Backend], items: Sequence[Item], repeats: int) -> Race:
    """`load` makes a hosted backend for a base URL."""
    ours, bare = Timing("fanshot, live route"), Timing("bare aiohttp loop")
    async with _server() as url:
        for _ in range(repeats):
            ours.seconds.append((await through_the_engine(load(url), items))[0])
            bare.seconds.append(await _timed(_bare_loop(url, items)))
    kilobytes = sum(len(message.text) for message in items[0].request.messages) / 1000
    return Race(f"Calls of {kilobytes:.0f} kB to a loopback server", len(items), [ours, bare])


def short_items(count: int) -> list[Item]:
    return [Item(str(n), Request([Message("user", (_PREFIX, f"Question {n}"))], max_tokens=1)) for n in range(count)]


async def _timed(work: Awaitable[None]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def _bare_loop(url: str, items: Sequence[Item]) -> None:
    waiting, texts = iter(items), []

    async def work(session: aiohttp.ClientSession) -> None:
        for item in waiting:
            messages = [{"role": message.role, "content": message.text} for message in item.request.messages]
            body = {"model": "bench", "messages": messages, "max_tokens": 1, "temperature": 0}
            async with session.post(f"{url}/chat/completions", json=body, raise_for_status=True) as response:
                texts.append(json.loads(await response.read())["choices"][0]["message"]["content"])

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(_IN_FLIGHT)))


@asynccontextmanager
async def _server() -> AsyncIterator[str]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", f"{__package__}.loopback", stdin=pipe, stdout=pipe
    )
    try:
        assert process.stdout
        yield f"http://127.0.0.1:{int(await process.stdout.readline())}/v1"
    finally:
        process.kill()
        await process.wait()
