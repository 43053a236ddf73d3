"""Showing a plan: what a run would ask, and what that would cost."""

from collections import Counter
from collections.abc import Sequence

from rich.table import Table

from ..engine.hosted.pricing import Route
from ..engine.plan import Plan, Quote, RouteQuote, RunPlan
from ..engine.report.terminal import compact_table
from ..engine.spec import Job
from ..engine.wording import counted, dollar_range, dollars
from .terminal import show, show_list, stdout

_USUAL_WAITS = {"live": "seconds", "flex": "minutes", "batch": "hours"}


def show_plan(run_plan: RunPlan) -> None:
    """Show each model's plan, and then the study's notes and what the budget covers."""
    for number, (job, plan) in enumerate(run_plan.plans):
        if number:
            show()
        _show_job(job, plan)

    for note in run_plan.notes:
        show(note, style="yellow")
    _show_totals(run_plan)


def _show_job(job: Job, plan: Plan) -> None:
    show(f"Plan for {job.label}", style="bold")
    if plan.errors:
        show(f"{counted(len(plan.errors), 'item')} will fail.", style="yellow")
        show_list([f"{item}: {error}" for item, error in plan.errors.items()], "item")

    stdout.print(_table_of_counts(plan))
    if plan.prefix_sharing:
        show(f"Prefix sharing: {plan.prefix_sharing}")
    if plan.quote and plan.requests:
        _show_quote(plan.quote)
    if plan.advice:
        show()
        show(plan.advice.text, style="yellow")

    if plan.overflow:
        show(
            f"{counted(len(plan.overflow), 'item')} will overflow the context of {job.backend.context_limit:,} "
            f"tokens; {plan.context_needed:,} would hold them all.",
            style="yellow",
        )
        show_list(_count_by_group(plan.overflow), "item")


def _table_of_counts(plan: Plan) -> Table:
    """Return a table of the plan's items, requests and tokens. Its third column holds remarks."""
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right")

    finished = ""
    if plan.finished_items:
        finished = f"{plan.finished_items:,} finished"
    table.add_row("Items", f"{plan.items:,}", finished)
    table.add_row("Requests to make", f"{plan.requests:,}")

    if plan.quote:
        remark = "estimated" if plan.quote.tokens_estimated else ""
        table.add_row("Prompt tokens", f"{plan.prompt_tokens:,}", remark)
    elif plan.prompt_tokens:
        gain = plan.prompt_tokens / plan.prompt_tokens_with_sharing
        table.add_row("Prompt tokens without sharing", f"{plan.prompt_tokens:,}")
        table.add_row("Prompt tokens with sharing", f"{plan.prompt_tokens_with_sharing:,}", f"{gain:.1f}× fewer")

    if plan.scoring_tokens:
        table.add_row("More tokens to score choices", f"{plan.scoring_tokens:,}")
    table.add_row("Output tokens, at most", f"{plan.max_output_tokens:,}")
    return table


def _count_by_group(ids: list[str]) -> list[str]:
    """Return a line for each group of ids. An id such as first/one-one/7 counts as one of first/one-one/*."""
    counts: Counter[str] = Counter()
    for item_id in ids:
        if "/" in item_id:
            counts[item_id.rpartition("/")[0] + "/*"] += 1
        else:
            counts[item_id] += 1

    lines = []
    for name, count in counts.items():
        if name.endswith("/*"):
            lines.append(f"{name}: {count:,}")
        else:
            lines.append(name)
    return lines


def _show_quote(quote: Quote) -> None:
    show()
    stdout.print(_table_of_routes(quote))
    show()
    show(f"The run takes the {quote.route} route, {quote.reason}.")

    is_a_range = " to " in route_cost(quote.chosen)
    if is_a_range:
        stdout.print("A range runs from one-token replies to replies that fill all their room.", style="dim")
    for assumption in quote.assumptions:
        stdout.print(assumption, style="dim")


def _table_of_routes(quote: Quote) -> Table:
    table = compact_table()
    table.add_column("route")
    table.add_column("wait")
    for title in ("cached tokens", "cost", "with no cache hits"):
        table.add_column(title, justify="right")

    for route in quote.routes:
        cost_without_hits = ""
        if route.no_hits_usd is not None:
            cost_without_hits = dollars(route.no_hits_usd)
        cells = [route.route, _USUAL_WAITS[route.route], f"{route.cached_tokens:,}", route_cost(route)]
        table.add_row(*cells, cost_without_hits, style="bold" if route is quote.chosen else "")
    return table


def _show_totals(plan: RunPlan) -> None:
    quotes = plan.quotes
    if len(quotes) > 1 and all(quote.chosen.low_usd is not None for quote in quotes):
        show()
        show(f"In all: {total_cost(quotes)}.", style="bold")
    if plan.reserved_usd:
        show(f"This includes what open batches hold, which is not sent again: up to {dollars(plan.reserved_usd)}.")
    if plan.budget_usd is None or not quotes:
        return

    left_usd = plan.budget_usd - plan.spent_usd
    warnings = budget_warnings(quotes, left_usd)
    for warning in warnings:
        stdout.print(warning, style="yellow")
    if not warnings:
        show(f"The {dollars(left_usd)} left in the budget should cover this.")


def budget_warnings(quotes: Sequence[Quote], left_usd: float | None) -> list[str]:
    """Return a warning for each way in which what is left of the budget may stop the quoted work or slow it."""
    if left_usd is None:
        return []

    routes = [quote.chosen for quote in quotes]
    headroom_usd = max(route.headroom_usd or 0 for route in routes)
    low_usd = headroom_usd + sum(route.low_usd or 0 for route in routes)
    high_usd = headroom_usd + sum(route.high_usd or 0 for route in routes)

    warnings = []
    if high_usd > left_usd:
        verdict = "covers this only if replies are short"
        if low_usd > left_usd:
            verdict = "is likely to stop the run"
        warnings.append(
            f"The {dollars(left_usd)} left in the budget {verdict}. It takes {dollar_range(low_usd, high_usd)}, of "
            f"which {dollars(headroom_usd)} is the worst case that one request or explicit cache reserves. "
            "A lower --max-tokens reduces that for a request, and --route live for a batch's cache."
        )

    reserved_usd = sum(route.reserved_usd or 0 for route in routes if route.route == Route.BATCH)
    if reserved_usd > left_usd:
        warnings.append(
            f"Batches reserve their worst case, up to {dollars(reserved_usd)} in all, so they may go in several "
            "waves. A larger budget or another route is quicker."
        )
    return warnings


def total_cost(quotes: Sequence[Quote]) -> str:
    """Return the cost of all the chosen routes together, in words."""
    low_usd = 0.0
    high_usd = 0.0
    remark = ""
    for quote in quotes:
        route = quote.chosen
        if route.low_usd is None or route.high_usd is None:
            remark = ", and more for the models with no price"
        else:
            low_usd += route.low_usd
            high_usd += route.high_usd
    return dollar_range(low_usd, high_usd) + remark


def route_cost(route: RouteQuote) -> str:
    """Return one route's cost in words."""
    if route.low_usd is None or route.high_usd is None:
        return "unknown"
    return dollar_range(route.low_usd, route.high_usd)
