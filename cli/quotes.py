"""Showing what a hosted model would cost."""

from collections.abc import Sequence

from ..engine.hosted.budget import Spending
from ..engine.hosted.pricing import Route
from ..engine.hosted.routing import Quote, RouteQuote
from ..engine.wording import dollars
from .terminal import compact_table, show, stdout

_WAITS = {Route.LIVE: "seconds", Route.FLEX: "minutes", Route.BATCH: "hours"}


def show_quote(quote: Quote) -> None:
    table = compact_table()
    table.add_column("route")
    table.add_column("wait")
    for title in ("cached tokens", "cost", "with no cache hits"):
        table.add_column(title, justify="right")
    for route in quote.routes:
        worst = "" if route.no_hits_usd is None else dollars(route.no_hits_usd)
        table.add_row(
            route.route,
            _WAITS[route.route],
            f"{route.cached_tokens:,}",
            cost_of(route),
            worst,
            style="bold" if route is quote.chosen else "",
        )
    show()
    stdout.print(table)
    show()
    show(f"The run takes the {quote.route} route, {quote.reason}.")
    ranged = (
        ["A range runs from one-token replies to replies that fill all their room."]
        if " to " in cost_of(quote.chosen)
        else []
    )
    for assumption in [*ranged, *quote.assumptions]:
        stdout.print(assumption, style="dim")


def show_budget(quotes: Sequence[Quote], budget_usd: float | None, account: Spending) -> None:
    chosen = [quote.chosen for quote in quotes]
    if len(chosen) > 1 and all(route.low_usd is not None for route in chosen):
        low, high = sum(route.low_usd or 0 for route in chosen), sum(route.high_usd or 0 for route in chosen)
        show()
        show(f"In all: {_range(low, high)}.", style="bold")
    if account.reserved_usd:
        show(f"This includes what open batches hold, which is not sent again: up to {dollars(account.reserved_usd)}.")
    if budget_usd is not None and quotes:
        left_usd = budget_usd - account.spent_usd
        for warning in (warnings := budget_warnings(quotes, left_usd)):
            stdout.print(warning, style="yellow")
        if not warnings:
            show(f"The {dollars(left_usd)} left in the budget should cover this.")


def budget_warnings(quotes: Sequence[Quote], left_usd: float | None) -> list[str]:
    if left_usd is None:
        return []
    chosen, warnings = [quote.chosen for quote in quotes], []
    headroom = max(route.headroom_usd or 0 for route in chosen)
    low, high = (headroom + sum(getattr(route, end) or 0 for route in chosen) for end in ("low_usd", "high_usd"))
    if high > left_usd:
        verdict = "is likely to stop the run" if low > left_usd else "covers this only if replies are short"
        warnings.append(
            f"The {dollars(left_usd)} left in the budget {verdict}; with room for one request's worst case, "
            f"it takes {_range(low, high)}."
        )
    if (reserved := sum(route.reserved_usd or 0 for route in chosen if route.route is Route.BATCH)) > left_usd:
        warnings.append(
            f"Batches reserve their worst case, up to {dollars(reserved)} in all, so they may go in several waves. "
            "A larger budget or another route is quicker."
        )
    return warnings


def total_of(quotes: Sequence[Quote]) -> str:
    priced = [
        (r.low_usd, r.high_usd)
        for quote in quotes
        if (r := quote.chosen).low_usd is not None and r.high_usd is not None
    ]
    unpriced = ", and more for the models with no price" * (len(priced) < len(quotes))
    return _range(sum(low for low, _ in priced), sum(high for _, high in priced)) + unpriced


def cost_of(route: RouteQuote) -> str:
    if route.low_usd is None or route.high_usd is None:
        return "unknown"
    return _range(route.low_usd, route.high_usd)


def _range(low_usd: float, high_usd: float) -> str:
    return " to ".join(dict.fromkeys([dollars(low_usd), dollars(high_usd)]))
