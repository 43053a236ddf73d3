"""Builds a run's status, the JSON that `fanshot status --json` prints: its rows, tokens, bill and open batches."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..hosted.batch_store import BatchStore, model_digest
from ..hosted.budget import read_spending
from ..solving import REPLIED
from ..store.folder import RunFolder
from ..store.journal import Journal
from ..store.manifest import Manifest
from ..store.results import STATUSES, bulky_columns, journal_is_lost
from .groups import counts
from .runs import dropped_settings, errors_with_status, statuses

_TOKEN_COLUMNS = ("prompt_tokens", "cached_tokens", "output_tokens", "cache_write_tokens", "reasoning_tokens")
_TOTALLED_COLUMNS = (
    "status",
    "finish_reason",
    *_TOKEN_COLUMNS,
    "cost_usd",
    "prefix_sharing",
    "route",
    "dropped_settings",
)
_MAX_REASONS = 3
_USD_DECIMAL_PLACES = 12


def summarize(
    folder: RunFolder,
    manifest: Manifest,
    rows: Iterable[pa.RecordBatch],
    journal: Journal,
    task_summary: Callable[[pa.Table, Manifest], dict[str, Any]] | None,
    *,
    with_text: bool = False,
) -> dict[str, Any]:
    """Return a run's status.

    Args:
        folder: The run's folder.
        manifest: The content of its run.json.
        rows: Its results.
        journal: Its journal, from which the bill is read.
        task_summary: The task's own summary, if it has one. What it returns is added to the status.
        with_text: Whether that summary reads the replies' text.
    """
    # Dropping the large columns batch by batch keeps a large run out of memory.
    unused_columns = ["key"]
    if not with_text:
        unused_columns.append("text")
    if task_summary is None:
        unused_columns.append("id")
    table = pa.Table.from_batches(batch.drop_columns([*unused_columns, *bulky_columns(batch.schema)]) for batch in rows)

    usage = table.select(list(_TOTALLED_COLUMNS))
    totals = _totals(usage)
    totals_by_model = []
    for model in table["model"].unique().to_pylist():
        model_usage = usage.filter(pc.equal(table["model"], model))
        totals_by_model.append({"model": model, **_totals(model_usage)})

    results_path = None
    if folder.results_are_current(manifest) or journal_is_lost(folder, journal):
        results_path = str(folder.results)

    status = {
        "study": manifest.study,
        "folder": str(folder.path),
        "results": results_path,
        "earlier_results": [str(path) for path in folder.earlier_results()],
        "complete": totals["error"] == 0 and totals["pending"] == 0,
        "running": folder.in_use(),
        **totals,
        **summarize_bill(folder, manifest, journal, totals["cost_usd"]),
        "models": totals_by_model,
        "errors": _commonest_reasons(table, "error"),
        "unusable_reasons": _commonest_reasons(table, "unusable"),
        "overflow_reasons": _commonest_reasons(table, "context_overflow"),
    }
    if task_summary:
        status |= task_summary(table, manifest)
    return status


def summarize_bill(folder: RunFolder, manifest: Manifest, journal: Journal, rows_usd: float | None) -> dict[str, Any]:
    """Return the part of a run's status that is about money and open batches.

    `rows_usd` is the cost of the run's current rows, or None if that is unknown. Whatever else the folder has spent is
    overhead.
    """
    batches = list(BatchStore(journal, folder.batches))
    spending = read_spending(journal, batches)
    amounts_usd = {
        "spent_usd": spending.spent_usd,
        "overhead_usd": max(0, spending.spent_usd - (rows_usd or 0)),
        "unconfirmed_usd": spending.unconfirmed_usd,
        "explicit_caches_usd": spending.explicit_caches_usd,
        "reserved_usd": spending.reserved_usd,
        "saved_by_cache_usd": spending.saved_by_cache_usd,
        "saved_by_route_usd": spending.saved_by_route_usd,
    }

    # Where nothing has a price, as with a local model, the amounts are unknown rather than 0.
    bill: dict[str, Any] = dict.fromkeys(amounts_usd)
    if rows_usd is not None or any(amounts_usd.values()):
        bill = {name: round(float(usd), _USD_DECIMAL_PLACES) for name, usd in amounts_usd.items()}
    bill["unpriced_replies"] = spending.unpriced_replies
    bill["budget_usd"] = manifest.budget_usd

    label_by_digest = {model_digest(job.identity): job.model.label for job in manifest.jobs}
    bill["batches"] = [
        {
            "model": label_by_digest.get(batch.model),
            "id": batch.remote_id,
            "requests": batch.requests,
            "purpose": batch.purpose,
            "cancelled": batch.cancelled,
            "sent_at": batch.begun_at,
        }
        for batch in batches
        if batch.is_open
    ]
    return bill


def _totals(rows: pa.Table) -> dict[str, Any]:
    """Count rows by status, and sum the tokens and the cost of those that have a reply. An unknown sum is None."""
    rows_by_status = statuses(rows)
    replied = rows.filter(pc.field("status").isin(REPLIED))
    cut_off = rows.filter((pc.field("status") == "ok") & (pc.field("finish_reason") == "length"))

    tokens = {name: pc.sum(replied[name]).as_py() for name in _TOKEN_COLUMNS}
    hit_rate = None
    if tokens["prompt_tokens"] and tokens["cached_tokens"] is not None:
        hit_rate = tokens["cached_tokens"] / tokens["prompt_tokens"]

    cost_usd = 0.0
    if len(replied):
        cost_usd = pc.sum(replied["cost_usd"]).as_py()

    return {
        "rows": len(rows),
        **{status: rows_by_status[status] for status in STATUSES},
        "cut_off": len(cut_off),
        **tokens,
        "prefix_hit_rate": hit_rate,
        "prefix_sharing": dict(counts(replied["prefix_sharing"].drop_null())),
        "cost_usd": cost_usd,
        "routes": dict(counts(replied["route"].drop_null())),
        "dropped_settings": dropped_settings(replied),
    }


def _commonest_reasons(rows: pa.Table, status: str) -> dict[str, int]:
    return dict(errors_with_status(rows, status).most_common(_MAX_REASONS))
