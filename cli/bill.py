"""A run's money and its open batches: as JSON, and for the terminal."""

import time
from typing import Any

from ..engine.hosted.batch_store import BatchStore, model_digest
from ..engine.hosted.budget import read_spending
from ..engine.store.folder import RunFolder
from ..engine.store.journal import Journal, Kind
from ..engine.store.manifest import Manifest
from ..engine.wording import counted, dollars
from .terminal import show, show_json

_LISTED = 8


def summarize_bill(folder: RunFolder, journal: Journal, rows_usd: float | None) -> dict[str, Any]:
    manifest = folder.read_manifest() or Manifest()
    batches = list(BatchStore(journal, folder.batches))
    account = read_spending(journal, batches)
    labels = {model_digest(job.identity): job.model.label for job in manifest.jobs}
    figures = {
        "spent_usd": account.spent_usd,
        "overhead_usd": max(0, account.spent_usd - (rows_usd or 0)),
        "unconfirmed_usd": account.unconfirmed_usd,
        "reserved_usd": account.reserved_usd,
        "saved_by_cache_usd": account.saved_by_cache_usd,
        "saved_by_route_usd": account.saved_by_route_usd,
    }
    unknown = rows_usd is None and not any(figures.values())
    return {
        **{name: None if unknown else round(float(usd), 12) for name, usd in figures.items()},
        "unpriced_replies": account.unpriced_replies,
        "budget_usd": manifest.budget_usd,
        "batches": [
            {
                "model": labels.get(b.model),
                "id": b.remote_id,
                "requests": b.requests,
                "purpose": b.purpose,
                "cancelled": b.cancelled,
                "sent_at": b.begun_at,
            }
            for b in batches
            if b.is_open
        ],
    }


def show_bill(summary: dict[str, Any]) -> None:
    unconfirmed = summary["unconfirmed_usd"] or 0
    if summary["spent_usd"] or summary["budget_usd"] is not None:
        budget = "" if summary["budget_usd"] is None else f" of a budget of {dollars(summary['budget_usd'])}"
        show(f"Spent {dollars((summary['spent_usd'] or 0) - unconfirmed)}{budget}.", style="bold")
        if summary["unpriced_replies"]:
            show(f"That leaves out {counted(summary['unpriced_replies'], 'reply', 'replies')} of unknown cost.")
    if unconfirmed:
        show(f"Failed or interrupted calls may have cost up to {dollars(unconfirmed)} more, which a budget counts.")
    if "rows" in summary and (elsewhere := (summary["overhead_usd"] or 0) - unconfirmed) > 1e-9:
        show(f"{dollars(elsewhere)} went to replies that are in none of these rows.")
    if savings := _savings(summary["saved_by_cache_usd"], summary["saved_by_route_usd"]):
        full = summary["spent_usd"] - unconfirmed + summary["saved_by_cache_usd"] + summary["saved_by_route_usd"]
        show(f"Against {dollars(full)} at full price, {savings}.")
    if batches := summary["batches"]:
        held = f", which may cost up to {dollars(summary['reserved_usd'])}" if summary["reserved_usd"] else ""
        show(f"{counted(len(batches), 'batch', 'batches')} open{held}:")
        for batch in batches[:_LISTED]:
            size = counted(batch["requests"], "warm-up" if batch["purpose"] == "warmup" else "request")
            sent = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(batch["sent_at"]))
            state = ", being cancelled" if batch["cancelled"] else ""
            show(f"  {batch['id'] or 'unconfirmed'}: {size}, sent {sent}{state}")
        if len(batches) > _LISTED:
            show(f"  and {len(batches) - _LISTED:,} more; --json lists every one")


def show_direct_calls(folder: RunFolder, as_json: bool) -> None:
    """The status of a folder that has only served a Python program, and so has no rows."""
    journal = Journal(folder.journal)
    summary = {"replies": journal.count(Kind.REPLY), **summarize_bill(folder, journal, None)}
    if as_json:
        show_json(summary)
    else:
        show(f"{counted(journal.count(Kind.REPLY), 'reply', 'replies')} to direct calls.")
        show_bill(summary)


def _savings(by_cache: float | None, by_route: float | None) -> str:
    parts = {"caching": by_cache, "batch, flex or off-peak rates": by_route}
    return " and ".join(
        f"{what} {'saved' if usd > 0 else 'cost'} {dollars(abs(usd))}" for what, usd in parts.items() if usd
    )
