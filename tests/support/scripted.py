"""A backend with no model. The dist-info folder beside it registers it as `scripted:`, as any plugin would."""

import asyncio
import math
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path
from random import Random

import pyarrow.parquet as pq

from fanshot.engine import Backend, Engine, Reply, Request
from fanshot.engine.backend import ModelSpec
from fanshot.engine.errors import FatalError
from fanshot.engine.items.table import ItemTable
from fanshot.engine.options import RunOptions
from fanshot.engine.parsing.choices import scored
from fanshot.engine.runner import Runner
from fanshot.engine.spec import Job, RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import Item


class Words:
    """One token a word, and one a line break."""

    def encode(self, text):
        return [zlib.crc32(word.encode()) for word in re.findall(r"\n|\S+", text)]

    def prompt_tokens(self, messages):
        return self.encode("\n".join(message.text for message in messages))

    def choice_tokens(self, messages, choices):
        return self.prompt_tokens(messages), [self.encode(choice) for choice in choices]

    def vocabulary(self):
        return [f" w{a}{b}" for a in "aeiou" for b in "qxz"]


class Scripted(Backend):
    """Draws a digit, or scores, from the request's seed. Prompts that end in FAIL, DIE or HANG do that.

    SCRIPTED_LOG names a file that gets each event, SCRIPTED_DELAY is seconds a call, SCRIPTED_MENDED turns the
    misbehaving off, SCRIPTED_HEAD is the revision that the model has now, and after SCRIPTED_LIFE calls it dies.
    """

    capacity = 4

    def __init__(self, name="toy", *, revision=None, max_model_len=None):
        self.pins = {"revision": os.environ.get("SCRIPTED_HEAD", "r1") if revision in (None, "main") else revision}
        self.identity = {"backend": "scripted", "name": name, **self.pins}
        self.context_limit = max_model_len
        self.tokenizer = Words()
        self.delay = float(os.environ.get("SCRIPTED_DELAY", 0))
        self.cost_usd = None
        self.calls, self.events = [], []
        self.in_flight = self.most_in_flight = 0

    async def start(self):
        self._note("start")

    async def close(self):
        self._note("close")

    async def complete(self, call):
        self._note(call.key)
        self.calls.append(call)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.delay)
            await self._misbehave(call.request.messages[-1].text)
        finally:
            self.in_flight -= 1
        if choices := call.request.choices:
            rng = Random(call.seed)
            logprobs = [math.log(rng.uniform(0.01, 1) / len(choices)) for _ in choices]
            return scored(Reply("", "stop", len(call.tokens), 0, 1, self.cost_usd), choices, logprobs)
        text = str(call.seed % 2) if call.request.max_tokens == 1 else f"{call.key[:6]} so {call.seed % 2}"
        return Reply(text, "stop", len(call.tokens), 0, 1, self.cost_usd)

    async def _misbehave(self, text):
        if "SCRIPTED_MENDED" in os.environ:
            return
        if text.endswith("FAIL"):
            raise ValueError("asked to fail")
        if text.endswith("DIE") or len(self.calls) > float(os.environ.get("SCRIPTED_LIFE", "inf")):
            raise FatalError("The backend died.")
        if text.endswith("HANG"):
            await asyncio.Event().wait()

    def _note(self, event):
        self.events.append(event)
        if path := os.environ.get("SCRIPTED_LOG"):
            with Path(path).open("a") as log:
                log.write(event + "\n")


class Sleeper:
    """After as many seconds as its name says, it answers with its process and the address of its copy of the prefix."""

    context_limit = tokenizer = None

    def __init__(self, name, *, capacity=1024):
        self.identity, self.pins = {"backend": "sleeper", "name": name}, {}
        self.capacity, self._seconds = capacity, float(name)

    async def start(self):
        pass

    async def close(self):
        pass

    async def complete(self, call):
        if self._seconds:
            await asyncio.sleep(self._seconds)
        return Reply(f"{os.getpid()} {id(call.request.spans[0][0].text)}", "stop", 10_020, 10_000, 1)


def items_of(prompts, **settings):
    return [Item(str(number), Request(prompt, **settings)) for number, prompt in enumerate(prompts)]


async def run_jobs(folder, study, jobs, config, *, concurrency=None, budget_usd=None, wait=True):
    jobs = [replace(job, concurrency=concurrency) for job in jobs]
    options = RunOptions(budget_usd=budget_usd, wait=wait)
    await Runner().run([RunSpec(folder, study, jobs, config, options)])


async def run_study(folder, study, items, backend, **options):
    job = Job(ModelSpec(label="toy", backend="scripted", arguments={}), backend, ItemTable.build(lambda: items))
    await run_jobs(RunFolder(folder), study, [job], {}, **options)
    return rows_in(folder)


async def plan_of(folder, study, items, backend):
    job = Job(ModelSpec(label="toy", backend="scripted", arguments={}), backend, ItemTable.build(lambda: items))
    [(_, plan)] = (await Engine.plan(RunSpec(RunFolder(folder), study, [job]))).plans
    return plan


def rows_in(folder):
    return pq.read_table(Path(folder, "results.parquet")).to_pylist()


def essence(rows):
    """What "the same rows" means."""
    return [tuple(row.get(name) for name in ("id", "key", "status", "text", "predicted")) for row in rows]
