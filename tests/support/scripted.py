"""Backends with no model, and helpers that run items on a backend.

The dist-info folder beside this file registers the backends, such as `scripted:`, as any plugin would.
"""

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
    """A tokenizer with one token for each word, and one for each line break."""

    def encode(self, text):
        return [zlib.crc32(word.encode()) for word in re.findall(r"\n|\S+", text)]

    def prompt_tokens(self, messages):
        return self.encode("\n".join(message.text for message in messages))

    def choice_tokens(self, messages, choices):
        return self.prompt_tokens(messages), [self.encode(choice) for choice in choices]

    def vocabulary(self):
        return [f" w{a}{b}" for a in "aeiou" for b in "qxz"]


class Scripted(Backend):
    """A backend that draws a digit, or the scores of the choices, from the request's seed.

    A prompt that ends in FAIL costs its row, one that ends in DIE stops the run, and one that ends in HANG never
    returns. A test controls the backend of another process through these environment variables:

        SCRIPTED_LOG     A file that gets a line for each event: "start", "close", or the key of a call.
        SCRIPTED_DELAY   The seconds that each call takes.
        SCRIPTED_HEAD    The revision that the model's "main" now points to.
        SCRIPTED_LIFE    The number of calls after which the backend dies.
        SCRIPTED_MENDED  If it is set, no call fails, dies or hangs.
    """

    capacity = 4

    def __init__(self, name="toy", *, revision=None, max_model_len=None):
        if revision in (None, "main"):
            revision = os.environ.get("SCRIPTED_HEAD", "r1")
        self.pins = {"revision": revision}
        self.identity = {"backend": "scripted", "name": name, **self.pins}
        self.context_limit = max_model_len
        self.tokenizer = Words()
        self.delay = float(os.environ.get("SCRIPTED_DELAY", 0))
        self.cost_usd = None

        self.calls = []
        self.events = []
        self.in_flight = 0
        self.most_in_flight = 0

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
        return self._reply_to(call)

    def _reply_to(self, call):
        reply = Reply("", "stop", len(call.tokens), 0, 1, self.cost_usd)
        choices = call.request.choices
        if choices:
            rng = Random(call.seed)
            logprobs = [math.log(rng.uniform(0.01, 1) / len(choices)) for _ in choices]
            return scored(reply, choices, logprobs)

        digit = str(call.seed % 2)
        if call.request.max_tokens == 1:
            return replace(reply, text=digit)
        return replace(reply, text=f"{call.key[:6]} so {digit}")

    async def _misbehave(self, text):
        if "SCRIPTED_MENDED" in os.environ:
            return

        max_calls = float(os.environ.get("SCRIPTED_LIFE", "inf"))
        if text.endswith("FAIL"):
            raise ValueError("asked to fail")
        if text.endswith("DIE") or len(self.calls) > max_calls:
            raise FatalError("The backend died.")
        if text.endswith("HANG"):
            await asyncio.Event().wait()

    def _note(self, event):
        self.events.append(event)
        log_path = os.environ.get("SCRIPTED_LOG")
        if log_path:
            with Path(log_path).open("a") as log:
                log.write(event + "\n")


class Sleeper:
    """A backend that sleeps for as many seconds as its name says. It is duck-typed, as a user's may be.

    Its reply is its process id and the address of its copy of the prefix, which show where each call ran.
    """

    context_limit = None
    tokenizer = None

    def __init__(self, name, *, capacity=1024):
        self.identity = {"backend": "sleeper", "name": name}
        self.pins = {}
        self.capacity = capacity
        self._seconds = float(name)

    async def start(self):
        pass

    async def close(self):
        pass

    async def complete(self, call):
        if self._seconds:
            await asyncio.sleep(self._seconds)
        prefix = call.request.spans[0][0].text
        return Reply(f"{os.getpid()} {id(prefix)}", "stop", 10_020, 10_000, 1)


def items_of(prompts, **settings):
    """Return one item for each prompt, with its position as its id."""
    return [Item(str(number), Request(prompt, **settings)) for number, prompt in enumerate(prompts)]


async def run_jobs(folder, study, jobs, config, *, concurrency=None, budget_usd=None, wait=True):
    """Run the jobs of a study in a `RunFolder`."""
    jobs = [replace(job, concurrency=concurrency) for job in jobs]
    options = RunOptions(budget_usd=budget_usd, wait=wait)
    await Runner().run([RunSpec(folder, study, jobs, config, options)])


async def run_study(folder, study, items, backend, **options):
    """Run the items on one backend, and return the rows."""
    await run_jobs(RunFolder(folder), study, [_toy_job(items, backend)], {}, **options)
    return rows_in(folder)


async def plan_of(folder, study, items, backend):
    """Return the plan for running the items on one backend."""
    spec = RunSpec(RunFolder(folder), study, [_toy_job(items, backend)])
    run_plan = await Engine.plan(spec)
    [(_, plan)] = run_plan.plans
    return plan


def _toy_job(items, backend):
    model_spec = ModelSpec(label="toy", backend="scripted", arguments={})
    return Job(model_spec, backend, ItemTable.build(lambda: items))


def rows_in(folder):
    """Return the results in a run folder, as a list of dictionaries."""
    return pq.read_table(Path(folder, "results.parquet")).to_pylist()


def essence(rows):
    """Return the columns in which two runs of the same work must agree, however each was interrupted."""
    columns = ("id", "key", "status", "text", "predicted")
    return [tuple(map(row.get, columns)) for row in rows]
