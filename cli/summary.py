"""How a run stands, worked out from its rows: as JSON, and for the terminal."""

import shlex
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..engine.report.groups import counts
from ..engine.store.folder import RunFolder
from ..engine.store.journal import Journal
from ..engine.store.manifest import OWN_STUDY
from ..engine.store.results import BULKY_COLUMNS, STATUSES
from ..engine.study import REPLIED, Study
from ..engine.wording import counted, dollars
from .bill import show_bill, summarize_bill
from .studies import view_of
from .terminal import say, show, show_json

_TOKENS = ("prompt_tokens", "cached_tokens", "output_tokens", "cache_write_tokens", "reasoning_tokens")


def summarize(
    study: Study,
    folder: RunFolder,
    rows: Iterable[pa.RecordBatch],
    journal: Journal,
    *,
    running: bool,
    written: bool,
) -> dict[str, Any]:
    view = view_of(study.name)
    unused = ["key", "text"] if view.scores else ["id", "key", "text"]
    table = pa.Table.from_batches(batch.drop_columns([*unused, *BULKY_COLUMNS]) for batch in rows)
    accounts = table.select(["status", "finish_reason", *_TOKENS, "cost_usd", "route", "dropped_settings"])
    totals = _totals(accounts)
    summary = {
        "study": study.name,
        "folder": str(folder.path),
        "results": str(folder.results) if written else None,
        "earlier_results": list(map(str, folder.earlier_results())),
        "complete": not (totals["error"] or totals["pending"]),
        "running": running,
        **totals,
        **summarize_bill(folder, journal, totals["cost_usd"]),
        "models": [
            {"model": model, **_totals(accounts.filter(pc.equal(table["model"], model)))}
            for model in table["model"].unique().to_pylist()
        ],
        "errors": _reasons(table, "error"),
        "unusable_reasons": _reasons(table, "unusable"),
        "overflow_reasons": _reasons(table, "context_overflow"),
    }
    return summary | (view.scores(table, folder.manifest_for(study.name)) if view.scores else {})


def _reasons(table: pa.Table, status: str) -> dict[str, int]:
    return dict(counts(table["error"].filter(pc.equal(table["status"], status))).most_common(3))


def _totals(table: pa.Table) -> dict[str, Any]:
    statuses = counts(table["status"])
    answered = table.filter(pc.field("status").isin(REPLIED))
    tokens = {name: pc.sum(answered[name]).as_py() for name in _TOKENS}
    known = tokens["prompt_tokens"] and tokens["cached_tokens"] is not None
    return {
        "rows": len(table),
        **{status: statuses[status] for status in STATUSES},
        "cut_off": len(table.filter((pc.field("status") == "ok") & (pc.field("finish_reason") == "length"))),
        **tokens,
        "prefix_hit_rate": tokens["cached_tokens"] / tokens["prompt_tokens"] if known else None,
        "cost_usd": pc.sum(answered["cost_usd"], min_count=min(1, len(answered))).as_py(),
        "routes": dict(counts(answered["route"].drop_null())),
        "dropped_settings": sorted(
            {
                name
                for names in answered["dropped_settings"].drop_null().unique().to_pylist()
                for name in names.split(",")
            }
        ),
    }


def show_summary(summary: dict[str, Any], as_json: bool, stopped: str | None = None) -> None:
    """`stopped` says why the run ended early, in place of the usual last line."""
    if summary["context_overflow"]:
        say(
            f"Warning: {counted(summary['context_overflow'], 'prompt')} did not fit the context, and went unanswered; "
            f"--dry-run shows the context that they need. For one: {next(iter(summary['overflow_reasons']))}",
            style="yellow",
        )
    if as_json:
        show_json(summary)
    else:
        _show_text(summary)
    if stopped:
        say(stopped, style="yellow")
    elif not as_json:
        show(_verdict(summary))


def _show_text(summary: dict[str, Any]) -> None:
    for model in summary["models"]:
        show()
        show(model["model"], style="bold")
        if show_scores := view_of(summary["study"]).show_scores:
            show_scores(summary, model["model"])
        show(f"{counted(model['rows'], 'row')}: " + ", ".join(f"{model[s]:,} {s}" for s in STATUSES if model[s]))
        if model["cut_off"] and not show_scores:  # A study reads such replies by its own rules.
            show(
                f"{counted(model['cut_off'], 'reply', 'replies')} reached the token limit, and so may be unfinished.",
                style="yellow",
            )
        if model["prefix_hit_rate"] is not None:
            show(
                f"{model['prompt_tokens']:,} prompt tokens, {model['prefix_hit_rate']:.0%} of them prefix hits; "
                f"{counted(model['output_tokens'] or 0, 'output token')}"
            )
        if model["routes"]:
            cost = "An unknown cost" if model["cost_usd"] is None else dollars(model["cost_usd"])
            show(
                f"{cost} for these rows, by the {' and '.join(model['routes'])} route{'s' * (len(model['routes']) > 1)}"
            )
        if model["dropped_settings"]:
            show(f"Not taken by the model: {', '.join(model['dropped_settings'])}", style="yellow")
    show()
    if baselines := summary.get("baselines"):
        show("With no model: " + ", ".join(f"{name} {accuracy:.2f}" for name, accuracy in baselines.items()))
    show_bill(summary)
    for error, count in summary["errors"].items():
        show(f"{counted(count, 'row')} failed: {error}", style="red")
    for reason, count in summary["unusable_reasons"].items():
        show(f"{counted(count, 'row')} unusable: {reason}", style="yellow")
    if earlier := summary["earlier_results"]:
        show(f"The results of earlier commands: {', '.join(earlier[-3:])}" + ", and more there" * bool(earlier[3:]))


def is_done(summary: dict[str, Any]) -> bool:
    """Whether the command has done its part."""
    return bool(summary.get("shard_complete", summary["complete"]))


def is_fruitless(summary: dict[str, Any]) -> bool:
    """Whether the run has ended without a single answer."""
    return bool(summary["rows"] and not (summary["ok"] or summary["pending"]))


def resume_command(folder: object, shard: object = None) -> str:
    return f"fanshot resume {shlex.quote(str(folder))}" + (f" --shard {shard}" if shard else "")


def _verdict(summary: dict[str, Any]) -> str:
    if (shard := summary.get("shard")) and is_done(summary) and not summary["complete"]:
        return f"Shard {shard} is complete. The rows that are left belong to other shards."
    if summary["running"] and not shard:
        return "Running now."
    own_study = summary["study"].startswith(OWN_STUDY)
    resume = "run its program again" if own_study else resume_command(summary["folder"], shard)
    if is_fruitless(summary) and summary["complete"]:
        return "No row could be answered." + (f" Results: {summary['results']}" if summary["results"] else "")
    if summary["complete"]:
        return (
            f"Complete. Results: {summary['results']}"
            if summary["results"]
            else f"Complete. To write the results: {resume}"
        )
    if summary["batches"]:
        return f"Incomplete. To collect the batches and carry on: {resume}"
    if not summary["pending"]:
        return f"Incomplete. Once the cause is mended, to try the failed rows again: {resume}"
    capped = "" if summary["budget_usd"] is None else " (--budget USD raises the cap)"
    return f"Incomplete. To carry on{capped}: {resume}"
