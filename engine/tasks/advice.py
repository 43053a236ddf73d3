"""Advice on a prompt's order: what another order of its parts would save, found by planning a sample of the items."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..features import Feature, JobPlanner
from ..hosted.routing import cheapest
from ..items.sample import Reordering, Subset
from ..items.table import ItemTable
from ..message import Message
from ..plan import Advice, Plan, Quote, RouteQuote, RunPlan
from ..request import Request
from ..spec import Job, RunSpec
from ..wording import dollar_range

log = logging.getLogger(__name__)

# A saving is mentioned only if it reaches this share, and also this many tokens or dollars.
_MIN_SHARE = 0.2
_MIN_TOKENS = 2000
_MIN_USD = 0.01


class PromptAdvice(Feature):
    """Logs the advice before a run, and adds it to the plan of a dry run."""

    async def before_jobs(self, run: RunSpec, plan_job: JobPlanner) -> None:
        for job in run.jobs:
            advice = await self._advice(run, job, plan_job, None)
            if advice:
                log.info("%s: %s", job.label, advice.text)

    async def complete_plan(self, run: RunSpec, plan: RunPlan, plan_job: JobPlanner) -> None:
        for job, job_plan in plan.plans:
            job_plan.advice = await self._advice(run, job, plan_job, job_plan)

    async def _advice(self, run: RunSpec, job: Job, plan_job: JobPlanner, plan: Plan | None) -> Advice | None:
        """Give none while batches are open, since what they hold is paid for whatever the user does next."""
        if run.reordering is None or self.storage.open_work(job.backend.identity):
            return None
        return await advise(run.reordering, job, plan_job, plan)


async def advise(reordering: Reordering, job: Job, plan_job: JobPlanner, exact_plan: Plan | None) -> Advice | None:
    """Return the advice to reorder a job's prompts, or None if that would save little.

    Args:
        reordering: The other order, with samples of the items in both orders.
        job: The job as it is.
        plan_job: Plans a job that holds a sample.
        exact_plan: The job's own plan, if one is at hand. Otherwise it is estimated too.
    """
    now = exact_plan or await _estimate(job, reordering.before, {}, plan_job)
    if not now.prompt_tokens:
        return None
    reordered = await _estimate(job, reordering.after, reordering.messages, plan_job)
    if not _is_worthwhile(now, reordered):
        return None

    is_estimated = any(len(subset.positions) < len(job.items) for subset in reordering.after)
    about = ""
    if is_estimated:
        about = "about "
    instead_of = "instead of "
    if exact_plan is None:
        instead_of += about
    effect = _saving(now, reordered, about, instead_of)
    if now.finished_items:
        effect += ", with the finished rows asked again"
    text = f"To share more, {reordering.move}. That would {effect}. It can change the answers, so nothing was moved."

    advice = Advice(text, reordering.template, is_estimated, reordered.prompt_tokens_with_sharing)
    if reordered.quote:
        chosen = reordered.quote.chosen
        advice = replace(advice, route=chosen.route, low_usd=chosen.low_usd, high_usd=chosen.high_usd)
    return advice


async def _estimate(
    job: Job, subsets: Sequence[Subset], messages: Mapping[int, Sequence[Message]], plan_job: JobPlanner
) -> Plan:
    """Plan each subset of the items, and scale up the figures that advice needs by the subsets' weights."""
    plans = [await plan_job(_sample_job(job, subset.positions, messages)) for subset in subsets]
    weights = [subset.weight for subset in subsets]

    whole = replace(plans[0])
    whole.finished_items = round(_weighted_sum(plans, weights, "finished_items"))
    whole.prompt_tokens = round(_weighted_sum(plans, weights, "prompt_tokens"))
    whole.prompt_tokens_with_sharing = round(_weighted_sum(plans, weights, "prompt_tokens_with_sharing"))
    if whole.quote is None:
        return whole

    routes = _scaled_routes([plan.quote for plan in plans if plan.quote], weights)
    # The route is chosen again, since the cheapest for a sample may not be the cheapest for the run.
    route = getattr(job.backend, "route", None) or cheapest(routes, whole.depth)[0]
    whole.quote = replace(whole.quote, routes=routes, route=route)
    whole.prompt_tokens_with_sharing = whole.prompt_tokens - whole.quote.chosen.cached_tokens
    return whole


def _sample_job(job: Job, positions: Sequence[int], messages: Mapping[int, Sequence[Message]]) -> Job:
    """Return the job with only these items, and with their messages replaced if others are given."""
    items = []
    for position, item in zip(positions, job.items.read(positions), strict=True):
        if messages:
            item = replace(item, request=Request(messages[position], **item.request.settings))
        items.append(item)
    return replace(job, items=ItemTable.build(lambda: items, search=True))


def _scaled_routes(quotes: Sequence[Quote], weights: Sequence[float]) -> list[RouteQuote]:
    routes = []
    for parts in zip(*(quote.routes for quote in quotes), strict=True):
        route = RouteQuote(parts[0].route, round(_weighted_sum(parts, weights, "cached_tokens")))
        if parts[0].low_usd is not None:
            route.low_usd = _weighted_sum(parts, weights, "low_usd")
            route.high_usd = _weighted_sum(parts, weights, "high_usd")
            route.expected_usd = _weighted_sum(parts, weights, "expected_usd")
        routes.append(route)
    return routes


def _weighted_sum(parts: Sequence[object], weights: Sequence[float], figure: str) -> float:
    return sum(weight * float(getattr(part, figure)) for weight, part in zip(weights, parts, strict=True))


def _is_worthwhile(now: Plan, reordered: Plan) -> bool:
    """Compare a saving with the cost of the prompts alone, because what the replies will cost is not known."""
    if now.quote and reordered.quote and now.quote.chosen.low_usd is not None:
        saved_usd = (now.quote.chosen.expected_usd or 0) - (reordered.quote.chosen.expected_usd or 0)
        return saved_usd >= max(_MIN_USD, _MIN_SHARE * now.quote.chosen.low_usd)
    saved_tokens = now.prompt_tokens_with_sharing - reordered.prompt_tokens_with_sharing
    return saved_tokens >= max(_MIN_TOKENS, _MIN_SHARE * now.prompt_tokens_with_sharing)


def _saving(now: Plan, reordered: Plan, about: str, instead_of: str) -> str:
    """Return the words that follow "That would"."""
    tokens = f"{about}{reordered.prompt_tokens_with_sharing:,} prompt tokens"
    tokens_now = f"{instead_of}{now.prompt_tokens_with_sharing:,}"
    if not (now.quote and reordered.quote):
        return f"compute {tokens} {tokens_now}"

    saving = f"leave {tokens} uncached {tokens_now}"
    costs = []
    for quote in (reordered.quote.chosen, now.quote.chosen):
        if quote.low_usd is None or quote.high_usd is None:
            return saving
        cost = dollar_range(quote.low_usd, quote.high_usd)
        if now.quote.route != reordered.quote.route:
            cost += f" by the {quote.route} route"
        costs.append(cost)
    return f"{saving}, and cost {about}{costs[0]} {instead_of}{costs[1]}"
