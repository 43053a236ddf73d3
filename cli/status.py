"""Showing a run's status: its rows, its bill, and what to do next.

A summary is the dict that `Run.status` returns and `--json` prints.
"""

import shlex
import time
from pathlib import Path
from typing import Any

from ..engine.items.shards import Shard
from ..engine.store.folder import RunFolder
from ..engine.store.manifest import OWN_STUDY, Manifest
from ..engine.store.results import STATUSES
from ..engine.tasks.task import task_of
from ..engine.wording import counted, dollars
from .terminal import say, show, show_json, show_list

Summary = dict[str, Any]

_LISTED_EARLIER_RESULTS = 3
_ROUNDING_USD = 1e-9


def show_status(summary: Summary, as_json: bool, stop_notice: str | None = None) -> None:
    """Show a summary. A `stop_notice` says why the run ended early, and takes the place of the usual last line."""
    if "rows" not in summary:
        _show_direct_calls(summary, as_json)
        return

    if summary["context_overflow"]:
        first_reason = next(iter(summary["overflow_reasons"]))
        say(
            f"Warning: {counted(summary['context_overflow'], 'prompt')} did not fit the context, and went unanswered; "
            f"--dry-run shows the context that they need. For one: {first_reason}",
            style="yellow",
        )

    if as_json:
        show_json(summary)
    else:
        _show_run(summary)

    if stop_notice:
        say(stop_notice, style="yellow")
    elif not as_json:
        show(_last_line(summary))


def is_done(summary: Summary) -> bool:
    """Return whether the command has done its part: the whole run, or else its own shard."""
    return bool(summary.get("shard_complete", summary["complete"]))


def has_no_answer(summary: Summary) -> bool:
    """Return whether the run has ended without a single answer."""
    answers = summary["ok"]
    if summary["study"] == "classify" and summary["unusable"]:
        answers -= sum(cell["copied"] for cell in summary["cells"])  # No model was asked about these.
    return summary["rows"] > 0 and answers == 0 and not summary["pending"]


def resume_command(folder: Path | str, shard: Shard | str | None = None, output: Path | None = None) -> str:
    """Return the command that carries a run on, with the options that its folder does not record."""
    command = f"fanshot resume {shlex.quote(str(folder))}"
    if shard:
        command += f" --shard {shard}"
    if output:
        command += f" --output {shlex.quote(str(output))}"
    return command


def _show_direct_calls(summary: Summary, as_json: bool) -> None:
    """Show the status of a folder that has served only an `Engine`'s direct calls, and so has no rows."""
    if as_json:
        show_json(summary)
        return
    show(f"{counted(summary['replies'], 'reply', 'replies')} to direct calls.")
    _show_bill(summary)


def _show_run(summary: Summary) -> None:
    manifest = RunFolder(summary["folder"]).read_manifest() or Manifest()
    summary_lines = task_of(summary["study"], manifest.config).summary_lines
    for model in summary["models"]:
        show()
        show(model["model"], style="bold")
        if summary_lines:
            for line in summary_lines(summary, model["model"]):
                show(line)
        _show_model(model, is_scored=summary_lines is not None)

    show()
    for note in summary["notes"]:
        show(note, style="yellow")
    _show_bill(summary)

    for error, count in summary["errors"].items():
        show(f"{counted(count, 'row')} failed: {error}", style="red")
    for reason, count in summary["unusable_reasons"].items():
        show(f"{counted(count, 'row')} unusable: {reason}", style="yellow")
    _show_earlier_results(summary["earlier_results"])


def _show_model(model: Summary, *, is_scored: bool) -> None:
    """Show one model's rows, tokens and cost."""
    counts = [f"{model[status]:,} {status}" for status in STATUSES if model[status]]
    show(f"{counted(model['rows'], 'row')}: {', '.join(counts)}")
    if model["cut_off"] and not is_scored:  # A study that scores replies reads these by its own rules.
        replies = counted(model["cut_off"], "reply", "replies")
        show(f"{replies} reached the token limit, and so may be unfinished.", style="yellow")

    if model["prefix_hit_rate"] is not None:
        show(
            f"{model['prompt_tokens']:,} prompt tokens, {model['prefix_hit_rate']:.0%} of them prefix hits; "
            f"{counted(model['output_tokens'] or 0, 'output token')}"
        )
    if model["prefix_sharing"]:
        show(f"Prefix sharing: {' and '.join(model['prefix_sharing'])}")

    if model["routes"]:
        cost = "An unknown cost"
        if model["cost_usd"] is not None:
            cost = dollars(model["cost_usd"])
        noun = "routes" if len(model["routes"]) > 1 else "route"
        show(f"{cost} for these rows, by the {' and '.join(model['routes'])} {noun}")
    if model["dropped_settings"]:
        show(f"Not taken by the model: {', '.join(model['dropped_settings'])}", style="yellow")


def _show_earlier_results(paths: list[str]) -> None:
    if not paths:
        return
    line = f"The results of earlier commands: {', '.join(paths[-_LISTED_EARLIER_RESULTS:])}"
    if len(paths) > _LISTED_EARLIER_RESULTS:
        line += ", and more there"
    show(line)


def _last_line(summary: Summary) -> str:
    """Return the line that says whether the run is complete, and what to do if it is not."""
    shard = summary.get("shard")
    if shard and is_done(summary) and not summary["complete"]:
        return f"Shard {shard} is complete. The rows that are left belong to other shards."
    if summary["running"] and not shard:
        return "Running now."

    resume = resume_command(summary["folder"], shard)
    if summary["study"].startswith(OWN_STUDY):
        resume = "run its program again"
    if summary["complete"]:
        return _last_line_if_complete(summary, resume)
    return _last_line_if_incomplete(summary, resume)


def _last_line_if_complete(summary: Summary, resume: str) -> str:
    results = summary["results"]
    if has_no_answer(summary) and results:
        return f"No row could be answered. Results: {results}"
    if has_no_answer(summary):
        return "No row could be answered."
    if results:
        return f"Complete. Results: {results}"
    return f"Complete. To write the results: {resume}"


def _last_line_if_incomplete(summary: Summary, resume: str) -> str:
    if summary["batches"]:
        return f"Incomplete. To collect the batches and carry on: {resume}"
    if summary["pending"] and summary["budget_usd"] is not None:
        return f"Incomplete. To carry on (--budget USD raises the cap): {resume}"
    if summary["pending"]:
        return f"Incomplete. To carry on: {resume}"

    if any(error.startswith("The row cannot be asked") for error in summary["errors"]):
        return (
            "Incomplete. Mend those rows of the input, or finish the run that they come from; then repeat the command."
        )
    return f"Incomplete. Once the cause is mended, to try the failed rows again: {resume}"


def _show_bill(summary: Summary) -> None:
    """Show what was spent, what of that is in no row, what was saved, and what open batches may still cost."""
    unconfirmed_usd = summary["unconfirmed_usd"] or 0
    confirmed_usd = (summary["spent_usd"] or 0) - unconfirmed_usd
    if summary["spent_usd"] or summary["budget_usd"] is not None:
        _show_spent(summary, confirmed_usd)
    if unconfirmed_usd:
        show(f"Failed or interrupted calls may have cost up to {dollars(unconfirmed_usd)} more, which a budget counts.")

    caches_usd = summary["explicit_caches_usd"] or 0
    if caches_usd:
        show(f"{dollars(caches_usd)} went to making and storing explicit caches.")
    if "rows" in summary:
        elsewhere_usd = (summary["overhead_usd"] or 0) - unconfirmed_usd - caches_usd
        if elsewhere_usd > _ROUNDING_USD:
            show(f"{dollars(elsewhere_usd)} went to replies that are in none of these rows.")

    _show_savings(summary, confirmed_usd)
    _show_batches(summary["batches"], summary["reserved_usd"])


def _show_spent(summary: Summary, confirmed_usd: float) -> None:
    line = f"Spent {dollars(confirmed_usd)}"
    if summary["budget_usd"] is not None:
        line += f" of a budget of {dollars(summary['budget_usd'])}"
    show(f"{line}.", style="bold")

    if summary["unpriced_replies"]:
        show(f"That leaves out {counted(summary['unpriced_replies'], 'reply', 'replies')} of unknown cost.")


def _show_savings(summary: Summary, confirmed_usd: float) -> None:
    savings_usd = {
        "caching": summary["saved_by_cache_usd"] or 0,
        "batch, flex or off-peak rates": summary["saved_by_route_usd"] or 0,
    }
    phrases = []
    for cause, saved_usd in savings_usd.items():
        if saved_usd > 0:
            phrases.append(f"{cause} saved {dollars(saved_usd)}")
        elif saved_usd < 0:
            phrases.append(f"{cause} cost {dollars(-saved_usd)}")

    if phrases:
        full_price_usd = confirmed_usd + sum(savings_usd.values())
        show(f"Against {dollars(full_price_usd)} at full price, {' and '.join(phrases)}.")


def _show_batches(batches: list[dict[str, Any]], reserved_usd: float | None) -> None:
    if not batches:
        return
    heading = f"{counted(len(batches), 'batch', 'batches')} open"
    if reserved_usd:
        heading += f", which may cost up to {dollars(reserved_usd)}"
    show(f"{heading}:")
    show_list([_batch_line(batch) for batch in batches], "one")


def _batch_line(batch: dict[str, Any]) -> str:
    noun = "warm-up" if batch["purpose"] == "warmup" else "request"
    sent = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(batch["sent_at"]))
    line = f"{batch['id'] or 'unconfirmed'}: {counted(batch['requests'], noun)}, sent {sent}"
    if batch["cancelled"]:
        line += ", being cancelled"
    return line
