"""Showing what `--dry-run` found."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rich.table import Table

from ..engine.assignment import Assignment
from ..engine.hosted.batch_store import BatchStore
from ..engine.hosted.budget import Spending, read_spending
from ..engine.hosted.routing import Quote
from ..engine.jobs import Job
from ..engine.plan import Plan, make_plan
from ..engine.store.journal import Journal
from ..engine.store.results import journal_is_lost
from ..engine.wording import counted
from .quotes import show_budget, show_quote
from .terminal import show, stdout

log = logging.getLogger(__name__)

_LISTED = 8


@dataclass(frozen=True)
class Forecast:
    """One folder's plans, and its money so far."""

    plans: Sequence[tuple[Job, Plan]]
    budget_usd: float | None
    account: Spending

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        budget_usd, journal = assignment.vetted_budget(), Journal(assignment.folder.journal)
        if journal_is_lost(assignment.folder, journal):
            log.warning("The journal is lost, so the plan also counts requests whose replies are in results.parquet.")
        book = BatchStore(journal, assignment.folder.batches)

        def plan(job: Job, share: NDArray[np.intp]) -> Plan:
            batches = book.of_model(job.backend.identity)
            return asyncio.run(make_plan(assignment.study, job.items, job.backend, journal, batches, share))

        plans = [(job, plan(job, share)) for job, share in zip(assignment.jobs, assignment.shares, strict=True)]
        return cls(plans, budget_usd, read_spending(journal, book))

    @property
    def quotes(self) -> list[Quote]:
        return [plan.quote for _, plan in self.plans if plan.quote and plan.requests]

    def as_json(self) -> dict[str, Any]:
        money = {"spent_usd": self.account.spent_usd, "reserved_usd": self.account.reserved_usd}
        return {"models": [_as_json(job, plan) for job, plan in self.plans], "budget_usd": self.budget_usd, **money}

    def show(self) -> None:
        for number, (job, plan) in enumerate(self.plans):
            if number:
                show()
            _show_plan(job, plan)
        show_budget(self.quotes, self.budget_usd, self.account)


def _show_plan(job: Job, plan: Plan) -> None:
    show(f"Plan for {job.setup.label}", style="bold")
    stdout.print(_figures(plan))
    if plan.quote and plan.requests:
        show_quote(plan.quote)
    if plan.overflow:
        show(
            f"{counted(len(plan.overflow), 'item')} will overflow the context of {job.backend.context_limit:,} "
            f"tokens; {plan.context_needed:,} would hold them all.",
            style="yellow",
        )
        _list(_by_group(plan.overflow))
    if plan.errors:
        show(f"{counted(len(plan.errors), 'item')} will fail.", style="yellow")
        _list([f"{item}: {error}" for item, error in plan.errors.items()])


def _as_json(job: Job, plan: Plan) -> dict[str, Any]:
    figures = asdict(replace(plan, routing=None))
    del figures["routing"]
    quote = figures.pop("quote") or {}
    return {"model": job.setup.label, "context_limit": job.backend.context_limit, **figures, **quote}


def _figures(plan: Plan) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right")
    table.add_row("Items", f"{plan.items:,}", f"{plan.finished_items:,} finished" if plan.finished_items else "")
    table.add_row("Requests to make", f"{plan.requests:,}")
    if plan.quote:
        table.add_row("Prompt tokens", f"{plan.prompt_tokens:,}", "estimated" if plan.quote.tokens_estimated else "")
    elif plan.prompt_tokens:
        gain = plan.prompt_tokens / plan.prompt_tokens_with_sharing
        table.add_row("Prompt tokens without sharing", f"{plan.prompt_tokens:,}")
        table.add_row("Prompt tokens with sharing", f"{plan.prompt_tokens_with_sharing:,}", f"{gain:.1f}× fewer")
    table.add_row("Output tokens, at most", f"{plan.max_output_tokens:,}")
    return table


def _by_group(ids: list[str]) -> list[str]:
    """Ids such as first/one-one/immediate/7 are counted by all but their last part."""
    groups = Counter(item.rpartition("/")[0] + "/*" if "/" in item else item for item in ids)
    return [f"{group}: {count:,}" if group.endswith("/*") else group for group, count in groups.items()]


def _list(lines: list[str]) -> None:
    for line in lines[:_LISTED]:
        show(f"  {line}")
    if len(lines) > _LISTED:
        show(f"  and {len(lines) - _LISTED:,} more; --json lists every item")
