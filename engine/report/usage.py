"""What the report of any run can have: notices, the Usage section, and a plain page for a task that has no other."""

import json
from collections import Counter
from collections.abc import Sequence

import pyarrow.compute as pc

from ..solving import REPLIED
from ..store.results import STATUSES
from ..wording import counted, dollars
from .blocks import BLANK, Block, Entry, Finding, Page, Section, Table, Value, columns, count, percent
from .replies import reply_browser
from .runs import ModelRun, RunData, count_replied, errors_with_status, statuses

PLAIN_PAGE_REPLIES = 200
"""How many of each model's replies the plain page shows."""
_MAX_ERRORS_PER_MODEL = 5


def plain_page(runs: Sequence[RunData]) -> Page:
    """Return the report of runs that score nothing: each model's progress, the usage, and the first replies."""
    facts = ["finish_reason", "prompt_tokens", "output_tokens"]
    browser = reply_browser(runs, axes=[], facts=facts, rows=PLAIN_PAGE_REPLIES)
    return Page(
        title="Prompts and replies",
        subtitle=", ".join(run.name for run in runs),
        notices=notices(runs),
        findings=[_progress_finding(model) for model in _all_models(runs)],
        sections=[usage_section(runs), Section("Replies", [browser])],
    )


def _progress_finding(model: ModelRun) -> Finding:
    rows = statuses(model.rows)
    return Finding(
        f"{model.label} answered {rows['ok']:,} of {counted(rows.total(), 'prompt')}",
        f"Not answered: {rows['unusable']:,} unusable replies, {rows['context_overflow']:,} too long for the "
        f"context, {rows['error']:,} failed, {rows['pending']:,} pending.",
    )


def notices(runs: Sequence[RunData]) -> list[str]:
    """Return a notice for each run that is still running, or has rows that are pending or failed.

    Example:
        >>> def page(runs):
        ...     return Page("Sums", "", notices(runs), [], [])
    """
    found = []
    for run in runs:
        rows = Counter[str]()
        for model in run.models:
            rows += statuses(model.rows)

        if run.running:
            state = "still running"
        elif rows["pending"] or rows["error"]:
            state = "unfinished"
        else:
            continue
        found.append(
            f"The run “{run.name}” is {state}: {count_replied(rows):,} of {counted(rows.total(), 'row')} answered, "
            f"{rows['pending']:,} pending, {rows['error']:,} failed. Figures cover only what is answered, and will "
            "change."
        )
    return found


def usage_section(runs: Sequence[RunData]) -> Section:
    """Return the Usage section: each model's rows, tokens and errors, and each run's time, bill and settings.

    Example:
        >>> def page(runs):
        ...     return Page("Sums", "", [], [], [usage_section(runs)])
    """
    models = _all_models(runs)
    return Section("Usage", [_models_table(models), _runs_table(runs), *_error_tables(models), _settings_table(runs)])


def _all_models(runs: Sequence[RunData]) -> list[ModelRun]:
    models: list[ModelRun] = []
    for run in runs:
        models += run.models
    return models


def _models_table(models: Sequence[ModelRun]) -> Table:
    return Table(
        "usage",
        "Rows, tokens and cost",
        "An unusable reply has no answer in it. Tokens and cost are those of all replies. Cached tokens were read "
        "from a shared prefix, not computed again. A dash is unknown: a local model has no price.",
        [
            *columns("Model", "Answered", "Unusable"),
            *columns("Overflow", "Error", "Pending", group="Not answered"),
            *columns("Prompt", "Cached", "Hit rate", "Output", group="Tokens"),
            *columns("Cost (USD)"),
        ],
        [_model_row(model) for model in models],
    )


def _model_row(model: ModelRun) -> list[Entry]:
    usage = model.rows.select(["status", "prompt_tokens", "cached_tokens", "output_tokens", "cost_usd"])
    replied = usage.filter(pc.field("status").isin(REPLIED))

    prompt_tokens = pc.sum(replied["prompt_tokens"]).as_py()
    cached_tokens = pc.sum(replied["cached_tokens"]).as_py()
    output_tokens = pc.sum(replied["output_tokens"]).as_py()
    hit_rate = BLANK
    if prompt_tokens and cached_tokens is not None:
        hit_rate = percent(cached_tokens, prompt_tokens)

    cost_usd = pc.sum(replied["cost_usd"]).as_py()
    unpriced = replied["cost_usd"].null_count
    cost_note = ""
    if unpriced:
        cost_note = f"{unpriced:,} unpriced"

    rows_by_status = statuses(model.rows)
    return [
        model.label,
        *(count(rows_by_status[status]) for status in STATUSES),
        count(prompt_tokens),
        count(cached_tokens),
        hit_rate,
        count(output_tokens),
        _dollars_value(cost_usd, cost_note),
    ]


def _runs_table(runs: Sequence[RunData]) -> Table:
    return Table(
        "time-and-bill",
        "Time and bill",
        "Time is the wall clock of the commands that stored something, loading and waiting for batches included. One "
        "that was killed, or is still running, is not timed. The bill covers all that was ever asked in the folder, "
        "warm-ups included; unconfirmed is the worst case of calls that gave no reply.",
        [
            *columns("Run", "Time"),
            *columns("Timed", "Not timed", group="Commands"),
            *columns("Replies", "Unconfirmed", "Saved by cache", "Saved by route", group="Bill (USD)"),
        ],
        [_run_row(run) for run in runs],
    )


def _run_row(run: RunData) -> list[Entry]:
    spending = run.spending
    confirmed_usd = spending.spent_usd - spending.unconfirmed_usd
    amounts_usd = [confirmed_usd, spending.unconfirmed_usd, spending.saved_by_cache_usd, spending.saved_by_route_usd]
    bill = [BLANK] * len(amounts_usd)
    if any(amounts_usd):
        bill = [_dollars_value(usd) for usd in amounts_usd]

    times = run.times
    return [run.name, _duration_value(times.seconds), count(times.timed_commands), count(times.untimed_commands), *bill]


def _dollars_value(usd: float | None, note: str = "") -> Value:
    if usd is None:
        return BLANK
    return Value(dollars(usd), usd, note=note)


def _duration_value(seconds: float | None) -> Value:
    if seconds is None:
        return BLANK
    if seconds >= 2 * 3600:
        return Value(f"{seconds / 3600:.1f} h", seconds)
    if seconds >= 2 * 60:
        return Value(f"{seconds / 60:.1f} min", seconds)
    return Value(f"{seconds:.1f} s", seconds)


def _error_tables(models: Sequence[ModelRun]) -> list[Block]:
    """Return a table of the commonest errors, or no block if there are none."""
    rows: list[list[Entry]] = []
    for model in models:
        for message, times in errors_with_status(model.rows, "error").most_common(_MAX_ERRORS_PER_MODEL):
            rows.append([model.label, count(times), str(message)])
    if not rows:
        return []

    caption = "Each model's commonest errors. A resume tries these rows again."
    return [Table("errors", "Errors", caption, columns("Model", "Rows", "Message"), rows)]


def _settings_table(runs: Sequence[RunData]) -> Table:
    rows = []
    for run in runs:
        for name, value in (run.manifest.config | run.manifest.versions).items():
            text = value
            if not isinstance(value, str):
                text = json.dumps(value, ensure_ascii=False)
            rows.append([run.name, name, text])
    headers = columns("Run", "Setting", "Value")
    return Table("set-up", "Set-up and versions", "From run.json.", headers, rows, folded=True)
