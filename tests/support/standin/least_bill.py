"""A lower bound on what a set of requests costs, to judge fanshot's bills by."""

from dataclasses import dataclass
from itertools import groupby, pairwise

from .answers import generate
from .caches import Units
from .models import MODELS
from .rules import Rules
from .tokens import TOKEN_BYTES, TRAILER, Prompt, canonical, common_tokens

GROUP_TOKENS = 512


@dataclass
class TokenCounts:
    """One distinct request, and how many of its tokens it would read from and write to a perfect cache."""

    ids: bytes
    output_tokens: int
    read_tokens: int = 0
    written_tokens: int = 0


def least_bill_usd(model, requests, rules=None):
    """Return a lower bound on the bill for some requests, starting from empty caches.

    The bound assumes:

    - Reasoning is off where it can be, there are no stop strings, nothing fails and no cache entry expires.
    - Equal requests are sent once, and those over the context limit are free.
    - Requests that agree on their first 512 tokens (or the least that the model caches, if more) are a group. Each
      group takes whichever one route is cheapest for it, at the prices of `rules.now()`. Flex is ruled out if
      `rules.reject` names it.
    - A stretch of prompt that several requests share is paid for once (on DeepSeek twice), as a write where
      writes are charged. Every later use reads it, in whole blocks, if the shared prefix
      reaches the minimum. Nested prefixes all count, however many breakpoints that would take.
    - Live and flex reads hit at their rate. Batch reads at the cold rate or, with the lifetime that it needs, at the
      warm one, and otherwise pay to write again. That is an expectation, so a lucky batch can cost less.
    - A group may instead read what all of it shares from an explicit cache, whose storage takes no time.
    - A group goes uncached where that is cheaper.

    Args:
        model: The model, as "provider:name".
        requests: A list of (turns, max_tokens), where a turn is (role, text).
        rules: The providers' `Rules`, if they are not the default ones.
    """
    model = MODELS[model]
    rules = rules or Rules()

    counts = count_tokens(model, requests, rules)
    if rules.caching and model.cache:
        share_prefixes(counts, model.cache)

    routes = list(model.routes)
    if "flex" in routes and rules.rejected({"service_tier": "flex", "serviceTier": "flex"}):
        routes.remove("flex")

    group_bills = []
    for group in group_by_prefix(counts, model):
        group_bills.append(min(group_usd(group, model, route, rules) for route in routes))
    return sum(group_bills)


def count_tokens(model, requests, rules):
    """Return the `TokenCounts` of each distinct request that fits the context, sorted by prompt."""
    distinct_requests = {(tuple(canonical(turns)), max_tokens) for turns, max_tokens in requests}
    counts = []
    for turns, max_tokens in distinct_requests:
        prompt = Prompt.of(turns)
        if prompt.tokens > rules.context_tokens:
            continue
        if max_tokens:
            max_tokens = max(max_tokens, model.least_tokens)
        output = generate(prompt.turns, max_tokens, reasons=model.always_reasons, override=rules.answer)
        counts.append(TokenCounts(prompt.ids, output.tokens))
    return sorted(counts, key=lambda request: request.ids)


def share_prefixes(counts, policy):
    """Fill in each request's read and written tokens.

    In sorted order, no earlier prompt shares more with a prompt than the one just before it.
    """
    previously_shared = 0
    for earlier, later in pairwise(counts):
        shared = common_tokens(earlier.ids, later.ids)
        if shared < policy.minimum_tokens:
            shared = 0
        shared -= shared % policy.block_tokens

        later.read_tokens = shared
        if isinstance(policy, Units) and not later.ids.startswith(earlier.ids.removesuffix(TRAILER)):
            # Under this policy, a part of an input can first be read at its third use.
            later.read_tokens = min(shared, previously_shared)

        earlier.written_tokens = max(shared - earlier.read_tokens, 0)
        previously_shared = shared


def group_by_prefix(counts, model):
    """Split the sorted requests into groups whose prompts start alike."""
    prefix_tokens = GROUP_TOKENS
    if model.explicit_tokens:
        prefix_tokens = max(prefix_tokens, model.explicit_tokens)
    elif model.cache:
        prefix_tokens = max(prefix_tokens, model.cache.minimum_tokens)

    groups = groupby(counts, lambda request: request.ids[: TOKEN_BYTES * prefix_tokens])
    return [list(group) for _, group in groups]


def group_usd(group, model, route, rules):
    """Return the lowest bill for a group on one route."""
    # Prices are per million tokens, so these bills are in millionths of a dollar.
    prices = model.prices(route, rules.now())
    uncached = sum(uncached_micro_usd(request, prices) for request in group)
    if not model.policy(route):
        return uncached / 1e6

    bills = [uncached]
    for write_price, hit_rate in caching_choices(model, route, prices, rules):
        bills.append(uncached + caching_micro_usd(group, prices, write_price, hit_rate))

    shared = common_tokens(group[0].ids, group[-1].ids)
    if rules.explicit_caching and model.explicit_tokens and shared >= model.explicit_tokens:
        creation_price = model.routes["live"].input
        saving = len(group) * (prices.input - prices.read)
        bills.append(uncached + shared * (creation_price - saving))
    return min(bills) / 1e6


def uncached_micro_usd(request, prices):
    prompt_tokens = len(request.ids) // TOKEN_BYTES
    return prompt_tokens * prices.input + request.output_tokens * prices.output


def caching_choices(model, route, prices, rules):
    """Return the write price and the hit rate of each way to use the automatic cache on a route."""
    write_price = prices.write or prices.input
    if route != "batch":
        return [(write_price, rules.live_hit_rate)]

    warm_write_price = write_price
    if prices.write_hour and not rules.short_marks_stay_warm:
        warm_write_price = prices.write_hour
    return [(write_price, rules.cold_hit_rate), (warm_write_price, model.warm_hit_rate(rules))]


def caching_micro_usd(group, prices, write_price, hit_rate):
    """Return what caching adds to a group's uncached bill. It is negative where caching pays."""
    written_tokens = sum(request.written_tokens for request in group)
    surcharge = written_tokens * (write_price - prices.input)

    read_tokens = sum(request.read_tokens for request in group)
    reuse_price = hit_rate * prices.read + (1 - hit_rate) * write_price
    discount = read_tokens * (prices.input - reuse_price)
    return surcharge - discount
