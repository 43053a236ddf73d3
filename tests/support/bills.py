"""What a sweep is billed by the stand-in: through fanshot, at the least possible, and with no care for the cache.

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

from hosted import DEEPSEEK, GEMINI, HAIKU, LUNA, MINI, SMOL, hosted, hurry, job_of, plan
from scripted import run_jobs
from standin import StandIn, least_bill_usd

from fanshot.benchmarks.flare.study import STUDY, Sweep
from fanshot.engine.hosted.pricing import Offer
from fanshot.engine.store.folder import RunFolder

MODELS = [LUNA, MINI, HAIKU, GEMINI, DEEPSEEK]


@dataclass
class Bills:
    routes: str
    planned_usd: float
    """With one token in each reply."""
    billed_usd: float
    least_usd: float


def twelve_cells(prompts, tests):
    languages, encodings = ["first", "parity", "dyck-2-3"], ["many-one", "one-one", "one-many-2", "one-many-4"]
    sweep = Sweep(languages=languages, encodings=encodings, prompts=prompts, tests=tests)
    return list(sweep.items(sweep.symbol_maps(hosted(LUNA, tokenizer=SMOL).tokenizer)))


async def measure(server, folder, name, items):
    quote = (await plan(folder, name, items, study=STUDY, tokenizer=SMOL)).quote
    await run_jobs(RunFolder(folder), STUDY, [job_of(name, items, tokenizer=SMOL)], {})
    requests = [([(m.role, m.text) for m in item.request.messages], item.request.max_tokens) for item in items]
    least_usd = least_bill_usd(name.partition(":")[2], requests, server.rules)
    routes = ", then ".join(dict.fromkeys(charge.route for charge in server.charges))
    return Bills(routes, quote.chosen.low_usd, server.bill_usd, least_usd)


async def all_at_once_usd(server, folder, name, items):
    """Live, with no cache breakpoints and no warm-up, every request sent before any reply is back."""
    job = job_of(name, items, route="live")
    job.backend.offers = {route: Offer(None) for route in job.backend.offers}
    job.backend.settings.remember(["prompt_cache"])
    server.rules.latency = 10
    await run_jobs(RunFolder(folder), STUDY, [job], {}, concurrency=len(items))
    return server.bill_usd


async def on_fresh_server(measurement, name, items, **rules):
    with StandIn(**rules) as server, mock.patch.dict(os.environ, server.env), tempfile.TemporaryDirectory() as folder:
        server.url(name.partition(":")[0])
        return await measurement(server, Path(folder), name, items)


async def main():
    hurry(setattr)
    logging.disable()
    items = twelve_cells(["immediate"], 100)
    print(f"{len(items):,} items, at {datetime.now(UTC):%a %H:%M} UTC")
    other_rules = [{"warm_hit_rate": 0.3}, {"warm_hit_rate": 0.98}, {"short_marks_stay_warm": True}]
    for name, rules in [*((name, {}) for name in MODELS), *((HAIKU, rules) for rules in other_rules)]:
        bills = await on_fresh_server(measure, name, items, **rules)
        careless_usd = await on_fresh_server(all_at_once_usd, name, items, **rules)
        figures = [
            bills.planned_usd,
            bills.billed_usd,
            bills.least_usd,
            bills.billed_usd / bills.least_usd,
            careless_usd,
        ]
        print(f"| `{name}` {rules or ''} | {bills.routes} | {' | '.join(f'{x:.3f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
