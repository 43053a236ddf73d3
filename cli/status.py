"""Showing a run's status: its rows, its bill, and what to do next."""

import shlex
import time
from typing import Any

from ..engine.store.folder import RunFolder
from ..engine.store.manifest import OWN_STUDY, Manifest
from ..engine.store.results import STATUSES
from ..engine.tasks.task import task_of
from ..engine.wording import counted, dollars
from .terminal import say, show, show_json, show_list


def show_status(summary: dict[str, Any], as_json: bool, stopped: str | None = None) -> None:
    """`stopped` says why the run ended early, in place of the usual last line."""
    if "rows" not in summary:  # The folder has only served direct calls.
        if as_json:
            show_json(summary)
        else:
            show(f"{counted(summary['replies'], 'reply', 'replies')} to direct calls.")
            _show_bill(summary)
        return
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
    scores = task_of(
        summary["study"], (RunFolder(summary["folder"]).read_manifest() or Manifest()).config
    ).summary_lines
    for model in summary["models"]:
        show()
        show(model["model"], style="bold")
        for line in scores(summary, model["model"]) if scores else ():
            show(line)
        show(f"{counted(model['rows'], 'row')}: " + ", ".join(f"{model[s]:,} {s}" for s in STATUSES if model[s]))
        if model["cut_off"] and not scores:  # A study reads such replies by its own rules.
            show(
                f"{counted(model['cut_off'], 'reply', 'replies')} reached the token limit, and so may be unfinished.",
                style="yellow",
            )
        if model["prefix_hit_rate"] is not None:
            show(
                f"{model['prompt_tokens']:,} prompt tokens, {model['prefix_hit_rate']:.0%} of them prefix hits; "
                f"{counted(model['output_tokens'] or 0, 'output token')}"
            )
        if model["prefix_sharing"]:
            show(f"Prefix sharing: {' and '.join(model['prefix_sharing'])}")
        if model["routes"]:
            cost = "An unknown cost" if model["cost_usd"] is None else dollars(model["cost_usd"])
            routes = " and ".join(model["routes"]) + (" routes" if len(model["routes"]) > 1 else " route")
            show(f"{cost} for these rows, by the {routes}")
        if model["dropped_settings"]:
            show(f"Not taken by the model: {', '.join(model['dropped_settings'])}", style="yellow")
    show()
    for note in summary["notes"]:
        show(note, style="yellow")
    _show_bill(summary)
    for error, count in summary["errors"].items():
        show(f"{counted(count, 'row')} failed: {error}", style="red")
    for reason, count in summary["unusable_reasons"].items():
        show(f"{counted(count, 'row')} unusable: {reason}", style="yellow")
    if earlier := summary["earlier_results"]:
        show(
            f"The results of earlier commands: {', '.join(earlier[-3:])}" + (", and more there" if earlier[3:] else "")
        )


def is_done(summary: dict[str, Any]) -> bool:
    """Whether the command has done its part."""
    return bool(summary.get("shard_complete", summary["complete"]))


def is_fruitless(summary: dict[str, Any]) -> bool:
    """Whether the run has ended without a single answer."""
    answers = summary["ok"]
    if summary["study"] == "classify" and summary["unusable"]:
        answers -= sum(cell["copied"] for cell in summary["cells"])  # No model was asked about these.
    return bool(summary["rows"] and not (answers or summary["pending"]))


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
    if not summary["pending"] and any(error.startswith("The row cannot be asked") for error in summary["errors"]):
        return (
            "Incomplete. Mend those rows of the input, or finish the run that they come from; then repeat the command."
        )
    if not summary["pending"]:
        return f"Incomplete. Once the cause is mended, to try the failed rows again: {resume}"
    capped = "" if summary["budget_usd"] is None else " (--budget USD raises the cap)"
    return f"Incomplete. To carry on{capped}: {resume}"


def _show_bill(summary: dict[str, Any]) -> None:
    unconfirmed = summary["unconfirmed_usd"] or 0
    if summary["spent_usd"] or summary["budget_usd"] is not None:
        budget = "" if summary["budget_usd"] is None else f" of a budget of {dollars(summary['budget_usd'])}"
        show(f"Spent {dollars((summary['spent_usd'] or 0) - unconfirmed)}{budget}.", style="bold")
        if summary["unpriced_replies"]:
            show(f"That leaves out {counted(summary['unpriced_replies'], 'reply', 'replies')} of unknown cost.")
    if unconfirmed:
        show(f"Failed or interrupted calls may have cost up to {dollars(unconfirmed)} more, which a budget counts.")
    if caches := summary["explicit_caches_usd"] or 0:
        show(f"{dollars(caches)} went to making and storing explicit caches.")
    if "rows" in summary and (elsewhere := (summary["overhead_usd"] or 0) - unconfirmed - caches) > 1e-9:
        show(f"{dollars(elsewhere)} went to replies that are in none of these rows.")
    if savings := _savings(summary["saved_by_cache_usd"], summary["saved_by_route_usd"]):
        full = summary["spent_usd"] - unconfirmed + summary["saved_by_cache_usd"] + summary["saved_by_route_usd"]
        show(f"Against {dollars(full)} at full price, {savings}.")
    if batches := summary["batches"]:
        held = f", which may cost up to {dollars(summary['reserved_usd'])}" if summary["reserved_usd"] else ""
        show(f"{counted(len(batches), 'batch', 'batches')} open{held}:")
        show_list(list(map(_batch_line, batches)), "one")


def _batch_line(batch: dict[str, Any]) -> str:
    size = counted(batch["requests"], "warm-up" if batch["purpose"] == "warmup" else "request")
    sent = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(batch["sent_at"]))
    state = ", being cancelled" if batch["cancelled"] else ""
    return f"{batch['id'] or 'unconfirmed'}: {size}, sent {sent}{state}"


def _savings(by_cache: float | None, by_route: float | None) -> str:
    parts = {"caching": by_cache, "batch, flex or off-peak rates": by_route}
    return " and ".join(
        f"{what} {'saved' if usd > 0 else 'cost'} {dollars(abs(usd))}" for what, usd in parts.items() if usd
    )
