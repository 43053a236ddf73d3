"""Measures what the stand-in bills for a sweep, beside the lowest possible bill and the bill with no caching.

Run as a script, it prints the table in docs/costs.md.
"""

import asyncio
import logging
import os
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from hosted import (
    AZURE,
    BEDROCK,
    DEEPSEEK,
    GEMINI,
    GROK,
    GROQ,
    HAIKU,
    LUNA,
    MINI,
    MISTRAL,
    ROUTED_HAIKU,
    SMOL,
    TOGETHER,
    VERTEX,
    hosted,
    hurry,
    job_of,
    plan,
)
from scripted import run_jobs
from standin import Rules, StandIn, least_bill_usd
from standin.answers import generate
from standin.models import MODELS as STAND_IN_MODELS
from standin.tokens import Prompt, canonical

from fanshot.benchmarks.flare.study import STUDY, Sweep
from fanshot.engine.store.folder import RunFolder

MODELS = [LUNA, MINI, HAIKU, GEMINI, DEEPSEEK, AZURE, ROUTED_HAIKU, BEDROCK, VERTEX, MISTRAL, GROQ, TOGETHER, GROK]

# Each of these is measured again under other rules of the stand-in, and with a budget.
OTHER_RULES = [
    (HAIKU, {"warm_hit_rate": 0.3}),
    (HAIKU, {"warm_hit_rate": 0.98}),
    (HAIKU, {"short_marks_stay_warm": True}),
    (GEMINI, {"caching": False}),
    (MISTRAL, {"mistral_stays_warm": True}),
]


@dataclass
class Bills:
    """The cost of one sweep on one model."""

    routes: str
    """The routes that were billed, in the order of their first use."""
    planned_usd: float
    """The low end of the plan's estimate, which assumes one token in each reply."""
    billed_usd: float
    least_usd: float
    """The lowest bill that the provider's rules allow."""


def twelve_cells(prompts, tests):
    """Return the items of a FLaRe sweep over three languages and four encodings."""
    languages = ["first", "parity", "dyck-2-3"]
    encodings = ["many-one", "one-one", "one-many-2", "one-many-4"]
    sweep = Sweep(languages=languages, encodings=encodings, prompts=prompts, tests=tests)
    tokenizer = hosted(LUNA, tokenizer=SMOL).tokenizer
    return list(sweep.items(sweep.symbol_maps(tokenizer)))


async def measure(server, folder, name, items, budget_usd=None):
    """Plan and run the items on the model `name`, and return the `Bills`."""
    planned = await plan(folder, name, items, study=STUDY, tokenizer=SMOL)
    job = job_of(name, items, tokenizer=SMOL)
    await run_jobs(RunFolder(folder), STUDY, [job], {}, budget_usd=budget_usd)

    routes = dict.fromkeys(charge.route for charge in server.charges)
    return Bills(
        routes=", then ".join(routes),
        planned_usd=planned.quote.chosen.low_usd,
        billed_usd=server.bill_usd,
        least_usd=least_bill_usd(name, _requests_in(items), server.rules),
    )


def _uncached_usd(name, items, rules):
    """Return the cost of the items on the live route, with nothing cached."""
    model = STAND_IN_MODELS[name]
    prices = model.prices("live", rules.now())
    microdollars = 0
    for turns, max_tokens in set(_requests_in(items)):
        output = generate(canonical(turns), max(max_tokens, model.least_tokens))
        microdollars += Prompt.of(turns).tokens * prices.input + output.tokens * prices.output
    return microdollars / 1e6


def _requests_in(items):
    """Return each item's request in the stand-in's form: its turns and its token limit."""
    requests = []
    for item in items:
        turns = tuple((message.role, message.text) for message in item.request.messages)
        requests.append((turns, item.request.max_tokens))
    return requests


async def _print_row(name, items, rules, budget_usd=None):
    """Measure one model on a new stand-in, and print its row of the table."""
    with StandIn(**rules) as server, mock.patch.dict(os.environ, server.env), tempfile.TemporaryDirectory() as folder:
        server.url(name.partition(":")[0])
        bills = await measure(server, Path(folder), name, items, budget_usd)

    ratio = bills.billed_usd / bills.least_usd
    uncached_usd = _uncached_usd(name, items, Rules(**rules))
    figures = [bills.planned_usd, bills.billed_usd, bills.least_usd, ratio, uncached_usd]
    cells = " | ".join(f"{figure:.3f}" for figure in figures)
    print(f"| `{name}` {rules or ''} | {bills.routes} | {cells} |", flush=True)


async def main():
    hurry(setattr)
    logging.disable()
    items = twelve_cells(["immediate"], 100)
    print(f"{len(items):,} items, at {datetime.now(UTC):%a %H:%M} UTC")

    for name in MODELS:
        await _print_row(name, items, {})
    for name, rules in OTHER_RULES:
        await _print_row(name, items, rules, budget_usd=100)


if __name__ == "__main__":
    asyncio.run(main())
