"""The page of a study that scores nothing: usage, and a sample of the replies."""

from collections.abc import Sequence

from ..wording import counted
from .blocks import Finding, Page, Section
from .replies import reply_browser
from .runs import ModelRun, RunData, statuses
from .usage import notices, usage_section

PLAIN_PAGE_REPLIES = 200


def plain_page(runs: Sequence[RunData]) -> Page:
    browser = reply_browser(runs, [], ["finish_reason", "prompt_tokens", "output_tokens"], PLAIN_PAGE_REPLIES)
    return Page(
        "Prompts and replies",
        ", ".join(run.name for run in runs),
        notices(runs),
        [_progress(model) for run in runs for model in run.models],
        [usage_section(runs), Section("Replies", [browser])],
    )


def _progress(model: ModelRun) -> Finding:
    status = statuses(model.rows)
    return Finding(
        f"{model.label} answered {status['ok']:,} of {counted(status.total(), 'prompt')}",
        f"Not answered: {status['unusable']:,} unusable replies, {status['context_overflow']:,} too long for the "
        f"context, {status['error']:,} failed, {status['pending']:,} pending.",
    )
